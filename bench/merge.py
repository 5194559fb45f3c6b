"""Fork, update, diff and merge, on rows of about 100 bytes with one index."""

import tempfile
from pathlib import Path

import anabranch

from .harness import in_new_process, print_table
from .merge_doltlite import with_doltlite
from .merge_work import SCHEMA, Outcome, measure

CYCLES = 21


class Anabranch:
    def __init__(self, db: anabranch.Database, rows: int, indexed: str) -> None:
        self.db = db
        db.main.executescript(";".join(SCHEMA).format(rows=rows, indexed=indexed))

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


def with_anabranch(rows: int, cycles: int, forks: int, indexed: str = "owner") -> Outcome:
    with tempfile.TemporaryDirectory() as name, anabranch.open(f"{name}/merge.db") as db:
        return measure(Anabranch(db, rows, indexed), Path(name), rows, cycles, forks)


def compare(rows: int, forks: int, indexed: str) -> None:
    ours, theirs = (
        in_new_process(it, rows, CYCLES, forks, indexed) for it in (with_anabranch, with_doltlite)
    )
    lines = [
        (f"fork, update 100 rows, diff, merge (median of {CYCLES})", "cycle_seconds", 1e3, "ms"),
        (f"{forks} forks of 10 rows, merged one by one", "batch_seconds", 1, "s"),
        ("disk for each of those forks", "bytes_per_fork", 1e-3, "KB"),
    ]
    print_table(
        f"Merging changed balances into a moved target, {rows:,} rows, index on {indexed}",
        ["", "Anabranch", "DoltLite", "ratio"],
        [
            [
                label,
                *(f"{getattr(outcome, field) * scale:.1f} {unit}" for outcome in (ours, theirs)),
                f"{getattr(theirs, field) / getattr(ours, field):.1f}x",
            ]
            for label, field, scale, unit in lines
        ],
    )


def run(quick: bool) -> None:
    rows, forks = (100_000, 50) if quick else (1_000_000, 500)
    for indexed in ("owner", "balance"):
        compare(rows, forks, indexed)

    sizes = (100_000, 1_000_000 if quick else 10_000_000)
    seconds = [in_new_process(with_anabranch, n, CYCLES, 0).diff_and_merge_seconds for n in sizes]
    print_table(
        f"Diff and merge of 100 rows (median of {CYCLES})",
        ["rows", "time", "against the smallest"],
        [
            [f"{size:,}", f"{time * 1e3:.1f} ms", f"{time / seconds[0]:.2f}x"]
            for size, time in zip(sizes, seconds, strict=True)
        ],
    )
