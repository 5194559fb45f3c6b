"""Rights, quotas and erasure on discarded branches."""

import os

import pytest

import anabranch
from anabranch import LimitExceeded, PermissionDenied
from anabranch.langgraph import AnabranchStore
from support.server import Server

SECRET = "078-05-1120"


def test_a_role_restores_only_what_it_has_discarded(db, loans, agent, log_in):
    agent.main.fork("mine").discard()
    agent.main.fork("rejected")
    db.branch("rejected").discard()
    loans.fork("mine").discard()
    loans.fork("hidden").discard()
    assert [it.name for it in agent.discarded()] == ["mine", "rejected"]
    for name in ("rejected", "hidden"):
        with pytest.raises(PermissionDenied):
            agent.restore(name)
    with pytest.raises(PermissionDenied):
        agent.restore("mine").execute("select * from secrets")
    agent.branch("mine").discard()

    db.drop_role("agent")
    db.create_role("agent")
    db.grant("agent", "fork")
    with pytest.raises(PermissionDenied):
        log_in("agent").restore("mine")
    db.restore("rejected")
    assert loans.execute("select owner from system.branches").rows == [(None,), (None,)]


def test_a_restore_keeps_to_the_quota(db, agent):
    big = agent.main.fork("big")
    big.execute("create table blobs (v)")
    big.execute("insert into blobs values (?)", [os.urandom(200_000)])
    big.discard()
    db.set_quota("agent", forks=1)
    other = agent.main.fork("other")
    with pytest.raises(LimitExceeded, match="quota of 1 forks"):
        agent.restore("big")
    other.discard()
    db.set_quota("agent", bytes=100_000)
    with pytest.raises(LimitExceeded, match="bytes"):
        agent.restore("big")
    db.set_quota("agent", bytes=1_000_000)
    agent.restore("big")


def test_a_token_for_the_branch_does_not_come_back(path):
    with Server(path) as server, anabranch.open(path) as db:
        fork = db.main.fork("fork")
        token = fork.create_token()
        fork.discard()
        db.restore("fork")
        with pytest.raises(PermissionDenied):
            anabranch.open(server.url, token=token)


@pytest.mark.parametrize("collects", [False, True])
def test_erasure_reaches_a_discarded_branch(path, collects):
    with anabranch.open(path) as db:
        fork = db.main.fork("fork")
        fork.execute("create table people (id integer primary key, ssn)")
        fork.execute("insert into people values (7, ?), (8, 'kept')", [SECRET])
        fork.thread("chat").save({"ssn": SECRET})
        AnabranchStore(fork).put(("users", "7"), "k", {"ssn": SECRET})
        fork.discard()
        if collects:
            db.gc()
        assert db.erase(table="people", key={"id": 7}).versions == 1
        assert db.erase(thread="chat").versions == 1
        assert db.erase(namespace=("users", "7")).versions == 1
    assert not any(SECRET.encode() in it.read_bytes() for it in path.parent.iterdir())
    with anabranch.open(path) as db:
        fork = db.restore("fork")
        assert fork.execute("select * from people").rows == [(8, "kept")]
        assert fork.thread("chat").load() is None
        assert AnabranchStore(fork).search(("users",)) == []
        db.check()
