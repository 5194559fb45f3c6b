"""Discarding a branch, and bringing it back."""

import json
import math
import os
import threading
from datetime import timedelta

import pytest

import anabranch
from anabranch import AlreadyExists, NotFound
from anabranch.langgraph import AnabranchStore
from support.server import Server, run

from .server.clients import api

MEGABYTE = 1 << 20


@pytest.fixture
def shop(main):
    main.executescript("create table t (id integer primary key, v); insert into t values (1, 0)")
    return main


def values(branch):
    return [v for (v,) in branch.execute("select v from t order by id").rows]


def fork_with(parent, name, value):
    fork = parent.fork(name)
    fork.execute("update t set v = ?", [value])
    return fork


def restorable(db):
    return [it.name for it in db.discarded()]


@pytest.mark.everywhere
@pytest.mark.parametrize("collects", [False, True])
def test_a_fork_comes_back_whole_and_merges(db, shop, collects):
    fork = fork_with(shop, "try-1", "first")
    earlier = fork.head
    fork.execute("update t set v = 'second'")
    fork.thread("chat").save({"n": 1})
    AnabranchStore(fork).put(("n",), "k", {"a": 1})
    child, head = fork.fork("child"), fork.head
    fork.discard()
    assert ([it.name for it in db.branches()], child.parent) == (["child", "main"], None)
    if collects:
        db.gc()
    [listed] = db.discarded()
    assert (listed.name, listed.parent, listed.head) == ("try-1", "main", head)
    assert listed.expires_at - listed.discarded_at == timedelta(days=1)
    assert shop.execute("select name, id from system.discarded").rows == [("try-1", listed.id)]

    assert db.restore("try-1") == fork
    db.gc()
    assert (fork.head, child.parent, db.discarded()) == (head, fork, [])
    assert values(fork.at(earlier)) == ["first"]
    fork.merge()
    assert (values(shop), shop.thread("chat").load()) == (["second"], {"n": 1})
    assert AnabranchStore(shop).get(("n",), "k").value == {"a": 1}
    actions = "select action from system.audit where branch = 'try-1' and action != 'write'"
    assert shop.execute(actions).rows == [("fork",), ("discard",), ("restore",)]
    with pytest.raises(NotFound, match="no discarded branch"):
        db.restore("try-1")


def test_main_is_kept_for_the_history_window(db, shop):
    db.set_retention(discarded=0)
    shop.discard()
    db.gc()
    [listed] = db.discarded()
    assert listed.expires_at - listed.discarded_at == timedelta(days=7)
    assert values(db.restore("main")) == [0]


@pytest.mark.everywhere
def test_each_of_several_with_one_name_can_be_restored(db, shop):
    for value in (1, 2, 3):
        fork_with(shop, "try", value).discard()
    live = fork_with(shop, "try", 4)
    with pytest.raises(AlreadyExists, match="new name"):
        db.restore("try")
    db.gc()
    assert restorable(db) == ["try"] * 3
    assert values(db.restore("try", id=db.discarded()[-1].id, new_name="oldest")) == [1]
    assert values(db.restore("try", new_name="newest")) == [3]
    assert values(live) == [4]
    live.discard(purge=True)
    assert (values(db.restore("try")), db.discarded()) == ([2], [])


@pytest.mark.parametrize("end", ["purge", "window"])
def test_its_space_is_freed_once_it_cannot_be_restored(db, shop, end):
    fork = fork_with(shop, "big", os.urandom(MEGABYTE))
    fork.discard(purge=end == "purge")
    if end == "window":
        db.gc()
        assert db.check().bytes > MEGABYTE
        assert db.set_retention(discarded=0, dry_run=True).discarded == ["big"]
        db.set_retention(discarded=0)
    with pytest.raises(NotFound):
        db.restore("big")
    db.gc()
    assert db.check().bytes < MEGABYTE / 4


def test_the_window_is_a_setting(db, shop):
    assert db.retention()["discarded"] == timedelta(days=1)
    shop.fork("trial").discard()
    db.set_retention(discarded=math.inf)
    db.set_retention(history="1d")
    assert (db.retention()["discarded"], db.discarded()[0].expires_at) == (None, None)


def test_a_ttl_still_counts_and_an_attempt_is_not_kept(db, shop):
    with shop.attempt() as attempt:
        attempt.execute("update t set v = 1")
    shop.fork("expired", ttl=1e-6)
    brief = shop.fork("brief", ttl="1h")
    end = brief.expires_at
    brief.discard()
    db.gc()
    assert [(it.name, it.expires_at) for it in db.discarded()] == [("brief", end)]
    assert db.restore("brief").expires_at == end


def test_an_attempt_outlives_its_ttl(db, place, shop):
    db.set_retention(forks=0)
    with anabranch.open(place) as other, shop.attempt(ttl=1e-6) as attempt:
        attempt.execute("update t set v = 1")
        other.gc()
        attempt.execute("update t set v = v + 1")
    assert (values(shop), db.branches()) == ([2], [shop])


def test_a_cursor_goes_on_after_a_restore(db, shop):
    fork = shop.fork("fork")
    fork.changes(since=fork, cursor="reader")
    fork.execute("update t set v = 1")
    fork.discard()
    db.gc()
    assert len(list(db.restore("fork").changes(cursor="reader"))) == 1


def test_a_backup_has_the_discarded_branches(path, tmp_path):
    with anabranch.open(path) as db:
        db.main.executescript(
            "create table t (id integer primary key, v); insert into t values (1, 0)"
        )
        fork_with(db.main, "a", 1).discard()
        db.gc()
        fork_with(db.main, "b", 2).discard()
        db.backup(tmp_path / "copy.db")
    with anabranch.open(tmp_path / "copy.db") as copy:
        assert [values(copy.restore(name)) for name in "ab"] == [[1], [2]]
        copy.check()


def test_a_restore_beside_collections_loses_nothing(db, place, shop):
    db.set_retention(history=0)
    fork, done = shop.fork("fork"), threading.Event()

    def collect():
        with anabranch.open(place) as other:
            while not done.is_set():
                other.gc()

    collector = threading.Thread(target=collect)
    collector.start()
    try:
        for turn in range(40):
            fork.execute("update t set v = ?", [turn])
            fork.discard()
            assert values(db.restore("fork")) == [turn]
    finally:
        done.set()
        collector.join()
    assert db.discarded() == []


def test_the_other_front_ends_restore_and_purge(path):
    with Server(path) as server, api(server) as client, anabranch.open(path) as db:
        for name in ("cli", "sql", "http", "cli-gone", "sql-gone", "http-gone"):
            db.main.fork(name)
        run("discard", path, "cli")
        run("discard", path, "cli-gone", "--purge")
        db.main.execute("select anabranch_discard('sql'), anabranch_discard('sql-gone', 'purge')")
        client.delete("/v1/branches/http").raise_for_status()
        client.delete("/v1/branches/http-gone?purge=true").raise_for_status()
        listed = json.loads(run("restore", path, "--json"))
        assert [it["name"] for it in listed] == ["cli", "http", "sql"]
        assert client.get("/v1/discarded").json()["items"] == sorted(
            listed, key=lambda it: it["id"]
        )

        run("restore", path, "cli", "--new-name", "a")
        db.main.execute("select anabranch_restore('sql', 'b')")
        client.post("/v1/branches/http/restore", json={"new_name": "c"}).raise_for_status()
        assert [it.name for it in db.branches()] == ["a", "b", "c", "main"]
