"""The difference between two points."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from . import _native
from ._errors import InvalidInput


@dataclass(frozen=True, slots=True)
class Change:
    """A changed row. In a table without a key, `key` is `None` and an edit is two changes."""

    table: str
    op: Literal["insert", "update", "delete"]
    key: dict[str, Any] | None
    before: dict[str, Any] | None
    after: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class SchemaChange:
    op: Literal["create", "drop", "rename", "alter"]
    kind: Literal["table", "column", "index", "view", "trigger", "rule"]
    table: str
    name: str
    before: str | None
    """The old definition, or in a rename the old name."""
    after: str | None


class Counts(NamedTuple):
    inserted: int
    updated: int
    deleted: int


class Diff:
    """Iterate over it for the changed rows, which are read as you go. It is true if not empty."""

    def __init__(self, native: _native.Diff) -> None:
        self._native = native

    def __iter__(self) -> Iterator[Change]:
        stream = self._native.rows()
        while changes := stream.fetch():
            for change in changes:
                yield Change(*change)

    def __bool__(self) -> bool:
        return bool(self.schema) or next(iter(self), None) is not None

    @cached_property
    def schema(self) -> list[SchemaChange]:
        return self._native.schema()

    @cached_property
    def counts(self) -> dict[str, Counts]:
        """For each table that has changed rows."""
        return self._native.counts()

    def patch(self, dialect: Literal["sqlite", "postgres"]) -> str:
        """One transaction of SQL that fails whole if a row no longer has its old values."""
        return self._native.patch(dialect)


def table_names(tables: Iterable[str] | None) -> list[str] | None:
    if isinstance(tables, str):
        raise InvalidInput(f"give a list of tables, such as [{tables!r}], not one name")
    return None if tables is None else list(tables)
