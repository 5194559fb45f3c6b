"""Delivering deferred effects."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any, TypeAlias, TypedDict

from . import _native
from ._effects import Act, NotDoneTypes, require_no_generator, require_not_acting
from ._errors import InvalidInput, NotDone
from ._time import Duration
from ._tracing import span
from ._workers import in_thread

Handler: TypeAlias = Callable[[str, Any], object]


@dataclass(frozen=True, slots=True)
class DeliveryReport:
    delivered: int
    stopped_at: str | None
    """The key of the effect that holds up the queue, unless that is empty."""
    is_unknown: bool
    """Whether that effect's outcome is unknown. Otherwise it waits for its next try."""


class DeliveryOptions(TypedDict, total=False):
    follow: bool
    """Go on waiting for effects, and for the next try of one that has failed."""
    not_done: NotDoneTypes
    """As for `once`. After these exceptions the effect is tried again."""
    retry: bool
    """Try again after an unknown outcome too, because the receiver honours the key."""
    backoff: Duration
    """The pause after a first failure, one second by default. It doubles, up to five minutes."""
    ttl: Duration | None
    """How long the record of a delivered effect is kept."""


class Delivery:
    """One call of `deliver`."""

    def __init__(
        self, db: _native.Database, queue: str, handler: Handler, options: DeliveryOptions
    ) -> None:
        # Imported late, because the command does not need it.
        import logging

        if unknown := options.keys() - DeliveryOptions.__annotations__.keys():
            raise TypeError(f"deliver has no option {min(unknown)!r}")
        if not isinstance(queue, str) or not callable(handler):
            raise InvalidInput("deliver takes the name of a queue, and a function")
        require_no_generator(handler)
        # No effect has an empty key, so this stands for the queue.
        self._name = (id(db), "", queue)
        require_not_acting(self._name, f"the handler of queue {queue!r}")
        self._db, self._queue, self._handler, self._options = db, queue, handler, options
        self._not_done = Act.checked(options.get("not_done", ()))
        self._log = logging.getLogger("anabranch")

    def call(self) -> DeliveryReport:
        if iscoroutinefunction(self._handler):
            raise InvalidInput("deliver takes a plain function; for an async one, use adeliver")
        return self._run(Act.refuse_coroutine)

    async def acall(self) -> DeliveryReport:
        import asyncio

        loop, is_over = asyncio.get_running_loop(), False
        running: list[asyncio.Task[Any] | None] = []

        async def awaited(result: Any) -> None:
            if is_over and iscoroutine(result):
                result.close()
                raise NotDone("the delivery was cancelled before its handler began")
            running[:] = [asyncio.current_task()]
            await result

        def finish(result: Any, _: Act) -> None:
            if isawaitable(result):
                asyncio.run_coroutine_threadsafe(awaited(result), loop).result()

        try:
            return await in_thread(lambda: self._run(finish))
        finally:
            is_over = True
            for task in filter(None, running):
                task.cancel()

    def _run(self, finish: Callable[[Any, Act], object]) -> DeliveryReport:
        def handle(key: str, payload: str) -> tuple[str, bool] | None:
            """The type of its exception, and whether it certainly had no effect."""
            act = Act(self._not_done, self._name, (id(self._db), key))
            try:
                with span("deliver", queue=self._queue), act:
                    finish(self._handler(key, json.loads(payload)), act)
            except Exception as error:
                self._log.warning("the delivery of effect %r has failed", key, exc_info=True)
                return type(error).__name__, act.is_not_done
            return None

        def on_unknown(key: str) -> None:
            self._log.error(
                "queue %r waits for effect %r, whose outcome is unknown. Find out what happened, "
                "and settle it with resolve or forget",
                self._queue,
                key,
            )

        given = self._options
        follow, retry = given.get("follow", False), given.get("retry", False)
        options = (follow, retry, given.get("backoff"), given.get("ttl"))
        return self._db.deliver(self._queue, options, handle, on_unknown)
