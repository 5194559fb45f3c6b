"""The `app:` and `user:` state. Each key is an item, so writers of different keys never clash.

Items cannot be written in a checkpoint's transaction. So a checkpoint first lists the writes that
go with it, and if its writer dies before making them, the next to load the session does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from google.adk.sessions import State

from .._branch import Branch
from .._errors import LimitExceeded, PermissionDenied
from ._items import Items, Namespace, of_app, of_user

PREFIXES = (State.APP_PREFIX, State.USER_PREFIX)

Write: TypeAlias = tuple[str, Any, int | None]
"""A key with its prefix, its new value, and when the value that this replaces was written."""


class SharedState:
    def __init__(self, branch: Branch, app_name: str, user_id: str) -> None:
        self._items = Items(branch)
        self._namespaces = {
            State.APP_PREFIX: (*of_app(app_name), "state"),
            State.USER_PREFIX: (*of_user(app_name, user_id), "state"),
        }

    def read(self, prefixes: Sequence[str] = PREFIXES) -> dict[str, Any]:
        prefix_of = {self._namespaces[prefix]: prefix for prefix in prefixes}
        found = self._items.under(*prefix_of)
        return {prefix_of[it.namespace] + it.key: it.value["value"] for it in found if it.value}

    def plan(self, delta: Mapping[str, Any]) -> list[Write]:
        seen = {key: self._updated(key) for key in delta if key.startswith(PREFIXES)}
        # A new key starts as an empty item, so that `finish` never brings back a deleted one.
        self._items.add_missing((*self._place(key), {}) for key in seen if seen[key] is None)
        return [(key, delta[key], seen[key] or self._updated(key)) for key in seen]

    def write(self, writes: Sequence[Write]) -> None:
        self._items.write((*self._place(key), {"value": value}) for key, value, _ in writes)

    def finish(self, writes: Sequence[Write]) -> None:
        """Makes those of a checkpoint's writes that were neither made nor overtaken."""
        # The writer was told of a refusal, which must not keep the session from loading.
        with suppress(PermissionDenied, LimitExceeded):
            self.write([it for it in writes if self._updated(it[0]) == it[2]])

    def _updated(self, key: str) -> int | None:
        item = self._items.get(*self._place(key))
        return item and item.updated

    def _place(self, key: str) -> tuple[Namespace, str]:
        scope, colon, name = key.partition(":")
        return self._namespaces[scope + colon], name
