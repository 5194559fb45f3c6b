"""The Python face of SQL and branches. The engine's own rules are tested in Rust."""

import asyncio
import pickle
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

import anabranch

pytestmark = pytest.mark.everywhere


@pytest.fixture
def leads(main):
    main.execute("create table leads (id integer primary key, name text unique, score)")
    main.executemany("insert into leads (name, score) values (?, ?)", [("Ann", 7), ("Bo", 3)])
    return main


def names(runner):
    return [name for (name,) in runner.execute("select name from leads order by id")]


def test_a_result_has_columns_rows_and_counts(leads):
    found = leads.execute("select id, name from leads where score > :least", {"least": 5})
    assert found == anabranch.Result(["id", "name"], [(1, "Ann")], -1, None)
    added = leads.execute("insert into leads (name) values (?) returning id", ["Cy"])
    assert added == anabranch.Result(["id"], [(3,)], 1, 3)
    assert leads.execute("update leads set score = 0").rowcount == 3


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (None, None),
        (True, 1),
        (-(2**63), -(2**63)),
        (0.1, 0.1),
        ("a\0b'; --é", "a\0b'; --é"),
        (b"", b""),
        (bytearray(b"\xff"), b"\xff"),
        (Decimal("0.10"), "0.10"),
        (date(2026, 1, 2), "2026-01-02"),
        (datetime(2026, 1, 2, 3, 4), "2026-01-02 03:04:00"),
        (datetime.fromisoformat("2026-01-02T03:04+02:00"), "2026-01-02 01:04:00+00:00"),
        (np.int32(4), 4),
        (np.float32(0.5), 0.5),
    ],
)
def test_parameters(main, given, stored):
    [(value,)] = main.execute("select ?", (given,))
    assert (value, type(value)) == (stored, type(stored))


@pytest.mark.parametrize(
    ("parameters", "error", "cause"),
    [
        ((2**63,), anabranch.LimitExceeded, "64 bits"),
        (("\ud800",), anabranch.InvalidInput, "surrogate"),
        (([1],), anabranch.InvalidInput, "no type for a list"),
        ("a", anabranch.InvalidInput, r"\(value,\)"),
        ((1, 2), anabranch.SqlError, "takes 1 parameters, but got 2"),
    ],
)
def test_bad_parameters(main, parameters, error, cause):
    with pytest.raises(error, match=cause):
        main.execute("select ?", parameters)


def test_errors_are_typed_and_cross_processes(leads):
    with pytest.raises(anabranch.ConstraintError, match=r"leads\.name") as caught:
        leads.execute("insert into leads (name) values ('Ann')")
    assert isinstance(caught.value, sqlite3.IntegrityError)
    assert type(pickle.loads(pickle.dumps(caught.value))) is anabranch.ConstraintError
    with pytest.raises(anabranch.SqlError, match="no such table: absent"):
        leads.execute("select * from absent")
    with pytest.raises(anabranch.PermissionDenied, match="read-only"):
        leads.at(leads.head).execute("delete from leads")
    with pytest.raises(anabranch.NotFound, match="nowhere"):
        leads.at("nowhere")
    with pytest.raises(anabranch.AlreadyExists, match="main"):
        leads.fork("main")
    with pytest.raises(anabranch.InvalidInput, match="not a valid name"):
        leads.fork("a b")
    with pytest.raises(anabranch.InvalidInput, match="not a duration"):
        leads.fork(ttl="soon")


def test_an_iterator_that_fails_leaves_no_rows(leads):
    def rows():
        yield from ((f"lead {n}",) for n in range(3000))
        raise KeyError("the source broke")

    with pytest.raises(KeyError, match="the source broke"):
        leads.executemany("insert into leads (name) values (?)", rows())
    assert names(leads) == ["Ann", "Bo"]


def test_a_transaction_is_one_commit_or_none(leads):
    before = leads.head
    with leads.transaction(message="rename") as tx:
        tx.execute("update leads set name = upper(name)")
        tx.executescript("delete from leads where id = 2; insert into leads (name) values ('Cy')")
        assert names(leads) == ["Ann", "Bo"]
    [commit] = leads.log(limit=1)
    assert (commit.id, commit.parents, commit.message) == (leads.head, [before], "rename")

    def fail():
        with leads.transaction() as tx:
            tx.execute("delete from leads")
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert names(leads) == ["ANN", "Cy"]
    with pytest.raises(anabranch.InvalidInput, match="has ended"):
        tx.execute("select 1")


