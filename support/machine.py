"""What the throw-away servers need of the machine."""

import os
import resource
import socket
import sys
from collections.abc import Callable

IS_ROOT = os.geteuid() == 0
IS_LINUX = sys.platform == "linux"


class ReservedPort:
    """A loopback port that the kernel gives to nobody else, even while its server is down.

    It is bound and not listening. So it refuses connections, and a server that names it and sets
    `SO_REUSEADDR`, as servers do, can listen on it. macOS allows neither, so there it is only a
    port that was free.
    """

    def __init__(self) -> None:
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.number: int = self._holder.getsockname()[1]
        if not IS_LINUX:
            self.release()

    def release(self) -> None:
        self._holder.close()


def capped(memory_bytes: int = 1 << 30, cpu_seconds: int = 120) -> Callable[[], None]:
    """A `preexec_fn` that limits a child's address space and its time."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))

    return limit
