"""What only a database on a server has: tokens, limits, and mistakes in its address."""

import json
import os
import subprocess
import time

import pytest

import anabranch
from support.server import command, run

from .clients import ENDLESS, RUNAWAY, eventually


def test_a_token_is_needed_and_never_repeated(server, monkeypatch):
    monkeypatch.delenv("ANABRANCH_TOKEN", raising=False)
    with pytest.raises(anabranch.PermissionDenied, match="set ANABRANCH_TOKEN"):
        anabranch.open(server.url)
    wrong = server.token[:-1]
    for token in [wrong, "", f"{wrong}\r\nHost: x", f"é{wrong}"]:
        with pytest.raises(anabranch.PermissionDenied, match="refused the token") as caught:
            anabranch.open(server.url, token=token)
        assert wrong not in str(caught.value)
    for url in [server.url.replace("//", f"//admin:{wrong}@"), f"{server.url}?token={wrong}"]:
        with pytest.raises(anabranch.InvalidInput, match="give the token apart") as caught:
            anabranch.open(url, token=server.token)
        assert wrong not in str(caught.value)
    assert wrong not in server.log()


def test_only_hashes_of_a_token_are_stored(server, path):
    server.stop()
    stored = b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    assert b"token/" in stored
    assert server.token.removeprefix("anb_").encode() not in stored


def test_the_command_makes_lists_and_revokes_tokens(server, path):
    token = run("token", path, "create", "--role", "admin", "--note", "dashboard")
    listed = json.loads(run("token", path, "list", "--json"))
    assert [it["note"] for it in listed] == [None, "dashboard"]
    with anabranch.open(server.url, token=token) as db:
        db.main.execute("select 1")
        run("token", path, "revoke", listed[1]["id"])
        time.sleep(0.15)
        with pytest.raises(anabranch.PermissionDenied, match="revoked"):
            db.main.execute("select 1")


def test_a_token_expires(server):
    with server.open() as db:
        db.create_token("admin", ttl="1h")
        assert db.tokens()[1].expires_at > db.tokens()[1].created_at
        token = db.create_token("admin", ttl=0.3)
        eventually(lambda: len(db.tokens()) == 2)
        with pytest.raises(anabranch.NotFound):
            db.revoke_token(token)
    with pytest.raises(anabranch.PermissionDenied):
        anabranch.open(server.url, token=token)


def test_a_commit_records_the_role_that_the_token_proves(server):
    with server.open(actor="scorer") as db:
        db.main.execute("create table t (a)")
        assert db.main.log()[0].actor == "admin:scorer"


def test_commands_take_a_url(server):
    def remote(name, *arguments):
        line, env = [*command(), name, server.url, *arguments], {"ANABRANCH_TOKEN": server.token}
        return subprocess.check_output(line, env={**os.environ, **env}, text=True)

    remote("sql", "create table t (a)")
    remote("fork", "try")
    remote("sql", "-b", "try", "insert into t values (7)")
    remote("merge", "try")
    assert json.loads(remote("sql", "--json", "select a from t")) == [{"a": 7}]


def test_a_wrong_address_says_what_to_check(server):
    for url in [f"http://127.0.0.1:{server.postgres_port}", f"{server.url}/elsewhere"]:
        with pytest.raises(anabranch.Error, match=url):
            anabranch.open(url, token=server.token)
    with pytest.raises(anabranch.InvalidInput, match="http or https"):
        anabranch.open(server.url.replace("http", "https"), token=server.token)
    with pytest.raises(anabranch.InvalidInput, match="looks like"):
        anabranch.open("http://", token=server.token)


def test_messages_and_results_are_bounded(serve):
    with serve("--max-message", "1MiB").open() as db:
        with pytest.raises(anabranch.LimitExceeded, match="--max-message"):
            db.main.execute("select length(?)", (b"x" * (2 << 20),))
        with pytest.raises(anabranch.LimitExceeded, match="--max-message"):
            db.main.execute(ENDLESS + "select i from n")
        for disguise in ("'update'", "1 as anabranch_fork", "$a(')"):
            with pytest.raises(anabranch.LimitExceeded, match="--max-message"):
                db.main.execute(f"select {disguise}, zeroblob(2 << 20) --'", {"a(')": 1})
        db.main.execute("create table t (a)")
        db.main.executemany("insert into t values (?)", ((b"x" * 1000,) for _ in range(3000)))
        assert db.main.execute("select count(*) from t").rows == [(3000,)]


def test_a_runaway_statement_is_stopped_and_frees_its_lock(serve, path):
    with serve("--statement-timeout", "200ms").open() as db:
        with pytest.raises(anabranch.LimitExceeded, match="statement timeout"):
            db.main.execute(f"create table t as {RUNAWAY}")
        with anabranch.open(path) as untimed:
            untimed.main.execute("create table t (a)")


def test_an_idle_transaction_is_rolled_back(serve):
    with serve("--idle-transaction-timeout", "2s").open() as db:
        db.main.execute("create table t (a)")
        idle = db.main.connect()
        idle.execute("insert into t values (1)")
        db.main.execute("insert into t values (2)")
        with pytest.raises(anabranch.LimitExceeded, match="--idle-transaction-timeout"):
            idle.commit()
        assert db.main.execute("select a from t").rows == [(2,)]


def test_a_full_server_says_so(serve):
    server = serve("--max-connections", "1")
    with server.open() as first:
        with pytest.raises(anabranch.Busy, match="--max-connections"):
            server.open()
        assert first.main.execute("select 1").rows == [(1,)]
