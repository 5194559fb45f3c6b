import os
import subprocess
import sys
import textwrap
import uuid
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import anabranch
from support import postgres, s3
from support.machine import IS_LINUX
from support.preloading import compile_library
from support.server import Server

from .server.twins import empty_database


def lacks_linux(item):
    return not IS_LINUX and item.get_closest_marker("linux_only")


def pytest_runtest_setup(item):
    if mark := lacks_linux(item):
        pytest.skip(f"{item.name} needs Linux, for {mark.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not lacks_linux(item):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure under CI: {report.longrepr}"
    return report


def pytest_addoption(parser):
    parser.addoption("--everywhere", action="store_true", help="run each test on PostgreSQL and S3")


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "place" not in metafunc.fixturenames or any(mark.args[0] == "place" for mark in marks):
        return
    is_marked = metafunc.definition.get_closest_marker("everywhere")
    is_shared = is_marked or metafunc.config.getoption("everywhere")
    shared = ["postgres", "s3"] if is_shared and "disk_bytes" not in metafunc.fixturenames else []
    metafunc.parametrize("place", ["file", "server", *shared], indirect=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def place(request, path, monkeypatch):
    """What to open: the file at `path`, a server on it, or shared storage."""
    if request.param in ("postgres", "s3"):
        url = request.getfixturevalue("s3_url" if request.param == "s3" else "schema_url")
        url += ("?" if request.param == "s3" else "&") + "lease=3s"
        anabranch.open(url, create=True).close()
        yield url
        return
    if request.param == "file":
        yield path
        return
    with Server(path, "--reconnect-timeout", "300ms") as server:
        monkeypatch.setenv("ANABRANCH_TOKEN", server.token)
        yield server.url
    assert "panicked" not in server.log()


@pytest.fixture
def db(place):
    with anabranch.open(place) as opened:
        yield opened
        opened.check()


@pytest.fixture
def main(db):
    return db.main


@pytest.fixture
def disk_bytes(path):
    """Without the least that the file keeps in reserve."""
    files = f"{path.name}*"
    return lambda: sum(file.stat().st_size for file in path.parent.glob(files)) - (256 << 10)


@pytest.fixture(scope="session")
def killer(tmp_path_factory):
    """For `LD_PRELOAD`. Its `kill_at_edge(n)` kills the process at the nth edge of a commit."""
    source = Path(__file__).with_name("kill_at_commit.c")
    return compile_library(source, tmp_path_factory.mktemp("killer"))


@pytest.fixture
def spawn(request, path):
    """Start Python on some code, with `path` and `args` set and its output on a pipe.

    In a test that has a `place`, the code's `path` is that.
    """
    path = request.getfixturevalue("place") if "place" in request.fixturenames else path
    started = []

    def start(code, *args, within=()):
        prelude = "import os, sys, time, anabranch\npath, *args = sys.argv[1:]\n"
        command = [
            *within,
            sys.executable,
            "-u",
            "-c",
            prelude + textwrap.dedent(code),
            path,
            *map(str, args),
        ]
        started.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def own_mounts():
    """The start of a command whose mounts no other process sees."""
    command = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*command, "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no user namespaces")
    return command


@pytest.fixture(scope="session")
def postgres_programs():
    return postgres.find_programs() or pytest.skip("PostgreSQL is not installed")


@pytest.fixture(scope="session")
def postgres_url(postgres_programs):
    with postgres.Postgres(postgres_programs) as server:
        yield server.url


@pytest.fixture(scope="session")
def logical_postgres_url(postgres_programs):
    with postgres.Postgres(postgres_programs, logical=True) as server:
        yield server.url


@pytest.fixture
def schema_url(postgres_url):
    return f"{postgres_url}?schema=t{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def minio_program():
    return s3.find_program() or pytest.skip("MinIO is not installed")


@pytest.fixture(scope="session")
def s3_server(minio_program):
    with s3.Minio(minio_program) as server:
        yield server


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    for name, value in s3_server.environment().items():
        monkeypatch.setenv(name, value)
    return f"s3://{s3.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def empty_postgres_url(postgres_url):
    with empty_database(postgres_url, "empty") as url:
        yield url


@pytest.fixture(scope="session")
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
