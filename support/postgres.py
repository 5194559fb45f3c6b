"""A throw-away PostgreSQL server on a free loopback port, and the clients that tests need."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NODE_CLIENT = Path(__file__).parent.parent / "tests/server/node"
_IS_ROOT = os.geteuid() == 0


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


def install() -> None:
    if not find_programs():
        install_packages("postgresql")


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
