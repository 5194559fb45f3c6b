"""Starting, leaving when idle, coming back, and stopping."""

import configparser
import os
import pty
import re
import shlex
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psycopg
import pytest

import anabranch
from anabranch.langgraph import AnabranchSaver
from support.activation import Activator
from support.server import command

from .clients import PATIENCE_SECONDS, RUNAWAY, eventually

UNITS = Path(__file__).parents[2] / "deploy/systemd"
FREE_PORTS = "--pg", "127.0.0.1:0", "--http", "127.0.0.1:0"


def serve_briefly(path, *flags, **options):
    line = [*command(), "serve", path, "--idle-exit", "50ms", *flags]
    return subprocess.run(line, **{"stderr": subprocess.PIPE, **options}, text=True, timeout=30)


def test_the_first_start_on_a_terminal_shows_a_token_once(path):
    def screen():
        ours, theirs = pty.openpty()
        serve_briefly(path, *FREE_PORTS, stderr=theirs, check=True)
        shown = os.read(ours, 1 << 16).decode()
        os.close(ours), os.close(theirs)
        return shown

    first = screen()
    assert "psql 'postgresql://admin@127.0.0.1:" in first
    with anabranch.open(path) as db:
        assert "anb_" not in screen()
        db.revoke_token(re.search(r"ANABRANCH_TOKEN=(\S+)", first)[1])


def test_the_first_start_puts_no_token_in_a_log(path):
    log = serve_briefly(path, *FREE_PORTS, check=True).stderr
    assert f"anabranch token '{path}' create" in log
    with anabranch.open(path) as db:
        assert db.tokens() == []


@pytest.mark.parametrize("flag", ["--pg", "--http"])
def test_plaintext_beyond_loopback_takes_a_flag(path, flag):
    other = "--http" if flag == "--pg" else "--pg"
    refused = serve_briefly(path, flag, "0.0.0.0:0", other, "off")
    assert refused.returncode == 1
    assert "--allow-plaintext" in refused.stderr
    assert not path.exists()


def test_a_port_in_use_is_named(path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        failed = serve_briefly(path, "--pg", address, "--http", "off")
    assert failed.returncode == 1
    assert f"cannot listen on {address}" in failed.stderr


@pytest.fixture
def token(path):
    with anabranch.open(path) as db:
        db.main.execute("create table t (a integer)")
        return db.create_token("admin")


def test_the_process_leaves_when_idle_and_returns_for_each_kind_of_client(path, token):
    with Activator(path, "--idle-exit", "100ms") as it, anabranch.open(it.url, token=token) as db:

        def by_postgres():
            url = f"postgresql://admin:{token}@127.0.0.1:{it.postgres_port}/main"
            with psycopg.connect(url) as connection:
                connection.execute("insert into t values (2)")

        def by_http():
            body, headers = (
                {"sql": "insert into t values (3)"},
                {"Authorization": f"Bearer {token}"},
            )
            url = f"{it.url}/v1/branches/main/sql"
            options = {"trust_env": False, "timeout": PATIENCE_SECONDS}
            httpx.post(url, json=body, headers=headers, **options).raise_for_status()

        for write in [lambda: db.main.execute("insert into t values (1)"), by_postgres, by_http]:
            eventually(lambda: it.pid is None)
            write()
        assert db.main.execute("select a from t").rows == [(1,), (2,), (3,)]
    assert len(it.exit_codes) >= 4
    assert set(it.exit_codes) == {0}


def test_a_write_that_meets_the_idle_exit_happens_once(path, token):
    with Activator(path, "--idle-exit", "1ms") as it, anabranch.open(it.url, token=token) as db:
        for number in range(300):
            time.sleep(0.04 + number / 1000)
            db.main.execute("insert into t values (?)", (number,))
            if number >= 30 and len(it.exit_codes) > 3:
                break
        assert db.main.execute("select a from t").rows == [(n,) for n in range(number + 1)]
    assert len(it.exit_codes) > 3


def test_a_client_that_holds_a_lock_keeps_the_process(path, token):
    with Activator(path, "--idle-exit", "100ms") as it, anabranch.open(it.url, token=token) as db:
        with AnabranchSaver(db).lock("t"):
            pid = it.pid
            time.sleep(0.5)
            with anabranch.open(it.url, token=token) as other:
                with pytest.raises(anabranch.Busy), AnabranchSaver(other).lock("t", wait=0):
                    pass
                assert it.pid == pid
        eventually(lambda: it.pid is None)


def test_the_units_start_a_server(path, token):
    def unit(file):
        parser = configparser.ConfigParser()
        parser.read(UNITS / file)
        return parser

    service = unit("anabranch.service")["Service"]
    names = [unit(file)["Socket"]["FileDescriptorName"] for file in service["Sockets"].split()]
    flags = shlex.split(service["ExecStart"])[3:]
    with (
        Activator(path, *flags, names=":".join(names)) as it,
        anabranch.open(it.url, token=token) as db,
    ):
        assert db.main.execute("select count(*) from t").rows == [(0,)]
    assert it.exit_codes == [0]


def test_sigterm_lets_a_transaction_finish(serve, path):
    server = serve("--drain-timeout", "1h")
    with server.open() as db, db.main.transaction() as tx:
        tx.execute("create table t (a)")
        server.process.terminate()
        eventually(lambda: server.events("draining"))
        tx.execute("insert into t values (1)")
    assert server.process.wait(PATIENCE_SECONDS) == 0
    assert [file.name for file in path.parent.iterdir()] == [path.name]
    with anabranch.open(path) as db:
        assert db.main.execute("select a from t").rows == [(1,)]


def test_sigterm_stops_what_outlasts_the_drain(serve):
    server = serve("--drain-timeout", "100ms")

    def is_running():
        try:
            with other.main.transaction():
                return False
        except anabranch.Busy:
            return True

    with server.open() as db, server.open(timeout=0) as other, ThreadPoolExecutor() as pool:
        running = pool.submit(db.main.execute, f"create table t as {RUNAWAY}")
        eventually(is_running)
        server.process.terminate()
        with pytest.raises(anabranch.Busy, match="shutting down"):
            running.result()
    assert server.process.wait(PATIENCE_SECONDS) == 0
