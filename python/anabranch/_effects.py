"""Effects on the outside world that happen once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import (
    isasyncgenfunction,
    isawaitable,
    iscoroutine,
    iscoroutinefunction,
    isgeneratorfunction,
)
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from . import _native
from ._errors import Busy, Error, InvalidInput, NotDone, UnknownOutcome
from ._steps import find_step
from ._thread import thread_name
from ._time import Duration
from ._tracing import span
from ._workers import in_storage_thread, in_thread

if TYPE_CHECKING:
    from ._database import Database

_POLL_SECONDS = 0.01

NotDoneTypes: TypeAlias = type[Exception] | tuple[type[Exception], ...]

STEP_FINDERS: list[Callable[[Database, str], _native.EffectStep | None]] = [find_step]
"""Each gives the step that is making the effect with a key, if its framework is running one."""

_ACTING: ContextVar[tuple[Act, ...]] = ContextVar("acting", default=())


def _wraps_unknown(error: BaseException | None) -> bool:
    """A task group or a retry library wraps what the call itself raised."""
    if error is None:
        return False
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return isinstance(error, UnknownOutcome) or any(
        _wraps_unknown(it) for it in inner if it is not error
    )


def require_not_acting(name: object, what: str) -> None:
    if any(name in act.names for act in _ACTING.get()):
        raise InvalidInput(f"{what} asks for itself, and would wait for ever")


def require_no_generator(function: object) -> None:
    if isgeneratorfunction(function) or isasyncgenfunction(function):
        raise InvalidInput("an effect's function cannot yield, since calling it would not run it")


class Act:
    """The block in which an effect's function runs. It judges the exception that leaves it."""

    is_not_done = False

    def __init__(self, not_done: tuple[type[Exception], ...], *names: object) -> None:
        self.names, self._not_done = names, not_done
        self._of_inner_effects: list[BaseException] = []

    @staticmethod
    def checked(not_done: NotDoneTypes) -> tuple[type[Exception], ...]:
        types = tuple(not_done) if isinstance(not_done, tuple | list) else (not_done,)
        if not all(isinstance(it, type) and issubclass(it, Exception) for it in types):
            raise InvalidInput(f"not_done takes classes of exceptions, not {not_done!r}")
        return types

    @staticmethod
    def refuse_coroutine(result: object, act: Act) -> None:
        if iscoroutine(result):
            result.close()
            act.is_not_done = True
            raise InvalidInput("the function gave a coroutine; use aonce or adeliver")

    def __enter__(self) -> Self:
        self._token = _ACTING.set((*_ACTING.get(), self))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _ACTING.reset(self._token)
        if error is None:
            return
        # That an inner effect did not happen says nothing of what this one did before it.
        is_own = not any(error is it for it in self._of_inner_effects)
        is_named = isinstance(error, self._not_done) or (is_own and isinstance(error, NotDone))
        self.is_not_done |= is_named and not _wraps_unknown(error)
        for outer in _ACTING.get()[-1:]:
            outer._of_inner_effects.append(error)


class Once:
    """One call of `once`."""

    def __init__(
        self,
        db: Database,
        key: str,
        not_done: NotDoneTypes,
        retry: bool,
        ttl: Duration | None,
        thread: str | None,
    ) -> None:
        if not isinstance(key, str):
            raise InvalidInput(f"an effect's key is a string, not a {type(key).__name__}")
        self._db, self._codec, self._key = db, db._plain_codec, key
        self._act = Act(Act.checked(not_done), name := (id(db._native), key))
        require_not_acting(name, f"effect {key!r}")
        self._options = (retry, ttl, None if thread is None else thread_name(thread))
        self._step: _native.EffectStep | None = None

    def call(self, act: Callable[[str], Any]) -> Any:
        if not callable(act) or iscoroutinefunction(act):
            raise InvalidInput("once takes a plain function; for an async one, use aonce")
        require_no_generator(act)
        self._find_step()
        claim = self._claim(float("inf"))
        if isinstance(claim, _native.Stored):
            return self._codec.decode_once(claim)
        with self._acting(claim):
            Act.refuse_coroutine(result := act(self._key), self._act)
        return self._finish(claim, result)

    async def acall(self, act: Callable[[str], Awaitable[Any] | Any]) -> Any:
        import asyncio

        if not callable(act):
            raise InvalidInput(f"aonce takes a function, not a {type(act).__name__}")
        require_no_generator(act)
        await in_thread(self._find_step)
        # Polled: waiters on worker threads could leave none for the caller that they wait for.
        while (claim := await self._try_claim()) is None:
            await asyncio.sleep(_POLL_SECONDS)
        if isinstance(claim, _native.Stored):
            return self._codec.decode_once(claim)
        with self._acting(claim):
            key = self._key
            result = act(key) if iscoroutinefunction(act) else await asyncio.to_thread(act, key)
            result = await result if isawaitable(result) else result
        return await asyncio.shield(in_storage_thread(self._finish, claim, result))

    def _find_step(self) -> None:
        self._step = next(filter(None, (find(self._db, self._key) for find in STEP_FINDERS)), None)

    def _claim(self, wait: float) -> _native.Stored | _native.Effect:
        return self._db._native.claim_effect(self._key, self._options, self._step, wait)

    async def _try_claim(self) -> _native.Stored | _native.Effect | None:
        import asyncio

        def claim() -> _native.Stored | _native.Effect | None:
            try:
                return self._claim(0)
            except Busy:
                return None

        def give_back(done: asyncio.Future[Any]) -> None:
            if not done.cancelled() and not done.exception():
                getattr(done.result(), "cancel", lambda: None)()

        claiming = asyncio.ensure_future(in_storage_thread(claim))
        try:
            return await asyncio.shield(claiming)
        except asyncio.CancelledError:
            claiming.add_done_callback(give_back)
            raise

    @contextmanager
    def _acting(self, effect: _native.Effect) -> Iterator[None]:
        try:
            with span("effect"), self._act:
                yield
        except BaseException:
            try:
                if self._act.is_not_done:
                    effect.cancel()
            finally:
                effect.close()
            raise

    def _finish(self, effect: _native.Effect, result: object) -> Any:
        try:
            stored = self._codec.encode_once(result)
            effect.finish(stored)
        except Error as error:
            raise UnknownOutcome(
                f"effect {self._key!r} has happened, but its result was not recorded: {error}. "
                "Record one with resolve"
            ) from error
        finally:
            effect.close()
        # As later callers will get it.
        return self._codec.decode_once(stored)
