"""Where the two dialects meet: shared tables, refusals, and the stated differences."""

import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest
from psycopg import errors

import anabranch


@pytest.fixture
def branch(shared, branch_name):
    """The same branch, embedded."""
    with anabranch.open(shared.path) as db:
        yield db.branch(branch_name)


def rows(conn, sql, *values):
    return conn.execute(sql, values or None).fetchall()


def test_tables_from_sqlites_dialect(conn, branch):
    branch.executescript("""
        create table Leads (id integer primary key, Name text, score, seen datetime, data text);
        insert into Leads values (1, 'Ann', 10, '2026-03-01T09:30:00', '{"a": 1}'),
            (2, 'Bo', 9.5, null, null);
        create view doubled as select id, score * 2 as twice from Leads;
    """)
    assert rows(conn, "select * from leads where score > 9.7") == [
        (1, "Ann", "10", datetime(2026, 3, 1, 9, 30), '{"a": 1}')
    ]
    assert rows(conn, "select name, score + 1, data ->> 'a' from leads order by score") == [
        ("Bo", Decimal("10.5"), None),
        ("Ann", 11, "1"),
    ]
    assert rows(conn, "select max(score), sum(score) from leads") == [("10", Decimal("19.5"))]
    assert rows(conn, "select id from doubled where twice = %s", "20") == [(1,)]
    conn.execute("insert into leads (name, score) values ('Cy', 2.5), ('Di', 'high')")
    assert branch.execute("select score from leads where id > 2").rows == [(2.5,), ("high",)]


def test_full_text_and_vector_tables(conn, branch):
    branch.executescript("""
        create virtual table docs using fts5(body);
        create virtual table points using vec0(at float[2]);
    """)
    conn.execute("insert into docs values ('red fox'), ('blue jay')")
    conn.execute("insert into points (rowid, at) values (7, '[1, 0]'), (8, '[0, 1]')")
    search = "select highlight(docs, 0, '<', '>') from docs where docs @@ %s order by rank"
    assert rows(conn, search, "fox") == [("red <fox>",)]
    assert rows(conn, "select rowid from points where at @@ '[0, 2]' and k = 1") == [(8,)]


def test_system_tables_and_branching_functions(conn, branch, shared):
    conn.execute("create table t (a int primary key)")
    [(fork,)] = rows(conn, "select anabranch_fork(%s)", f"{branch.name}-fork")
    with psycopg.connect(shared.postgres_url(fork)) as other:
        other.execute("insert into t values (1)")
    assert rows(conn, "select op, after ->> 'a' from anabranch_diff(%s)", fork) == [("insert", "1")]
    recent = "select created_at from system.branches where name = %s and created_at > now() - %s"
    [(created,)] = rows(conn, recent, fork, timedelta(hours=1))
    assert created <= datetime.now(UTC)
    conn.execute("select anabranch_merge(%s)", [fork])
    assert rows(conn, "select a, thread_id from t left join agent.threads on true") == [(1, None)]
    with pytest.raises(errors.InsufficientPrivilege, match="read-only"):
        conn.execute("delete from agent.threads")


def test_what_the_schema_computes_works_embedded(conn, branch):
    conn.execute("""
        create table t (
            id uuid default gen_random_uuid(), code text check (code like 'A%'), price numeric,
            total numeric generated always as (price + 0.2) stored,
            due timestamptz default now() + interval '1 day');
        create view cheap as select code from t where price < 1;
        create view monthly as select date_trunc('month', due) as month from t;
    """)
    branch.execute("insert into t (code, price) values ('Ab', 0.1)")
    [(made, total, left)] = rows(conn, "select id, total, due - now() from t")
    assert (made.version, total) == (4, Decimal("0.3"))
    assert timedelta(hours=23) < left <= timedelta(days=1)
    with pytest.raises(anabranch.Error, match="CHECK"):
        branch.execute("insert into t (code) values ('ab')")
    assert branch.execute("select * from cheap").rows == [("Ab",)]
    assert rows(conn, "select extract(day from month) from monthly") == [(1,)]
    with pytest.raises(anabranch.Error, match="only over the Postgres protocol"):
        branch.execute("select * from monthly")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("int", ["1", "2"]),
        ("numeric(5,2)", ["1.5", "2.5"]),
        ("varchar(5)", ["'a'", "'b'"]),
        ("timestamp", ["timestamptz '2026-01-01'", "timestamptz '2026-01-02'"]),
    ],
)
def test_a_key_is_found_through_its_index(conn, kind, values):
    conn.execute(f"create table t (key {kind} primary key, divisor int)")
    conn.execute(f"insert into t values ({values[0]}, 0), ({values[1]}, 1)")
    # A scan would divide by zero.
    for test in ("= {}", "in ({})", ">= {}", "= any(array[{}]::{kind}[])"):
        found = "select divisor from t where 1 / divisor = 1 and key "
        assert rows(conn, found + test.format(values[1], kind=kind)) == [(1,)]


