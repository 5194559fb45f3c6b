"""Installs node-postgres and the libraries that use it, for the server's tests."""

import subprocess
import sys
from pathlib import Path

NODE_CLIENT = Path(__file__).parent.parent / "tests/server/node"


def install_node_client() -> None:
    stamp = NODE_CLIENT / "node_modules/.package-lock.json"
    if (
        stamp.exists()
        and stamp.stat().st_mtime >= (NODE_CLIENT / "package-lock.json").stat().st_mtime
    ):
        return
    try:
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, check=True, cwd=NODE_CLIENT)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install node-postgres: {error}", file=sys.stderr)


if __name__ == "__main__":
    install_node_client()
