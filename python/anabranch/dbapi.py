"""The PEP 249 interface. Get a connection from `Branch.connect()`, or from `connect` here.

It behaves as `sqlite3` does, and raises subclasses of that module's exceptions. The first INSERT,
UPDATE or DELETE begins a transaction that lasts until `commit` or `rollback`.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable
from datetime import datetime as Timestamp
from functools import lru_cache
from sqlite3 import (
    Binary,
    DatabaseError,
    DataError,
    Date,
    DateFromTicks,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Time,
    TimeFromTicks,
    TimestampFromTicks,
    Warning,
)
from typing import TYPE_CHECKING, Any, NoReturn, Self

from . import _native
from ._parameters import Parameters

if TYPE_CHECKING:
    from ._database import Database

    _Base = object
else:
    # pandas takes only this class and SQLAlchemy's for a connection that it knows.
    _Base = sqlite3.Connection

__all__ = [
    "Binary",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]

apilevel = "2.0"
paramstyle = "qmark"
threadsafety = 2


def connect(path: str | os.PathLike[str], branch: str = "main") -> Connection:
    """Open a database for the life of one connection."""
    from ._database import open

    connection = open(path).branch(branch).connect()
    connection._owns_database = True
    return connection


class Connection(_Base):
    """A connection to one branch. As a context manager it commits or rolls back."""

    row_factory: Callable[[Any, tuple[Any, ...]], Any] | None

    def __init__(self, db: Database, native: _native.Connection) -> None:
        self._db = db
        self._native = native
        self._owns_database = False
        self.row_factory = None
        self.isolation_level = ""
        db._connections.add(self)

    @property
    def isolation_level(self) -> str | None:
        """Set it to `None` to make each statement outside BEGIN commit by itself."""
        return self._isolation_level

    @isolation_level.setter
    def isolation_level(self, level: str | None) -> None:
        if level is None:
            self.commit()
        self._native.set_implicit_transactions(level is not None)
        self._isolation_level = level

    @property
    def in_transaction(self) -> bool:
        return self._native.in_transaction()

    def cursor(self, factory: Callable[[Connection], Cursor] | None = None) -> Cursor:
        return (factory or Cursor)(self)

    def execute(self, sql: str, parameters: Parameters = ()) -> Cursor:
        return Cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> Cursor:
        return self.cursor().executemany(sql, rows)

    def executescript(self, script: str) -> Cursor:
        return self.cursor().executescript(script)

    def create_function(
        self, name: str, narg: int, func: Callable[..., Any], *, deterministic: bool = False
    ) -> None:
        """Make a Python function callable in this connection's SQL."""
        self._native.create_function(name, narg, func, deterministic)

    def commit(self) -> None:
        self._native.commit()

    def rollback(self) -> None:
        self._native.rollback()

    def close(self) -> None:
        self._native.close()
        if self._owns_database:
            self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_class: object, *_: object) -> None:
        try:
            if error_class is None:
                self.commit()
        finally:
            self.rollback()


def _absent(name: str) -> property:
    def refuse(*_: object) -> NoReturn:
        raise AttributeError(f"an Anabranch connection has no {name!r}")

    return property(refuse, refuse)


# The rest of the base class works on a SQLite handle that was never opened.
for _name in {*vars(sqlite3.Connection), "autocommit"} - {*vars(Connection), "row_factory"}:
    if _name[0].islower():
        setattr(Connection, _name, _absent(_name))


class Cursor(_native.Cursor):
    """The result of the last statement, which has been read whole."""

    arraysize = 1

    @property
    def description(self) -> tuple[tuple[Any, ...], ...] | None:
        return tuple((name, *[None] * 6) for name in self._columns) or None

    def executescript(self, script: str) -> Self:
        """Commit what is pending, as `sqlite3` does, and run the script."""
        self._require_open()
        self.connection.commit()
        self.connection._native.executescript(script)
        return self

    def setinputsizes(self, sizes: object) -> None:
        """Required by PEP 249, and of no use to SQLite."""

    def setoutputsize(self, size: object, column: object = None) -> None:
        """Required by PEP 249, and of no use to SQLite."""

    def _shaped(self, row: tuple[Any, ...]) -> Any:
        factory = self.row_factory
        is_row = isinstance(factory, type) and issubclass(factory, sqlite3.Row)
        cursor = _described(*self._columns) if is_row else self
        return row if factory is None else factory(cursor, row)


@lru_cache(maxsize=64)
def _described(*columns: str) -> sqlite3.Cursor:
    """A `sqlite3` cursor with these columns, since `sqlite3.Row` accepts no other kind."""
    connection = sqlite3.connect(":memory:")
    try:
        names = ['null as "{}"'.format(name.replace('"', '""')) for name in columns]
        return connection.execute("select " + (", ".join(names) or "null"))
    finally:
        connection.close()
