"""An `anabranch serve` of our own, on free loopback ports."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import anabranch

from .machine import ReservedPort

_START_SECONDS = 30


def command() -> list[str]:
    """The installed package's command, or the binary that `ANABRANCH_BINARY` names."""
    binary = os.environ.get("ANABRANCH_BINARY")
    return [binary] if binary else [sys.executable, "-m", "anabranch"]


def run(*arguments: object) -> str:
    line = [*command(), *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Server:
    """It runs from its creation until `stop`, or the end of a `with` block."""

    def __init__(
        self, path: Path | str, *flags: object, prepare: Callable[[], None] | None = None
    ) -> None:
        """`prepare` runs in the server's process before it starts."""
        self._prepare = prepare
        self.path, self._flags = path if "://" in str(path) else Path(path), [*map(str, flags)]
        with anabranch.open(path) as db:
            self.token = db.create_token("admin")
        self._reserved = ReservedPort(), ReservedPort()
        self.postgres_port, self.http_port = (port.number for port in self._reserved)
        self.start()

    def start(self) -> None:
        """After a stop, it comes back on the same ports."""
        with tempfile.NamedTemporaryFile(prefix="anabranch-log-", delete=False) as log:
            self._log = Path(log.name)
            self.process = subprocess.Popen(
                [
                    *(*command(), "serve", self.path, *self._flags),
                    *("--pg", f"127.0.0.1:{self.postgres_port}"),
                    *("--http", f"127.0.0.1:{self.http_port}"),
                ],
                stderr=log,
                preexec_fn=self._prepare,
            )
        deadline = time.monotonic() + _START_SECONDS
        while not (found := self.events("listening")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"the server did not start:\n{self.log()}")
            time.sleep(0.005)
        self.url: str = found[0]["http"]

    def postgres_url(self, database: str = "main") -> str:
        return f"postgresql://admin:{self.token}@127.0.0.1:{self.postgres_port}/{database}"

    def open(self, **options: Any) -> anabranch.Database:
        return anabranch.open(self.url, token=self.token, **options)

    def log(self) -> str:
        if self._log.exists():
            self._last_log = self._log.read_text()
        return self._last_log

    def events(self, message: str) -> list[dict[str, Any]]:
        lines = [line for line in self.log().splitlines() if line[:1] + line[-1:] == "{}"]
        return [event for event in map(json.loads, lines) if event["message"] == message]

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(_START_SECONDS)
        finally:
            self.process.kill()
            self.log()
            self._log.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for port in self._reserved:
            port.release()
