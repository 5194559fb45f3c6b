"""Checkpoints without a framework."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import InvalidInput
from ._history import checked_limit
from ._records import CheckpointRecord, StateRecord
from ._sql import Transaction
from ._time import Duration, from_micros

if TYPE_CHECKING:
    from ._branch import Branch
    from ._database import Database

_STEP: ContextVar[tuple[Database, _native.EffectStep] | None] = ContextVar("step", default=None)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    id: str
    parent: str | None
    time: datetime
    state: dict[str, Any]
    metadata: dict[str, Any]
    data_commit: str | None
    """The commit of the branch's tables that goes with this state."""


class Step(Transaction):
    """A transaction that ends in a checkpoint of `state` and `metadata`."""

    def __init__(self, native: _native.Transaction, state: dict[str, Any]) -> None:
        super().__init__(native)
        self.state = state
        self.metadata: dict[str, Any] = {}
        self.checkpoint_id: str | None = None
        """Set once the step has committed."""


class Thread:
    """One run's chain of checkpoints. A state is a dictionary with text keys."""

    def __init__(self, branch: Branch, native: _native.Thread) -> None:
        self.branch = branch
        self.id = native.id()
        self._native = native
        self._codec = branch._db._plain_codec

    def load(self, at: str | Checkpoint | None = None) -> dict[str, Any] | None:
        """The newest state, or the one at a checkpoint. The next `save` continues from it."""
        record = self._native.load(_checkpoint_id(at))
        return None if record is None else self._state(record)

    def save(self, state: Mapping[str, Any], metadata: Mapping[str, Any] | None = None) -> str:
        """Add a checkpoint, and return its id.

        Raises `Busy` if another writer has moved the thread since this object loaded or saved it.
        """
        return self._native.save(self._encode(state, metadata or {}))

    @contextmanager
    def step(self, message: str | None = None) -> Iterator[Step]:
        """Commit SQL and the next checkpoint together, or not at all.

        `step.state` starts as the newest state, or as an earlier one that was just loaded.
        """
        (native, start, effect_step), outer = self._native.step(message), _STEP.get()
        try:
            _STEP.set((self.branch._db, effect_step))
            step = Step(native, {} if start is None else self._state(start))
            yield step
            step.checkpoint_id = native.commit(self._encode(step.state, step.metadata))
        finally:
            # Not `reset`: the block may end in another context than it began in.
            _STEP.set(outer)
            native.close()

    def history(self, limit: int | None = None) -> list[Checkpoint]:
        """The checkpoints, newest first."""
        return [
            Checkpoint(
                id=record["key"][2],
                parent=record["parent"],
                time=from_micros(record["time"]),
                state=self._state(record),
                metadata=self._codec.decode_once(record["metadata"]),
                data_commit=record["data_commit"],
            )
            for record in self._native.history(checked_limit(limit))
        ]

    def fork(
        self,
        name: str | None = None,
        *,
        at: str | Checkpoint | None = None,
        ttl: Duration | None = None,
    ) -> Thread:
        """This thread on a new branch, with its state and the data as of checkpoint `at`."""
        native = self._native.fork(name, _checkpoint_id(at), ttl)
        return Thread(type(self.branch)(self.branch._db, native.branch()), native)

    def _state(self, record: CheckpointRecord) -> dict[str, Any]:
        return {name: self._codec.decode(self.id, value) for name, value in record["channels"]}

    def _encode(self, state: Mapping[str, Any], metadata: Mapping[str, Any]) -> StateRecord:
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            raise InvalidInput("a state is a dictionary with text keys")
        channels = [(name, self._codec.encode(self.id, value)) for name, value in state.items()]
        return channels, self._codec.encode_once(dict(metadata))

    def __repr__(self) -> str:
        return f"<anabranch.Thread {self.id!r} on {self.branch.name!r}>"


def find_step(db: Database, _: str) -> _native.EffectStep | None:
    """The `Thread.step` of this database that the caller is inside of."""
    found = _STEP.get()
    return found[1] if found and found[0]._is_same_as(db) else None


def thread_name(thread_id: object) -> str:
    """Numbers and UUIDs are ids too. A config passed by mistake must not become one."""
    if thread_id is None or isinstance(thread_id, Mapping | list):
        raise InvalidInput(f"a thread id is text, not a {type(thread_id).__name__}")
    return str(thread_id)


def _checkpoint_id(at: str | Checkpoint | None) -> str | None:
    return at.id if isinstance(at, Checkpoint) else at
