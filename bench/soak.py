"""Steady work with retention on, which must level off.

`python -m bench.soak [MINUTES [ROUNDS_PER_SECOND]]`
"""

import itertools
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from langchain_core.messages import HumanMessage

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore

from .chat import agent, script
from .harness import duration, folder_bytes, megabytes, p99, print_table, timed
from .merge_work import SCHEMA

ROWS, TURNS, REPORTS = 20_000, 3, 10
# Everything is kept for this share of the run.
KEPT = 1 / 30
CACHE_BYTES = 16 << 20


def one_round(db: anabranch.Database, number: int, texts: list[str]) -> None:
    """A short chat, a memory, an effect, a fork that is merged, and one that is left to expire."""
    main, name = db.main, f"round-{number}"
    graph = agent(AnabranchSaver(main), (f"{name} {it}" for it in random.sample(texts, 3 * TURNS)))
    for _ in range(TURNS):
        graph.invoke({"messages": [HumanMessage(name)]}, {"configurable": {"thread_id": name}})
    AnabranchStore(main).put(("rounds",), name, {"text": random.choice(texts)})
    db.once(name, len, thread=name)
    merged, left = main.fork(), main.fork()
    for fork in (merged, left):
        update = "update accounts set note = hex(randomblob(40)) where id = ?"
        fork.executemany(update, [(random.randint(1, ROWS),) for _ in range(10)])
    merged.merge()
    merged.discard(purge=True)


def control(texts: list[str]) -> None:
    """The chat without a database, which shows how fast the machine is at the moment."""
    graph = agent(None, iter(texts))
    for _ in range(TURNS):
        graph.invoke({"messages": [HumanMessage("hello")]})


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def run(minutes: float = 30, rounds_per_second: float = 3) -> None:
    texts, numbers, lines = list(script(100, seed=1)), itertools.count(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        anabranch.open(f"{folder}/soak.db", cache_bytes=CACHE_BYTES) as db,
    ):
        db.main.executescript(";".join(SCHEMA).format(rows=ROWS, indexed="owner"))
        kept = minutes * 60 * KEPT
        db.set_retention(history=kept, threads=kept, items=kept, forks=kept, audit=kept)
        for report in range(1, REPORTS + 1):
            times, sizes, end = [], [], time.monotonic() + minutes * 60 / REPORTS
            cpu, controls = time.process_time(), []
            while (started := time.monotonic()) < end:
                one_round(db, next(numbers), texts)
                times.append(time.monotonic() - started)
                sizes.append(folder_bytes(Path(folder)))
                controls.append(timed(control, texts))
                time.sleep(max(0, 1 / rounds_per_second - times[-1] - controls[-1]))
            cpu_of_a_round = (time.process_time() - cpu - sum(controls)) / len(times)
            used = [megabytes(resident_bytes()), megabytes(max(sizes))]
            used += [f"{db.gc().bytes_after / 1e6:.2f} MB", f"{len(db.main.log()):,}"]
            used.append(str(len(os.listdir("/dev/fd"))))
            used += map(duration, [median(times), p99(times), cpu_of_a_round])
            used.append(f"{median(times) / median(controls):.1f}x")
            lines.append([f"{minutes * report / REPORTS:g}", *used])
        db.check()
    header = ["minute", "memory", "largest size", "collected", "log entries", "descriptors"]
    header += ["a round", "p99", "its processor time", "against the control"]
    print_table("Soak", header, lines)


if __name__ == "__main__":
    run(*map(float, sys.argv[1:]))
