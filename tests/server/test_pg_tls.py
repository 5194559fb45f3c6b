"""TLS, on both protocols."""

import ssl

import asyncpg
import httpx
import psycopg
import pytest

from .clients import RUNAWAY, Wire, api, message, ok, psql, shared_server


@pytest.fixture(scope="module")
def secure(tmp_path_factory, certificate):
    flags = "--tls-cert", certificate, "--tls-key", certificate.with_suffix(".key")
    yield from shared_server(tmp_path_factory, *flags)


@pytest.fixture
def url(secure, certificate):
    return f"{secure.postgres_url()}?sslmode=verify-full&sslrootcert={certificate}"


@pytest.mark.parametrize("negotiation", ["postgres", "direct"])
def test_psycopg_sends_and_gets_large_values(url, negotiation):
    with psycopg.connect(url, sslnegotiation=negotiation) as conn:
        assert conn.pgconn.ssl_in_use
        assert conn.execute("select %s::text", ["x" * 10**6]).fetchone() == ("x" * 10**6,)


def test_psql(url):
    assert psql(url, "-c", "select 1").stdout == "1\n"


async def test_asyncpg_cancels(url):
    connection = await asyncpg.connect(url)
    with pytest.raises(TimeoutError):
        await connection.fetchval(RUNAWAY, timeout=1)
    assert await connection.fetchval("select 1") == 1
    await connection.close()


def test_plaintext_is_refused(secure):
    with pytest.raises(psycopg.OperationalError, match="requires TLS"):
        psycopg.connect(secure.postgres_url(), sslmode="disable")
    with api(secure) as client, pytest.raises(httpx.TransportError):
        client.get(f"http://127.0.0.1:{secure.http_port}/health")


def test_plaintext_cannot_ride_in_behind_the_request_for_tls(secure):
    with Wire(secure) as wire:
        wire.send(message("", 1234, 5679), message("", 3, 0, "user", "admin", ""))
        assert wire.input.read(1) == b"S"
        assert wire.until() == "FATAL:08P01"


def test_https(secure, certificate):
    with api(secure, verify=ssl.create_default_context(cafile=certificate)) as client:
        assert ok(client.get("/v1/branches/main"))["name"] == "main"
