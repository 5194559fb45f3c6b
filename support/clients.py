"""Installs other programs' clients: node-postgres for tests, and SQLite's shell for benchmarks."""

import shutil
import subprocess
import sys
from pathlib import Path

from .machine import install_packages

NODE_CLIENT = Path(__file__).parent.parent / "tests/server/node"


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


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["node"]:
            install_node_client()
        case ["sqlite"]:
            if not shutil.which("sqlite3"):
                install_packages("sqlite3")
        case _:
            sys.exit("usage: python -m support.clients node | sqlite")
