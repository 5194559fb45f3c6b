"""A workspace in PostgreSQL's dialect."""

import json
from decimal import Decimal

import pytest

import anabranch
from anabranch import MergeConflict, SqlError, WorkspaceError
from anabranch.langgraph import Workspace
from anabranch.sqlalchemy import create_engine

from .parts import T, chain

SCHEMA = """
    create table wallets (
        id integer generated always as identity primary key,
        owner varchar(20) not null unique,
        balance numeric(14, 2) default 0 check (balance >= 0),
        tags text[]
    );
    create index by_balance on wallets (balance);
    create view rich as select owner from wallets where balance > 100;
    insert into wallets (owner, balance) values ('ann', 999.90), ('bo', 5), ('cy', 0)
"""
READ = "select balance from wallets where owner = %(owner)s"
PAY = "update wallets set balance = balance - %s where owner = %s"


@pytest.fixture
def production(main):
    connection = main.connect(dialect="postgres")
    connection.autocommit = True
    connection.executescript(SCHEMA)
    return connection


@pytest.fixture
def ws(main, production):
    return Workspace(main, dialect="postgres")


def balance(data, owner="ann"):
    [(found,)] = data.execute(READ, {"owner": owner})
    return str(found)


def test_a_steps_writes_are_private_and_then_replayed(main, production):
    ws = anabranch.Workspace(main, dialect="postgres")
    with ws.step("t") as step:
        assert step.execute(PAY, [Decimal("0.07"), "ann"]).rowcount == 1
        ws.executemany(PAY, [[1, "ann"], [2, "ann"]])
        step.connect().execute(PAY, [Decimal("0.10"), "ann"])
        assert ws.execute("select 7 % 4, '%%'").rows == [(3, "%%")]
    with ws.step("t") as step:
        step.defer("mail", {})
        ws.executescript("create table notes (at date); insert into notes values ('2026-03-01')")
        assert ws.connect(dialect="sqlite").execute("select * from notes").fetchone() == (
            "2026-03-01",
        )
    assert balance(ws.at("t").connect(dialect="postgres")) == "996.73"
    production.execute(PAY, [100, "ann"])
    ws.publish("t")
    assert balance(production) == "896.73"


def test_a_stale_read_is_shown_as_it_was_written_and_redone(ws, saver, production):
    def copy(state):
        ws.execute("select count(*), sum(balance) from wallets", watch=False)
        ws.execute("update wallets set balance = %s where owner = 'bo'", [balance(ws)])

    graph = ws.compile(chain(copy), saver)
    graph.invoke({}, T)
    production.execute(PAY, [900, "ann"])
    with pytest.raises(MergeConflict) as raised:
        ws.publish(T)
    assert [(it.kind, it.sql, list(it.parameters)) for it in raised.value.conflicts] == [
        ("stale", READ, ["ann"])
    ]
    graph.invoke(None, ws.redo(T))
    ws.publish(T)
    assert balance(production, "bo") == "99.90"


def test_a_write_inside_with_and_a_row_lock_work_in_a_step(ws, production):
    with ws.step("t"):
        assert ws.execute("select id from wallets where id = %s for update", [2]).rows == [(2,)]
        ws.execute(
            "with paid as (update wallets set balance = balance - %(sum)s where id = 1 "
            "returning 1) "
            "update wallets set balance = balance + %(sum)s from paid where owner = 'cy'",
            {"sum": Decimal("0.07")},
        )
    production.execute(PAY, [100, "ann"])
    ws.publish("t")
    assert (balance(production), balance(production, "cy")) == ("899.83", "0.07")


def test_a_call_leaves_nothing_for_the_next(ws):
    with ws.step("t") as step:
        for sql, words in [
            ("begin", "commits by itself"),
            ("set statement_timeout = 5", "would end with this call"),
            ("create temp table mine (n int)", "would end with this call"),
            ("select 1; select 2", "one statement"),
            ("select anabranch_fork()", "a workspace cannot fork"),
            ("create database more template main", "a workspace cannot"),
            ("drop database more", "a workspace cannot"),
        ]:
            with pytest.raises(SqlError, match=words):
                ws.execute(sql)
        with pytest.raises(SqlError, match="ended before its COMMIT"):
            ws.executescript("begin; delete from wallets")
        with pytest.raises(anabranch.ConstraintError):
            ws.executemany(PAY, [[1, "ann"], [6, "bo"]])
        assert balance(ws) == "999.90"
    with pytest.raises(WorkspaceError, match="has ended"):
        step.execute("select 1")
    with pytest.raises(anabranch.InvalidInput, match="writes SQLite's dialect"):
        create_engine(ws)


