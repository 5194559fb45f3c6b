"""A throw-away PostgreSQL server on a free loopback port."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from .machine import IS_ROOT, ReservedPort
from .programs import PGBOUNCER, POSTGRES

#: PostgreSQL and PgBouncer refuse to run as root.
USER = "nobody" if IS_ROOT else None


def find_programs() -> Path | None:
    """The folder with `initdb` and `pg_ctl`."""
    initdb = POSTGRES.find()
    return None if initdb is None else Path(initdb).resolve().parent


def find_pooler() -> str | None:
    return PGBOUNCER.find()


class Postgres:
    """A server with its default durability. It runs until the end of a `with` block."""

    def __init__(
        self, programs: Path, primary: Self | None = None, *, logical: bool = False
    ) -> None:
        """With a `primary`, it is a streaming replica of that. If `logical`, it can be followed."""
        self._programs, self._logical = programs, logical
        self.folder = Path(tempfile.mkdtemp(prefix="anabranch-postgres-"))
        if USER:
            shutil.chown(self.folder, USER)
        self._reserved = ReservedPort()
        self.port = self._reserved.number
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        options = ["--username=postgres", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale"]
        if primary:
            primary.copy_to(self.folder / "data", "--write-recovery-conf")
        else:
            self._run("initdb", *options)
        self.start()

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, cwd=self.folder, user=USER, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        settings = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        if self._logical:
            settings += " -c wal_level=logical"
        self._run("pg_ctl", "--wait", "--log", f"{self.folder}/log", "-o", settings, "start")

    def copy_to(self, folder: Path, *options: str) -> None:
        """A base backup of the running server."""
        command = [self._programs / "pg_basebackup", "-d", self.url, "-D", folder, *options]
        subprocess.run([*command, "--checkpoint=fast", "--no-sync"], check=True, cwd="/", user=USER)

    def promote(self) -> None:
        self._run("pg_ctl", "--wait", "promote")

    def stop(self) -> None:
        self._run("pg_ctl", "--wait", "--mode=fast", "stop")

    def crash(self) -> None:
        self._run("pg_ctl", "--wait", "--mode=immediate", "stop")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.crash()
        finally:
            self._reserved.release()
            shutil.rmtree(self.folder)
