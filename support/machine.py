"""What the throw-away servers need of the machine: packages and ports."""

import os
import shutil
import socket
import subprocess
import sys

IS_ROOT = os.geteuid() == 0


def install_packages(*packages: str) -> None:
    """Install from Debian where that needs no password. Tests say what is still missing."""
    if not shutil.which("apt-get"):
        return
    sudo = [] if IS_ROOT else ["sudo", "--non-interactive"]
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
    try:
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install {' and '.join(packages)}: {error}", file=sys.stderr)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
        return port
