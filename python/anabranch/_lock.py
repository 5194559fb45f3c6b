"""One run at a time on a thread."""

import time

from . import _native
from ._errors import Busy

_POLL_SECONDS = 0.01


class ThreadLock:
    """Use it with `with` or `async with`."""

    def __init__(self, checkpoints: _native.Checkpoints, thread: str, wait: float) -> None:
        self._checkpoints = checkpoints
        self._thread = thread
        self._wait = wait
        self._held: _native.ThreadLock | None = None

    def __enter__(self) -> None:
        self._held = self._checkpoints.lock(self._thread, self._wait)

    def __exit__(self, *_: object) -> None:
        held, self._held = self._held, None
        if held is not None:
            held.release()

    async def __aenter__(self) -> None:
        import asyncio

        # Polled: waiting on worker threads could starve the holder of them, and a cancelled
        # waiter would still take the lock.
        deadline = time.monotonic() + self._wait
        while True:
            try:
                self._held = self._checkpoints.lock(self._thread, min(self._wait, 0))
                return
            except Busy:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_POLL_SECONDS)

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
