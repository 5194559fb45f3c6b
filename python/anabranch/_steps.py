"""Steps: blocks whose SQL is saved together with a thread's next checkpoint, or not at all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from . import _native
from ._tracing import span
from ._workers import in_storage_thread, in_thread

if TYPE_CHECKING:
    from ._database import Database
    from ._thread import Thread

Status: TypeAlias = Literal["done", "running", "interrupted", "failed"]


class Work(NamedTuple):
    """The step or the tool call that some code runs in."""

    db: Database
    effect_step: Callable[[str], _native.EffectStep]
    workspace: _native.Workspace | None = None
    attempt: _native.Attempt | None = None


CURRENT_WORK: ContextVar[Work | None] = ContextVar("anabranch_work", default=None)


@contextmanager
def working(work: Work) -> Iterator[None]:
    outer = CURRENT_WORK.get()
    CURRENT_WORK.set(work)
    try:
        yield
    finally:
        # Not `reset`: a block may end in another context than it began in.
        CURRENT_WORK.set(outer)


def find_step(db: Database, key: str) -> _native.EffectStep | None:
    work = CURRENT_WORK.get()
    return work.effect_step(key) if work and work.db._is_same_as(db) else None


class NextCheckpoint:
    """What a step saves."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state
        self.metadata: dict[str, Any] = {}
        self.status: Status | None = None
        """The thread's status afterwards. Without one it shows as done."""
        self.interrupts: dict[str, Any] = {}
        """What the thread asks, by id. With any, the status is `"interrupted"`."""
        self.checkpoint_id: str | None = None
        """Set once the step has committed."""


S = TypeVar("S", bound=NextCheckpoint)


class StepBlock(ABC, Generic[S]):
    """Use it with `with` or `async with`."""

    _thread: Thread

    @abstractmethod
    def _begin(self) -> tuple[S, Work]: ...

    @abstractmethod
    def _commit(self, step: S) -> str | None: ...

    @abstractmethod
    def _close(self) -> None: ...

    def _enter(self, step: S, work: Work) -> S:
        self._step, self._working = step, working(work)
        self._working.__enter__()
        return step

    def _end(self, has_succeeded: bool) -> None:
        try:
            if has_succeeded:
                with span("checkpoint", thread_id=self._thread.id):
                    self._step.checkpoint_id = self._commit(self._step)
        finally:
            self._close()

    def __enter__(self) -> S:
        return self._enter(*self._begin())

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._working.__exit__(None, None, None)
        self._end(kind is None)

    async def __aenter__(self) -> S:
        return self._enter(*await in_thread(self._begin))

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        import asyncio

        self._working.__exit__(None, None, None)
        await asyncio.shield(in_storage_thread(self._end, kind is None))
