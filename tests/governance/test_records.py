"""Audit, lineage and retention."""

import math
import time
import uuid
from datetime import timedelta

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch import ConstraintError, Corrupt, NotFound
from anabranch.langgraph import AnabranchSaver, AnabranchStore

from .loans import SECRET, column, on_thread, refused, rows, sql_agent


def test_the_trail_has_every_kind_of_event_and_no_value(db, agent, loans):
    before = loans.head
    with loans.thread("t-1").step() as step:
        step.execute("update loans set ssn = ? where id = 1", [f"{SECRET}-new"])
    stepped = loans.head
    fork = agent.main.fork("mine")
    fork.execute(f"update notes set body = '{SECRET}'")
    with refused():
        fork.execute(f"select * from secrets where body = '{SECRET}'")
    db.branch("mine").merge()
    loans.reset(before)
    fork.discard()
    token = db.create_token("agent")
    agent.close()
    found = rows(loans, "select action, branch, outcome, thread_id, commit_id from system.audit")
    assert ("write", "main", "ok", "t-1", stepped) in found
    assert {
        *(("fork", "mine", "ok"), ("write", "mine", "ok"), ("read", "mine", "refused")),
        *(("merge", "main", "ok"), ("reset", "main", "ok"), ("discard", "mine", "ok")),
    } <= {row[:3] for row in found}
    assert "grant" in {row[0] for row in found}
    [actor] = column(loans, "select actor from system.audit where outcome = 'refused'")
    assert "agent" in actor
    everything = str(rows(loans, "select * from system.audit"))
    assert SECRET not in everything
    assert token not in everything
    assert db.verify_audit().entries >= len(found)


def test_reads_are_recorded_where_that_is_switched_on(db, loans):
    reads = "select object, sum(count) from system.audit where action = 'read' group by 1"
    loans.execute("select * from loans")
    db.audit_reads(["loans"])
    for table in ("loans", "notes", "loans"):
        loans.execute(f"select * from {table}")
    assert rows(loans, reads) == [("loans", 2)]


def test_a_write_and_its_entry_are_atomic_across_a_kill(path, spawn):
    with anabranch.open(path) as db:
        db.main.execute("create table t (id integer primary key)")
        with pytest.raises(ConstraintError):
            db.main.execute("insert into t values (1), (1)")
        for attempt in range(4):
            writer = spawn("""
                main = anabranch.open(path).main
                while True:
                    main.execute("insert into t default values")
                    print()
            """)
            for _ in range(1 + 70 * attempt):
                writer.stdout.readline()
            writer.kill()
            writer.wait()
        entries = column(db.main, "select commit_id from system.audit where action = 'write'")
        assert sorted(entries) == sorted(it.id for it in db.main.log() if it.parents)
        db.verify_audit()


def test_the_trail_cannot_be_written_and_an_anchor_pins_it(db, loans, tmp_path):
    for sql in ("delete from system.audit", "update system.audit set actor = 'x'"):
        with pytest.raises(anabranch.Error):
            loans.execute(sql)
    db.backup(tmp_path / "older.db")
    loans.execute("delete from notes")
    anchor = db.verify_audit().anchor
    loans.execute("delete from loans")
    db.verify_audit(anchor)
    with anabranch.open(tmp_path / "older.db") as older, pytest.raises(Corrupt, match="anchor"):
        older.verify_audit(anchor)


