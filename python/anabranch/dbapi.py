"""The PEP 249 interface. Get a connection from `Branch.connect()`, or from `connect` here.

It behaves as `sqlite3` does, and raises subclasses of that module's exceptions. The first INSERT,
UPDATE or DELETE begins a transaction that lasts until `commit` or `rollback`.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime as Timestamp
from itertools import islice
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
from typing import TYPE_CHECKING, Any, Self

from . import _native
from ._errors import InvalidInput
from ._parameters import Parameters
from ._records import RowsRecord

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

    def cursor(self) -> Cursor:
        return Cursor(self)

    def execute(self, sql: str, parameters: Parameters = ()) -> Cursor:
        return self.cursor().execute(sql, parameters)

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

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            if name in _NOT_INHERITED:
                raise AttributeError(f"an Anabranch connection has no {name!r}")
            return super().__getattribute__(name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name in _NOT_INHERITED or name == "autocommit":
                raise AttributeError(f"an Anabranch connection has no {name!r}")
            super().__setattr__(name, value)


# The rest of the base class works on a SQLite handle that was never opened.
_NOT_INHERITED = {
    name
    for name in vars(sqlite3.Connection)
    if name[0].islower() and name not in vars(Connection) and name != "row_factory"
}


class Cursor:
    """The result of the last statement, which has been read whole."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.row_factory = connection.row_factory
        self.arraysize = 1
        self.description: tuple[tuple[Any, ...], ...] | None = None
        self.rowcount = -1
        self.lastrowid: int | None = None
        self._rows: Iterator[Any] | None = iter(())

    def execute(self, sql: str, parameters: Parameters = ()) -> Self:
        return self._run(lambda native: native.execute(sql, parameters))

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> Self:
        return self._run(lambda native: native.executemany(sql, rows))

    def executescript(self, script: str) -> Self:
        """Commit what is pending, as `sqlite3` does, and run the script."""
        self.connection.commit()
        self.connection._native.executescript(script)
        return self

    def _run(self, statement: Callable[[_native.Connection], RowsRecord]) -> Self:
        self._open_rows()
        self.description, self.rowcount, self._rows = None, -1, iter(())
        columns, rows, self.rowcount, lastrowid = statement(self.connection._native)
        self.description = tuple((name, *[None] * 6) for name in columns) or None
        self.lastrowid = self.lastrowid if lastrowid is None else lastrowid
        factory = self.row_factory
        if factory is None:
            self._rows = iter(rows)
        else:
            cursor = _described(columns) if factory is sqlite3.Row else self
            self._rows = (factory(cursor, row) for row in rows)
        return self

    def _open_rows(self) -> Iterator[Any]:
        if self._rows is None:
            raise InvalidInput("the cursor is closed")
        return self._rows

    def fetchone(self) -> Any:
        return next(self._open_rows(), None)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        return list(islice(self._open_rows(), self.arraysize if size is None else size))

    def fetchall(self) -> list[Any]:
        return list(self._open_rows())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._open_rows())

    def setinputsizes(self, sizes: object) -> None:
        """Required by PEP 249, and of no use to SQLite."""

    def setoutputsize(self, size: object, column: object = None) -> None:
        """Required by PEP 249, and of no use to SQLite."""

    def close(self) -> None:
        self._rows = None


def _described(columns: list[str]) -> sqlite3.Cursor:
    """A `sqlite3` cursor with these columns, since `sqlite3.Row` accepts no other kind."""
    connection = sqlite3.connect(":memory:")
    try:
        names = ['null as "{}"'.format(name.replace('"', '""')) for name in columns]
        return connection.execute("select " + (", ".join(names) or "null"))
    finally:
        connection.close()
