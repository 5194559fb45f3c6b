"""What the throw-away servers need of the machine."""

import os
import socket
import sys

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
