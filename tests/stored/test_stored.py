"""Databases that earlier releases have stored open whole."""

import json
import lzma

import pytest
from langgraph.types import Command

import anabranch
from support import lending
from support.server import Server

from .make import FOLDER, answer, store_on

NAMES = sorted(file.name.removesuffix(".db.xz") for file in FOLDER.glob("*.db.xz"))


@pytest.fixture(params=NAMES)
def facts(request, path):
    def read(suffix):
        return lzma.decompress((FOLDER / f"{request.param}.{suffix}.xz").read_bytes())

    path.write_bytes(read("db"))
    return json.loads(read("json"))


def test_every_row_of_every_commit_is_there(path, facts):
    assert len(facts["answers"]) > 50
    with anabranch.open(path, create=False) as db:
        for query, expected in facts["answers"]:
            # A later release may add columns, and opening may add to the audit trail.
            names = expected[0].keys() if expected else []
            found = [{name: row[name] for name in names} for row in answer(db, *query)]
            if "system.audit" in query[2]:
                found = [row for row in found if row in expected]
            assert found == expected, query
        db.verify_audit(facts["anchor"])
        db.check()


def test_work_goes_on_where_it_stopped(path, facts):
    with anabranch.open(path, create=False) as db:
        graph, ws = lending.build_agent(db)
        graph.invoke(Command(resume="yes"), waiting := {"configurable": {"thread_id": "loan-18"}})
        ws.publish(waiting)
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
        assert any(change.table == "notes" for change in main.changes(cursor="reader"))
        with pytest.raises(anabranch.PermissionDenied):
            main.reset("loaded")
        db.gc()
        db.check()
    with Server(path) as server, anabranch.open(server.url, token=facts["token"]) as clerk:
        assert clerk.main.execute("select status from loans where id = 14").rows == [("funded",)]
        with pytest.raises(anabranch.PermissionDenied):
            clerk.main.execute("select amount from loans")
