"""Running blocking calls on worker threads, for async code."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Literal, ParamSpec, TypeVar

from . import _native

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

P = ParamSpec("P")
T = TypeVar("T")

Lane = Literal["waiting", "running", "storage", "loading"]
"""Each has threads of its own, so that no call queues behind those that wait for a lock.

None has the event loop's threads, which can all be taken by sync nodes that wait for us.
"""

_THREADS: dict[Lane, int] = {"waiting": 256, "running": 64, "storage": 16, "loading": 16}


@cache
def _threads(lane: Lane) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS[lane], f"anabranch-{lane}")


os.register_at_fork(after_in_child=_threads.cache_clear)


def storage_threads() -> "ThreadPoolExecutor":
    """Threads for short storage calls."""
    return _threads("storage")


async def _in_lane(lane: Lane, work: Callable[[], T]) -> T:
    # Imported late, because it would double the start-up time of the command.
    import asyncio
    from contextvars import copy_context

    return await asyncio.wrap_future(_threads(lane).submit(copy_context().run, work))


async def in_thread(call: Callable[[], T], *, may_wait: bool = True) -> T:
    """For a call that may take long. Cancelling the task interrupts it.

    `may_wait` is false if it takes no lock that others could hold.
    """
    cancellation = _native.Cancellation()
    try:
        return await _in_lane("waiting" if may_wait else "running", lambda: cancellation.run(call))
    finally:
        cancellation.cancel()


async def in_storage_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await _in_lane("storage", partial(call, *args, **kwargs))


async def in_loading_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """For a short storage call that only reads."""
    return await _in_lane("loading", partial(call, *args, **kwargs))