@pytest.fixture
def use_tools(ws, saver):
    """Makes the calls in one node, and gives their answers."""

    def use(*wanted, **limits):
        tools, answers = {it.name: it for it in ws.tools(**limits)}, []

        def node(state):
            answers.extend(tools[f"sql_{name}"].invoke(arguments) for name, arguments in wanted)

        ws.compile(chain(node), saver).invoke({}, T)
        return answers

    return use


def test_the_tools_show_the_schema_as_postgres_would(ws, use_tools):
    listed, table, view, missing = use_tools(
        ("list_tables", {}), *(("describe", {"table": it}) for it in ("wallets", "rich", "wallet"))
    )
    assert {("rich", "view"), ("wallets", "table")} <= {*map(tuple, json.loads(listed)["rows"])}
    for part in (
        "id integer GENERATED ALWAYS AS IDENTITY NOT NULL",
        "owner character varying(20) NOT NULL",
        "balance numeric(14,2) DEFAULT 0",
        "tags text[]",
        "UNIQUE (owner)",
        "CREATE INDEX by_balance",
    ):
        assert part in table
    assert view.startswith("CREATE VIEW rich")
    assert "Did you mean wallets?" in missing
    for tool in ws.tools()[2:]:
        assert "PostgreSQL" in tool.description
        assert "$1" in tool.args["parameters"]["description"]


def test_the_tools_read_and_write_within_their_limits(ws, use_tools, production):
    pay = "update wallets set balance = balance - $1 where id = 1 and $2 returning balance, tags"
    paid, cut, *refused = use_tools(
        ("write", {"sql": pay, "parameters": [0.07, True]}),
        (
            "query",
            {"sql": "select id, date '2026-03-01' from wallets, generate_series(1, 1e9::int)"},
        ),
        ("write", {"sql": "update wallets set balance = 1"}),
        ("query", {"sql": "delete from wallets returning id"}),
        ("query", {"sql": "select * from system.branches"}),
        ("query", {"sql": "select * from wallet"}),
        ("write", {"sql": "drop view rich"}),
        ("write", {"sql": "create role intruder"}),
        ("write", {"sql": "delete from wallets where id = 2; delete from wallets where id = 3"}),
        max_rows=2,
        max_changes=2,
    )
    assert json.loads(paid)["rows"] == [["999.83", None]]
    assert [day for _, day in json.loads(cut)["rows"]] == ["2026-03-01"] * 2
    reasons = ["change 3 rows", "only a query", "branches", "mean wallets", "only INSERT"]
    for answer, reason in zip(refused, [*reasons, "only INSERT", "once for each"], strict=True):
        assert answer.startswith("Error: ")
        assert reason in answer
    production.execute(PAY, [1, "bo"])
    ws.publish(T)
    assert [balance(production, it) for it in ("ann", "bo", "cy")] == ["999.83", "4.00", "0.00"]


def test_a_tool_may_change_the_schema_but_not_run_for_ever(ws, use_tools):
    added, described, truncated, inside_with, explained = use_tools(
        ("write", {"sql": "alter table wallets alter balance type numeric(16, 3)"}),
        ("describe", {"table": "wallets"}),
        ("write", {"sql": "truncate wallets"}),
        ("write", {"sql": "with gone as (delete from wallets) delete from wallets where false"}),
        ("query", {"sql": "explain analyze delete from wallets"}),
        access="schema",
        max_changes=1,
    )
    assert (json.loads(added), "numeric(16,3)" in described) == ({"changed": 0}, True)
    assert "only INSERT, UPDATE, DELETE, CREATE" in truncated
    assert "a write inside WITH" in inside_with
    assert "only a query" in explained
    [late] = use_tools(("query", {"sql": "select pg_sleep(600)"}), timeout=0.05)
    assert "was stopped" in late
