"""What a node costs through the workspace, against the same node without it."""

import tempfile
import time
from collections.abc import Callable
from itertools import islice
from statistics import median
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Command

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

from .harness import in_new_process, print_table

STEPS = 100
INSERT = "insert into log (step) values (?)"
NODES = [
    ("runs no SQL", False, False),
    ("runs no SQL, and has a router", False, True),
    ("writes one row", True, False),
]


class Plain(TypedDict):
    step: int


class WithData(Plain):
    db: WorkspaceRef


def loop(
    state_class: type, execute: Callable[..., object] | None, has_router: bool
) -> StateGraph[Any]:
    def node(state: Any) -> Any:
        if execute:
            execute(INSERT, (state["step"],))
        update = {"step": state["step"] + 1}
        if has_router:
            return update
        return Command(update=update, goto=END if update["step"] == STEPS else "node")

    builder = StateGraph(state_class).add_node(node).add_edge(START, "node")
    if has_router:
        builder.add_conditional_edges("node", lambda it: END if it["step"] == STEPS else "node")
    return builder


def measure(writes: bool, has_router: bool, durability: str, rounds: int) -> list[float]:
    """Seconds for each node: directly, through the workspace, and the difference in one turn."""
    with tempfile.TemporaryDirectory() as folder, anabranch.open(f"{folder}/bench.db") as db:
        db.main.execute("create table log (id integer primary key, step integer)")
        saver, ws = AnabranchSaver(db.main), Workspace(db.main)
        graphs = [
            loop(Plain, db.main.execute if writes else None, has_router).compile(saver),
            ws.compile(loop(WithData, ws.execute if writes else None, has_router), saver),
        ]
        times: list[list[float]] = [[], []]
        # The graphs take turns at each step, unless one's saving would overlap the other's step.
        turn = STEPS + 1 if durability == "async" else 1
        for number in range(rounds * (5 if turn > 1 else 1)):
            configs = [{"configurable": {"thread_id": f"{side}-{number}"}} for side in (0, 1)]
            runs = [
                graph.stream({"step": 0}, config, durability=durability)
                for graph, config in zip(graphs, configs, strict=True)
            ]
            for step in range(0, STEPS + 1, turn):
                for side in (0, 1) if (number + step) % 2 else (1, 0):
                    started = time.perf_counter()
                    steps = len([*islice(runs[side], turn)])
                    times[side].append((time.perf_counter() - started) / max(steps, 1))
            for data in (db.main, ws.at(configs[1])):
                rows = data.execute("select max(step) from log").rows
                assert rows == [(STEPS - 1 if writes else None,)]
    return [*map(median, times), median(ours - plain for plain, ours in zip(*times, strict=True))]


def run(quick: bool) -> None:
    rounds = 3 if quick else 15
    print_table(
        f"A node with its checkpoint (medians, in runs of {STEPS} steps)",
        ["the node", "durability", "on the branch", "in a workspace", "difference"],
        [
            [
                label,
                durability,
                *(
                    f"{it * 1e6:.0f} us"
                    for it in in_new_process(measure, writes, has_router, durability, rounds)
                ),
            ]
            for label, writes, has_router in NODES
            for durability in ("async", "sync", "exit")
        ],
    )
