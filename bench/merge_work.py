"""The work of the merge benchmarks, the same for every contender. It imports no database."""

import random
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple, Protocol

from .harness import folder_bytes

SCHEMA = (
    "create table accounts (id integer primary key, owner text, balance integer, note text)",
    """with recursive n(i) as (values (1) union all select i + 1 from n where i < {rows})
    insert into accounts select i, 'owner ' || i, i % 1000, hex(randomblob(40)) from n""",
    "create index accounts_index on accounts ({indexed})",
)


class Contender(Protocol):
    def fork_and_update(self, name: str, sql: str) -> None: ...
    def update_main(self, sql: str) -> None: ...
    def count_diff(self, name: str) -> int: ...
    def merge(self, name: str) -> None: ...
    def collect(self) -> None: ...
    def total(self) -> int: ...


class Outcome(NamedTuple):
    cycle_seconds: float
    diff_and_merge_seconds: float
    batch_seconds: float
    bytes_per_fork: float


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def measure(db: Contender, folder: Path, rows: int, cycles: int, forks: int) -> Outcome:
    ids = iter(random.Random(1).sample(range(1, rows + 1), cycles * 101 + forks * 10))

    def update(count: int) -> str:
        chosen = ", ".join(str(next(ids)) for _ in range(count))
        return f"update accounts set balance = balance + 1 where id in ({chosen})"

    def diff_and_merge(name: str) -> None:
        assert db.count_diff(name) == 100
        db.merge(name)

    db.collect()
    total_before, writing, merging = db.total(), [], []
    for cycle in range(cycles):
        writing.append(timed(db.fork_and_update, f"cycle{cycle}", update(100)))
        db.update_main(update(1))
        merging.append(timed(diff_and_merge, f"cycle{cycle}"))

    db.collect()
    bytes_before, names = folder_bytes(folder), [f"fork{number}" for number in range(forks)]
    batch = sum(timed(db.fork_and_update, name, update(10)) for name in names)
    db.collect()
    per_fork = (folder_bytes(folder) - bytes_before) / max(forks, 1)
    batch += sum(timed(db.merge, name) for name in names)
    assert db.total() - total_before == cycles * 101 + forks * 10
    cycle_times = map(sum, zip(writing, merging, strict=True))
    return Outcome(median(cycle_times), median(merging), batch, per_fork)
