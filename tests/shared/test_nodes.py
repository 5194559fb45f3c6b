"""Several nodes on one database."""

import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psycopg
import pytest
from langgraph.types import Command

import anabranch
from anabranch.langgraph import AnabranchSaver
from support.server import Server, run

from ..lake.reading import delta_rows, eventually, history
from ..saver.graphs import approval, config

MARKER, KEPT = (hashlib.sha256(seed).hexdigest()[:40] for seed in (b"gone", b"kept"))


@pytest.fixture
def nodes(url):
    with anabranch.open(url, create=True) as one, anabranch.open(url) as other:
        yield one, other
        other.check()


def test_each_sees_what_the_other_has_committed_and_ids_never_clash(nodes):
    nodes[0].main.execute("create table t (id integer primary key, node)")
    for turn in range(6):
        main = nodes[turn % 2].main
        assert main.execute("select count(*) from t").rows[0][0] == turn
        main.execute("insert into t (node) values (?)", [turn])
    forks = [db.main.fork() for db in nodes]
    for fork in forks * 2:
        fork.execute("insert into t (node) values ('fork')")
    nodes[0].branch(forks[1].name).merge()
    nodes[1].branch(forks[0].name).merge()
    assert nodes[0].main.execute("select count(*) from t").rows[0][0] == 10


def test_writers_on_one_branch_take_turns(nodes):
    nodes[0].main.executescript("create table t (n); insert into t values (0)")

    def add(db):
        for _ in range(15):
            db.main.execute("update t set n = n + 1")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, nodes * 2))
    assert [db.main.execute("select n from t").rows[0][0] for db in nodes] == [60, 60]


def test_a_thread_begun_on_a_server_that_is_killed_resumes_on_another(url, nodes):
    calls = []
    with Server(url) as first, Server(url) as second:
        with first.open() as db:
            begun = approval(AnabranchSaver(db.main), calls).invoke({"messages": []}, config())
            assert "__interrupt__" in begun
        first.process.kill()
        with anabranch.open(second.url, token=first.token) as db:
            ended = approval(AnabranchSaver(db.main), calls).invoke(Command(resume="yes"), config())
        with psycopg.connect(second.postgres_url()) as wire:
            assert wire.execute("select status from agent.threads").fetchall() == [("done",)]
    assert "__interrupt__" not in ended
    assert calls.count("pull") == 1


def test_an_effect_happens_on_one_node(nodes):
    calls = []

    def act(key):
        calls.append(key)
        time.sleep(0.3)
        return len(calls)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda db: db.once("charge", act), nodes * 2)) == [1] * 4


def test_an_effect_of_a_dead_node_is_in_doubt(storage, spawn):
    code = "anabranch.open(args[0]).once('charge', lambda _: os._exit(0))"
    spawn(code, storage.url_with("lease=2s")).wait()
    with storage.open() as db, pytest.raises(anabranch.UnknownOutcome):
        db.once("charge", lambda _: pytest.fail("it ran twice"))


def test_a_revoked_right_is_gone_on_every_node_and_is_audited(url, nodes):
    admin = nodes[0]
    admin.main.execute("create table t (n)")
    admin.create_role("clerk")
    admin.grant("clerk", "read")
    with anabranch.open(url, role="clerk") as clerk:
        clerk.main.execute("select * from t")
        admin.revoke("clerk", "read")
        with pytest.raises(anabranch.PermissionDenied):
            clerk.main.execute("select * from t")
    actions = {it for (it,) in nodes[1].main.execute("select action from system.audit")}
    assert {"grant", "revoke"} < actions
    nodes[1].verify_audit()


def test_collection_spares_what_another_node_is_reading(nodes):
    reader, collector = nodes
    collector.set_retention(history=0)
    collector.main.executescript("create table t (v); insert into t values (randomblob(300000))")
    digest = collector.main.execute("select hex(substr(v, -8)) from t").rows[0][0]
    snapshot = reader.main.at(reader.main.head)
    collector.main.execute("delete from t")
    collector.gc()
    assert snapshot.execute("select hex(substr(v, -8)) from t").rows[0][0] == digest


