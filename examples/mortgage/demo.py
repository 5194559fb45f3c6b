"""Kill the mortgage agent, resume it, fork it, and look at both histories in SQL.

Usage: python demo.py FOLDER
"""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from agent import build
from langchain_core.messages import HumanMessage
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

import anabranch
from anabranch.langgraph import AnabranchSaver

CONFIG = {"configurable": {"thread_id": "loan-17"}}
APPLICATION = {
    "applicant": "Applicant 17",
    "messages": [HumanMessage("I would like to borrow $400,000 for a house.")],
}

HISTORY = """select step, state ->> 'home_value' as home_value, state ->> 'credit_score' as score,
       state ->> 'dti' as dti, state ->> 'ltv' as ltv, state ->> 'decision' as decision
from agent.checkpoints where thread_id = 'loan-17' and step > 0 order by checkpoint_id"""


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = folder / "loans.db"
        self.ledger = folder / "bureau-ledger.jsonl"

    def run(self, graph: CompiledStateGraph, start: Any, kill_before: str | None = None) -> None:
        # Under "sync", a step's checkpoint is on the disk before the next step starts.
        for mode, event in graph.stream(
            start, CONFIG, stream_mode=["tasks", "updates"], durability="sync"
        ):
            if mode == "tasks" and event["name"] == kill_before:
                os.kill(os.getpid(), signal.SIGKILL)
            for node, update in event.items() if mode == "updates" else ():
                if node == "__interrupt__":
                    print(f"   {'(paused)':18} Waiting for an underwriter: {update[0].value}")
                else:
                    print(f"   {node:18} {update['messages'][0].text}")

    def first_process(self) -> None:
        graph = build(AnabranchSaver(self.database), self.ledger)
        self.run(graph, APPLICATION, kill_before="check_ratios")

    def second_process(self) -> None:
        self.run(build(AnabranchSaver(self.database), self.ledger), None)

    def spawn(self, role: str) -> int:
        return subprocess.run([sys.executable, __file__, self.folder, role]).returncode

    def show(self, command: str, *arguments: str) -> None:
        program = [sys.executable, "-m", "anabranch", command, self.database, *arguments]
        output = subprocess.run(program, check=True, stdout=subprocess.PIPE, text=True).stdout
        print("".join(f"   {line}\n" for line in output.splitlines()))

    def report_pulls(self) -> None:
        print(f"   Bureau pulls so far: {len(self.ledger.read_text().splitlines())}\n")

    def tell(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for leftover in (*self.folder.glob("loans.db*"), self.ledger):
            leftover.unlink(missing_ok=True)
        print("\nA LangGraph agent prequalifies a mortgage, with its checkpoints in Anabranch.")
        print("The model and the credit bureau are scripted; no API key is needed.\n")

        print("1. The agent starts, and is killed right after the bureau step.")
        if (status := self.spawn("first")) != -signal.SIGKILL:
            sys.exit(f"the first process should have been killed, but ended with {status}")
        print("   The process died of SIGKILL.")
        self.report_pulls()

        print("2. A new process resumes the thread. It does not pull the bureau again.")
        if status := self.spawn("second"):
            sys.exit(f"the second process ended with {status}")
        self.report_pulls()

        with anabranch.open(self.database) as db:
            print("3. The underwriter approves.")
            graph = build(AnabranchSaver(db.main), self.ledger)
            self.run(graph, Command(resume=True))

            print("\n4. What if the appraisal had been $420,000? Fork from after the bureau step.")
            history = graph.get_state_history(CONFIG)
            earlier = next(past for past in history if past.next == ("check_ratios",))
            checkpoint_id = earlier.config["configurable"]["checkpoint_id"]
            fork = db.main.thread("loan-17").fork("low-appraisal", at=checkpoint_id)
            what_if = build(AnabranchSaver(fork.branch), self.ledger)
            what_if.update_state(CONFIG, {"home_value": 420_000})
            self.run(what_if, None)
            self.report_pulls()

        print("5. Both histories, in SQL.\n")
        self.show("branches")
        print("".join(f"   {line}\n" for line in HISTORY.splitlines()))
        for branch in ("main", "low-appraisal"):
            print(f"   On {branch}:")
            self.show("sql", "--branch", branch, HISTORY)
        command = os.path.relpath(Path(sys.executable).with_name("anabranch"))
        print(f"Look around yourself: {command} sql {self.database}")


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
