"""Many chat agents at once, through a server."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.postgres import PostgresSaver

import anabranch
from anabranch.langgraph import AnabranchSaver
from support import postgres
from support.server import Server

from .chat import agent, script
from .harness import Resident, print_table

AGENTS = 32
STEPS_PER_TURN = 3


class Worker:
    """Some agents, each on a thread. With PostgreSQL each has a connection of its own."""

    def __init__(self, url: str, token: str | None, numbers: range, turns: int) -> None:
        self._turns, self._open = turns, ExitStack()
        ours = token and AnabranchSaver(anabranch.open(url, token=token))
        self._agents = []
        for number in numbers:
            saver = ours or self._open.enter_context(PostgresSaver.from_conn_string(url))
            texts = script(turns, seed=number)
            self._agents.append((number, texts, agent(saver, texts)))

    def _chat(self, number: int, texts: Any, graph: Any) -> None:
        config = {"configurable": {"thread_id": f"chat-{number}"}}
        for _ in range(self._turns):
            state = graph.invoke({"messages": [HumanMessage(next(texts))]}, config)
        assert len(state["messages"]) == 4 * self._turns

    def run(self) -> None:
        with ThreadPoolExecutor(len(self._agents)) as pool:
            list(pool.map(self._chat, *zip(*self._agents, strict=True)))


def steps_per_second(url: str, token: str | None, turns: int) -> float:
    processes = min(os.cpu_count() or 1, AGENTS)
    with ExitStack() as stack, ThreadPoolExecutor(processes) as pool:
        workers = [
            stack.enter_context(Resident(Worker, url, token, range(at, AGENTS, processes), turns))
            for at in range(processes)
        ]
        started = time.perf_counter()
        list(pool.map(lambda worker: worker.call("run"), workers))
        return AGENTS * turns * STEPS_PER_TURN / (time.perf_counter() - started)


def with_anabranch(turns: int) -> float:
    with tempfile.TemporaryDirectory() as folder, Server(f"{folder}/chat.db") as server:
        return steps_per_second(server.url, server.token, turns)


def run(quick: bool) -> None:
    turns, repeats = (20, 1) if quick else (50, 3)
    if not (programs := postgres.find_programs()):
        print("PostgreSQL is not installed, so the agents are skipped")
        return

    def with_postgres() -> float:
        with postgres.Postgres(programs) as server:
            with PostgresSaver.from_conn_string(server.url) as saver:
                saver.setup()
            return steps_per_second(server.url, None, turns)

    runs = [(with_anabranch(turns), with_postgres()) for _ in range(repeats)]
    ours, theirs = map(median, zip(*runs, strict=True))
    print_table(
        f"{AGENTS} agents, {turns} turns each (median of {repeats})",
        ["", "Anabranch", "PostgresSaver", "ratio"],
        [["steps a second", f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}x"]],
    )
