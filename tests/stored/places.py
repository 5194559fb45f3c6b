"""Where a database can be, and how its bytes get from there into a fixture and back."""

import hashlib
import hmac
import http.client
import io
import os
import re
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import psycopg

from support import postgres

#: Stands for the schema's name in a dump.
SCHEMA = "stored_schema"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class File:
    kind = "db"

    def __init__(self, path: Path) -> None:
        self.url = str(path)

    def dump(self) -> bytes:
        with closing(sqlite3.connect(self.url)) as outer:
            outer.execute("pragma wal_checkpoint(truncate)")
        return Path(self.url).read_bytes()

    def restore(self, dump: bytes) -> None:
        Path(self.url).write_bytes(dump)


class Schema:
    kind = "postgres"

    def __init__(self, url: str) -> None:
        self.url = f"{url}&lease=2s"
        self.server, self.name = url.split("?schema=")

    def dump(self) -> bytes:
        programs = postgres.find_programs()
        assert programs
        options = ["--inserts", "--no-owner", "--schema", self.name]
        text = subprocess.check_output([programs / "pg_dump", *options, self.server], text=True)
        # Comments name the server's build, and backslash commands are for psql alone.
        text = re.sub(r"^(--|\\).*\n", "", text, flags=re.MULTILINE)
        return text.replace(self.name, SCHEMA).encode()

    def restore(self, dump: bytes) -> None:
        with psycopg.connect(self.server) as admin:
            admin.execute(dump.replace(SCHEMA.encode(), self.name.encode()))


class Prefix:
    """Of a bucket on the server that the `AWS_*` variables name."""

    kind = "s3"

    def __init__(self, url: str) -> None:
        self.url = f"{url}?lease=2s"
        self.bucket, self.prefix = url.removeprefix("s3://").split("/", 1)

    def request(
        self, method: str, key: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> Reply:
        return _request(method, f"/{self.bucket}/{self.prefix}/{key}", "", body, headers or {})

    def names(self) -> list[str]:
        query = f"list-type=2&prefix={quote(self.prefix + '/', safe='')}"
        listing = _request("GET", f"/{self.bucket}", query, b"", {}).body.decode()
        assert "<IsTruncated>false" in listing
        return re.findall(f"<Key>{self.prefix}/(.*?)</Key>", listing)

    def dump(self) -> bytes:
        with tarfile.open(fileobj=(dump := io.BytesIO()), mode="w") as archive:
            for key in self.names():
                member, content = tarfile.TarInfo(key), self.request("GET", key).body
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return dump.getvalue()

    def restore(self, dump: bytes) -> None:
        for key in self.names():
            self.request("DELETE", key)
        with tarfile.open(fileobj=io.BytesIO(dump)) as archive:
            for member in archive:
                content = archive.extractfile(member)
                assert content
                assert self.request("PUT", member.name, content.read()).status == 200


Place = File | Schema | Prefix


def _request(method: str, path: str, query: str, body: bytes, headers: dict[str, str]) -> Reply:
    """One request, under AWS Signature Version 4."""
    host, now = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc, datetime.now(UTC)
    time, digest = f"{now:%Y%m%dT%H%M%SZ}", hashlib.sha256(body).hexdigest()
    signed = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": time}
    names, scope = ";".join(signed), f"{time[:8]}/{os.environ['AWS_REGION']}/s3/aws4_request"
    lines = [method, path, query, *(f"{k}:{v}" for k, v in signed.items()), "", names, digest]
    summary = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    key = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{time}\n{scope}\n{summary}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    signed["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={os.environ['AWS_ACCESS_KEY_ID']}/{scope}, "
        f"SignedHeaders={names}, Signature={key.hex()}"
    )
    with closing(http.client.HTTPConnection(host, timeout=60)) as connection:
        connection.request(method, f"{path}?{query}", body, signed | headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())
