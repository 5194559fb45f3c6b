"""Following while the source is written to, and while either side is killed."""

import random
import threading
from contextlib import contextmanager, suppress
from functools import partial

import psycopg

import anabranch
from support.proxy import Proxy
from support.server import Server

from ..lake.reading import eventually
from .source import Source

#: The ledger has no key, so a transaction that is applied twice shows.
BANK = """
    create table accounts (id int primary key, balance int);
    insert into accounts select generate_series(1, 20), 0;
    create table ledger (account int, amount int); alter table ledger replica identity full;
"""
IS_BALANCED = """
    select (select sum(balance) from accounts) = (select coalesce(sum(amount), 0) from ledger)
"""
FOLLOW = "anabranch.open(path).main.sync_from_postgres(args[0], follow=True)"


@contextmanager
def payments(url):
    """They go on until the end of the block, through any crash of the server."""
    done, chance = threading.Event(), random.Random(1)

    def pay():
        while not done.wait(0.01):
            with suppress(psycopg.OperationalError), Source(url) as source:
                while not done.wait(0.003):
                    account, amount = chance.randint(1, 20), chance.randint(1, 99)
                    source.run(
                        f"update accounts set balance = balance + {amount} where id = {account};"
                        f"insert into ledger values ({account}, {amount})"
                    )

    thread = threading.Thread(target=pay)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def wait_for_more(db):
    def count():
        with suppress(anabranch.SqlError):
            return db.main.execute("select count(*) from ledger").rows[0][0]
        return 0

    before = count()
    eventually(lambda: count() > before)


def assert_each_commit_is_balanced(db):
    for commit in db.main.log()[:-1]:
        assert db.main.at(commit.id).execute(IS_BALANCED).rows == [(1,)]


def test_each_transaction_arrives_once_whoever_is_killed(local, own_server, spawn):
    def restart(stop):
        stop()
        own_server.start()

    with Source(own_server.url) as source:
        source.run(BANK)
    with Proxy(own_server.port) as proxy:
        url = own_server.url.replace(str(own_server.port), str(proxy.port))
        for stop in [own_server.crash, own_server.stop]:
            follower = spawn(FOLLOW, url)
            with payments(own_server.url):
                for fault in [lambda: None, proxy.cut, partial(restart, stop)]:
                    fault()
                    for _ in range(3):
                        wait_for_more(local)
                follower.kill()
                follower.wait()
        local.sync()
    with Source(own_server.url) as source:
        assert source.differences(local.main, "accounts", "ledger") == {}
    assert_each_commit_is_balanced(local)


def test_a_kill_at_each_step_of_a_run(local, source, spawn, killer, monkeypatch):
    source.run(BANK)
    code = """
        import ctypes
        db = anabranch.open(path)
        ctypes.CDLL(None).kill_at_edge(int(args[1]))
        db.main.sync_from_postgres(args[0])
    """
    monkeypatch.setenv("LD_PRELOAD", str(killer))
    kills = 0
    for change in ["select 1", "alter table accounts add c{} int default 1"]:
        for edge in range(1, 200, 3):
            source.run(change.format(edge))
            source.run(
                "update accounts set balance = balance + 1 where id = 1;"
                "insert into ledger values (1, 1)"
            )
            if spawn(code, source.url, edge).wait() == 0:
                break
            kills += 1
        assert source.differences(local.main, "accounts", "ledger") == {}
    assert kills > 3
    assert_each_commit_is_balanced(local)


def test_a_server_follows_and_makes_way_for_others(path, source):
    source.run(BANK)
    with Server(path) as server, server.open() as db:
        with payments(source.url):
            db.main.sync_from_postgres(source.url, name="bank", mode="continuous")
            wait_for_more(db)
            source.run("create table more (id int primary key); insert into more values (1), (2)")
            eventually(
                lambda: "more" in db.main.execute("select table_name from system.syncs").rows[0][0]
            )
            db.sync("bank")
            wait_for_more(db)
        eventually(lambda: not source.differences(db.main, "accounts", "ledger", "more"))
        erased = db.erase(table="more", key={"id": 1})
        assert source.url in str(erased)
        source.run("delete from more")
        eventually(lambda: not source.differences(db.main, "more"))
        state = "select last_error, lag_seconds < 30, retained_bytes >= 0 from system.syncs"
        assert db.main.execute(state).rows == [(None, 1, 1)]
        server.stop()
        source.run("delete from ledger; update accounts set balance = 0")
        server.start()
        eventually(lambda: not source.differences(db.main, "accounts", "ledger"))
        db.drop_sync("bank")
        assert source.leftovers() == []
