"""A role's rights hold in PostgreSQL's dialect without the protocol too."""

import pytest

import anabranch

REFUSED = [
    "select * from loans",
    "select * from secrets",
    "delete from notes returning (select count(*) from secrets)",
]


def assert_confined(data, refused):
    assert list(data.execute("select count(amount) > %s from loans", [0])) == [(True,)]
    for sql in refused:
        with pytest.raises(anabranch.PermissionDenied) as raised:
            data.execute(sql)
        assert raised.value.sqlstate == "42501"


def test_on_a_connection(agent):
    connection = agent.main.connect(dialect="postgres")
    connection.autocommit = True
    assert_confined(connection, [*REFUSED, "delete from loans", "drop table notes"])


def test_in_a_workspace(db, loans, agent):
    for privilege in ("read", "write"):
        db.grant("agent", privilege, threads="*")
    ws = anabranch.Workspace(agent.main, dialect="postgres")
    with ws.step("t"):
        assert_confined(ws, REFUSED)
        ws.execute("update loans set amount = 0")
    with pytest.raises(anabranch.PermissionDenied):
        ws.publish("t")
