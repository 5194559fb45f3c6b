"""After an erasure its subject is in no version and no byte, and all else is as it was."""

import hashlib
import itertools
import random
import signal
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import anabranch
from anabranch import Busy, ConstraintError, InvalidInput
from anabranch.langgraph import AnabranchStore

from ..server.clients import eventually
from .loans import column, on_thread, rows, sql_agent
from .stored import traces

MARKER, KEPT = (hashlib.sha256(seed).hexdigest()[:40] for seed in (b"gone", b"kept"))
VECTOR = hashlib.sha256(b"vector").digest()[:6].hex().encode() + b"abcd"
ROW = {"table": "people", "key": {"id": 7}, "cascade": True}
SCHEMA = """
    create table people (id integer primary key, name text, bio text);
    create index by_name on people (name);
    create table loans (id integer primary key, person references people, memo text);
    create virtual table search using fts5(name, content=people, content_rowid=id);
    create trigger added after insert on people begin
        insert into search (rowid, name) values (new.id, new.name); end;
    create trigger changed after update of name on people begin
        insert into search (search, rowid, name) values ('delete', old.id, old.name);
        insert into search (rowid, name) values (new.id, new.name); end;
"""


def assert_gone(path, marker=MARKER):
    assert traces(path, marker.encode()) == []
    assert traces(path, KEPT.encode())


def copy_of(path):
    """Made by another process: closing the files here would drop SQLite's locks on them."""
    (folder := path.parent / "copy").mkdir()
    subprocess.run(["cp", *path.parent.glob(f"{path.name}*"), folder], check=True)
    return folder / path.name


def fill(db, updates=12):
    """Gives every commit, on two branches. Person 7 has a long row, and moves between pages."""
    main, rng = db.main, random.Random(6)
    main.executescript(SCHEMA)
    people = [(id, f"person {id}", "x" * rng.randrange(300)) for id in range(1, 120) if id != 7]
    main.executemany("insert into people values (?, ?, ?)", [*people, (7, MARKER, MARKER * 200)])
    main.executemany("insert into loans values (?, ?, ?)", [(1, 7, MARKER), (2, 8, KEPT)])
    main.tag("early")
    fork = main.fork("side")
    for turn in range(updates):
        branch, id = rng.choice([main, fork]), rng.choice([7, 6, 8])
        name = f"{MARKER if id == 7 else KEPT} {turn}"
        branch.execute("update people set name = ?, bio = ? where id = ?", [name, name * turn, id])
    main.execute("analyze")
    dropped = main.fork()
    dropped.execute("update loans set memo = memo || '!'")
    dropped.discard()
    commits = {it.id for branch in (main, fork) for it in branch.log()[:-3]}
    return [*sorted(commits), "early"]


def contents(db, points, where="true"):
    query = f"select * from people p left join loans on person = p.id where {where} order by p.id"
    return [rows(db.main.at(point), query) for point in points]


def test_a_row_leaves_every_branch_tag_version_and_index(path):
    with anabranch.open(path) as db:
        points = fill(db)
        others = contents(db, points, "p.id != 7")
    assert traces(path, MARKER.encode())
    with anabranch.open(path) as db:
        db.backup(path.parent / "backup.db")
        with pytest.raises(ConstraintError):
            db.erase(**{**ROW, "cascade": False})
        report = db.erase(**ROW)
        assert report.versions >= len(points) - 1
        assert any("backup.db" in place for place in report.unreached)
        # While it is open, so that its log is looked at too.
        copy = copy_of(path)
        assert contents(db, points) == others
        for point in points:
            found = "select rowid from search where search match ?"
            assert column(db.main.at(point), found, MARKER) == []
            assert column(db.main.at(point), found, '"person 9"') == [9]
        assert rows(
            db.main, "select object from system.audit where action = 'erase' and outcome = 'ok'"
        ) == [(f"people, in {report.versions} versions",)]
        db.branch("side").merge(on_conflict="source")
        db.verify_audit()
        db.check()
    assert_gone(copy)
    assert_gone(path)


@pytest.mark.parametrize(
    ("definition", "value", "marker"),
    [
        ("fts5(body)", MARKER, MARKER.encode()),
        ("vec0(body float[4])", VECTOR, VECTOR),
    ],
    ids=["fts5", "vec0"],
)
def test_a_row_of_a_search_table(path, definition, value, marker):
    other = KEPT if isinstance(value, str) else struct.pack("4f", 1, 2, 3, 4)
    with anabranch.open(path) as db:
        db.main.execute(f"create virtual table docs using {definition}")
        for row in enumerate([value, other], 1):
            db.main.execute("insert into docs (rowid, body) values (?, ?)", row)
    assert traces(path, marker)
    with anabranch.open(path) as db:
        db.erase(table="docs", key={"body": value} if value == MARKER else {"rowid": 1})
        assert rows(db.main, "select rowid, body from docs") == [(2, other)]
        db.check()
    assert traces(path, marker) == []


