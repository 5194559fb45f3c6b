"""Fork, update, diff and merge, on rows of about 100 bytes with one index."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import anabranch

from .harness import Resident, print_table
from .merge_doltlite import DoltLite
from .merge_work import SCHEMA, Work

CYCLES = 21


class Anabranch:
    def __init__(self, path: Path, rows: int, indexed: str) -> None:
        self.db = anabranch.open(path)
        self.db.main.executescript(";".join(SCHEMA).format(rows=rows, indexed=indexed))

    def fork_and_update(self, name: str, sql: str) -> None:
        self.db.main.fork(name).execute(sql)

    def update_main(self, sql: str) -> None:
        self.db.main.execute(sql)

    def count_diff(self, name: str) -> int:
        return len(list(self.db.branch(name).diff()))

    def merge(self, name: str) -> None:
        self.db.branch(name).merge()

    def collect(self) -> None:
        self.db.gc()

    def total(self) -> int:
        return self.db.main.execute("select sum(balance) from accounts").rows[0][0]


def cycles(contenders: Sequence[Resident]) -> list[list[tuple[float, float]]]:
    """Each contender's times. They take turns, so that a slow spell of the machine hits all."""
    rounds = [[it.take_turn("cycle", f"cycle{n}") for it in contenders] for n in range(CYCLES)]
    return [list(times) for times in zip(*rounds, strict=True)]


@contextmanager
def started(*setups: tuple[type, int, str]) -> Iterator[list[Resident]]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        contenders = [
            stack.enter_context(Resident(Work, contender, Path(name, str(n)), rows, indexed))
            for n, (contender, rows, indexed) in enumerate(setups)
        ]
        os.sync()
        yield contenders
        for it in contenders:
            it.call("verify")


def compare(rows: int, forks: int, indexed: str) -> None:
    with started((Anabranch, rows, indexed), (DoltLite, rows, indexed)) as both:
        cycle = [median(map(sum, times)) for times in cycles(both)]
        batch, disk = zip(*(it.call("batch", forks) for it in both), strict=True)
    lines = [
        (f"fork, update 100 rows, diff, merge (median of {CYCLES})", cycle, 1e3, "ms"),
        (f"{forks} forks of 10 rows, merged one by one", batch, 1, "s"),
        ("disk for each of those forks", disk, 1e-3, "KB"),
    ]
    print_table(
        f"Merging changed balances into a moved target, {rows:,} rows, index on {indexed}",
        ["", "Anabranch", "DoltLite", "ratio"],
        [
            [label, *(f"{it * scale:.1f} {unit}" for it in pair), f"{pair[1] / pair[0]:.1f}x"]
            for label, pair, scale, unit in lines
        ],
    )


def run(quick: bool) -> None:
    rows, forks = (100_000, 50) if quick else (1_000_000, 500)
    for indexed in ("owner", "balance"):
        compare(rows, forks, indexed)

    sizes = (100_000, 1_000_000 if quick else 10_000_000)
    with started(*((Anabranch, size, "owner") for size in sizes)) as both:
        seconds = [median(merging for _, merging in times) for times in cycles(both)]
    print_table(
        f"Diff and merge of 100 rows (median of {CYCLES})",
        ["rows", "time", "against the smallest"],
        [
            [f"{size:,}", f"{time * 1e3:.1f} ms", f"{time / seconds[0]:.2f}x"]
            for size, time in zip(sizes, seconds, strict=True)
        ],
    )
