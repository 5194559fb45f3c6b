import os
import uuid
from dataclasses import dataclass

import pytest

import anabranch
from support import postgres, s3
from support.proxy import Proxy


@dataclass
class Storage:
    """An empty database that is reached through `proxy`, on a server that may be crashed."""

    kind: str
    server: postgres.Postgres | s3.Minio
    proxy: Proxy
    url: str

    def open(self, options="lease=2s", **more):
        return anabranch.open(self.url_with(options), **more)

    def url_with(self, options):
        return self.url + ("&" if "?" in self.url else "?") + options

    def is_a_swap(self, request):
        """Of a branch's record."""
        if self.kind == "s3":
            return request.startswith(b"PUT") and b"/records/ref/" in request
        return b".write_v2(" in request and b"ref/" in request

    def changes_a_lock(self, request):
        if self.kind == "s3":
            return request.startswith(b"PUT") and b"/nodes/lock/" in request
        return b".write_v2(" in request and b"~lock/" in request


@pytest.fixture(params=["postgres", "s3"])
def url(request):
    """It holds nothing yet."""
    return request.getfixturevalue("s3_url" if request.param == "s3" else "schema_url")


@pytest.fixture(scope="module", params=["postgres", "s3"])
def own_server(request):
    if request.param == "s3":
        server = s3.Minio(request.getfixturevalue("minio_program"))
    else:
        server = postgres.Postgres(request.getfixturevalue("postgres_programs"))
    with server:
        yield request.param, server


@pytest.fixture
def storage(own_server, monkeypatch):
    kind, server = own_server
    name = f"t{uuid.uuid4().hex}"
    with Proxy(server.port) as proxy:
        url = f"postgres://postgres@127.0.0.1:{proxy.port}/postgres?schema={name}"
        if kind == "s3":
            url = f"s3://{s3.BUCKET}/{name}"
            for variable, value in server.environment(proxy.port).items():
                monkeypatch.setenv(variable, value)
        anabranch.open(url, create=True).close()
        yield Storage(kind, server, proxy, url)


@pytest.fixture
def fault_seconds():
    return float(os.environ.get("ANABRANCH_FAULT_SECONDS", 20))
