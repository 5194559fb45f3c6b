"""Storage that goes back to an earlier state under running nodes, or that may only be read."""

import contextlib
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import anabranch
from support import postgres, s3
from support.proxy import Proxy

from ..lake.reading import eventually
from . import bank
from .test_faults import Nodes, assert_books_agree

BALANCE = "select n from t"


class BaseBackup:
    def __init__(self, request, stack):
        self.programs, self.stack = request.getfixturevalue("postgres_programs"), stack
        self.server = stack.enter_context(postgres.Postgres(self.programs))
        self.proxy = stack.enter_context(Proxy(self.server.port))
        self.url = f"postgres://postgres@127.0.0.1:{self.proxy.port}/postgres?lease=2s"

    def copy(self):
        self.server.copy_to(self.server.folder / "copy")

    def restore(self):
        self.server.crash()
        shutil.rmtree(self.server.folder / "data")
        (self.server.folder / "copy").rename(self.server.folder / "data")
        self.server.start()


class Failover(BaseBackup):
    def copy(self):
        """A replica that follows until now, and then lags."""
        self.replica = self.stack.enter_context(postgres.Postgres(self.programs, self.server))
        with (
            psycopg.connect(self.server.url) as primary,
            psycopg.connect(self.replica.url, autocommit=True) as replica,
        ):
            now = primary.execute("select pg_current_wal_lsn()").fetchone()
            is_level = "select pg_last_wal_replay_lsn() >= %s::pg_lsn"
            eventually(lambda: replica.execute(is_level, now).fetchone()[0])
            replica.execute("alter system set primary_conninfo = ''")
            replica.execute("select pg_reload_conf()")
            eventually(lambda: not replica.execute("table pg_stat_wal_receiver").fetchall())

    def restore(self):
        self.replica.promote()
        self.proxy.redirect(self.replica.port)
        self.server.crash()
        self.server.start()


class Dump(BaseBackup):
    """It breaks no connection."""

    def copy(self):
        command = [self.programs / "pg_dump", "--clean", "--schema=anabranch", self.server.url]
        self.dump = subprocess.run(command, check=True, capture_output=True).stdout

    def restore(self):
        command = [self.programs / "psql", "-1", "-v", "ON_ERROR_STOP=1", "-f-", self.server.url]
        # It may lose a deadlock with a node.
        eventually(
            lambda: subprocess.run(command, input=self.dump, capture_output=True).returncode == 0
        )


class Bucket:
    def __init__(self, request, stack):
        self.server = stack.enter_context(s3.Minio(request.getfixturevalue("minio_program")))
        for variable, value in self.server.environment().items():
            request.getfixturevalue("monkeypatch").setenv(variable, value)
        self.url, self.files = f"s3://{s3.BUCKET}/db?lease=2s", self.server.folder / "data/lake/db"

    def copy(self):
        self.server.crash()
        shutil.copytree(self.files, self.server.folder / "copy")
        self.server.start()

    def restore(self):
        self.server.crash()
        shutil.rmtree(self.files)
        (self.server.folder / "copy").rename(self.files)
        self.server.start()


@pytest.fixture(params=[BaseBackup, Failover, Dump, Bucket])
def restorable(request):
    with contextlib.ExitStack() as stack:
        storage = request.param(request, stack)
        anabranch.open(storage.url, create=True).close()
        yield storage


def test_no_node_returns_or_commits_what_a_restore_has_undone(restorable, spawn):
    with anabranch.open(restorable.url) as db:
        db.main.executescript(
            "create table t (n); insert into t values (100);"
            "create table loans (id integer primary key, node)"
        )
    with contextlib.ExitStack() as stack:
        # With this lease, no heartbeat notices for them.
        url = restorable.url.replace("2s", "1h")
        first, second, third = [stack.enter_context(anabranch.open(url)) for _ in range(3)]
        connection, inside = second.main.connect(), third.main.connect()
        restorable.copy()
        connection.execute("create temp table mine as select 1")
        for db in (first, second, third):
            for _ in range(5):
                db.main.execute("update t set n = n + 1000")
                db.main.execute("insert into loans (node) values ('undone')")
            db.main.thread("t").save({"step": "undone"})
        undone = first.main.log()[0].id
        snapshot = first.main.at(undone)
        assert snapshot.execute(BALANCE).rows == [(15100,)]
        inside.execute("begin")
        assert inside.execute(BALANCE).fetchall() == [(15100,)]

        restorable.restore()
        # A new node gives the ids of what was undone to other data.
        newcomer = """
            with anabranch.open(args[0]) as db:
                for _ in range(60):
                    db.main.execute("update t set n = 95 + (n = 95)")
                db.main.execute("update t set n = 95")
        """
        assert spawn(newcomer, url).wait() == 0

        assert first.main.execute(BALANCE).rows == [(95,)]
        connection.execute("update t set n = n + 10 * (select * from mine)")
        connection.commit()
        with pytest.raises(anabranch.Busy, match="restored"):
            inside.execute("update t set n = n + 1")
        inside.rollback()
        for db in (first, second, third):
            assert db.main.execute(BALANCE).rows == inside.execute(BALANCE).fetchall() == [(105,)]
            assert db.main.thread("t").load() is None
            db.main.execute("insert into loans (node) values ('kept')")
        for use in (lambda: snapshot.execute(BALANCE), lambda: second.main.fork(at=undone)):
            with pytest.raises(anabranch.NotFound, match=undone):
                use()
        assert first.main.execute("select node from loans").rows == [("kept",)] * 3
        first.check()


