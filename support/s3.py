"""A throw-away S3 server on a free loopback port: MinIO, from conda-forge."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = Path(__file__).parent.parent / ".venv/minio"
BUCKET = "lake"
_START_SECONDS = 60


def find_program() -> str | None:
    return shutil.which("minio", path=PREFIX / "bin") or shutil.which("minio")


def install() -> None:
    """Tests say so if it is still missing."""
    tool = shutil.which("micromamba") or shutil.which("conda")
    if tool and not find_program():
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.run([tool, "create", "--yes", "--quiet", "-p", PREFIX, *channel, "minio-server"])


@contextmanager
def server(program: str) -> Iterator[dict[str, str]]:
    """Give the environment with which a client reaches its one bucket."""
    with tempfile.TemporaryDirectory(prefix="anabranch-s3-") as folder:
        (Path(folder) / "data" / BUCKET).mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        user, password = "tester", "tester-password"
        settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": folder}
        command = [program, "server", "--quiet", "--address", address, f"{folder}/data"]
        with subprocess.Popen(command, env={**os.environ, **settings}) as process:
            try:
                _wait_for(f"http://{address}/minio/health/cluster")
                yield {
                    "AWS_ENDPOINT_URL": f"http://{address}",
                    "AWS_ALLOW_HTTP": "true",
                    "AWS_REGION": "us-east-1",
                    "AWS_ACCESS_KEY_ID": user,
                    "AWS_SECRET_ACCESS_KEY": password,
                    "AWS_EC2_METADATA_DISABLED": "true",
                }
            finally:
                process.kill()


def _wait_for(url: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=1):
            return
        time.sleep(0.1)
    raise RuntimeError("MinIO did not start")


if __name__ == "__main__":
    install() if sys.argv[1:] == ["install"] else sys.exit("usage: python -m support.s3 install")
