"""One run at a time on a thread that has a workspace.

A publication cannot be taken back, so it is too late to refuse a run when it saves. Two resumes
would also store their answers and results under the same tasks. A run therefore claims its thread
before it loads it, and keeps the claim until its last write is stored.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .. import _native
from .._branch import Branch
from .._errors import Busy
from .._workers import in_storage_thread
from . import _private
from ._refs import RefChannel

T = TypeVar("T")

CLAIM_OPTION = "__pregel_anabranch_claim"

_CLOSING_SECONDS = 1
"""An async stream that its reader has dropped is closed by a later task of the event loop."""

_CALLER: ContextVar[None] = ContextVar("anabranch_caller")
_HELD: WeakValueDictionary[tuple[object, str, str], Claim] = WeakValueDictionary()
os.register_at_fork(after_in_child=_HELD.clear)


def has_workspace(channels: Any, nodes: Any) -> bool:
    """Whether a graph or one of its subgraphs has."""
    if RefChannel in map(type, channels.values()):
        return True
    return any(
        has_workspace(getattr(graph, "channels", {}), getattr(graph, "nodes", {}))
        for node in nodes.values()
        for graph in node.subgraphs
    )


class Claim:
    """`look` gives a value that changes whenever a run goes on with the thread."""

    def __init__(
        self,
        branch: Branch,
        checkpoints: _native.Checkpoints,
        thread: str,
        look: Callable[[str], object],
    ) -> None:
        self.thread = thread
        self._checkpoints, self._look = checkpoints, look
        self._db = branch._db
        self._key = (self._db._place or id(self._db), branch.name, thread)
        self._mutex = Lock()
        self._native: _native.RunClaim | None = None
        self._loop: Any = None
        self._has_ended = self._has_published = False
        self._earlier: Claim | None = None
        self._seen: object = None

    def take(self) -> None:
        """Raises `Busy` if another run is going."""
        if self._native is None:
            began = self._begin()
            while pause := self._try(began):
                time.sleep(pause)

    async def atake(self) -> None:
        if self._native is None:
            began = self._begin()
            while pause := await self._beside_loop(lambda: self._try(began)):
                await asyncio.sleep(pause)

    async def _beside_loop(self, work: Callable[[], T]) -> T:
        # A file's lock takes less time than a change of threads.
        return await in_storage_thread(work) if self._db._is_remote else work()

    def _begin(self) -> float:
        holder = _HELD.get(self._key)
        self._earlier = holder if holder and holder._is_callers() else None
        self._caller = _CALLER.set(None)
        return time.monotonic()

    def _is_callers(self) -> bool:
        """Whether this very thread or task began the run, and so has stopped reading its stream."""
        try:
            _CALLER.reset(self._caller)
        except (ValueError, RuntimeError):
            return False
        self._caller = _CALLER.set(None)
        return True

    def _try(self, began: float) -> float:
        """The seconds until the next try, or 0 once it is done."""
        if self._earlier:
            self._earlier._give_way()
        try:
            native = self._checkpoints.claim(self.thread)
        except Busy:
            waited = time.monotonic() - began
            if waited >= self._patience() or (not self._earlier and self._has_moved()):
                raise
            return min(0.005 + waited / 4, 0.25)
        with self._mutex:
            self._native, self._earlier = native, None
        if self._has_ended or (self._seen is not None and self._has_moved()):
            self.release()
            raise Busy(f"another run has just gone on with thread {self.thread!r}; retry")
        _HELD[self._key] = self
        return 0

    def _patience(self) -> float:
        if self._earlier:
            return _CLOSING_SECONDS
        # Across a network, a claim outlives a killed holder by some seconds.
        return self._db._timeout if self._db._is_remote and self._key not in _HELD else 0

    def _has_moved(self) -> bool:
        """Whether the holder has shown itself alive, so that this run's input came too late."""
        before, self._seen = self._seen, self._look(self.thread)
        return before is not None and before != self._seen

    def _give_way(self) -> None:
        with self._mutex:
            if not self._has_published or (self._loop and _private.has_asked(self._loop)):
                self._release()

    def last_for(self, loop: Any) -> None:
        """Hand it to the tasks of a run that is loading its thread, and release it at the end."""
        self._loop = loop
        loop.config["configurable"][CLAIM_OPTION] = self
        _private.at_end(loop, self.release, self.arelease)

    def confirm(self, checkpoint: str) -> None:
        """Before publishing from this step of the outermost graph, since a lock can be lost."""
        with self._mutex:
            if self._native is None:
                raise Busy(
                    f"this run has given way to another of thread {self.thread!r}, so its step "
                    "was not published"
                )
            self._checkpoints.confirm_claim(self._native, (self.thread, "", checkpoint))
            self._has_published = True

    def release(self) -> None:
        with self._mutex:
            self._release()

    async def arelease(self) -> None:
        await self._beside_loop(self.release)

    def _release(self) -> None:
        native, self._native, self._loop, self._has_ended = self._native, None, None, True
        if native is not None:
            if _HELD.get(self._key) is self:
                del _HELD[self._key]
            native.release()