def test_three_busy_nodes_go_on_after_a_restore(restorable, tmp_path):
    with anabranch.open(restorable.url) as db:
        db.main.executescript(bank.SCHEMA)
        db.main.set_merge_rule("accounts", "balance", "sum")
    nodes = Nodes(restorable.url, tmp_path)

    def payments(ending):
        all_ = nodes.endings().items()
        return {
            op
            for op, it in all_
            if op.startswith(("transfer", "step", "merge")) and it.startswith(ending)
        }

    try:
        nodes.wait_for(20)
        before_copy = payments("done")
        restorable.copy()
        perhaps_copied = payments("")
        nodes.wait_for(30)
        undone = payments("done") - perhaps_copied
        restorable.restore()
        perhaps_undone = payments("")
        eventually(lambda: len({op.split("-")[1] for op in payments("done") - perhaps_undone}) == 3)
        nodes.wait_for(30)
    finally:
        nodes.kill_all()

    # A fork that the restore has undone is not found.
    expected = ("done", "started", "Busy", "StorageError", "UnknownOutcome", "NotFound")
    assert [it for it in nodes.endings().items() if not it[1].startswith(expected)] == []
    with anabranch.open(restorable.url) as db:
        stored = [op for (op,) in db.main.execute("select op from transfers")]
        assert len(stored) == len(set(stored))
        assert undone
        assert not undone & set(stored)
        assert before_copy | (payments("done") - perhaps_undone) <= set(stored)
        assert_books_agree(db, stored)


def test_a_write_that_waits_for_a_restore_does_not_land_in_it(postgres_url, schema_url):
    schema = schema_url.split("=")[1]
    with (
        anabranch.open(f"{schema_url}&lease=1h", create=True) as db,
        psycopg.connect(postgres_url) as restore,
        ThreadPoolExecutor() as pool,
    ):
        db.main.executescript("create table t (n); insert into t values (95)")
        tables = [f"{schema}.{it}" for it in ("writers", "packs_v2", "records_v2")]
        for at, table in enumerate(tables):
            restore.execute(f"create temp table copy{at} as table {table}")
        db.main.execute("update t set n = 5100")
        connection = db.main.connect()
        connection.execute("update t set n = n + 10")
        restore.execute(f"lock table {tables[0]}")
        commit = pool.submit(connection.commit)
        waiters = "select from pg_locks where not granted and relation = %s::regclass"
        eventually(lambda: restore.execute(waiters, tables[:1]).fetchall())
        for at, table in enumerate(tables):
            restore.execute(f"truncate {table}; insert into {table} table copy{at}")
        restore.commit()
        with pytest.raises((anabranch.Busy, anabranch.UnknownOutcome), match="restored"):
            commit.result()
        assert db.main.execute(BALANCE).rows == [(95,)]
        db.check()


def test_a_restart_is_not_taken_for_a_restore(storage):
    with storage.open("lease=1h") as db, storage.open("lease=1h") as other:
        other.main.executescript("create table t (n); insert into t values (1)")
        with db.main.transaction() as sql:
            sql.execute("update t set n = n + 1")
            storage.server.crash()
            storage.server.start()
            sql.execute("update t set n = n + 1")
        assert other.main.execute(BALANCE).rows == [(3,)]


@pytest.mark.parametrize("limit", ["select", "read-only transactions"])
def test_a_role_that_may_only_read_can(postgres_url, schema_url, path, limit):
    role, schema = f"r{uuid.uuid4().hex}", schema_url.split("=")[1]
    with anabranch.open(schema_url, create=True) as db:
        db.main.executescript("create table t (n primary key); insert into t values (1), (2)")
        with psycopg.connect(postgres_url) as admin:
            admin.execute(f"create role {role} login; grant usage on schema {schema} to {role}")
            rights = "select" if limit == "select" else "all"
            admin.execute(f"grant {rights} on all tables in schema {schema} to {role}")
            if limit != "select":
                admin.execute(f"alter role {role} set default_transaction_read_only = on")
        with anabranch.open(schema_url.replace("postgres@", f"{role}@")) as reader:
            only_reads(db, reader, path)


def test_a_bucket_that_may_only_be_read_can(s3_url, s3_server, path, monkeypatch):
    with anabranch.open(s3_url, create=True) as db:
        db.main.executescript("create table t (n primary key); insert into t values (1), (2)")
        s3_server.let_anyone_read(s3_url.rsplit("/", 1)[1])
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        with anabranch.open(s3_url) as reader:
            only_reads(db, reader, path)


def only_reads(db, reader, path):
    first = reader.main.log()[0].id
    for write in (lambda: reader.main.execute("delete from t"), reader.main.fork, reader.gc):
        with pytest.raises(anabranch.PermissionDenied):
            write()
    assert reader.main.execute(BALANCE).rows == [(1,), (2,)]
    db.main.execute("insert into t values (3)")
    db.erase(table="t", key={"n": 1})
    assert reader.main.execute(BALANCE).rows == [(2,), (3,)]
    assert reader.main.at(first).execute(BALANCE).rows == [(2,)]
    reader.check()
    reader.backup(path)
    with anabranch.open(path) as copy:
        assert copy.main.execute(BALANCE).rows == [(2,), (3,)]