def test_points(db, leads):
    then, commit = datetime.now(UTC), leads.tag("two-leads")
    local_then = datetime.now()
    leads.execute("delete from leads")
    for point in ("two-leads", commit, then, local_then, then.isoformat(), leads.log()[1]):
        assert names(leads.at(point)) == ["Ann", "Bo"]
    assert db.tags() == {"two-leads": commit}
    emptied = leads.head
    assert leads.reset("two-leads") == leads.head == commit
    assert names(leads.at(emptied)) == []


def test_forks(db, leads):
    child = leads.fork("child", ttl=timedelta(hours=1))
    grandchild = child.fork()
    assert db.branches() == [child, grandchild, leads]
    assert (grandchild.parent, child.parent, leads.parent) == (child, leads, None)
    assert child.expires_at - child.created_at == timedelta(hours=1)
    child.discard()
    assert (grandchild.parent, names(grandchild)) == (None, ["Ann", "Bo"])
    with pytest.raises(anabranch.NotFound):
        names(child)


def test_an_open_transaction_delays_only_writers_of_its_branch(place):
    with anabranch.open(place, timeout=0.05) as db, db.main.transaction() as tx:
        tx.execute("create table t (x)")
        db.main.fork("other").execute("create table u (x)")
        db.main.thread("agent").save({"step": 1})
        with pytest.raises(anabranch.Busy, match='branch "main"'):
            db.main.execute("create table v (x)")


def test_threads_share_a_database(leads):
    def increment(_):
        with leads.transaction() as tx:
            [(score,)] = tx.execute("select score from leads where id = 1")
            tx.execute("update leads set score = ? where id = 1", (score + 1,))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, range(200)))
    assert leads.execute("select score from leads where id = 1").rows == [(207,)]


def test_a_waiting_call_lets_other_threads_run(leads):
    with leads.transaction():
        waiter = threading.Thread(target=leads.execute, args=("delete from leads",))
        waiter.start()
        waiter.join(0.1)
        assert waiter.is_alive()
    waiter.join()
    assert names(leads) == []


async def test_aexecute(leads):
    assert (await leads.aexecute("select count(*) from leads")).rows == [(2,)]


@pytest.mark.parametrize("durability", ["full", "relaxed"])
def test_close_leaves_one_whole_file(path, durability):
    db = anabranch.open(path, durability=durability, actor="loader")
    db.main.execute("create table t as select 1 as x")
    connection, past = db.main.connect(), db.main.at("main")
    connection.execute("insert into t values (2)")
    db.close()
    assert list(path.parent.iterdir()) == [path]
    for use in (lambda: db.main.head, connection.commit, lambda: past.execute("select 1")):
        with pytest.raises(anabranch.InvalidInput, match="closed"):
            use()
    with anabranch.open(path, create=False) as again:
        assert again.main.execute("select x from t").rows == [(1,)]
        assert again.main.log()[0].actor == "loader"


def test_memory_databases_are_separate_and_can_be_backed_up(path):
    with anabranch.open(":memory:") as one, anabranch.open(":memory:") as two:
        one.main.execute("create table t as select 1")
        assert len(two.main.log()) == 1
        one.backup(path)
    with anabranch.open(path) as copy:
        assert copy.main.execute("select * from t").rows == [(1,)]


def test_a_plain_sqlite_file_points_to_import(tmp_path, main):
    plain = tmp_path / "plain.sqlite"
    connection = sqlite3.connect(plain)
    connection.executescript("create table t (x); insert into t values (1), (2)")
    connection.close()
    with pytest.raises(anabranch.FormatError, match="anabranch import"):
        anabranch.open(plain)
    assert main.import_sqlite(plain) == {"t": 2}


def test_gc_gives_disk_back(db, main, disk_bytes):
    main.execute("create table t as select randomblob(3000000)")
    main.execute("drop table t")
    assert db.gc().bytes_after > 3_000_000
    db.set_retention(history=0)
    assert db.gc().objects_removed > 700
    assert disk_bytes() < 100_000


async def test_cancelling_aexecute_stops_the_statement(leads):
    endless = """with recursive n(i) as (values (1) union all select i + 1 from n)
        insert into leads (score) select max(i) from n"""
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(leads.aexecute(endless), 0.1)
    assert (await leads.aexecute("delete from leads")).rowcount == 2
