"""Work on many forks, threads and audit entries, at one size and at ten times that.

Nothing waits for the disk here, so that only the database's own work is timed.
"""

import tempfile
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

from .harness import duration, in_new_process, print_table, timed

ROWS_EACH, WAITING, PAGE = 10, 10, 50
REPEATS = 3
Lines = Iterator[tuple[str, float]]


class State(TypedDict, total=False):
    db: WorkspaceRef
    row: int


def best(work: Callable[..., object], *arguments: object) -> float:
    return min(timed(work, *arguments) for _ in range(REPEATS))


def fill(main: anabranch.Branch, count: int) -> None:
    """The table grows with the number of those who write to it."""
    main.execute("create table accounts (id integer primary key, balance)")
    rows = [(row,) for row in range(count * ROWS_EACH)]
    main.executemany("insert into accounts values (?, 0)", rows)


def written_forks(db: anabranch.Database, count: int) -> list[anabranch.Branch]:
    fill(db.main, count)
    made = [db.main.fork() for _ in range(count)]
    for row, fork in enumerate(made):
        fork.execute("update accounts set balance = 1 where id = ?", (row,))
    db.gc()
    return made


def forks(db: anabranch.Database, count: int) -> Lines:
    made = written_forks(db, count)
    yield "merge_all", timed(db.main.merge_all, made)
    db.gc()
    yield "a later gc", best(db.gc)
    yield "check", timed(db.check)


def old_forks(db: anabranch.Database, count: int) -> Lines:
    made = written_forks(db, count)
    yield "merge one by one", timed(lambda: [fork.merge() for fork in made])
    db.gc()
    yield "a later gc", best(db.gc)


def threads(db: anabranch.Database, count: int) -> Lines:
    main, workspace = db.main, Workspace(db)
    fill(main, count)

    def node(state: State) -> None:
        if state["row"] >= count:
            interrupt("approve")
        workspace.execute("update accounts set balance = 1 where id = ?", (state["row"],))

    builder = StateGraph(State).add_node(node).add_edge(START, "node")
    graph = workspace.compile(builder, AnabranchSaver(db))
    configs: list[Any] = [{"configurable": {"thread_id": str(n)}} for n in range(count + WAITING)]
    for row, config in enumerate(configs):
        graph.invoke({"row": row}, config, durability="exit")
    db.gc()
    yield "publish_all", timed(workspace.publish_all, configs[:count])
    yield "agent.threads", best(main.execute, "select * from agent.threads")
    waiting = "select * from agent.threads where status = 'interrupted'"
    yield f"find the {WAITING} interrupted", best(main.execute, waiting)
    db.gc()
    yield "a later gc", best(db.gc)
    yield "check", best(db.check)


def audit_entries(db: anabranch.Database, count: int) -> Lines:
    main = db.main
    fill(main, 400)
    for number in range(count):
        main.execute("update accounts set balance = ? where id = 1", (number,))
    newest = f"select * from system.audit order by seq desc limit {PAGE}"
    yield f"the newest {PAGE}", best(main.execute, newest)
    page = f"select * from system.audit where seq > ? order by seq limit {PAGE}"
    yield f"{PAGE} from the middle", best(main.execute, page, (count // 2,))


def measure(work: Callable[[anabranch.Database, int], Lines], count: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        anabranch.open(f"{folder}/growth.db", durability="relaxed") as db,
    ):
        return dict(work(db, count))


def run(quick: bool) -> None:
    lines = []
    for work, usual in [(forks, 400), (old_forks, 400), (threads, 150), (audit_entries, 5000)]:
        count = usual // 4 if quick else usual
        # The small size is over so soon that one hiccup would decide the ratio.
        smalls = [in_new_process(measure, work, count) for _ in range(REPEATS)]
        for label, large in in_new_process(measure, work, 10 * count).items():
            small = sorted(it[label] for it in smalls)[REPEATS // 2]
            name = f"{count:,} {work.__name__.replace('_', ' ')}: {label}"
            lines.append([name, duration(small), duration(large), f"{large / small:.1f}x"])
    print_table("Many forks, threads and entries", ["", "usual", "ten times", "growth"], lines)
