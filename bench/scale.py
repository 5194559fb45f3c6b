"""Each kind of work at its usual size and at ten times that, with the default cache.

Nothing waits for the disk here, so that only the database's own work is timed.
"""

import random
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint

import anabranch
from anabranch.langgraph import AnabranchSaver

from .chat import script
from .fork import FILL
from .harness import (
    duration,
    folder_bytes,
    in_new_process,
    megabytes,
    peak_bytes,
    print_table,
    timed,
)

LOOKUPS = 1000
WINDOW = 20
Steps = Iterator[tuple[str, Callable[[], object]]]


def put(saver: AnabranchSaver, thread: str, messages: list[Any]) -> None:
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {"messages": messages}
    saver.put({"configurable": {"thread_id": thread}}, checkpoint, {}, {"messages": 1})


def repeat(count: int, work: Callable[[int], object]) -> Callable[[], None]:
    def run() -> None:
        for number in range(count):
            work(number)

    return run


def rows(db: anabranch.Database, count: int) -> Steps:
    main, read = db.main, "select * from accounts where id = ?"
    yield "load", lambda: main.executescript(FILL.format(rows=count))
    yield "scan", lambda: main.execute("select sum(balance) from accounts")
    yield "1,000 reads", repeat(LOOKUPS, lambda _: main.execute(read, (random.randint(1, count),)))


def threads(db: anabranch.Database, count: int) -> Steps:
    saver, text = AnabranchSaver(db), next(script(1, seed=1))

    def load(_: int) -> None:
        assert saver.get_tuple({"configurable": {"thread_id": str(random.randrange(count))}})

    yield "save", repeat(count, lambda n: put(saver, str(n), [AIMessage(text, id=str(n))]))
    yield "list", lambda: db.main.execute("select count(status) from agent.threads")
    yield "1,000 loads", repeat(LOOKUPS, load)


def turns(db: anabranch.Database, count: int) -> Steps:
    saver = AnabranchSaver(db)
    messages = [AIMessage(text, id=str(n)) for n, text in enumerate(script(count, seed=1))]
    yield "save each", repeat(count, lambda turn: put(saver, "chat", messages[: 4 * turn + 4]))
    yield "load", lambda: AnabranchSaver(db).get_tuple({"configurable": {"thread_id": "chat"}})


def commits(db: anabranch.Database, count: int) -> Steps:
    main, update = db.main, "update accounts set balance = balance + 1 where id = ?"
    main.executescript(FILL.format(rows=10_000))
    start = datetime.now(UTC)
    yield "commit", repeat(count, lambda n: main.execute(update, (1 + n * 37 % 10_000,)))
    span = datetime.now(UTC) - start
    yield "1,000 past times", repeat(LOOKUPS, lambda _: main.at(start + span * random.random()))


def measure(steps: Callable[[anabranch.Database, int], Steps], count: int) -> dict[str, float]:
    """Seconds, and last the growth of the process's memory in bytes."""
    random.seed(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        anabranch.open(f"{folder}/scale.db", durability="relaxed") as db,
    ):
        before = peak_bytes()
        found = {label: timed(work) for label, work in steps(db, count)}
        return found | {"collect": timed(db.gc), "memory": peak_bytes() - before}


def one_put(turn: int) -> tuple[float, float]:
    """The seconds and the stored bytes of a durable `put` of four new messages, near this turn."""
    with tempfile.TemporaryDirectory() as folder, anabranch.open(f"{folder}/put.db") as db:
        saver = AnabranchSaver(db)
        messages = [AIMessage(it, id=str(n)) for n, it in enumerate(script(turn + WINDOW, seed=1))]
        lists = [messages[: 4 * (turn + at)] for at in range(-WINDOW // 2, WINDOW // 2 + 1)]
        put(saver, "chat", lists[0])
        db.gc()
        before = folder_bytes(Path(folder))
        seconds = median(timed(put, saver, "chat", it) for it in lists[1:])
        db.gc()
        return seconds, (folder_bytes(Path(folder)) - before) / WINDOW


def run(quick: bool) -> None:
    lines = []
    for steps, usual in [(rows, 1_000_000), (threads, 10_000), (turns, 200), (commits, 100_000)]:
        count = usual // 20 if quick else usual
        small, large = (in_new_process(measure, steps, size) for size in (count, 10 * count))
        for label in small:
            show = megabytes if label == "memory" else duration
            growth = f"{large[label] / max(small[label], 1e-9):.1f}x"
            name = f"{count:,} {steps.__name__}: {label}"
            lines.append([name, show(small[label]), show(large[label]), growth])
    print_table("Ten times the size", ["", "usual", "ten times", "growth"], lines)
    early, late = (in_new_process(one_put, turn) for turn in (20, 2000))
    lines = [
        ["stored", f"{early[1]:,.0f} B", f"{late[1]:,.0f} B", f"{late[1] / early[1]:.2f}x"],
        ["time", duration(early[0]), duration(late[0]), f"{late[0] / early[0]:.2f}x"],
    ]
    print_table("One put", ["", "at turn 20", "at turn 2,000", "growth"], lines)
