"""Threads for short storage calls from async code.

They are not the event loop's own, which can all be taken by sync nodes that wait for those calls.
"""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 16


@cache
def storage_threads() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_THREADS, "anabranch")


os.register_at_fork(after_in_child=storage_threads.cache_clear)


async def in_storage_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    # Imported late, because it would double the start-up time of the command.
    import asyncio
    from contextvars import copy_context

    work = partial(call, *args, **kwargs)
    return await asyncio.wrap_future(storage_threads().submit(copy_context().run, work))
