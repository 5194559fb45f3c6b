"""Checkpoints without a framework."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import InvalidInput
from ._history import checked_limit
from ._lock import ThreadLock
from ._records import CheckpointRecord, StateRecord
from ._sql import Transaction
from ._steps import NextCheckpoint, Status, StepBlock, Work
from ._time import Duration, from_micros, to_seconds
from ._tracing import span
from ._workers import in_loading_thread, in_storage_thread, in_thread

if TYPE_CHECKING:
    from ._branch import Branch


@dataclass(frozen=True, slots=True)
class Checkpoint:
    id: str
    parent: str | None
    time: datetime
    state: dict[str, Any]
    metadata: dict[str, Any]
    data_commit: str | None
    """The commit of the branch's tables that goes with this state."""


class Step(Transaction, NextCheckpoint):
    """A transaction that ends in a checkpoint of `state` and `metadata`."""

    def __init__(self, native: _native.Transaction, state: dict[str, Any]) -> None:
        Transaction.__init__(self, native)
        NextCheckpoint.__init__(self, state)


class Thread:
    """One run's chain of checkpoints. A state is a dictionary with text keys."""

    def __init__(self, branch: Branch, native: _native.Thread) -> None:
        self.branch = branch
        self.id = native.id()
        self._native = native
        self._codec = branch._db._plain_codec

    def load(self, at: str | Checkpoint | None = None) -> dict[str, Any] | None:
        """The newest state, or the one at a checkpoint. The next `save` continues from it."""
        record = self._native.load(checkpoint_id(at))
        return None if record is None else self._state(record)

    async def aload(self, at: str | Checkpoint | None = None) -> dict[str, Any] | None:
        return await in_loading_thread(self.load, at)

    def save(
        self,
        state: Mapping[str, Any],
        metadata: Mapping[str, Any] | None = None,
        *,
        status: Status | None = None,
        interrupts: Mapping[str, Any] | None = None,
    ) -> str:
        """Add a checkpoint, and return its id. `interrupts` are what the thread asks, by id.

        Raises `Busy` if another writer has moved the thread since this object loaded or saved it.
        """
        checkpoint = NextCheckpoint(state)  # type: ignore[arg-type]
        checkpoint.metadata, checkpoint.interrupts = dict(metadata or {}), dict(interrupts or {})
        checkpoint.status = status
        with span("checkpoint", thread_id=self.id):
            return self._native.save(self._encode(checkpoint))

    async def asave(
        self,
        state: Mapping[str, Any],
        metadata: Mapping[str, Any] | None = None,
        *,
        status: Status | None = None,
        interrupts: Mapping[str, Any] | None = None,
    ) -> str:
        save = self.save
        return await in_storage_thread(save, state, metadata, status=status, interrupts=interrupts)

    def step(self, message: str | None = None) -> StepBlock[Step]:
        """Commit SQL and the next checkpoint together, or not at all, by `with` or `async with`.

        `step.state` starts as the newest state, or as an earlier one that was just loaded.
        """
        return _TransactionBlock(self, message)

    def answer(
        self, value: object, *, interrupt_id: str | None = None, revision: str | None = None
    ) -> None:
        """Store a person's answer to an interrupt, for the worker that takes the thread up.

        Raises `AlreadyExists` if it has been answered, and `NotFound` if the interrupt has passed
        or the thread no longer has `revision`, which is a column of `agent.threads`.
        """
        with span("answer", thread_id=self.id):
            self._native.answer(self._codec.encode_once(value), interrupt_id, revision)

    async def aanswer(
        self, value: object, *, interrupt_id: str | None = None, revision: str | None = None
    ) -> None:
        await in_storage_thread(self.answer, value, interrupt_id=interrupt_id, revision=revision)

    def answers(self) -> dict[str, Any]:
        """The answers to the interrupts that the thread waits at, by id."""
        return {id: self._codec.decode_once(value) for id, value in self._native.answers()}

    async def aanswers(self) -> dict[str, Any]:
        return await in_loading_thread(self.answers)

    def lock(self, wait: Duration = 0) -> ThreadLock:
        """Allow one worker on the thread at a time, across processes, by `with` or `async with`.

        Entering raises `Busy` if the lock is still taken after `wait`. A holder's death frees it.
        """
        return ThreadLock(self.branch._native.checkpoints(), self.id, to_seconds(wait))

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

    async def ahistory(self, limit: int | None = None) -> list[Checkpoint]:
        return await in_thread(lambda: self.history(limit), may_wait=False)

    def fork(
        self,
        name: str | None = None,
        *,
        at: str | Checkpoint | None = None,
        ttl: Duration | None = None,
    ) -> Thread:
        """This thread on a new branch, with its state and the data as of checkpoint `at`."""
        native = self._native.fork(name, checkpoint_id(at), ttl)
        return Thread(type(self.branch)(self.branch._db, native.branch()), native)

    async def afork(
        self,
        name: str | None = None,
        *,
        at: str | Checkpoint | None = None,
        ttl: Duration | None = None,
    ) -> Thread:
        return await in_thread(lambda: self.fork(name, at=at, ttl=ttl))

    def _state(self, record: CheckpointRecord | None) -> dict[str, Any]:
        channels = record["channels"] if record else []
        return {name: self._codec.decode(self.id, value) for name, value in channels}

    def _encode(self, new: NextCheckpoint, data: _native.Ref | None = None) -> StateRecord:
        state, status = new.state, new.status or ("interrupted" if new.interrupts else None)
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            raise InvalidInput("a state is a dictionary with text keys")
        if new.interrupts and status != "interrupted":
            raise InvalidInput(f"a thread with interrupts is interrupted, and not {status!r}")
        asked = [{"id": str(id), "value": value} for id, value in new.interrupts.items()]
        return (
            [(name, self._codec.encode(self.id, value)) for name, value in state.items()],
            self._codec.encode_once(dict(new.metadata)),
            None if status is None else str(status),
            self._codec.encode_once(asked) if asked else None,
            data and data.text(),
        )

    def __repr__(self) -> str:
        return f"<anabranch.Thread {self.id!r} on {self.branch.name!r}>"


class _TransactionBlock(StepBlock[Step]):
    def __init__(self, thread: Thread, message: str | None) -> None:
        self._thread, self._message = thread, message

    def _begin(self) -> tuple[Step, Work]:
        self._native, start, effect_step = self._thread._native.step(self._message)
        try:
            step = Step(self._native, self._thread._state(start))
        except BaseException:
            self._close()
            raise
        return step, Work(self._thread.branch._db, lambda _: effect_step)

    def _commit(self, step: Step) -> str | None:
        return self._native.commit(self._thread._encode(step))

    def _close(self) -> None:
        self._native.close()


def thread_name(thread_id: object) -> str:
    """Numbers and UUIDs are ids too. A config passed by mistake must not become one."""
    if isinstance(thread_id, Thread):
        return thread_id.id
    if thread_id is None or isinstance(thread_id, Mapping | list):
        raise InvalidInput(f"a thread id is text, not a {type(thread_id).__name__}")
    return str(thread_id)


def checkpoint_id(at: str | Checkpoint | None) -> str | None:
    return at.id if isinstance(at, Checkpoint) else at
