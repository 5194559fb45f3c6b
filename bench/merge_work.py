"""The work of the merge benchmarks, the same for every contender. It imports no database."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from .harness import folder_bytes, timed

MOST_UPDATES = 10_000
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


class Work:
    """One contender's database, and the pieces of work that are timed on it."""

    def __init__(
        self,
        contender: Callable[[Path, int, str], Contender],
        folder: Path,
        rows: int,
        indexed: str,
    ) -> None:
        folder.mkdir()
        self.folder, self.db = folder, contender(folder / "merge.db", rows, indexed)
        self.ids = iter(random.Random(1).sample(range(1, rows + 1), MOST_UPDATES))
        self.db.collect()
        self.total = self.db.total()

    def update(self, count: int) -> str:
        self.total += count
        chosen = ", ".join(str(next(self.ids)) for _ in range(count))
        return f"update accounts set balance = balance + 1 where id in ({chosen})"

    def cycle(self, name: str) -> tuple[float, float]:
        """The seconds to fork and update, and to diff and merge."""

        def diff_and_merge() -> None:
            assert self.db.count_diff(name) == 100
            self.db.merge(name)

        writing = timed(self.db.fork_and_update, name, self.update(100))
        self.db.update_main(self.update(1))
        return writing, timed(diff_and_merge)

    def batch(self, forks: int) -> tuple[float, float]:
        """The seconds to make and merge the forks, and the bytes of each."""
        self.db.collect()
        before, names = folder_bytes(self.folder), [f"fork{number}" for number in range(forks)]
        seconds = sum(timed(self.db.fork_and_update, name, self.update(10)) for name in names)
        self.db.collect()
        bytes_per_fork = (folder_bytes(self.folder) - before) / forks
        return seconds + sum(timed(self.db.merge, name) for name in names), bytes_per_fork

    def verify(self) -> None:
        assert self.db.total() == self.total
