"""Running SQL: what branches, snapshots, transactions and workspaces have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar, cast

from . import _frames
from . import _native as core
from ._errors import InvalidInput
from ._parameters import NO_PARAMETERS, Parameters
from ._records import RowsRecord
from ._workers import in_thread

T = TypeVar("T")

Dialect: TypeAlias = Literal["sqlite", "postgres"]


def checked_dialect(dialect: Dialect) -> Dialect:
    if dialect not in ("sqlite", "postgres"):
        raise InvalidInput(f"a dialect is 'sqlite' or 'postgres', not {dialect!r}")
    return dialect


def in_dialect(data: core.DataSource, dialect: Dialect) -> core.DataSource:
    return data.in_postgres() if dialect == "postgres" else data


@dataclass(slots=True)
class Result:
    """The outcome of a statement. Iterating over it gives its rows."""

    columns: list[str]
    rows: list[tuple[Any, ...]]
    rowcount: int
    """How many rows an INSERT, UPDATE or DELETE changed; otherwise -1."""
    lastrowid: int | None
    """The rowid of the last row that an INSERT added."""

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.rows)

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`. Each column has the narrowest type that holds all of its values."""
        return _frames.to_arrow(self.columns, self.rows)

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`, in which no integer is rounded."""
        return _frames.to_pandas(self.columns, self.rows)


class ForwardedSql(ABC):
    """Stands in for a native `SqlRunner`, where each call has to choose the real one."""

    dialect: Dialect = "sqlite"

    @abstractmethod
    def _run(self, work: Callable[[core.SqlRunner], T]) -> T: ...

    def _speak(self, target: core.SqlRunner) -> core.SqlRunner:
        """A connection has had its dialect since it was opened."""
        if self.dialect == "sqlite" or isinstance(target, core.Connection):
            return target
        return cast("core.DataSource", target).in_postgres()

    def execute(self, *args: Any) -> RowsRecord:
        return self._run(lambda target: self._speak(target).execute(*args))

    def execute_unwatched(self, *args: Any) -> RowsRecord:
        return self._run(lambda target: self._speak(target).execute_unwatched(*args))

    def executemany(self, *args: Any) -> RowsRecord:
        return self._run(lambda target: self._speak(target).executemany(*args))

    def executescript(self, *args: Any) -> None:
        self._run(lambda target: self._speak(target).executescript(*args))

    def defer(self, *args: Any) -> None:
        self._run(lambda target: target.defer(*args))


class SqlRunner:
    _native: core.SqlRunner | ForwardedSql
    _takes_lock = True
    """Whether a write waits for a lock that all writers of the branch share."""

    def execute(
        self, sql: str, parameters: Parameters = NO_PARAMETERS, *, watch: bool = True
    ) -> Result:
        """Run one statement, with `?` or `:name` parameters, or those of a workspace's dialect.

        On a fork, a merge checks that a query would still give the same. `watch=False` is for one
        that nothing depends on.
        """
        if watch:
            return Result(*self._native.execute(sql, parameters))
        return Result(*self._native.execute_unwatched(sql, parameters))

    async def aexecute(
        self, sql: str, parameters: Parameters = NO_PARAMETERS, *, watch: bool = True
    ) -> Result:
        """`execute` on a worker thread. Cancelling it stops a statement that is still running."""
        may_wait = self._takes_lock and not core.is_query(sql)
        return await in_thread(
            lambda: self.execute(sql, parameters, watch=watch), may_wait=may_wait
        )

    def executemany(self, sql: str, rows: Iterable[Parameters]) -> Result:
        """Run one statement for every row, or for none."""
        return Result(*self._native.executemany(sql, rows))

    def executescript(self, script: str) -> None:
        """Run several statements. They make one commit, unless they have their own BEGIN."""
        self._native.executescript(script)


class SqlWriter(SqlRunner):
    def defer(self, queue: str, payload: object) -> None:
        """Queue an effect with the data, for `db.deliver` to make once that has reached `main`.

        `payload` is anything that `json.dumps` takes.
        """
        if not isinstance(queue, str):
            raise InvalidInput(f"a queue's name is a string, not a {type(queue).__name__}")
        try:
            text = json.dumps(payload, ensure_ascii=False, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"the payload of an effect must be JSON: {error}") from None
        self._native.defer(queue, text)

    async def adefer(self, queue: str, payload: object) -> None:
        await in_thread(lambda: self.defer(queue, payload), may_wait=self._takes_lock)


class Transaction(SqlWriter):
    """SQL that commits when its `with` block ends, and is undone by an exception."""

    _native: core.Transaction
    _takes_lock = False

    def __init__(self, native: core.Transaction) -> None:
        self._native = native
