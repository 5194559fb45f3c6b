"""`connect(dialect="postgres")`, beside psycopg on a real PostgreSQL."""

import pickle
import sqlite3
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from psycopg.types.json import Json, Jsonb

import anabranch

ACCOUNTS = """
    create table accounts (
        id serial primary key, owner text unique, balance numeric(14, 2) check (balance >= 0)
    );
    insert into accounts (owner, balance) values ('ann', 999.90), ('bo', 5)
"""
VALUES = [
    *(None, True, False, 0, -(2**15), 2**15, 2**31, 2**63, 1.5, float("inf"), "", "é'%s\\"),
    *(Decimal("1.50"), Decimal("123456789012345678901234567890.5"), b"\0\xff", UUID(int=7)),
    *(date(2026, 3, 1), time(9, 30, 0, 250), datetime(2026, 3, 1, 9, 30, 0, 120000)),
    datetime(2026, 3, 1, 9, 30, tzinfo=timezone(timedelta(hours=-5, minutes=-30))),
    *(timedelta(0), timedelta(days=-3, seconds=5, microseconds=70), timedelta(400, 86399)),
    *([1, None, 2**40], [True], [Decimal("1.10")], [b"\\"], [date(2026, 3, 1)], [timedelta(1, 1)]),
    *(Jsonb({"a": [1, None, "é"]}), Json([1.5]), [Jsonb({"a": '"'})], [UUID(int=1)], [0.5]),
]
STATEMENTS = [
    *(("select %s as v", [value]) for value in VALUES),
    *(("select pg_typeof(%s)::text", [it]) for it in VALUES if not isinstance(it, str | None)),
    ("select %s::text[], %s::int[]", [["a,b", 'q"\\', "NULL", "", None, "{ }"], []]),
    ("select interval '1 year 2 mons -3 days -04:05:06.5', 0.1::real, 'a'::char(3)", None),
    ("select %(a)s + %(b)s * %(a)s, '5%%'", {"b": 2, "a": 3, "unused": 4}),
    ("select %s, %s::text[]", [[[1, 2], [None, 4]], [["a"], ["}"]]]),
    ("select 7 % 4, '%s %%'", None),
    ("select 7 %% 4", ()),
    (ACCOUNTS, None),
    ("update accounts set balance = balance - %s where id = %s returning *", [Decimal(".07"), 1]),
    ("select owner, balance * 1.075 as gross from accounts where owner = any(%s)", [["ann"]]),
    ("update accounts set balance = balance + 1", None),
    ("select * from accounts where false", None),
    ("select 1; select 2, 3", None),
    ("", None),
    ("insert into accounts (owner) values (%s)", ["ann"]),
    ("update accounts set balance = -1", None),
    ("select 1 / 0", None),
    ("select %s::int", ["x"]),
    ("select * from missing", None),
    ("selec 1", None),
    ("select %s; select 2", [1]),
    ("select %s, %s", [1]),
    ("select %(a)s", {"b": 1}),
    ("select %s, %(a)s", {"a": 1}),
    ("select %d", [1]),
    ("select %s", [object()]),
    ("savepoint s", None),
    ("begin; update accounts set balance = 0; select 1 / 0", None),
    ("select 1", None),
    ("commit", None),
    ("select sum(balance) from accounts", None),
]
KINDS = ["DataError", "IntegrityError", "InternalError", "NotSupportedError", "ProgrammingError"]


def outcome(connection, module, sql, parameters):
    try:
        cursor = connection.execute(sql, parameters)
    except module.Error as error:
        return error.sqlstate, [it for it in KINDS if isinstance(error, getattr(module, it))]
    if cursor.description is None:
        return cursor.rowcount
    rows = cursor.fetchall()
    exact = [str(it) if isinstance(it, Decimal) else type(it) for row in rows for it in row]
    return [column.name for column in cursor.description], rows, exact, cursor.rowcount


@pytest.fixture
def connection(main):
    connection = main.connect(dialect="postgres")
    connection.executescript(ACCOUNTS)
    return connection


def owners(data):
    return [owner for (owner,) in data.execute("select owner from accounts order by id")]


def test_values_results_and_errors_are_those_of_psycopg(main, empty_postgres_url):
    with psycopg.connect(empty_postgres_url) as real, main.connect(dialect="postgres") as ours:
        real.autocommit = ours.autocommit = True
        real.execute("set timezone = 'UTC'")
        for statement in STATEMENTS:
            wanted = outcome(real, psycopg, *statement)
            assert outcome(ours, sqlite3, *statement) == wanted, statement


