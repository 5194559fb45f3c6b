"""A throw-away S3 server on a free loopback port: MinIO."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Self

from .machine import ReservedPort
from .programs import MINIO

BUCKET = "lake"
_USER, _PASSWORD = "tester", "tester-password"
_START_SECONDS = 60


def find_program() -> str | None:
    return MINIO.find()


class Minio:
    """It has one bucket, and runs until the end of a `with` block."""

    def __init__(self, program: str) -> None:
        self._program, self._reserved = program, ReservedPort()
        self.port = self._reserved.number
        self.folder = Path(tempfile.mkdtemp(prefix="anabranch-s3-"))
        (self.folder / "data" / BUCKET).mkdir(parents=True)
        self.start()

    def environment(self, port: int | None = None) -> dict[str, str]:
        """What a client needs to reach it, directly or through a proxy on `port`."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": _USER,
            "AWS_SECRET_ACCESS_KEY": _PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self) -> None:
        settings = {"MINIO_ROOT_USER": _USER, "MINIO_ROOT_PASSWORD": _PASSWORD}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self.folder)}
        address = f"127.0.0.1:{self.port}"
        command = [self._program, "server", "--quiet", "--address", address, f"{self.folder}/data"]
        self._process = subprocess.Popen(command, env={**os.environ, **settings})
        try:
            _wait_for(f"http://{address}/minio/health/cluster")
        except BaseException:
            self.crash()
            raise

    def let_anyone_read(self, prefix: str) -> None:
        """A request without credentials may then list the bucket, and read under `prefix`."""
        resources = [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/{prefix}/*"]
        actions = ["s3:ListBucket", "s3:GetObject"]
        rule = {"Effect": "Allow", "Principal": "*", "Action": actions, "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        digest = f"x-amz-content-sha256: {hashlib.sha256(policy.encode()).hexdigest()}"
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{_USER}:{_PASSWORD}", "-H", digest]
        url = f"http://127.0.0.1:{self.port}/{BUCKET}?policy="
        command = ["curl", "-fsS", "--noproxy", "*", *signed, "-X", "PUT", "-d", policy, url]
        subprocess.run(command, check=True)

    def crash(self) -> None:
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        self._reserved.release()
        shutil.rmtree(self.folder)


def _wait_for(url: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), direct.open(url, timeout=1):
            return
        time.sleep(0.1)
    raise RuntimeError("MinIO did not start")
