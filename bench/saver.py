"""The checkpointer beside `SqliteSaver` where the state is small, and in reading."""

import sqlite3
import tempfile
import time
from pathlib import Path
from typing import Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from anabranch import open as open_database
from anabranch.langgraph import AnabranchSaver

from .chat import Chat, converse
from .harness import Resident, compared, comparison, in_new_process, move_to_first_core, print_table

STEPS = 20
CHAT = {"configurable": {"thread_id": "chat"}}


class Count(TypedDict):
    count: int


def saver_at(path: Path) -> Any:
    if path.stem == "ours":
        return AnabranchSaver(open_database(path))
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("pragma synchronous = full")
    return SqliteSaver(connection)


def load_newest(path: Path) -> float:
    move_to_first_core()
    started = time.perf_counter()
    # Both are kept, so that freeing and closing are not timed.
    saver = saver_at(path)
    newest = saver.get_tuple(CHAT)
    assert newest.checkpoint["channel_values"]["messages"]
    return time.perf_counter() - started


class Work:
    def __init__(self, path: Path) -> None:
        self.saver, self.runs = saver_at(path), 0
        loop = StateGraph(Count).add_node("add", lambda it: {"count": it["count"] + 1})
        loop.add_conditional_edges("add", lambda it: "add" if it["count"] < STEPS else END)
        self.loop = loop.add_edge(START, "add").compile(self.saver)

    def _new_thread(self) -> Any:
        self.runs += 1
        return {"configurable": {"thread_id": f"run-{self.runs}"}}

    def count(self, durability: Any) -> float:
        config, started = self._new_thread(), time.perf_counter()
        self.loop.invoke({"count": 0}, config, durability=durability)
        return time.perf_counter() - started

    def chat(self, turns: int) -> None:
        converse(self.saver, Chat(turns), lambda: 0)

    def history(self) -> float:
        started = time.perf_counter()
        assert sum(1 for _ in self.saver.list(CHAT)) > STEPS
        return time.perf_counter() - started


def run(quick: bool) -> None:
    turns, repeats, loads = (50, 1, 3) if quick else (200, 3, 15)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.db") for name in ("ours", "sqlite")]
        with Resident(Work, paths[0]) as ours, Resident(Work, paths[1]) as theirs:
            lines = [
                compared(f"{STEPS} steps of a tiny state, {mode}", ours, theirs, "count", 60, mode)
                for mode in ("sync", "async", "exit")
            ]
            for it in (ours, theirs):
                it.call("chat", turns)
            lines.append(compared("list the chat's history", ours, theirs, "history", repeats))
        pairs = [[in_new_process(load_newest, path) for path in paths] for _ in range(loads)]
        lines.append(comparison("open, and load its newest checkpoint", pairs))
    header = ["", "ours", "p99", "SqliteSaver", "p99", "speed"]
    print_table(f"The checkpointer, with a chat of {turns} turns", header, lines)
