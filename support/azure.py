"""A throw-away Azure Blob Storage on a free loopback port: Azurite, Microsoft's emulator.

`python -m support.azure` installs it.
"""

import base64
import filecmp
import hmac
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

from .machine import ReservedPort

ACCOUNT, CONTAINER = "tester", "lake"
KEY = base64.b64encode(b"tester-password").decode()
_VERSION = "2020-12-06"
_SOURCE = Path(__file__).parent / "azurite"
_PREFIX = Path(__file__).parent.parent / ".venv/azurite"
_SCRIPT = _PREFIX / "node_modules/azurite/dist/src/blob/main.js"


def is_installed() -> bool:
    return bool(shutil.which("node")) and _SCRIPT.exists()


def install() -> None:
    lock = "package-lock.json"
    if is_installed() and filecmp.cmp(_SOURCE / lock, _PREFIX / lock, shallow=False):
        return
    shutil.copytree(_SOURCE, _PREFIX, dirs_exist_ok=True)
    try:
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(command, check=True, cwd=_PREFIX)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"could not install Azurite: {error}", file=sys.stderr)


def signature(permissions: str) -> str:
    """A shared access signature for the whole account."""
    expiry = "2100-01-01T00:00:00Z"
    fields = [ACCOUNT, permissions, "b", "sco", "", expiry, "", "", _VERSION, "", ""]
    digest = hmac.digest(base64.b64decode(KEY), "\n".join(fields).encode(), "sha256")
    query = {"sv": _VERSION, "ss": "b", "srt": "sco", "sp": permissions, "se": expiry}
    return urlencode({**query, "sig": base64.b64encode(digest)})


class Azurite:
    """It has one container, and runs until the end of a `with` block."""

    def __init__(self) -> None:
        self._reserved, self._folder = ReservedPort(), tempfile.mkdtemp(prefix="anabranch-azure-")
        self.host = f"http://127.0.0.1:{self._reserved.number}"
        self.endpoint = f"{self.host}/{ACCOUNT}"
        options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]
        address = ["--blobHost", "127.0.0.1", "--blobPort", str(self._reserved.number)]
        self._process = subprocess.Popen(
            ["node", _SCRIPT, "--silent", *options, *address],
            env={**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"},
            cwd=self._folder,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            if not any("listens on" in line for line in self._process.stdout or ()):
                raise RuntimeError("Azurite did not start")
            url = f"{self.endpoint}/{CONTAINER}?restype=container&{signature('wc')}"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(urllib.request.Request(url, method="PUT")).close()
        except BaseException:
            self.__exit__()
            raise

    def environment(self) -> dict[str, str]:
        return {
            "AZURE_STORAGE_USE_EMULATOR": "true",
            "AZURITE_BLOB_STORAGE_URL": self.host,
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._reserved.release()
        shutil.rmtree(self._folder)


if __name__ == "__main__":
    install()
