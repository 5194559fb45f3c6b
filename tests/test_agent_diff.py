"""A fork's diff shows the threads and store items that its merge would bring."""

import json
import random

import pytest
from langgraph.store.base import PutOp

import anabranch
from anabranch import ItemChange
from anabranch.langgraph import AnabranchSaver, AnabranchStore
from support.server import run

ANN = ("users", "ann")


@pytest.fixture
def fork(main):
    """It inserts, updates and deletes one thread and one item, and changes no table."""
    main.execute("create table t (id integer primary key)")
    for name in ("changed", "gone", "kept"):
        main.thread(name).save({})
        AnabranchStore(main).put(ANN, name, {"n": 1})
    fork = main.fork("trial")
    for name in ("changed", "added"):
        fork.thread(name).save({})
        AnabranchStore(fork).put(ANN, name, {"n": 2})
    AnabranchSaver(fork).delete_thread("gone")
    AnabranchStore(fork).delete(ANN, "gone")
    return fork


OPS = [("added", "insert"), ("changed", "update"), ("gone", "delete")]


def threads_of(branch):
    return dict(branch.execute("select thread_id, count(*) from agent.checkpoints group by 1").rows)


def items_of(branch):
    rows = branch.execute("select key, value from agent.store").rows
    return {key: json.loads(value) for key, value in rows}


def test_an_item_alone_makes_a_diff(main):
    fork = main.fork()
    assert not fork.diff()
    AnabranchStore(fork).put(ANN, "pet", {"text": "has a dog"})
    diff = fork.diff()
    assert diff
    assert diff.items == [ItemChange(ANN, "pet", "insert", None, {"text": "has a dog"})]
    assert ([*diff], diff.counts, diff.threads) == ([], {}, [])
    fork.merge()
    assert AnabranchStore(main).get(ANN, "pet").value == {"text": "has a dog"}
    assert not fork.diff()
    fork.thread("chat").save({})
    assert fork.diff()


def test_the_older_side_is_the_parent_as_it_is_now(main, fork):
    AnabranchStore(main).put(ANN, "changed", {"n": 3})
    AnabranchStore(main).put(ANN, "kept", {"n": 3})
    main.thread("kept").save({})
    diff = fork.diff()
    AnabranchStore(fork).put(ANN, "later", {})
    assert diff.items == [
        ItemChange(ANN, "added", "insert", None, {"n": 2}),
        ItemChange(ANN, "changed", "update", {"n": 3}, {"n": 2}),
        ItemChange(ANN, "gone", "delete", {"n": 1}, None),
    ]
    assert [(it.id, it.op) for it in diff.threads] == OPS
    added, changed, gone = diff.threads
    assert (added.before, gone.after) == (None, None)
    assert (changed.before["checkpoints"], changed.after["checkpoints"]) == (1, 2)
    assert changed.after["checkpoint_id"] == fork.thread("changed").history()[0].id


def test_a_diff_of_tables_or_of_two_points_has_none(main, fork):
    for diff in (fork.diff(tables=["t"]), fork.diff(against=main)):
        assert (bool(diff), diff.threads, diff.items) == (False, [], [])
    assert fork.diff().patch("sqlite") == fork.diff(tables=["t"]).patch("sqlite")


def test_the_diff_foretells_each_merge(main):
    choose, fork = random.Random(0).choice, main.fork()
    for number in range(25):
        for _ in range(6):
            branch, name = choose([main, fork, fork]), choose("abcde")
            match choose(range(6)):
                case 0:
                    AnabranchSaver(branch).delete_thread(name)
                case 1:
                    AnabranchStore(branch).delete(ANN, name)
                case 2 | 3:
                    branch.thread(f"{name}{number}" if name == "e" else name).save({})
                case _:
                    AnabranchStore(branch).put(ANN, name, {"n": number})
        diff, threads, items = fork.diff(), threads_of(main), items_of(main)
        for thread in diff.threads:
            assert threads.pop(thread.id, None) == (thread.before and thread.before["checkpoints"])
            threads |= {thread.id: thread.after["checkpoints"]} if thread.after else {}
        for item in diff.items:
            assert items.pop(item.key, None) == item.before
            items |= {item.key: item.after} if item.after else {}
        assert fork.merge(on_conflict="source").threads == len(diff.threads)
        assert (threads_of(main), items_of(main)) == (threads, items)
        assert not fork.diff()


