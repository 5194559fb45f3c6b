"""Long-term memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from enum import Enum
from typing import Any, Self

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
)

from .. import _native
from .._branch import Branch
from .._database import Database
from .._errors import Error, InvalidInput, LimitExceeded
from .._opening import OnBranch
from .._records import ItemRecord, NewItem
from .._time import from_micros, to_micros
from .._workers import in_loading_thread, in_storage_thread
from ._embedding import Embedder, Vectors
from ._run_branch import branch_of_run

_ITEMS_PER_IMPORT = 500
_NO_LIMIT = 2**62
_MAX_NESTING = 200


class AnabranchStore(OnBranch, BaseStore):
    """A LangGraph store on a branch, sync and async. It forks and merges with that branch.

    Args:
        branch: A branch, a database (its main branch), or a path or URL to open.
        index: Turns on search by meaning: `embed`, and optionally `dims` and `fields`.
        ttl: `default_ttl` in minutes, and `refresh_on_read`.
        follow_runs: Whether a run that `anabranch_branch` sends to a fork uses that fork's items.
    """

    supports_ttl = True

    def __init__(
        self,
        branch: Branch | Database | str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        follow_runs: bool = True,
    ) -> None:
        self._embedder = Embedder(index)
        self._open(branch, "a store")
        self.index_config, self.ttl_config = index, ttl
        self._items = _native.Items(self.branch._native)
        self._codec = self.branch._db._plain_codec
        self._follows_runs = follow_runs

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | os.PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        follow_runs: bool = True,
    ) -> Self:
        """Open a path or URL. Use the result as it is, or close it by `with` or `async with`."""
        return cls(conn_string, index=index, ttl=ttl, follow_runs=follow_runs)

    def _callers_items(self) -> _native.Items:
        branch = branch_of_run(self.branch) if self._follows_runs else None
        return self._items if branch is None else _native.Items(branch._native)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Reads see the store as it was before the batch, whose writes are one transaction."""
        ops = [*ops]
        return self._run(ops, self._embedder.embed(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = [*ops]
        run = in_storage_thread if any(isinstance(op, PutOp) for op in ops) else in_loading_thread
        return await run(self._run, ops, await self._embedder.aembed(ops))

    def get(
        self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        # Not a batch of one, whose bookkeeping would cost as much as the read.
        items = self._callers_items()
        found = items.get(_segments(namespace), str(key))
        if found is None:
            return None
        default = (self.ttl_config or {}).get("refresh_on_read", True)
        if found[7] and (default if refresh_ttl is None else refresh_ttl):
            items.write([], [found[:2]])
        return Item(**self._fields(found))

    def _run(self, ops: Sequence[Op], vectors: Vectors) -> list[Result]:
        items = self._callers_items()
        if len(ops) == 1 and isinstance(ops[0], PutOp):
            # As `put` gives it, spared the bookkeeping below.
            items.write([self._new_item(ops[0], vectors.get(0, []))], [])
            return [None]
        results: list[Result] = [None] * len(ops)
        puts, reads, readers = [], [], []
        for number, op in enumerate(ops):
            if isinstance(op, PutOp):
                puts.append(self._new_item(op, vectors.get(number, [])))
            else:
                reads.append(self._read(op, vectors.get(number)))
                readers.append((number, op))
        refreshed = []
        for (number, op), found in zip(readers, items.read(reads) if reads else (), strict=True):
            if isinstance(op, ListNamespacesOp):
                results[number] = [*map(tuple, found)]
                continue
            refreshed += [record[:2] for record in found if record[7] and op.refresh_ttl]
            if isinstance(op, SearchOp):
                results[number] = [SearchItem(**self._fields(it), score=it[5]) for it in found]
            elif found:
                results[number] = Item(**self._fields(found[0]))
        if puts or refreshed:
            items.write(puts, refreshed)
        return results

    def _read(self, op: Op, vectors: list[list[float]] | None) -> tuple[Any, ...]:
        if isinstance(op, GetOp):
            return _segments(op.namespace), op.key
        if isinstance(op, SearchOp):
            wanted = self._encode(dict(op.filter)) if op.filter else None
            vector = vectors[0] if vectors else None
            return _segments(op.namespace_prefix), wanted, vector, *_page(op), False
        if not isinstance(op, ListNamespacesOp):
            raise InvalidInput(f"a {type(op).__name__} is no operation of a store")
        patterns: dict[str, list[Sequence[str]]] = {"prefix": [], "suffix": []}
        for kind, path in op.match_conditions or ():
            if kind not in patterns:
                raise InvalidInput(f"a namespace is matched by 'prefix' or 'suffix', not {kind!r}")
            patterns[kind].append(_segments(path))
        depth = None if op.max_depth is None else _count("max_depth", op.max_depth)
        return patterns["prefix"], patterns["suffix"], depth, *_page(op)

    def _new_item(
        self, op: PutOp, vectors: list[list[float]], times: tuple[int, int] | None = None
    ) -> NewItem:
        if op.ttl is not None and not op.ttl > 0:
            raise InvalidInput(f"ttl is a number of minutes above zero, or None, not {op.ttl!r}")
        if op.value is not None and not hasattr(op.value, "keys"):
            raise InvalidInput(f"an item's value is a dictionary, not a {type(op.value).__name__}")
        try:
            value = None if op.value is None else self._encode(dict(op.value))
        except Error as error:
            error.add_note(f"It is in item {op.key!r} of namespace {op.namespace!r}.")
            raise
        seconds = None if op.ttl is None else op.ttl * 60
        return _segments(op.namespace), op.key, value, seconds, vectors, times

    def _encode(self, value: dict[str, Any]) -> _native.Stored:
        try:
            return self._codec.encode_once(value)
        except InvalidInput:
            # Few values need it, so the others are spared the walk.
            return self._codec.encode_once(_as_data(value))

    def _fields(self, record: ItemRecord) -> dict[str, Any]:
        created = from_micros(record[3])
        return {
            "namespace": record[0],
            "key": record[1],
            "value": self._codec.decode_once(record[2]),
            "created_at": created,
            "updated_at": created if record[4] == record[3] else from_micros(record[4]),
        }

    def sweep_ttl(self) -> int:
        """Free the room of expired items now, and count them. Collection does so by itself."""
        return self._items.delete_expired()

    def import_from(self, source: BaseStore) -> int:
        """Copy another store's items with their times, and return how many were added.

        Those that are here already are skipped, so an import that was cut short can be run
        again. They are embedded anew, and live for this store's `default_ttl`.
        """
        added = 0
        for namespace in source.list_namespaces(limit=_NO_LIMIT):
            found = source.search(namespace, limit=_NO_LIMIT, refresh_ttl=False)
            for items, ops in self._missing(namespace, found):
                added += self._add(items, ops, self._embedder.embed(ops))
        return added

    async def aimport_from(self, source: BaseStore) -> int:
        """`import_from` for an async store."""
        added = 0
        for namespace in await source.alist_namespaces(limit=_NO_LIMIT):
            found = await source.asearch(namespace, limit=_NO_LIMIT, refresh_ttl=False)
            for items, ops in await in_storage_thread(list, self._missing(namespace, found)):
                added += await in_storage_thread(
                    self._add, items, ops, await self._embedder.aembed(ops)
                )
        return added

    def _missing(
        self, namespace: tuple[str, ...], found: Sequence[Item]
    ) -> Iterator[tuple[list[Item], list[PutOp]]]:
        # A search also finds the namespaces under this one, which have their own turn.
        own = sorted(
            (it for it in found if it.namespace == namespace), key=lambda it: it.created_at
        )
        ttl = (self.ttl_config or {}).get("default_ttl")
        for start in range(0, len(own), _ITEMS_PER_IMPORT):
            chunk = own[start : start + _ITEMS_PER_IMPORT]
            here = self._items.read([(namespace, it.key) for it in chunk])
            if items := [it for it, twin in zip(chunk, here, strict=True) if not twin]:
                yield items, [PutOp(namespace, it.key, it.value, None, ttl) for it in items]

    def _add(self, items: list[Item], ops: list[PutOp], vectors: Vectors) -> int:
        return self._items.add_missing(
            [
                self._new_item(
                    op, vectors.get(n, []), (_micros(it.created_at), _micros(it.updated_at))
                )
                for n, (it, op) in enumerate(zip(items, ops, strict=True))
            ]
        )


def _as_data(value: Any, depth: int = 0) -> Any:
    """With each enum as its value and each dataclass as a dictionary, as SQLite's store has it."""
    if depth > _MAX_NESTING:
        raise LimitExceeded(f"a value can be nested {_MAX_NESTING} levels deep")
    if isinstance(value, Enum):
        return _as_data(value.value, depth + 1)
    if is_dataclass(value) and not isinstance(value, type):
        names = getattr(value, "__dict__", None) or [field.name for field in fields(value)]
        value = {name: getattr(value, name) for name in names if not name.startswith("_")}
    if isinstance(value, dict):
        return {_as_data(key, depth + 1): _as_data(it, depth + 1) for key, it in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind([_as_data(item, depth + 1) for item in value])
    return value


def _micros(time: datetime) -> int:
    """SQLite's store gives UTC without saying so."""
    return to_micros(time if time.tzinfo else time.replace(tzinfo=UTC))


def _segments(namespace: Sequence[str]) -> Sequence[str]:
    if isinstance(namespace, str) or not all(map(str.__instancecheck__, namespace)):
        raise InvalidInput(f"a namespace is a tuple of strings, not {namespace!r}")
    return namespace


def _count(name: str, number: int) -> int:
    if not isinstance(number, int) or number < 0:
        raise InvalidInput(f"{name} cannot be {number!r}")
    return min(number, _NO_LIMIT)


def _page(op: SearchOp | ListNamespacesOp) -> tuple[int, int]:
    return _count("offset", op.offset), _count("limit", op.limit)
