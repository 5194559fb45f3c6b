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


class ReservedPort:
    """A loopback port that the kernel gives to nobody else, even while its server is down.

    It is bound and not listening. So it refuses connections, and a server that names it and sets
    `SO_REUSEADDR`, as servers do, can listen on it.
    """

    def __init__(self) -> None:
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind(("127.0.0.1", 0))
        self.number: int = self._holder.getsockname()[1]

    def release(self) -> None:
        self._holder.close()
