"""DoltLite replaces the process's SQLite, so this must run in a process that has loaded none."""

from pathlib import Path

from .merge_work import SCHEMA


class DoltLite:
    def __init__(self, path: Path, rows: int, indexed: str) -> None:
        import doltlite  # noqa: F401

        # isort: split
        import sqlite3

        self.run = sqlite3.connect(path, isolation_level=None).execute
        self.run("pragma synchronous = full")
        for statement in SCHEMA:
            self.run(statement.format(rows=rows, indexed=indexed))
        self.commit()

    def commit(self) -> None:
        self.run("select dolt_commit('-A', '-m', 'change')").fetchall()

    def fork_and_update(self, name: str, sql: str) -> None:
        self.run("select dolt_checkout('-b', ?)", (name,)).fetchall()
        self.run(sql)
        self.commit()
        self.run("select dolt_checkout('main')").fetchall()

    def update_main(self, sql: str) -> None:
        self.run(sql)
        self.commit()

    def count_diff(self, name: str) -> int:
        [(base,)] = self.run("select dolt_merge_base('main', ?)", (name,))
        return len(self.run("select * from dolt_diff_accounts(?, ?)", (base, name)).fetchall())

    def merge(self, name: str) -> None:
        self.run("select dolt_merge(?)", (name,)).fetchall()

    def collect(self) -> None:
        self.run("select dolt_gc()").fetchall()

    def total(self) -> int:
        return self.run("select sum(balance) from accounts").fetchone()[0]
