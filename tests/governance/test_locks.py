"""A role can hold a lock only where it may write."""

import psycopg
import pytest

import anabranch
from anabranch import Busy
from anabranch._merge import request
from anabranch.langgraph import AnabranchSaver
from support.server import Server

from ..server.clients import api
from .loans import SCHEMA, column, refused

NARROW_GRANTS = [{"threads": "*"}, {"namespace": ("users",)}, {"table": "system.effects"}]


def make_role(db, **narrowed):
    db.create_role("narrow")
    db.grant("narrow", "read")
    db.grant("narrow", "write", **narrowed)


def enter(block):
    with block:
        pass


@pytest.mark.parametrize("narrowed", NARROW_GRANTS)
def test_a_role_that_can_write_no_table_cannot_take_the_write_lock(db, loans, log_in, narrowed):
    make_role(db, **narrowed)
    main = log_in("narrow").main
    for take in (
        lambda: main.connect().execute("begin immediate"),
        lambda: main.connect().execute("begin exclusive"),
        lambda: main.executescript("begin immediate; commit"),
        lambda: enter(main.transaction()),
    ):
        with refused("lacks write on any table"):
            take()


def test_nor_can_it_over_http_or_the_postgres_protocol(path):
    with Server(path) as server, server.open() as db, api(server) as client:
        db.main.executescript(SCHEMA)
        make_role(db, threads="*")
        token = db.create_token("narrow")
        client.headers["Authorization"] = f"Bearer {token}"
        assert (
            client.post("/v1/branches/main/batch", json={"script": "select 1"}).status_code == 403
        )
        where = {"host": "127.0.0.1", "port": server.postgres_port, "dbname": "main"}
        for sql in ("lock table notes", "select * from notes for update"):
            with (
                psycopg.connect(**where, user="narrow", password=token) as connection,
                pytest.raises(psycopg.errors.InsufficientPrivilege),
            ):
                connection.execute(sql)


def test_a_role_cannot_lock_a_branch_that_takes_merges_only(agent, loans):
    loans.protect(merges_only=True)
    with refused("merges only"):
        enter(agent.main.transaction())


def test_a_step_of_such_a_role_saves_its_state_and_holds_up_nobody(db, loans, log_in):
    make_role(db, threads="*")
    thread = log_in("narrow").main.thread("t")
    with thread.step() as step:
        step.state["seen"] = column(step, "select body from notes")
        loans.execute("update notes set body = 'changed'")
    assert loans.thread("t").load() == {"seen": ["open"]}
    with refused("write"), thread.step() as step:
        step.execute("delete from notes")
    with pytest.raises(Busy), thread.step():
        loans.thread("t").save({})


def test_a_reader_cannot_lock_a_branch_by_passing_it_off_as_an_attempt(db, loans, log_in):
    db.create_role("reader")
    for privilege in ("read", "fork"):
        db.grant("reader", privilege)
    main = log_in("reader").main
    own = main.fork()
    with refused("lacks write"):
        own._native.merge_attempt(main._native, request({}, own._snapshot))


def test_a_merge_runs_its_check_under_no_lock_that_its_role_could_not_take(path):
    with anabranch.open(path, timeout=0.1) as db:
        db.main.executescript(SCHEMA)
        make_role(db, threads="*")
        db.grant("narrow", "fork")
        db.grant("narrow", "merge", threads="*")
        checks = []

        def check(_):
            checks.append(db.main.execute("update loans set amount = amount + 1").rowcount)

        with anabranch.open(path, role="narrow") as narrow:
            fork = narrow.main.fork()
            fork.thread("t").save({})
            with pytest.raises(Busy, match="kept changing"):
                fork.merge(check=check)
        assert checks == [2] * 10


def test_the_lock_of_a_thread_takes_the_right_to_write_that_thread(db, loans, log_in):
    make_role(db, threads="own-*")
    saver = AnabranchSaver(log_in("narrow").main)
    enter(saver.lock("own-1"))
    with refused("write"):
        enter(saver.lock("other"))
