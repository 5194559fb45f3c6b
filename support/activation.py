"""Socket activation as systemd does it: hold the ports, and start a server when a client comes."""

import fcntl
import os
import select
import signal
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from .server import command

_FIRST_DESCRIPTOR = 3


class Activator:
    """It listens from its creation to the end of a `with` block."""

    def __init__(self, path: Path, *flags: str, names: str = "postgres:http") -> None:
        self._line = [*command(), "serve", str(path), *flags]
        self._names = names
        self._sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.postgres_port, http_port = (it.getsockname()[1] for it in self._sockets)
        self.url = f"http://127.0.0.1:{http_port}"
        self.log = path.with_suffix(".log")
        self.exit_codes: list[int] = []
        self.pid: int | None = None
        self._is_done = False
        self._thread = threading.Thread(target=self._activate)
        self._thread.start()

    def _activate(self) -> None:
        while not self._is_done:
            if select.select(self._sockets, [], [], 0.05)[0]:
                self.pid = self._spawn()
                self.exit_codes.append(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))
                self.pid = None

    def _spawn(self) -> int:
        # Above their targets, so that moving one cannot replace the other.
        copies = [fcntl.fcntl(it, fcntl.F_DUPFD_CLOEXEC, 10) for it in self._sockets]
        moves = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(copies, _FIRST_DESCRIPTOR)]
        log = (os.POSIX_SPAWN_OPEN, 2, self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            return os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", 'export LISTEN_PID=$$; exec "$@"', "sh", *self._line],
                {**os.environ, "LISTEN_FDS": str(len(copies)), "LISTEN_FDNAMES": self._names},
                file_actions=[*moves, log],
            )
        finally:
            for fd in copies:
                os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done = True
        while self._thread.is_alive():
            if pid := self.pid:
                # It may just have left by itself.
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            self._thread.join(1)
        for listener in self._sockets:
            listener.close()