def test_numbered_parameters_and_dicts(connection):
    cursor = connection.execute("select $2 % 4, $1 -> 'a', now(), '%s'", [{"a": {"b": 1}}, 7])
    [(rest, inner, now, text)] = cursor
    assert (rest, inner, now.tzinfo, text) == (3, {"b": 1}, UTC, "%s")


def test_any_statement_begins_a_transaction(main, connection):
    connection.execute("create table more (n int)")
    connection.execute("insert into accounts (owner) values ('cy')")
    assert connection.in_transaction
    assert owners(main) == ["ann", "bo"]
    connection.rollback()
    with pytest.raises(sqlite3.ProgrammingError, match='"more" does not exist'):
        connection.execute("select * from more")
    with pytest.raises(sqlite3.InternalError, match="transaction is aborted") as raised:
        connection.execute("select 1")
    assert pickle.loads(pickle.dumps(raised.value)).sqlstate == "25P02"
    connection.rollback()
    with connection, connection.cursor() as cursor:
        cursor.executemany(
            "insert into accounts (owner) values (%(o)s)", [{"o": "cy"}, {"o": "di"}]
        )
        assert cursor.rowcount == 2
    assert owners(main) == ["ann", "bo", "cy", "di"]
    with pytest.raises(anabranch.InvalidInput, match="closed"):
        connection.execute("select 1")


def test_transactions_on_different_rows_do_not_wait(main, connection):
    other = main.connect(dialect="postgres")
    connection.execute("update accounts set owner = 'al' where id = 1")
    other.execute("update accounts set owner = 'bea' where id = 2")
    other.commit()
    with pytest.raises(anabranch.Busy) as raised:
        other.execute("select * from accounts for update nowait")
    assert raised.value.sqlstate == "55P03"
    connection.commit()
    assert owners(main) == ["al", "bea"]


def test_transaction_blocks_nest(main, connection):
    with connection.transaction():
        connection.execute("insert into accounts (owner) values ('cy')")
        with pytest.raises(anabranch.ConstraintError), connection.transaction():
            connection.executemany("insert into accounts (owner) values (%s)", [["di"], ["ann"]])
    assert owners(main) == ["ann", "bo", "cy"]


def test_executemany_outside_a_transaction_writes_all_rows_or_none(main, connection):
    def rows():
        yield from ([f"n{number}"] for number in range(1100))
        raise KeyError("no more")

    connection.autocommit = True
    with pytest.raises(KeyError):
        connection.executemany("insert into accounts (owner) values (%s)", rows())
    assert owners(main) == ["ann", "bo"]


def test_a_snapshot_is_read_only(main, connection):
    past = main.at(main.head).connect(dialect="postgres")
    main.execute("delete from accounts")
    assert past.execute("select max(balance) from accounts").fetchone() == (Decimal("999.90"),)
    with pytest.raises(anabranch.PermissionDenied) as raised:
        past.execute("delete from accounts")
    assert raised.value.sqlstate == "25006"


@pytest.mark.parametrize("watch", [True, False])
def test_a_merge_checks_the_reads_of_a_fork(main, connection, watch):
    fork, read = main.fork(), "select balance from accounts where owner = %s"
    with fork.connect(dialect="postgres", watch=watch) as on_fork:
        on_fork.execute(read, ["ann"])
        on_fork.execute("update accounts set balance = 6 where owner = 'bo'")
    main.execute("update accounts set balance = 1 where owner = 'ann'")
    conflicts = fork.merge(dry_run=True).conflicts
    assert [(it.kind, it.sql) for it in conflicts] == [("stale", read)] * watch


def test_a_statement_can_time_out(connection):
    connection.execute("set statement_timeout = 20")
    with pytest.raises(anabranch.LimitExceeded, match="statement_timeout") as raised:
        connection.execute("select count(*) from generate_series(1, 100000000000)")
    assert raised.value.sqlstate == "57014"


def test_what_a_connection_cannot_do_is_refused(main, connection):
    with pytest.raises(anabranch.InvalidInput, match="'sqlite' or 'postgres'"):
        main.connect(dialect="mysql")
    with pytest.raises(anabranch.InvalidInput, match="only in SQLite's dialect"):
        connection.create_function("f", 0, int)
    with pytest.raises(sqlite3.NotSupportedError, match="COPY needs the Postgres protocol"):
        connection.execute("copy accounts to stdout")
