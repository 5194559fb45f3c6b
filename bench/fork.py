"""Fork, connect and read one row, on a small table and on a large one."""

import random
import tempfile
import time
from contextlib import ExitStack
from statistics import median

import anabranch

from .harness import in_new_process, p99, print_table

FORKS = 500

FILL = """
    create table accounts (id integer primary key, owner text, balance integer, note text);
    with recursive n(i) as (values (1) union all select i + 1 from n where i < {rows})
    insert into accounts select i, 'owner ' || i, i % 1000, hex(randomblob(36)) from n;
"""


def fill(path: str, rows: int) -> None:
    with anabranch.open(path) as db:
        db.main.executescript(FILL.format(rows=rows))
        db.gc()


def measure(paths: dict[int, str], random_row: bool) -> dict[int, list[float]]:
    """Each size in turn, so that all see the same disk. The caches start empty."""
    pick = random.Random(1)
    seconds: dict[int, list[float]] = {rows: [] for rows in paths}
    with ExitStack() as stack:
        mains = {rows: stack.enter_context(anabranch.open(p)).main for rows, p in paths.items()}
        for _ in range(FORKS):
            for rows, main in mains.items():
                key = pick.randint(1, rows) if random_row else rows // 2
                started = time.perf_counter()
                connection = main.fork().connect()
                row = connection.execute("select id from accounts where id = ?", (key,)).fetchone()
                seconds[rows].append(time.perf_counter() - started)
                connection.close()
                assert row == (key,)
    return seconds


def run(quick: bool) -> None:
    small, large = 10_000, 1_000_000 if quick else 10_000_000
    with tempfile.TemporaryDirectory() as folder:
        paths = {rows: f"{folder}/{rows}.db" for rows in (small, large)}
        for rows, path in paths.items():
            in_new_process(fill, path, rows)
        by_read = {
            "the same row": in_new_process(measure, paths, False),
            "a random row": in_new_process(measure, paths, True),
        }
    print_table(
        f"Durable fork + connect + first read ({FORKS} forks)",
        ["reading", "of", "median", "p99", "against the smallest"],
        [
            [
                read,
                f"{rows:,}",
                f"{median(times) * 1e3:.3f} ms",
                f"{p99(times) * 1e3:.3f} ms",
                f"{median(times) / median(seconds[small]):.2f}x",
            ]
            for read, seconds in by_read.items()
            for rows, times in seconds.items()
        ],
    )