def stored(storage):
    """Every byte that the server has of it, in its own files."""
    if storage.kind == "s3":
        folder = storage.server.folder / "data/lake" / storage.url.rsplit("/", 1)[1]
        return [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    with psycopg.connect(storage.server.url, autocommit=True) as admin:
        admin.execute("checkpoint")
    files = (storage.server.folder / "data/base").rglob("*")
    return [file.read_bytes() for file in files if file.is_file()]


def test_an_erased_row_is_gone_from_the_storage_and_from_other_nodes(storage):
    with storage.open() as one, storage.open() as other:
        one.main.execute("create table people (id integer primary key, name text)")
        one.main.executemany("insert into people values (?, ?)", [(1, MARKER), (2, KEPT)])
        past = one.main.head
        one.main.execute("update people set name = 'changed'")
        assert len(other.main.at(past).execute("select * from people").rows) == 2
        assert any(MARKER[8:24].encode() in data for data in stored(storage))
        report = one.erase(table="people", key={"id": 1})
        assert other.main.at(past).execute("select * from people").rows == [(2, KEPT)]
        assert not any(MARKER[8:24].encode() in data for data in stored(storage))
        assert any(KEPT[8:24].encode() in data for data in stored(storage))
        assert any("replicas" in place for place in report.unreached)
        other.check()


def test_a_sync_job_that_two_servers_run_sends_each_change_once(url, nodes, tmp_path):
    main = nodes[0].main
    main.execute("create table t (id integer primary key)")
    main.sync_to_delta(tmp_path / "lake", mode="continuous")
    with Server(url), Server(url):
        for id in range(8):
            main.execute("insert into t values (?)", [id])
            time.sleep(0.15)
        eventually(lambda: len(delta_rows(tmp_path / "lake/t")) == 8)
        eventually(lambda: len(history(tmp_path / "lake/t")) >= 8)
    assert [row[2] for row in history(tmp_path / "lake/t")] == [*range(8)]


def test_a_backup_goes_between_any_two_back_ends_while_it_is_written(path, schema_url, s3_url):
    with anabranch.open(path) as db:
        db.main.executescript("create table t (n); insert into t values (0)")
        db.main.tag("start")
        db.main.fork("side").execute("insert into t values (randomblob(200000))")
        db.main.thread("t").save({"said": "hello"})
    route = [path, schema_url, s3_url, f"{s3_url}2", f"{schema_url}2", path.with_name("back.db")]
    for source, target in pairwise(route):
        with anabranch.open(source) as db, ThreadPoolExecutor(1) as pool:
            done, before = threading.Event(), db.main.execute("select n from t").rows[0][0]

            def write(db=db, done=done):
                while not done.wait(0.02):
                    db.main.execute("update t set n = n + 1")

            writer = pool.submit(write)
            try:
                run("backup", source, target)
            finally:
                done.set()
            writer.result()
            with pytest.raises(anabranch.AlreadyExists):
                db.backup(target)
        with anabranch.open(target) as copy:
            assert copy.main.execute("select n from t").rows[0][0] >= before
            assert copy.main.at("start").execute("select n from t").rows[0][0] == 0
            assert copy.branch("side").execute("select max(length(n)) from t").rows[0][0] == 200000
            assert copy.main.thread("t").load() == {"said": "hello"}
            copy.verify_audit()
            copy.check()


@pytest.mark.parametrize("disk_cache", ["1MB", "8MiB"])
def test_a_new_node_fetches_only_what_it_reads(storage, disk_cache):
    with storage.open() as db:
        db.main.execute(
            """create table t as with recursive n(i) as (select 1 union all select i + 1 from n)
            select i, randomblob(1000) as v from n limit 20000"""
        )
    before = storage.proxy.bytes["reply"]
    with storage.open(f"disk_cache={disk_cache}", cache_bytes=2 << 20) as db:
        assert db.main.execute("select i from t where rowid = 12345").rows[0][0] == 12345
        assert storage.proxy.bytes["reply"] - before < 500_000
        assert db.main.execute("select sum(length(v)) from t").rows[0][0] == 20_000_000
        assert storage.proxy.bytes["reply"] - before < 30_000_000
