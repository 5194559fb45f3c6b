"""Roles, credentials, protection and quotas."""

import time

import pytest

import anabranch
from anabranch import AlreadyExists, Error, InvalidInput, LimitExceeded, NotFound
from support.server import Server

from .loans import column, on_thread, refused, rows, sql_agent


def test_a_new_role_can_do_nothing(db, loans, log_in):
    db.create_role("new")
    with refused("no right on branch"):
        log_in("new").main.execute("select * from notes")


def test_bad_grants_are_errors(db):
    db.create_role("r")
    for error, words, act in [
        (NotFound, "no role", lambda: db.grant("nobody", "read")),
        (InvalidInput, "not a privilege", lambda: db.grant("r", "fly")),
        (InvalidInput, "columns need a table", lambda: db.grant("r", "read", columns=["a"])),
        (InvalidInput, "whole database", lambda: db.grant("r", "admin", branch="main")),
        (AlreadyExists, "r", lambda: db.create_role("r")),
        (NotFound, "r", lambda: db.revoke("r", "read")),
        (NotFound, "no role", lambda: db.create_token("nobody")),
    ]:
        with pytest.raises(error, match=words):
            act()
    assert rows(db.main, "select * from system.grants where role = 'r'") == []


def test_the_last_admin_stays(db):
    for act in (lambda: db.drop_role("admin"), lambda: db.revoke("admin", "admin")):
        with pytest.raises(Error, match="admin"):
            act()
    db.create_role("second")
    db.grant("second", "admin")
    db.drop_role("second")
    assert column(db.main, "select name from system.roles") == ["admin"]


def test_a_new_role_does_not_inherit_the_forks_of_a_namesake(db, agent):
    agent.main.fork("left")
    db.drop_role("agent")
    with pytest.raises(InvalidInput, match="left"):
        db.create_role("agent")
    db.branch("left").discard()
    db.create_role("agent")


def test_revoking_reaches_open_connections_and_their_statements(db, agent):
    with agent.main.connect() as connection:
        assert connection.execute("select body from notes").fetchall() == [("open",)]
        db.revoke("agent", "read", table="notes")
        with refused("read"):
            connection.execute("select body from notes")
        db.grant("agent", "read", table="notes")
        assert connection.execute("select body from notes").fetchall() == [("open",)]
        db.drop_role("agent")
        with refused():
            connection.execute("select body from notes")


def test_revoking_reaches_an_open_transaction(db, agent, loans):
    with refused("write"), agent.main.transaction() as transaction:
        transaction.execute("insert into notes (body) values ('early')")
        db.revoke("agent", "write")
        transaction.execute("insert into notes (body) values ('late')")
    assert column(loans, "select body from notes") == ["open"]


def test_roles_are_managed_in_sql(db, loans, log_in):
    loans.execute("create role clerk")
    loans.execute("grant select (id, amount), update (amount) on loans to clerk")
    loans.execute("grant read for threads 'c-*' in branch '*' to clerk")
    clerk = log_in("clerk").main
    clerk.execute("update loans set amount = amount + 1")
    assert rows(
        loans, "select privilege, branch, threads from system.grants where role = 'clerk'"
    ) == [
        ("read", "main", None),
        ("write", "main", None),
        ("read", None, "c-*"),
    ]
    with refused("admin"):
        clerk.execute("grant select on secrets to clerk")
    loans.execute("revoke write on loans from clerk")
    with refused("write"):
        clerk.execute("update loans set amount = 0")
    loans.execute("drop role clerk")
    with pytest.raises(NotFound, match="no role"):
        loans.execute("grant select on loans to clerk")


def test_a_protected_branch_is_neither_reset_nor_discarded(loans):
    before = loans.head
    loans.protect()
    loans.execute("delete from notes")
    for act in (lambda: loans.reset(before), loans.discard):
        with refused("protected"):
            act()
    loans.protect(merges_only=True)
    for act in (lambda: loans.execute("delete from loans"), lambda: loans.revert(loans.head)):
        with refused("merges only"):
            act()
    with loans.attempt() as fork:
        fork.execute("delete from loans")
    assert rows(loans, "select * from loans") == []
    loans.unprotect()
    loans.reset(before)
    assert column(loans, "select body from notes") == ["open"]


def test_quotas_limit_forks_and_their_bytes(db, agent):
    db.set_quota("agent", forks=2, bytes=300_000)
    first, second = agent.main.fork(), agent.main.fork()
    with pytest.raises(LimitExceeded, match="2 forks"):
        first.fork()
    fill = "insert into notes (body) values (randomblob(200000))"
    first.execute(fill)
    with pytest.raises(LimitExceeded, match="quota"):
        second.execute(fill)
    assert column(second, "select count(*) from notes") == [1]
    first.discard()
    second.execute(fill)
    second.fork()


def test_a_workspace_runs_inside_its_role(db, agent, loans):
    for privilege in ("read", "write"):
        db.grant("agent", privilege, threads="own-*")
    (workspace, graph), config = sql_agent(agent.main), on_thread("own-1")
    for body in ("a", "b"):
        graph.invoke({"messages": [f"insert into notes (body) values ('{body}')"]}, config)
    with refused("merge"):
        workspace.publish(config)
    db.grant("agent", "merge", branch="main")
    workspace.publish(config)
    assert column(loans, "select body from notes order by id") == ["open", "a", "b"]
    with refused("read"):
        graph.invoke({"messages": ["select * from secrets"]}, config)


def test_tokens_expire_and_a_fork_s_token_dies_with_it(path):
    with Server(path) as server, server.open() as db:
        db.main.execute("create table t (id integer primary key)")
        fork = db.main.fork("lent")
        with anabranch.open(server.url, token=fork.create_token()) as guest:
            lent = guest.branch("lent")
            lent.execute("insert into t values (1)")
            assert ":token-" in fork.log(1)[0].actor
            for act in (lambda: guest.main.execute("select * from t"), lent.merge, lent.fork):
                with refused():
                    act()
            fork.discard()
            db.main.fork("lent")
            with refused():
                guest.branch("lent").execute("select * from t")
        with anabranch.open(server.url, token=db.create_token("admin", ttl="4s")) as brief:
            brief.main.execute("select * from t")
            time.sleep(4.1)
            with refused():
                brief.main.execute("select * from t")


def test_a_quota_counts_the_statements_that_a_fork_keeps(db, agent):
    db.set_quota("agent", bytes=300_000)
    fork = agent.main.fork()
    update = "update notes set body = length(?)"
    for size in (120_000, 120_001, 120_002):
        fork.execute(update, ("x" * size,))
    with pytest.raises(LimitExceeded, match="quota"):
        fork.execute(update, ("x" * 120_003,))
    fork.discard()
    agent.main.fork().execute("update notes set body = 'there is room again'")