def test_more_than_one_page(db):
    fork, names = db.main.fork("many"), [f"{n:03}" for n in range(300)]
    AnabranchStore(fork).batch(PutOp(ANN, name, {"text": "x" * 5000}) for name in names[::-1])
    for name in names:
        fork.thread(name).save({})
    diff = fork.diff()
    assert [it.key for it in diff.items] == [it.id for it in diff.threads] == names
    assert db.main.execute("select count(*) from anabranch_diff('many')").rows == [(600,)]


def test_in_sql(main, fork):
    threads = """select key ->> 'thread_id', op, after ->> 'checkpoints'
                 from anabranch_diff('trial') where table_name = 'agent.threads'"""
    assert main.execute(threads).rows == [(*it, n) for it, n in zip(OPS, [1, 2, None], strict=True)]
    items = """select key, before, after from anabranch_diff('trial')
               where table_name = 'agent.store' and op = 'update'"""
    [row] = main.execute(items).rows
    assert [*map(json.loads, row)] == [{"namespace": [*ANN], "key": "changed"}, {"n": 1}, {"n": 2}]
    assert main.execute("select * from anabranch_diff('main', 'trial')").rows == []


def test_on_the_command_line(place, fork):
    threads, items = run("diff", place, "trial").split("\n\n")
    names = [line for line in threads.splitlines() if not line.startswith(" ")]
    assert names == ["threads", "+ 'added'", "~ 'changed'", "- 'gone'"]
    assert "checkpoints=2" in threads
    assert items.startswith("store items\n")
    assert """~ ["users","ann"] 'changed'\n    - {"n":1}\n    + {"n":2}\n""" in items

    shown = json.loads(run("diff", place, "trial", "--json"))
    assert [(it["id"], it["op"]) for it in shown["threads"]] == OPS
    assert [(it["key"], it["op"]) for it in shown["items"]] == OPS
    nothing = {"schema": [], "rows": [], "threads": [], "items": []}
    assert json.loads(run("diff", place, "trial", "--json", "--table", "t")) == nothing

    tables, ones = ("agent.threads", "agent.store"), {"inserted": 1, "updated": 1, "deleted": 1}
    counts = json.loads(run("diff", place, "trial", "--stat", "--json"))["agent_counts"]
    assert counts == [{"table": table, **ones} for table in tables]
    lines = [line.split() for line in run("diff", place, "trial", "--stat").splitlines()]
    assert lines[-2:] == [[table, "1", "1", "1"] for table in tables]


def test_a_role_sees_only_what_it_may_read(db, place, fork):
    AnabranchStore(fork).put(("users", "bo"), "secret", {})
    db.create_role("reviewer")
    db.grant("reviewer", "read", threads="chan*")
    db.grant("reviewer", "read", namespace=ANN)
    how = {"token": db.create_token("reviewer")} if isinstance(place, str) else {"role": "reviewer"}
    with anabranch.open(place, **how) as reviewer:
        diff = reviewer.branch("trial").diff()
        assert [it.id for it in diff.threads] == ["changed"]
        assert [(it.key, it.op) for it in diff.items] == OPS
        assert reviewer.main.execute("select count(*) from anabranch_diff('trial')").rows == [(4,)]


def test_reading_them_is_audited(db, fork):
    db.audit_reads(["agent.store"])
    assert fork.diff().items
    reads = "select distinct branch from system.audit where action = 'read' order by 1"
    assert db.main.execute(reads).rows == [("main",), ("trial",)]
