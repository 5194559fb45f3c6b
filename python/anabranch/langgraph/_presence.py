"""Telling a run whose worker has died from one that is going, or has stopped on purpose."""

from __future__ import annotations

import asyncio
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from langgraph.types import Command

from .. import _native
from .._errors import Busy, Error
from .._records import Key
from .._workers import in_storage_thread
from . import _private

PRESENCE_OPTION = "__pregel_anabranch_presence"
ENTRYPOINT_OPTION = "__pregel_anabranch_entrypoint"
ENTRYPOINT = "anabranch_entrypoint"
"""In the metadata of an entrypoint's input, where nothing else would tell whose thread it is."""

_EXITS = (KeyboardInterrupt, SystemExit)
_WORKER: ContextVar[asyncio.Task[Any] | None] = ContextVar("anabranch_worker", default=None)


@contextmanager
def as_worker() -> Iterator[None]:
    """Cancelling this task shuts a worker down, and is no decision about the thread it runs."""
    token = _WORKER.set(asyncio.current_task())
    try:
        yield
    finally:
        _WORKER.reset(token)


def is_shutdown(error: object) -> bool:
    """Whether this ends the worker. Async code sees only a cancellation, whatever its cause."""
    if not isinstance(error, asyncio.CancelledError):
        return isinstance(error, _EXITS)
    if (worker := _WORKER.get()) and worker.cancelling():
        return True
    # `asyncio.run` cancels its main task at Ctrl-C, and all tasks when an exit passes through it.
    runner = getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0)) or isinstance(sys.exception(), _EXITS)


def is_cut_short(writes: Sequence[tuple[str, Any]]) -> bool:
    """Such a task has not failed. It stores nothing, as if its worker had been killed."""
    return any(channel == "__error__" and is_shutdown(value) for channel, value in writes)


class Presence:
    """One run of an outermost graph, from before it loads its thread until its last write."""

    _lock: _native.RunClaim | None = None
    _is_cut_short = False

    def __init__(
        self, checkpoints: _native.Checkpoints, thread: str, loop: Any, is_remote: bool
    ) -> None:
        self._checkpoints, self._thread, self._is_remote = checkpoints, thread, is_remote
        self._loop = loop
        self.is_resuming = loop.input is None or isinstance(loop.input, Command)
        if name := _private.entrypoint_of(loop):
            loop.config["configurable"][ENTRYPOINT_OPTION] = name
        _private.at_end(loop, self._end, self._aend)
        loop.stack.push(self._note_exit)

    def attend(self) -> None:
        """For a run without a claim. A worker that has just died may still have the lock."""
        if self._lock is None and self._loop is not None:
            try:
                self._lock = self._checkpoints.attend(self._thread)
            except Busy:
                self._loop.config["configurable"][PRESENCE_OPTION] = self
            except Error:
                # Loading or saving will say what is wrong.
                pass

    async def aattend(self) -> None:
        # A file's lock takes less time than a change of threads.
        await in_storage_thread(self.attend) if self._is_remote else self.attend()

    def note(self, key: Key, is_going: bool) -> None:
        with suppress(Error):
            self._checkpoints.note_run(key, is_going)

    def _note_exit(self, _: object, error: BaseException | None, __: object) -> None:
        self._is_cut_short = is_shutdown(error)

    def _stopped_at(self) -> Key | None:
        """Where it has left the thread unfinished, unless that is because its process is ending."""
        status = getattr(self._loop, "status", "done")
        if status in ("done", "draining") or self._is_cut_short:
            return None
        return self._thread, "", self._loop.checkpoint["id"]

    def _end(self) -> None:
        key, lock = self._stopped_at(), self._lock
        self._loop = self._lock = None
        if key:
            self.note(key, is_going=False)
        if lock:
            lock.release()

    async def _aend(self) -> None:
        if self._is_remote or self._stopped_at():
            await in_storage_thread(self._end)
        else:
            self._end()