def test_blame_follows_a_row_through_merges(db, loans):
    (workspace, graph), config = sql_agent(loans), on_thread("loan-1")
    score = "update loans set amount = (select length(body) from notes) where id = 1"
    graph.invoke({"messages": [score]}, config)
    loans.execute("update loans set amount = 7 where id = 2")
    other = loans.head
    workspace.publish(config)
    loans.execute("insert into loans values (3, 0, 'x')")
    db.gc()
    [blame] = loans.blame("loans", {"id": 1})
    assert (blame.commit.thread_id, blame.commit.node, blame.exact) == ("loan-1", "work", True)
    assert blame.commit.checkpoint_id
    assert blame.merge
    assert "notes" in blame.commit.reads
    assert loans.blame("loans", {"id": 2})[0].commit.id == other
    assert loans.blame("loans", {"id": 1}, column="ssn")[0].commit.thread_id is None
    nodes = "select key ->> 'id', node from system.lineage where table_name = 'loans' order by 1"
    assert rows(loans, nodes) == [(1, "work"), (2, None), (3, None)]
    with pytest.raises(NotFound):
        loans.blame("loans", {"id": 9})

    [event] = [it for it in loans.lineage() if "work" in it["job"]["name"]]
    assert event["eventType"] == "COMPLETE"
    assert event["schemaURL"].startswith("https://openlineage.io/spec/")
    uuid.UUID(event["run"]["runId"])
    assert any(it["name"].endswith("notes") for it in event["inputs"])
    assert [it["name"].split(".")[-1] for it in event["outputs"]] == ["loans"]


def test_retention_deletes_what_is_old_and_spares_what_is_held_or_can_resume(db, loans):
    def ask(state):
        if state["messages"]:
            interrupt("sure?")

    builder = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
    graph, store = builder.compile(AnabranchSaver(loans)), AnabranchStore(loans)
    loans.fork("stale")
    for thread, messages in (("done", []), ("held", []), ("waiting", ["hi"])):
        graph.invoke({"messages": messages}, {"configurable": {"thread_id": thread}})
    for namespace in ("old", "held"):
        store.put((namespace,), "k", {})
    db.hold("case-1", threads="held", namespace=("held",))
    time.sleep(0.1)
    windows = dict.fromkeys(("threads", "items", "forks"), "50ms")

    due = db.set_retention(**windows, dry_run=True)
    assert (due.threads, due.items, due.forks) == ([("main", "done")], 1, [])
    assert due.kept["thread held"] == due.kept["fork stale"] == "hold case-1"
    db.gc()
    assert len(rows(loans, "select * from agent.threads")) == 3

    db.set_retention(**windows)
    db.gc()
    assert column(loans, "select thread_id from agent.threads order by 1") == ["held", "waiting"]
    assert store.list_namespaces() == [("held",)]
    for act in (
        lambda: graph.checkpointer.delete_thread("held"),
        lambda: store.delete(("held",), "k"),
        lambda: db.erase(thread="held"),
    ):
        with refused("case-1"):
            act()
    db.set_retention(threads=math.inf)
    graph.invoke(Command(resume="yes"), {"configurable": {"thread_id": "waiting"}})
    db.release_hold("case-1")
    db.gc()
    assert store.list_namespaces() == []
    assert [it.name for it in db.branches()] == ["main"]
    assert db.retention()["items"] == timedelta(milliseconds=50)
    assert db.retention()["threads"] is None


def test_a_hold_stops_discards_and_overwrites(db, loans):
    threads, items, tables, empty = (loans.fork() for _ in range(4))
    threads.thread("loan-9").save({})
    AnabranchStore(items).put(("held", "1"), "k", {})
    tables.execute("delete from notes")
    db.hold("case-2", threads="loan-*", namespace=("held",))
    for act in (
        threads.discard,
        items.discard,
        lambda: AnabranchStore(items).put(("held", "1"), "k", {"new": 1}),
    ):
        with refused("case-2"):
            act()
    AnabranchStore(items).put(("held", "1"), "another", {})
    db.hold("everything")
    for branch in (tables, loans):
        with refused("everything"):
            branch.discard()
    empty.discard()
    with pytest.raises(ConstraintError), loans.attempt() as attempt:
        attempt.executescript("delete from loans; commit; insert into secrets values (1, '')")
    db.release_hold("everything")
    tables.discard()


def test_a_trail_that_retention_has_shortened_verifies(db, loans):
    time.sleep(0.1)
    assert db.set_retention(audit="50ms", dry_run=True).audit_entries > 0
    db.set_retention(audit="50ms")
    db.gc()
    assert min(column(loans, "select seq from system.audit")) > 1
    db.verify_audit()
