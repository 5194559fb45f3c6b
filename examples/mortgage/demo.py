"""Kill the mortgage agent, resume it, try two lending policies, and stop a stale offer.

Usage: python demo.py FOLDER
"""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from agent import POLICIES, SCHEMA, build
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateSnapshot

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace

CONFIG: RunnableConfig = {"configurable": {"thread_id": "loan-17"}}
SECOND: RunnableConfig = {"configurable": {"thread_id": "loan-18"}}
CHOSEN = "growth"

PUBLISHED = """\
select id, status, policy, amount, rate,
       (select count(*) from findings where application = id) as findings
from applications left join offers on application = id"""

# Promoting a history that is not the newest copies its last checkpoint, hence `distinct`.
HISTORIES = """\
select distinct c.state ->> 'policy' as policy,
       c.state ->> '$.messages[#-1].content' as said,
       d.op || ' ' || d.table_name as wrote, count(*) as rows
from agent.checkpoints c join agent.checkpoints p on p.checkpoint_id = c.parent_id,
     anabranch_diff(p.data_commit, c.data_commit) d
group by c.checkpoint_id, wrote order by policy, c.step"""


def say(text: str) -> None:
    print(textwrap.indent(text, "   "))


def run(graph: CompiledStateGraph, start: Any, config: RunnableConfig = CONFIG) -> None:
    # Under "sync", a step's checkpoint is on the disk before the next step starts.
    for event in graph.stream(start, config, stream_mode="updates", durability="sync"):
        for node, update in event.items():
            if node != "__interrupt__":
                say(f"{node:15} {update['messages'][0].text}")
            elif update:
                say(f"{'(paused)':15} {update[0].value}")


def apply(main: anabranch.Branch, loan: str, applicant: str) -> None:
    main.execute("insert into applications values (?, ?, 'new')", (loan, applicant))
    main.execute("insert into credit_scores values (?, 742)", (applicant,))


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def describe(change: anabranch.Change) -> str:
    before, after = change.before or {}, change.after or {}
    cells = [
        f"{column} {before[column]} -> {value}" if before else f"{column} {value}"
        for column, value in after.items()
        if before.get(column) != value
    ]
    return f"{change.op} {change.table}: {', '.join(cells)}"


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = folder / "loans.db"
        self.ledger = folder / "bureau-ledger.txt"

    def first_process(self) -> None:
        with anabranch.open(self.database) as db:
            run(build(db, Workspace(db.main), self.ledger, after_charge=die), {"id": "loan-17"})

    def second_process(self) -> None:
        with anabranch.open(self.database) as db:
            run(build(db, Workspace(db.main), self.ledger), None)

    def spawn(self, role: str, expected: int) -> None:
        status = subprocess.run([sys.executable, __file__, self.folder, role]).returncode
        if status != expected:
            sys.exit(f"the {role} process ended with {status}, not {expected}")

    def show(self, query: str) -> None:
        program = [sys.executable, "-m", "anabranch", "sql", self.database, query]
        say(subprocess.run(program, check=True, stdout=subprocess.PIPE, text=True).stdout)

    def count(self, ws: Workspace) -> None:
        charges = len(self.ledger.read_text().splitlines())
        [(own,)] = ws.at(CONFIG).execute("select count(*) from findings")
        [(public,)] = ws.branch.execute("select count(*) from findings")
        say(f"Bureau charges: {charges}. Findings: {own} in the thread, {public} on main.\n")

    def tell(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for leftover in (*self.folder.glob("loans.db*"), self.ledger):
            leftover.unlink(missing_ok=True)
        print("\nA LangGraph agent works on a mortgage, and writes what it finds to SQL tables.")
        print("The model and the credit bureau are scripted; no API key is needed.\n")

        with anabranch.open(self.database) as db:
            db.main.executescript(SCHEMA)
            apply(db.main, "loan-17", "Ann")
            ws = Workspace(db.main)
            graph = build(db, ws, self.ledger)

            print("1. It is killed in the middle of a step, after the bureau has charged.")
            self.spawn("first", expected=-signal.SIGKILL)
            say(f"{'pull_bureau':15} The process died of SIGKILL. This step's rows went with it.")
            self.count(ws)

            print("2. A new process reruns that step. db.once has kept the bureau's report.")
            self.spawn("second", expected=0)
            self.count(ws)

            print("3. An underwriter answers, from a third process.")
            run(graph, Command(resume=True))

            print("\n4. Two lending policies run in parallel from that checkpoint. Their diffs:")
            outcomes = self.try_policies(graph, ws)
            self.count(ws)

            print(f"5. Promote {CHOSEN}. Its rows, and only its rows, reach main.\n")
            ws.promote(outcomes[CHOSEN])
            self.show(PUBLISHED)

            print("6. Both histories remain. SQL shows what each step said and wrote.\n")
            say(HISTORIES + "\n")
            self.show(HISTORIES)

            self.price_on_a_falling_score(graph, ws)

        command = os.path.relpath(Path(sys.executable).with_name("anabranch"))
        print(f"Look around yourself: {command} sql {self.database}")

    def try_policies(self, graph: CompiledStateGraph, ws: Workspace) -> dict[str, StateSnapshot]:
        approved = graph.get_state(CONFIG)
        starts = [graph.update_state(approved.config, {"policy": name}) for name in POLICIES]
        graph.batch([None] * len(starts), starts)

        saver, outcomes = AnabranchSaver(ws.branch), {}
        for name, start in zip(POLICIES, starts, strict=True):
            outcomes[name] = outcome = graph.get_state(saver.tip(start))
            say(f"{name:15} {outcome.values['messages'][-1].text}")
            for change in ws.diff(outcome, against=approved):
                say(f"  {describe(change)}")
        return outcomes

    def price_on_a_falling_score(self, graph: CompiledStateGraph, ws: Workspace) -> None:
        print("7. Bob applies. While the underwriter thinks, his score falls from 742 to 655.")
        apply(ws.branch, "loan-18", "Bob")
        run(graph, {"id": "loan-18", "policy": CHOSEN}, SECOND)
        ws.branch.execute("update credit_scores set score = 655 where applicant = 'Bob'")
        run(graph, Command(resume=True), SECOND)
        run(graph, None, SECOND)

        print("\n8. The publication is stopped, because the price rests on the old score.")
        try:
            ws.publish(SECOND)
        except anabranch.MergeConflict as error:
            for conflict in error.conflicts:
                say(f"{conflict.node:15} {conflict.sql}")
                say(f"{'':15} gave {conflict.base[0][0]}, and gives {conflict.target[0][0]} now.")

        print("\n9. ws.redo runs only the pricing again. The findings and the approval stay.")
        run(graph, None, ws.redo(SECOND))
        ws.publish(SECOND)
        print()
        self.show(PUBLISHED)


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    match sys.argv[1:]:
        case [folder]:
            Demo(Path(folder)).tell()
        case [folder, "first"]:
            Demo(Path(folder)).first_process()
        case [folder, "second"]:
            Demo(Path(folder)).second_process()
        case _:
            sys.exit(__doc__)
