"""A value that has been overwritten takes `time_travel`, or the right to read it in the parent."""

import sqlite3
from contextlib import ExitStack, closing

import psycopg
import pytest

import anabranch
from anabranch.langgraph import AnabranchSaver
from support.server import Server

from .loans import SCHEMA, SECRET, column, on_thread, refused, rows, sql_agent

MASK = "update loans set ssn = 'masked-' || id; delete from secrets"


@pytest.fixture
def lent(path):
    """A fork whose secrets are overwritten, as its maker and as the holder of its token have it."""
    with Server(path) as server, ExitStack() as stack:
        db = stack.enter_context(server.open())
        db.main.executescript(SCHEMA)
        db.main.tag("before")
        sql_agent(db.main)[1].invoke({"messages": ["delete from notes"]}, on_thread("earlier"))
        fork = db.main.fork("lent")
        fork.executescript(MASK)
        token = fork.create_token()
        guest = stack.enter_context(anabranch.open(server.url, token=token))
        yield fork, guest.branch("lent"), server, token


def test_a_fork_s_token_sees_nothing_from_before_it(lent):
    fork, guest, server, token = lent
    [masking, earlier] = fork.log(2)
    workspace = sql_agent(guest)[0]
    for way in (
        lambda: [*guest.diff()],
        lambda: guest.diff().patch("sqlite"),
        lambda: guest.execute("select * from anabranch_diff('lent')"),
        lambda: guest.execute("select * from anabranch_diff('before', 'lent')"),
        lambda: [*guest.diff(against="main")],
        lambda: [*guest.diff(against=earlier.id)],
        lambda: guest.at(earlier.id),
        lambda: guest.at(earlier.time),
        lambda: guest.at("before"),
        lambda: [*guest.changes()],
        lambda: guest.revert(masking.id, dry_run=True),
        lambda: guest.reset(earlier.id),
        lambda: guest.fork(at=earlier.id),
        lambda: guest.merge(dry_run=True),
        lambda: guest.refresh(),
        lambda: workspace.at(on_thread("earlier")).execute("select ssn from loans"),
        lambda: [*workspace.diff(on_thread("earlier"))],
    ):
        with refused():
            way()
    where = {"host": "127.0.0.1", "port": server.postgres_port, "dbname": "lent"}
    with (
        psycopg.connect(**where, user="admin", password=token) as connection,
        pytest.raises(psycopg.errors.InsufficientPrivilege),
    ):
        connection.execute("select * from anabranch_diff('lent')")
    shown = [guest.log(), guest.lineage(), guest.blame("loans", {"id": 1})]
    shown += [rows(guest, f"select * from system.{it}") for it in ("commits", "lineage")]
    assert SECRET not in str(shown)
    assert SECRET in str([*fork.diff()])


def test_a_fork_s_token_goes_on_with_the_threads_that_began_after_it(lent):
    fork, guest, *_ = lent
    sql_agent(fork)[1].invoke({"messages": ["delete from notes"]}, on_thread("later"))
    fork.execute("update loans set amount = 1")
    workspace, graph = sql_agent(guest)
    graph.invoke({"messages": ["insert into notes values (5, 'new')"]}, on_thread("later"))
    assert column(workspace.at(on_thread("later")), "select body from notes") == ["new"]


def test_the_diff_of_a_fork_whose_parent_is_gone_is_the_past(db, loans, log_in):
    parent = loans.fork("parent")
    parent.fork("child").executescript(MASK)
    db.create_role("reader")
    db.grant("reader", "read")
    child = log_in("reader").branch("child")
    assert SECRET in str([*child.diff()])
    parent.discard()
    with refused("time_travel"):
        child.diff()
    db.grant("reader", "time_travel")
    assert SECRET in str([*child.diff()])


def test_the_history_of_a_channel_does_not_show_its_earlier_value(db, agent, loans):
    db.grant("agent", "read", threads="t")
    for state in ({"kept": SECRET, "removed": SECRET}, {"kept": "masked"}):
        loans.thread("t").save(state)
    saver = AnabranchSaver(agent.main)
    for channel in ("kept", "removed"):
        with refused("time_travel"):
            saver.get_delta_channel_history(config=on_thread("t"), channels=[channel])


def test_a_search_index_shows_no_deleted_word(db, agent, loans):
    loans.execute("create virtual table docs using fts5(body)")
    loans.execute(f"insert into docs values ('{SECRET}')")
    loans.execute("update docs set body = 'masked'")
    assert SECRET in str(rows(loans, "select block from docs_data"))
    db.grant("agent", "read", table="docs")
    assert column(agent.main, "select body from docs where docs match 'masked'") == ["masked"]
    with refused("time_travel"):
        agent.main.execute("select block from docs_data")


def test_an_exported_file_has_no_trace_of_deleted_rows(main, tmp_path):
    main.executescript(f"""
        create table t (k text primary key, body) without rowid;
        create virtual table docs using fts5(body);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000)
        insert into t select i * 7919 % 3001, iif(i % 9, 'open', '{SECRET}') from n;
        insert into docs values ('{SECRET}'), ('open');
    """)
    main.executescript("delete from t where body != 'open'; delete from docs where body != 'open'")
    main.export(file := tmp_path / "export.sqlite")
    assert SECRET.encode() not in file.read_bytes()
    with closing(sqlite3.connect(file)) as plain:
        assert plain.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert plain.execute("select count(*) from t").fetchall() == [(2667,)]
        assert plain.execute("select body from docs('open')").fetchall() == [("open",)]
