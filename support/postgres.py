"""A throw-away PostgreSQL server on a free loopback port."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_IS_ROOT = os.geteuid() == 0


def find_programs() -> Path | None:
    """The folder with `initdb` and `pg_ctl`. Debian keeps it off the PATH."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = found[-1] if found else shutil.which("initdb")
    return None if initdb is None else Path(initdb).resolve().parent


def install() -> None:
    """Install Debian's package where that needs no password. Tests say if it is still missing."""
    if find_programs() or not shutil.which("apt-get"):
        return
    sudo = [] if _IS_ROOT else ["sudo", "--non-interactive"]
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
    try:
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "postgresql"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install PostgreSQL: {error}", file=sys.stderr)


@contextmanager
def server(programs: Path) -> Iterator[str]:
    """Run a server with its default durability, and give its URL."""
    with tempfile.TemporaryDirectory(prefix="anabranch-postgres-") as folder:
        # PostgreSQL refuses to run as root.
        user = "nobody" if _IS_ROOT else None
        if user:
            shutil.chown(folder, user)

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, user=user, stdout=subprocess.DEVNULL)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        run(
            "initdb",
            "--username=postgres",
            "--auth=trust",
            "--no-sync",
            "-E",
            "UTF8",
            "--no-locale",
        )
        settings = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        run("pg_ctl", "--wait", "--log", f"{folder}/log", "-o", settings, "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "--wait", "--mode=immediate", "stop")


if __name__ == "__main__":
    if sys.argv[1:] != ["install"]:
        sys.exit("usage: python -m support.postgres install")
    install()
