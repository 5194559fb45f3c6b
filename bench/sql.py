"""Plain SQL beside plain SQLite, and at the end of a long chain of forks."""

import random
import sqlite3
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anabranch

from .harness import Resident, compared, print_table

TABLE = "create table accounts (id integer primary key, owner text, balance integer, note text)"
READ = "select * from accounts where id = ?"
UPDATE = "update accounts set balance = balance + 1 where id = ?"
CACHE_BYTES = 256 << 20
DEPTH = 1000


class Work:
    """Each method gives the seconds of one piece of work, through a DB-API connection."""

    def __init__(self, path: Path, rows: int) -> None:
        self.rows, self.pick = rows, random.Random(1)
        self.connection: Any
        if path.stem == "sqlite":
            self.connection = sqlite3.connect(path)
            for pragma in [
                "journal_mode = wal",
                "synchronous = full",
                f"cache_size = -{CACHE_BYTES >> 10}",
            ]:
                self.connection.execute(f"pragma {pragma}")
        else:
            self.db = anabranch.open(path, cache_bytes=CACHE_BYTES)
            self.connection = self.db.main.connect()

    def _timed(self, work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        self.connection.commit()
        return time.perf_counter() - started

    def load(self) -> float:
        self.connection.execute("drop table if exists accounts")
        self.connection.execute(TABLE)
        rows = [
            (i, f"owner {i}", i % 1000, self.pick.randbytes(36).hex()) for i in range(self.rows)
        ]
        insert = "insert into accounts values (?, ?, ?, ?)"
        return self._timed(lambda: self.connection.executemany(insert, rows))

    def scan(self) -> float:
        total = "select sum(balance) from accounts"
        return self._timed(lambda: self.connection.execute(total).fetchone())

    def read(self) -> float:
        keys = [(self.pick.randrange(self.rows),) for _ in range(500)]
        return (
            self._timed(lambda: [self.connection.execute(READ, it).fetchone() for it in keys]) / 500
        )

    def update(self) -> float:
        return self._timed(
            lambda: self.connection.execute(UPDATE, (self.pick.randrange(self.rows),))
        )

    def descend(self, depth: int) -> None:
        """Each fork changes a row."""
        branch = self.db.main
        for _ in range(depth):
            branch = branch.fork()
            branch.execute(UPDATE, (self.pick.randrange(self.rows),))
        self.connection = branch.connect()
        self.scan()


def run(quick: bool) -> None:
    rows = 100_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        ours, theirs, deep = (
            stack.enter_context(Resident(Work, Path(folder, f"{name}.db"), rows))
            for name in ("ours", "sqlite", "deep")
        )
        lines = [compared("bulk load", ours, theirs, "load", 3)]
        for it in (ours, theirs):
            it.call("scan")
        lines += [
            compared("warm scan", ours, theirs, "scan", 15),
            compared("point read", ours, theirs, "read", 100),
            compared("durable update", ours, theirs, "update", 1000),
        ]
        deep.call("load")
        deep.call("descend", DEPTH)
        ours.call("descend", 1)
        lines.append(compared(f"point read at depth {DEPTH}, and at 1", deep, ours, "read", 100))
    print_table(f"SQL on {rows:,} rows", ["", "ours", "p99", "SQLite", "p99", "speed"], lines)
