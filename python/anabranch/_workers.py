"""Running blocking calls on worker threads, for async code."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from . import _native

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 16


async def in_thread(call: Callable[[], T]) -> T:
    """For a call that may take long. Cancelling the task interrupts it."""
    # Imported late, because it would double the start-up time of the command.
    import asyncio

    cancellation = _native.Cancellation()
    try:
        return await asyncio.to_thread(lambda: cancellation.run(call))
    finally:
        cancellation.cancel()


@cache
def storage_threads() -> "ThreadPoolExecutor":
    """Threads for short storage calls.

    They are not the event loop's own, which can all be taken by sync nodes that wait for them.
    """
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS, "anabranch")


os.register_at_fork(after_in_child=storage_threads.cache_clear)


async def in_storage_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    import asyncio
    from contextvars import copy_context

    work = partial(call, *args, **kwargs)
    return await asyncio.wrap_future(storage_threads().submit(copy_context().run, work))
