import os
import subprocess
import sys
import textwrap

import pytest

import anabranch
from support import postgres
from support.server import Server

from .server.twins import empty_database


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure under CI: {report.longrepr}"
    return report


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture(params=["file", "server"])
def place(request, path, monkeypatch):
    """What to open: the file at `path`, or a server on it."""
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
    return lambda: sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


@pytest.fixture
def spawn(request, path):
    """Start Python on some code, with `path` and `args` set and its output on a pipe.

    In a test that has a `place`, the code's `path` is that.
    """
    path = request.getfixturevalue("place") if "place" in request.fixturenames else path
    started = []

    def start(code, *args):
        prelude = "import os, sys, time, anabranch\npath, *args = sys.argv[1:]\n"
        command = [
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
def postgres_url():
    programs = postgres.find_programs()
    if programs is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.server(programs) as url:
        yield url


@pytest.fixture
def empty_postgres_url(postgres_url):
    with empty_database(postgres_url, "empty") as url:
        yield url
