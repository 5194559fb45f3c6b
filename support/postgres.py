"""A throw-away PostgreSQL server on a free loopback port, and the clients that tests need."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

NODE_CLIENT = Path(__file__).parent.parent / "tests/server/node"
_IS_ROOT = os.geteuid() == 0
#: PostgreSQL and PgBouncer refuse to run as root.
USER = "nobody" if _IS_ROOT else None


def find_programs() -> Path | None:
    """The folder with `initdb` and `pg_ctl`. Debian keeps it off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = found[-1] if found else shutil.which("initdb")
    return None if initdb is None else Path(initdb).resolve().parent


def install_packages(*packages: str) -> None:
    """Install from Debian where that needs no password. Tests say what is still missing."""
    if not shutil.which("apt-get"):
        return
    sudo = [] if _IS_ROOT else ["sudo", "--non-interactive"]
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
    try:
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install {' and '.join(packages)}: {error}", file=sys.stderr)


def find_pooler() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def install() -> None:
    found = {"postgresql": find_programs(), "pgbouncer": find_pooler()}
    if missing := [package for package, program in found.items() if not program]:
        install_packages(*missing)


def install_node_client() -> None:
    stamp = NODE_CLIENT / "node_modules/.package-lock.json"
    if (
        stamp.exists()
        and stamp.stat().st_mtime >= (NODE_CLIENT / "package-lock.json").stat().st_mtime
    ):
        return
    if not shutil.which("npm"):
        install_packages("nodejs", "npm")
    try:
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, check=True, cwd=NODE_CLIENT)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install node-postgres: {error}", file=sys.stderr)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


class Postgres:
    """A server with its default durability. It runs until the end of a `with` block."""

    def __init__(self, programs: Path) -> None:
        self._programs = programs
        self.folder = Path(tempfile.mkdtemp(prefix="anabranch-postgres-"))
        if USER:
            shutil.chown(self.folder, USER)
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        options = ["--username=postgres", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale"]
        self._run("initdb", *options)
        self.start()

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._programs / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, cwd=self.folder, user=USER, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        settings = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "--wait", "--log", f"{self.folder}/log", "-o", settings, "start")

    def crash(self) -> None:
        self._run("pg_ctl", "--wait", "--mode=immediate", "stop")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.crash()
        finally:
            shutil.rmtree(self.folder)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["install"]:
            install()
        case ["install-node"]:
            install_node_client()
        case ["install-sqlite"]:
            if not shutil.which("sqlite3"):
                install_packages("sqlite3")
        case _:
            sys.exit("usage: python -m support.postgres install | install-node | install-sqlite")
