"""What the check of reads costs, beside the same work without it."""

import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Literal

import anabranch

from .harness import duration, print_table, timed
from .merge_work import SCHEMA

Stale = Literal["fail", "ignore"]

READ = "select * from accounts where id = ?"
READS = 500
ROUNDS = 201


class Accounts:
    def __init__(self, db: anabranch.Database, rows: int) -> None:
        self.main, self.rows, self.random = db.main, rows, random.Random(1)
        self.main.executescript(";".join(SCHEMA).format(rows=rows, indexed="owner"))
        self.main.execute("create table visits (id integer primary key)")

    def ids(self, count: int) -> list[int]:
        return self.random.sample(range(1, self.rows + 1), count)

    def changed_fork(self, ids: list[int]) -> anabranch.Branch:
        fork, chosen = self.main.fork(), ", ".join(map(str, ids))
        fork.execute(f"update accounts set balance = balance + 1 where id in ({chosen})")
        return fork

    def read(self, stale: Stale) -> float:
        """The mean of reads of different rows, whose pages are cached."""
        fork, ids = self.changed_fork(self.ids(1)), self.ids(READS)

        def read_all(watch: bool) -> None:
            for id in ids:
                fork.execute(READ, (id,), watch=watch)

        read_all(False)
        seconds = timed(read_all, stale == "fail")
        fork.discard(purge=True)
        return seconds / READS

    def merge_beside_other_table(self, stale: Stale) -> float:
        fork = self.changed_fork(ids := self.ids(10))
        fork.execute(READ, ids[:1])
        self.main.execute("insert into visits default values")
        seconds = timed(lambda: fork.merge(stale=stale))
        fork.discard(purge=True)
        return seconds

    def merge_forks(self, count: int, stale: Stale) -> float:
        ids, forks = self.ids(count * 10), []

        def fork_and_merge() -> None:
            forks.extend(self.changed_fork(ids[number::count]) for number in range(count))
            for fork in forks:
                fork.merge(stale=stale)

        seconds = timed(fork_and_merge)
        for fork in forks:
            fork.discard(purge=True)
        return seconds


def line(label: str, rounds: int, work: Callable[[Stale], float]) -> list[str]:
    """The two take turns, and take turns at going first."""
    times: dict[Stale, list[float]] = {"fail": [], "ignore": []}
    for number in range(rounds):
        for stale in sorted(times, reverse=number % 2 == 1):
            times[stale].append(work(stale))
    checked, unchecked = map(median, times.values())
    return [label, duration(checked), duration(unchecked), f"{checked / unchecked:.2f}x"]


def run(quick: bool) -> None:
    rows, forks = (100_000, 50) if quick else (1_000_000, 500)
    with tempfile.TemporaryDirectory() as folder, anabranch.open(Path(folder, "stale.db")) as db:
        accounts = Accounts(db, rows)
        lines = [
            line("a point read on a fork", ROUNDS, accounts.read),
            line("a merge, another table changed", ROUNDS, accounts.merge_beside_other_table),
            line(
                f"{forks} forks of 10 rows, merged one by one",
                7,
                lambda stale: accounts.merge_forks(forks, stale),
            ),
        ]
    print_table(
        f"The check of reads, on {rows:,} rows (medians)",
        ["", "checked", "unchecked", "ratio"],
        lines,
    )
