"""What rights and the audit of reads add to a point read and to a checkpoint."""

import random
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint

import anabranch
from anabranch.langgraph import AnabranchSaver

from .harness import in_new_process, print_table

ROWS = 100_000
OTHER_GRANTS = 50
QUERY = "select amount from loans where id = ?"
SETUPS = ("admin", "a role", "a role, reads audited")


def open_as(setup: str, path: str) -> anabranch.Database:
    with anabranch.open(path) as db:
        db.main.execute("create table loans (id integer primary key, amount, ssn)")
        rows = [(n, n, str(n)) for n in range(ROWS)]
        db.main.executemany("insert into loans values (?, ?, ?)", rows)
        db.create_role("agent")
        for n in range(OTHER_GRANTS):
            db.grant("agent", "read", table=f"other_{n}")
        db.grant("agent", "read", branch="main", table="loans", columns=["id", "amount"])
        db.grant("agent", "read", threads="loan-*")
        db.grant("agent", "write", threads="loan-*")
        db.audit_reads("audited" in setup)
    return anabranch.open(path, role=None if setup == "admin" else "agent")


def calls_on(db: anabranch.Database) -> dict[str, tuple[int, Callable[[int], object]]]:
    """Each with the number of calls that are timed together."""
    main, saver, connection = db.main, AnabranchSaver(db), db.main.connect()
    config: RunnableConfig = {"configurable": {"thread_id": "loan-1", "checkpoint_ns": ""}}

    def checkpoint(n: int) -> None:
        nonlocal config
        state = empty_checkpoint()
        state["channel_values"], state["channel_versions"] = {"n": n}, {"n": n}
        config = saver.put(config, state, {}, {"n": n})

    return {
        "point read": (100, lambda n: main.execute(QUERY, (n,))),
        "point read on a connection": (100, lambda n: connection.execute(QUERY, (n,)).fetchall()),
        "checkpoint": (5, checkpoint),
    }


def measure(rounds: int) -> dict[str, list[float]]:
    """The setups take turns, in a random order, so that all see the same machine."""
    rng, medians = random.Random(0), {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        opened = [stack.enter_context(open_as(it, f"{folder}/{n}")) for n, it in enumerate(SETUPS)]
        calls = [*map(calls_on, opened)]
        for label in calls[0]:
            seconds: list[list[float]] = [[] for _ in SETUPS]
            for _ in range(rounds):
                for own, times in rng.sample([*zip(calls, seconds, strict=True)], len(SETUPS)):
                    count, call = own[label]
                    keys = rng.sample(range(ROWS), count)
                    started = time.perf_counter()
                    for key in keys:
                        call(key)
                    times.append((time.perf_counter() - started) / count)
            medians[label] = [*map(median, seconds)]
    return medians


def run(quick: bool) -> None:
    print_table(
        "Rights and audit (medians)",
        ["", *SETUPS],
        [
            [label, f"{base * 1e6:.2f} us", *(f"{it / base - 1:+.1%}" for it in others)]
            for label, (base, *others) in in_new_process(measure, 100 if quick else 600).items()
        ],
    )
