"""TLS, on both protocols."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import asyncpg
import httpx
import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .clients import RUNAWAY, Wire, api, message, ok, psql, shared_server


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    signed = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    path, pem = tmp_path_factory.mktemp("tls") / "server.crt", serialization.Encoding.PEM
    path.write_bytes(signed.public_bytes(pem))
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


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
        await connection.fetchval(RUNAWAY, timeout=0.2)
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
