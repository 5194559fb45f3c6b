"""A PEP 249 connection in PostgreSQL's dialect, which behaves as psycopg's does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from . import _native
from ._errors import InvalidInput
from ._parameters import Parameters
from ._records import RowsRecord
from ._sql import Dialect
from .dbapi import Connection, Cursor

if TYPE_CHECKING:
    from ._database import Database

_SAVEPOINTS = count(1)


def connection_in(dialect: Dialect, db: Database, native: _native.Connection) -> Connection:
    return (PostgresConnection if dialect == "postgres" else Connection)(db, native)


class Column(NamedTuple):
    name: str
    type_code: None = None
    display_size: None = None
    internal_size: None = None
    precision: None = None
    scale: None = None
    null_ok: None = None


class PostgresConnection(Connection):
    """Any statement begins a transaction. As a context manager it ends that, and then closes."""

    def cursor(self, factory: Callable[[Connection], Cursor] | None = None) -> Cursor:
        return (factory or PostgresCursor)(self)

    def execute(self, sql: str, parameters: Parameters | None = None) -> Cursor:
        return self.cursor().execute(sql, parameters)

    @property
    def autocommit(self) -> bool:
        """Set it to make each statement outside BEGIN commit by itself."""
        return self.isolation_level is None

    @autocommit.setter
    def autocommit(self, is_on: bool) -> None:
        if self.in_transaction:
            raise InvalidInput("autocommit cannot change inside a transaction; end that first")
        self.isolation_level = None if is_on else ""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction that ends with its block, or a savepoint if one is open already."""
        if self.in_transaction:
            savepoint = f"savepoint anabranch_{next(_SAVEPOINTS)}"
            begin, keep = savepoint, f"release {savepoint}"
            undo = f"rollback to {savepoint}; {keep}"
        else:
            begin, keep, undo = "begin", "commit", "rollback"
        self.execute(begin)
        try:
            yield
        except BaseException:
            self.execute(undo)
            raise
        self.execute(keep)

    def create_function(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidInput("a function can be added only in SQLite's dialect")

    def __exit__(self, error_class: object, *_: object) -> None:
        try:
            super().__exit__(error_class)
        finally:
            self.close()


class PostgresCursor(Cursor):
    """It keeps its rows as Python's values, where its base class keeps SQLite's."""

    _names: list[str] = []  # noqa: RUF012
    _rows: Iterator[tuple[Any, ...]] = iter(())
    _count = -1

    @property
    def _columns(self) -> list[str]:
        return self._names

    @property
    def description(self) -> tuple[Column, ...] | None:
        return tuple(map(Column, self._names)) or None

    @property
    def rowcount(self) -> int:
        return self._count

    def _take(self, run: Callable[[str, Any], RowsRecord], sql: str, parameters: object) -> Self:
        self._require_open()
        self._names, self._rows, self._count = [], iter(()), -1
        self._names, rows, changed, _ = run(sql, parameters)
        self._rows, self._count = iter(rows), len(rows) if self._names else changed
        return self

    def execute(self, sql: str, parameters: Parameters | None = None) -> Self:
        return self._take(self.connection._native.execute, sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> Self:
        return self._take(self.connection._native.executemany, sql, rows)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        self._require_open()
        size = self.arraysize if size is None else size
        return [self._shaped(row) for row in islice(self._rows, None if size < 0 else size)]

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchall(self) -> list[Any]:
        return self.fetchmany(-1)

    def __next__(self) -> Any:
        self._require_open()
        return self._shaped(next(self._rows))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