def test_the_stated_differences(conn):
    conn.execute("create table t (n numeric); insert into t values (1.50)")
    assert rows(conn, "select n::text, upper('é'), 'É' ilike 'é' from t") == [("1.5", "É", True)]
    with pytest.raises(errors.NumericValueOutOfRange, match="cannot be stored exactly"):
        conn.execute("insert into t values (0.12345678901234567891)")


def test_character_classes_cover_unicode(conn):
    tests = {"José": r"^\w+$", "Zoë": "^[[:alpha:]]+$", "É": "[[:upper:]]", "«": "[[:punct:]]"}
    for text, pattern in tests.items():
        assert rows(conn, "select %s ~ %s", text, pattern) == [(True,)]
    assert rows(conn, "select 'é' ~ '[^[:lower:]]', '٣' ~ '[[:digit:]]'") == [(False, False)]


def test_nested_arrays_in_the_binary_format(conn):
    nested = [[b"a", None], [b"", b"\xff"]]
    cursor = conn.execute("select %b, array_agg(array[1, 2])", [nested], binary=True)
    assert cursor.fetchall() == [(nested, [[1, 2]])]


def test_a_vector_in_the_binary_format_starts_at_zero(conn):
    conn.execute("create table t (a int, b int, primary key (b, a))")
    [(sent,)] = conn.execute("select indkey from pg_index", binary=True)
    assert struct.unpack(">5i ih ih", sent) == (1, 0, 21, 2, 0, 2, 2, 2, 1)


REFUSED = {
    "select 1 from t group by rollup (a)": "ROLLUP",
    "select 1 from t group by grouping sets ((a))": "GROUPING SETS",
    "select * from t tablesample system (1)": "TABLESAMPLE",
    "select * from t order by a fetch first 1 row with ties": "WITH TIES",
    "select * from t order by a using >": "USING",
    "select * into u from t": "SELECT INTO",
    "select 'a' collate \"de_DE\"": "COLLATE",
    "select 1 between symmetric 2 and 0": "SYMMETRIC",
    "select sum(a) over (rows 1 preceding exclude ties) from t": "EXCLUDE",
    "select count(*) over (order by now() range '1 day' preceding) from t": "RANGE",
    "select unnest(array_agg(a)) from t": "aggregate",
    "select array_append(array[[1]], 2)": "several dimensions",
    "select t from t": "whole row",
    "select '1'::money": "money",
    "select 'infinity'::date": "infinity",
    "select to_char(now(), 'WW')": "WW",
    "update t set a = 1 from t u returning u.a": "RETURNING",
    "merge into t using t u on true when matched then delete": "(?i)merge",
    "create table u (a text default current_user)": "current_user",
}


def test_what_cannot_be_honoured_is_refused_by_name(conn):
    conn.execute("create table t (a int)")
    for sql, name in REFUSED.items():
        with pytest.raises(errors.FeatureNotSupported, match=name):
            conn.execute(sql)


def test_long_statements_run_and_deep_ones_are_refused(conn):
    alternatives = " or ".join(f"g = {number}" for number in range(1500))
    assert rows(conn, f"select count(*) from generate_series(1, 2) g where {alternatives}") == [
        (2,)
    ]
    assert rows(conn, "select count(*) from (" + " union ".join(["select 1"] * 300) + ") x") == [
        (1,)
    ]
    for deep in (" + 1" * 3000, "::int" * 3000, " union select 1" * 2000, "+(1" * 900 + ")" * 900):
        with pytest.raises(errors.StatementTooComplex):
            conn.execute("select 1" + deep)


@pytest.mark.parametrize(("kind", "largest"), [("serial", 2**31 - 1), ("smallserial", 2**15 - 1)])
def test_a_generated_key_stays_within_its_type(conn, kind, largest):
    conn.execute(f"create table t (id {kind} primary key); insert into t values ({largest})")
    with pytest.raises(psycopg.errors.SequenceGeneratorLimitExceeded):
        conn.execute("insert into t default values")
    assert conn.execute("select count(*) from pg_constraint where contype = 'c'").fetchone() == (0,)
    conn.execute("alter table t alter id type bigint")
    assert conn.execute("insert into t default values returning id").fetchone() == (largest + 1,)


def test_a_sign_after_an_arrow_belongs_to_the_number(conn):
    assert conn.execute("select '[1,2]'::jsonb->-1, '[1,2]'::jsonb->>-2").fetchone() == (2, "1")