def test_a_row_is_found_under_its_table_s_earlier_name(path):
    with anabranch.open(path) as db:
        db.main.execute("create table old (no integer primary key, name)")
        db.main.execute("insert into old values (1, ?), (2, ?)", [MARKER, KEPT])
        db.main.executescript("alter table old rename to new; alter table new rename no to id")
        db.main.execute("delete from new where id = 1")
        db.erase(table="new", key={"id": 1})
    assert_gone(path)


def test_a_second_erasure_with_cascade_takes_what_the_first_reported(path):
    with anabranch.open(path) as db:
        fill(db, updates=0)
        db.branch("side").discard()
        db.main.executescript("delete from loans where id = 1; delete from people where id = 7")
        report = db.erase(**{**ROW, "cascade": False})
        assert any("past rows of table loans" in place for place in report.unreached)
        assert db.erase(**ROW).versions > 0
    assert_gone(path)


def test_a_thread_and_a_namespace(path):
    with anabranch.open(path) as db:
        graph, store = sql_agent(db.main)[1], AnabranchStore(db)
        for thread, text in (("ann", MARKER), ("bo", KEPT)):
            for turn in range(4):
                graph.invoke({"messages": [f"select {turn} -- {text * 9}"]}, on_thread(thread))
                store.put(("users", thread, "notes"), "k", {"text": f"{turn} {text[::-1]}"})
            db.once(f"mail-{thread}", lambda _, text=text: text, thread=thread)
        fork = db.main.fork("side")
        graph.checkpointer.copy_thread("bo", "bo-2")
        history = [it.values for it in graph.get_state_history(on_thread("bo"))]
    assert traces(path, MARKER.encode())
    assert traces(path, MARKER[::-1].encode())
    with anabranch.open(path) as db:
        db.erase(thread="ann")
        db.erase(namespace=("users", "ann"))
        for branch in (db.main, db.branch(fork.name)):
            graph = sql_agent(branch)[1]
            assert graph.get_state(on_thread("ann")).values == {}
            assert [it.values for it in graph.get_state_history(on_thread("bo"))] == history
            assert AnabranchStore(branch).list_namespaces() == [("users", "bo", "notes")]
        db.check()
    assert_gone(path)
    assert_gone(path, MARKER[::-1])


def test_it_runs_beside_writers_and_loses_none_of_their_commits(db, path):
    fill(db)
    written, stop = [], threading.Event()

    def write():
        while not stop.is_set():
            try:
                written.append(db.main.execute("insert into loans (person) values (9)").lastrowid)
            except Busy:
                time.sleep(0.001)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        eventually(lambda: written)
        db.erase(**ROW)
    finally:
        stop.set()
        writer.join()
    assert column(db.main, "select id from loans where person = 9 order by id") == written
    assert_gone(copy_of(path))


@pytest.mark.linux_only("LD_PRELOAD")
def test_one_that_is_killed_is_finished_by_the_next_collection(path, spawn, killer):
    with anabranch.open(path) as db:
        points = fill(db)
        others = contents(db, points, "p.id != 7")
        outcomes = "select outcome from system.audit where action = 'erase'"
        erase = f"""
            import ctypes
            db = anabranch.open(path)
            ctypes.CDLL(None).kill_at_edge(int(args[0]))
            db.erase(**{ROW})
        """
        for edge in itertools.count(1):
            eraser = spawn(erase, edge, within=["env", f"LD_PRELOAD={killer}"])
            assert eraser.wait() == -signal.SIGKILL
            if column(db.main, outcomes):
                break
        assert "ok" not in column(db.main, outcomes)
        db.gc()
        assert column(db.main, outcomes)[-1] == "ok"
        assert contents(db, points) == others
        db.check()
    assert_gone(path)


def test_a_mistaken_subject_erases_nothing(db):
    fill(db, updates=0)
    for subject in (
        {},
        {"thread": "t", "namespace": ("a",)},
        {"namespace": ()},
        {"table": "people", "key": {}},
        {"table": "people", "key": {"name": "person 1"}},
    ):
        with pytest.raises(InvalidInput):
            db.erase(**subject)
    with pytest.raises(anabranch.NotFound):
        db.erase(table="nobody", key={"id": 1})
    assert column(db.main, "select count(*) from people") == [119]


def test_a_thread_keeps_its_data_while_another_handle_erases_rows(path):
    with anabranch.open(path, durability="relaxed") as db, anabranch.open(path) as other:
        db.main.executescript("create table secrets (id primary key); create table notes (body)")
        db.main.executemany("insert into secrets values (?)", [(n,) for n in range(1, 9)])
        (workspace, graph), config = sql_agent(db.main), on_thread("t")
        graph.invoke({"messages": ["insert into notes (body) values ('kept')"]}, config)
        with ThreadPoolExecutor(1) as pool:
            for number in range(1, 9):
                erasing = pool.submit(other.erase, table="secrets", key={"id": number})
                while not erasing.done():
                    with suppress(Busy):
                        assert "kept" in column(workspace.at(config), "select body from notes")
                erasing.result()
        workspace.publish(config)
        assert column(db.main, "select body from notes") == ["kept"]
