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


@dataclass(frozen=True, slots=True)
class ThreadChange:
    """A thread that a merge would take whole from the fork, or delete."""

    id: str
    op: Literal["insert", "update", "delete"]
    before: dict[str, Any] | None
    """The parent's `checkpoint_id`, `checkpoints`, `updated_at` and `status`."""
    after: dict[str, Any] | None


@dataclass(frozen=True, slots=True)
class ItemChange:
    """A store item that a merge would put or delete. Its values are as `agent.store` shows them."""

    namespace: tuple[str, ...]
    key: str
    op: Literal["insert", "update", "delete"]
    before: dict[str, Any] | None
    """The parent's value."""
    after: dict[str, Any] | None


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
        changes_tables = bool(self.schema) or next(iter(self), None) is not None
        return changes_tables or self._native.has_threads_or_items()

    @cached_property
    def schema(self) -> list[SchemaChange]:
        return self._native.schema()

    @cached_property
    def counts(self) -> dict[str, Counts]:
        """For each table that has changed rows."""
        return self._native.counts()

    @cached_property
    def threads(self) -> list[ThreadChange]:
        """Those that `merge()` would bring. A diff with `against` or `tables` has none."""
        return self._native.threads()

    @cached_property
    def items(self) -> list[ItemChange]:
        """As `threads`, for the items of the store."""
        return self._native.items()

    def patch(self, dialect: Literal["sqlite", "postgres"]) -> str:
        """One transaction of SQL that fails whole if a row no longer has its old values.

        It carries no threads or store items.
        """
        return self._native.patch(dialect)


def table_names(tables: Iterable[str] | None) -> list[str] | None:
    if isinstance(tables, str):
        raise InvalidInput(f"give a list of tables, such as [{tables!r}], not one name")
    return None if tables is None else list(tables)
