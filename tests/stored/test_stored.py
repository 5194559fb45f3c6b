"""Databases that earlier releases have stored open whole."""

from contextlib import contextmanager

import pytest
from langgraph.types import Command

import anabranch
from anabranch.langgraph import AnabranchSaver
from support import lending
from support.server import Server

from ..saver.graphs import TranscriptState, config, contents, echo
from ..test_paging import by_status
from .conftest import KILLED
from .make import LAKE, LONG_STATE, answer, delta_graph, store_on


@contextmanager
def opened(stored):
    with anabranch.open(stored.url, create=False) as db:
        # This ends the unfinished erasure, which would end snapshots at any time in the background.
        db.gc()
        yield db


def require_every_row(db, facts):
    assert len(facts["answers"]) > 50
    for query, expected in facts["answers"]:
        # A later release may add columns, and opening may add to the audit trail.
        names = expected[0].keys() if expected else []
        found = [{name: row[name] for name in names} for row in answer(db, *query)]
        if "system.audit" in query[2]:
            found = [row for row in found if row in expected]
        assert found == expected, query
    db.verify_audit(facts["anchor"])
    db.check()


def test_every_row_is_there_and_in_a_backup(stored, tmp_path):
    with opened(stored) as db:
        require_every_row(db, stored.facts)
        db.backup(tmp_path / "backup.db")
    with anabranch.open(tmp_path / "backup.db", create=False) as db:
        require_every_row(db, stored.facts)


def test_threads_are_found_by_status_before_and_after_the_index_is_built(stored):
    with anabranch.open(stored.url, create=False) as db:
        before = by_status(db.main)
        db.gc()
        assert by_status(db.main) == before
        assert "loan-18" in before[1]
        assert db.main.execute("select 1 from system.audit where action = 'index'").rows
        db.check()


def test_work_goes_on_where_it_stopped(stored):
    with opened(stored) as db:
        graph, ws = lending.build_agent(db)
        graph.invoke(Command(resume="yes"), config("loan-18"))
        ws.publish(config("loan-18"))
        main = db.main
        assert main.execute("select status from loans where id = 18").rows == [("approved",)]
        db.branch("waiting").merge()
        assert main.execute("select words, n from notes order by 1").rows == [
            *((f"from {name}", None) for name in ["main", "merged", "waiting"]),
            ("kept", 111),
        ]
        assert main.execute("select count(*) from search('fixed')").rows == [(1,)]
        assert store_on(main).search(("users",), query="a house")[0].key == "plan"
        assert store_on(main).get(("users", "ann"), "pet").value["big"] == 2**70
        assert main.thread("plain").load() == {"bytes": b"\x00\xff", "list": [1.5, None, "é"]}
        assert db.once("charge", pytest.fail) == {"cents": 1250}
        assert db.forget("charge")
        assert "notes" in [change.table for change in main.changes(cursor="reader")]
        assert list(main.changes(cursor="reader")) == []
        with pytest.raises(anabranch.PermissionDenied):
            main.reset("loaded")
        db.gc()
        db.verify_audit(stored.facts["anchor"])
        db.check()
    token = stored.facts["token"]
    with Server(stored.url) as server, anabranch.open(server.url, token=token) as clerk:
        assert clerk.main.execute("select status from loans where id = 18").rows == [("approved",)]
        with pytest.raises(anabranch.PermissionDenied):
            clerk.main.execute("select amount from loans")


@pytest.mark.parametrize("stored", KILLED, indirect=True)
def test_what_a_killed_process_left_is_taken_up(stored):
    with opened(stored) as db:
        with pytest.raises(anabranch.UnknownOutcome):
            db.once("pending", pytest.fail)
        db.resolve("pending", "settled")
        assert db.once("pending", pytest.fail) == "settled"
        assert db.once("expiring", pytest.fail) == "kept"
        unsealed = "select count(*) from system.audit where thread_id = 'unsealed'"
        assert db.main.execute(unsealed).rows == [(20,)]

        erasures = "select outcome from system.audit where action = 'erase' order by seq"
        assert db.main.execute(erasures).rows[-1] == ("ok",)
        shop = db.branch("shop")
        shop.execute("insert into orders values (3, 3)")
        for job in ["out", "in"]:
            db.sync(job)
        shop.sync_from_delta(f"{LAKE}/people_history", table="history", key="_seq")
        assert shop.execute("select id from history order by 1").rows == [(1,), (3,)]
        assert (3, 3) in shop.execute("select * from copy").rows
        for token in db.tokens():
            db.revoke_token(token.id)
        assert db.tokens() == []
        db.verify_audit(stored.facts["anchor"])
        db.check()


@pytest.mark.parametrize("stored", KILLED, indirect=True)
def test_threads_forks_and_rules_go_on(stored):
    with opened(stored) as db:
        fork = db.main.fork()
        items = delta_graph(fork).invoke({"items": [5]}, config("delta"))["items"]
        assert items == [item for turn in range(6) for item in (turn, "node")]
        chat = echo(AnabranchSaver(fork), TranscriptState)
        said = chat.invoke({"messages": ["three"]}, config("transcript"))
        assert contents(said)[::2] == ["one", "two", "three"]
        assert fork.thread("long").load() == LONG_STATE
        fork.thread("long").save(longer := LONG_STATE | {"list": [*LONG_STATE["list"], "more"]})
        fork.merge()
        assert db.main.thread("long").load() == longer
        db.branch("keeper").merge()
        assert db.main.thread("deleted").load() is None

        side = db.branch("side")
        db.branch("child").merge()
        assert side.execute("select * from a, d").rows == [("merged", "left")]
        with pytest.raises(anabranch.PermissionDenied, match="case"):
            db.erase(thread="plain")
        db.erase(thread="transcript")
        assert db.main.thread("long").load() == longer
        db.check()
    with anabranch.open(stored.url, role="agent") as own:
        own.branch("own").execute("insert into scratch values (1)")
        with pytest.raises(anabranch.LimitExceeded, match="quota"):
            own.main.fork()
