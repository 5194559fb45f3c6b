"""The store items that hold what outlasts a session."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _native
from .._branch import Branch
from .._records import ItemRecord, NewItem

Namespace: TypeAlias = tuple[str, ...]
Change: TypeAlias = tuple[Sequence[str], str, dict[str, Any] | None]
"""Namespace, key, and the value, or `None` to delete the item."""

_NO_LIMIT = 2**62


def of_app(app_name: str) -> Namespace:
    return ("adk", app_name)


def of_user(app_name: str, user_id: str) -> Namespace:
    """All of a user's items are under it, so that one grant or erasure covers them."""
    return (*of_app(app_name), "users", user_id)


class Item(NamedTuple):
    namespace: Namespace
    key: str
    value: dict[str, Any]
    updated: int


class Items:
    def __init__(self, branch: Branch) -> None:
        self._native, self._codec = _native.Items(branch._native), branch._db._plain_codec

    def get(self, namespace: Sequence[str], key: str) -> Item | None:
        found = self._native.get(namespace, key)
        return found and self._item(found)

    def under(self, *prefixes: Namespace) -> list[Item]:
        """From one snapshot. A namespace's items come in the order of their creation."""
        found = self._native.read([(it, None, None, 0, _NO_LIMIT, False) for it in prefixes])
        return [self._item(record) for records in found for record in records]

    def write(self, changes: Iterable[Change]) -> None:
        """In one transaction."""
        if items := self._new(changes):
            self._native.write(items, [])

    def add_missing(self, changes: Iterable[Change]) -> int:
        """In one transaction, which leaves out those that exist. Counts the others."""
        items = self._new(changes)
        return self._native.add_missing(items) if items else 0

    def _new(self, changes: Iterable[Change]) -> list[NewItem]:
        encode = self._codec.encode_once
        return [
            (namespace, key, None if value is None else encode(value), None, [], None)
            for namespace, key, value in changes
        ]

    def _item(self, record: ItemRecord) -> Item:
        return Item(tuple(record[0]), record[1], self._codec.decode_once(record[2]), record[4])
