"""What the frameworks' benchmarks share."""

import sqlite3
import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

from ..harness import move_to_first_core

_FULL = 2


def seconds(framework: str, store: str, turns: int) -> float:
    module = import_module(f"{__package__}.{framework}")
    move_to_first_core()
    with tempfile.TemporaryDirectory() as folder:
        return float(module.turns(store, Path(folder, "chat.db"), turns))


def require_full_sync(path: Path) -> None:
    """For a peer that connects anew for each call, and so has SQLite's default."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("pragma journal_mode = wal")
        if connection.execute("pragma synchronous").fetchone() != (_FULL,):
            raise RuntimeError("this SQLite's default is not synchronous=full")
