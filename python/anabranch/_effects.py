"""Effects on the outside world that happen once."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any

from . import _native
from ._errors import Busy, Error, InvalidInput, UnknownOutcome
from ._thread import thread_name
from ._time import Duration
from ._workers import in_storage_thread

_POLL_SECONDS = 0.01

_ACTING: ContextVar[frozenset[tuple[int, str]]] = ContextVar("acting", default=frozenset())


def _leaves_unknown(error: BaseException | None) -> bool:
    """A task group or a retry library wraps what the call itself raised."""
    if error is None:
        return False
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return isinstance(error, UnknownOutcome) or any(
        _leaves_unknown(it) for it in inner if it is not error
    )


class Once:
    """One call of `once`."""

    def __init__(
        self,
        db: _native.Database,
        codec: _native.Codec,
        key: str,
        retry: bool,
        ttl: Duration | None,
        thread: str | None,
    ) -> None:
        if not isinstance(key, str):
            raise InvalidInput(f"an effect's key is a string, not a {type(key).__name__}")
        if (id(db), key) in _ACTING.get():
            raise InvalidInput(f"effect {key!r} asks for itself, and would wait for ever")
        self._db, self._codec, self._key = db, codec, key
        self._options = (retry, ttl, None if thread is None else thread_name(thread))

    def call(self, act: Callable[[str], Any]) -> Any:
        if not callable(act) or iscoroutinefunction(act):
            raise InvalidInput("once takes a plain function; for an async one, use aonce")
        claim = self._db.claim_effect(self._key, *self._options, float("inf"))
        if isinstance(claim, _native.Stored):
            return self._codec.decode_once(claim)
        with self._acting(claim):
            result = act(self._key)
            if iscoroutine(result):
                result.close()
                raise InvalidInput("the function gave a coroutine; use aonce")
        return self._finish(claim, result)

    async def acall(self, act: Callable[[str], Awaitable[Any] | Any]) -> Any:
        import asyncio

        if not callable(act):
            raise InvalidInput(f"aonce takes a function, not a {type(act).__name__}")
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

    async def _try_claim(self) -> _native.Stored | _native.Effect | None:
        import asyncio

        def claim() -> _native.Stored | _native.Effect | None:
            try:
                return self._db.claim_effect(self._key, *self._options, 0)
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
        token = _ACTING.set(_ACTING.get() | {(id(self._db), self._key)})
        try:
            yield
        except BaseException as error:
            # Ctrl-C and cancellation can come at any moment of the call.
            if isinstance(error, Exception) and not _leaves_unknown(error):
                effect.cancel()
            effect.close()
            raise
        finally:
            _ACTING.reset(token)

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
