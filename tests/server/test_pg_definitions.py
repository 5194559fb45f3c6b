"""Defaults, checks, generated columns and indexes compute what a query does, whoever writes."""

import random
import sqlite3
from contextlib import closing
from decimal import Decimal

import psycopg
import pytest
from psycopg import errors

import anabranch

from .twins import assert_alike, emptied

PRICES = """
    create table prices (
        id int primary key, net numeric(8,2), note text check (note ~ '^\\w+$'),
        gross numeric(19,2) generated always as (net * 1.075) stored);
    create unique index one_note on prices (lower(note));
    insert into prices values (1, 8.20, 'émile');
"""


@pytest.fixture
def branch(shared, branch_name):
    """The same branch, in SQLite's dialect."""
    with anabranch.open(shared.path) as db:
        yield db.branch(branch_name)


def test_the_schema_agrees_with_postgres(shared, twin_url):
    script = """
create table a (total numeric(8,2), paid numeric(8,2), check (total - paid < 0.10))
insert into a values (100.10, 100)
create table b (total numeric, paid numeric, due numeric, check (total - paid = due))
insert into b values (100.10, 100, 0.10)
create table c (a int, b int, twice int generated always as (a * 2) stored,
 part int generated always as (a / b) stored)
insert into c values (2000000000, 1)
insert into c values (1, 0)
insert into c values (7, 2) returning *
alter table c rename a to "A b"
update c set "A b" = 9 returning *
create table d (at timestamptz(3) default now(), due timestamptz default now() + '1 day',
 code varchar(3) default upper('ab') || 1, tags text[] default array['a'], n int default 7 / 2)
insert into d default values returning at = now()::timestamptz(3), due - now(), code, tags, n
create table e (day date, year int generated always as (extract(year from e.day)) stored,
 text char(3) check(text::text <> '$1' and"text"like '_b '), check (year = any('{2024}'::int[])))
insert into e (day, text) values ('2024-02-29', 'ab') returning *
insert into e (day, text) values ('2023-02-28', 'ab')
insert into e (day, text) values ('2024-02-29', 'abc')
create table f (a int, b numeric, doc jsonb)
create unique index on f (a) where b * 3 > 1
create unique index on f ((b / 3))
create unique index on f ((doc -> 'k'))
insert into f values (1, 1, '{"k": 1}')
insert into f values (1, 2) on conflict (a) where (B*3 > 1) do update set b = 5 returning *
insert into f values (2, 5.0)
insert into f values (2, 6, '{"k": 1.0}')
create table u (doc jsonb unique, span interval unique, list numeric[] unique)
insert into u values ('1', '1 day', '{1.0}')
insert into u (doc) values ('1.0')
insert into u (span) values ('24 hours')
insert into u (list) values ('{1.00}')
select doc = '1.0', doc::text = '1.0', span::text = '24:00:00', list::text = '{1}' from u
create table v (a int check (a / 2 > 0))
alter table v alter a type numeric
insert into v values (1)
create table g (a timestamptz generated always as (now()) stored)
create index on f ((a + random()))
create index on f (a) where now() > '2020-01-01'
"""
    assert_alike(shared, twin_url, script)


def test_a_check_cannot_depend_on_the_time(conn):
    with pytest.raises(errors.InvalidObjectDefinition, match="immutable"):
        conn.execute("create table t (at timestamptz check (at < now()))")


def formula(chance, depth):
    """Each operation reads a column, so that PostgreSQL computes none of it while it plans."""
    if depth == 0:
        return chance.choice("ppqn")
    left, right = formula(chance, depth - 1), formula(chance, chance.randrange(depth))
    right = chance.choice([right, chance.choice(["1.075", "0.19", "3", "100", "0.005"])])
    return chance.choice(
        [f"({left} {sign} {right})" for sign in "++--**/%"]
        + [f"{name}({left}::numeric, 2)" for name in ("round", "trunc")]
        + [f"greatest({left}, {right})", f"sqrt({left}::numeric)", f"coalesce({left}, {right})"]
        + [f"(case when {left} > {right} then p else q * 1.1 end)"]
    )


def written(connection, row):
    """The computed amount, or the error's SQLSTATE and words."""
    try:
        return connection.execute(f"insert into t values ({row}) returning x").fetchone()[0], None
    except psycopg.Error as error:
        return error.sqlstate, error.diag.message_primary


@pytest.mark.parametrize("seed", range(3))
def test_seeded_money_agrees_to_the_cent(conn, branch, twin_url, seed):
    chance, outcomes = random.Random(seed), []
    with psycopg.connect(emptied(twin_url), autocommit=True) as real:
        for _ in range(15):
            test = f"{formula(chance, 2)} {chance.choice(['<>', '>=', '<'])} {formula(chance, 1)}"
            definition = f"""drop table if exists t; create table t (
                p numeric(8,2), q numeric(8,3), n int check (p > 50 or {test}),
                x numeric(9,2) generated always as ({formula(chance, 3)}) stored)"""
            conn.execute(definition)
            real.execute(definition)
            for _ in range(10):
                p, q = (Decimal(chance.randrange(-999, 9999)) / unit for unit in (100, 1000))
                row = f"{p}, {q}, {chance.choice([0, 1, 7, -3, 2**30, 'null'])}"
                found, words = written(conn, row)
                assert found == written(real, row)[0], (definition, row)
                outcomes.append(found)
                insert = f"insert into t values ({row}) returning x"
                if words is None:
                    [(stored,)] = branch.execute(insert).rows
                    assert found == (stored and Decimal(str(stored))), (definition, row)
                    continue
                with pytest.raises(anabranch.Error) as raised:
                    branch.execute(insert)
                assert ("CHECK" if found == "23514" else words) in str(raised.value)
    assert sum(isinstance(it, Decimal) for it in outcomes) > 40
    assert sum(isinstance(it, str) for it in outcomes) > 10


def test_a_query_finds_an_expression_through_its_index(conn):
    conn.execute("""
        create table t (email text, doc jsonb, divisor int);
        create index on t (lower(email));
        create index on t ((doc ->> 'k'));
        insert into t values ('A', '{"k": 1, "j": 2}', 0), ('É', '{"k": 2, "j": 3}', 1);
    """)
    # A scan would divide by zero.
    found = "select email from t u where 1 / divisor = 1 and "
    for test, value in (("LOWER(u.email) = %s", "é"), ("doc ->> 'k' = %s", "2")):
        assert conn.execute(found + test, [value]).fetchall() == [("É",)]
    other_key = "select email from t where doc ->> '{}' = '2'"
    assert [conn.execute(other_key.format(key)).fetchone()[0] for key in "kj"] == ["É", "A"]


def test_a_table_keeps_the_plain_spelling_that_it_has(conn, branch):
    branch.executescript("""
        create table t (a INT4, b INT4, half INT4 as (a / b) stored);
        create unique index one on t (a) where (a + b) > 0;
    """)
    upsert = "insert into t values (1, 0) on conflict (a) where a + b > 0 do nothing returning half"
    assert [conn.execute(upsert).fetchall() for _ in range(2)] == [[(None,)], []]


def test_forks_merges_and_copies_need_no_server(path, tmp_path):
    with anabranch.open(path) as db:
        main = db.branch("main")
        with main.connect(dialect="postgres") as connection:
            connection.executescript(PRICES)
            connection.execute("alter table prices add due date default current_date + 30")
            connection.commit()
    with anabranch.open(path) as db:
        main = db.branch("main")
        fork, rival = main.fork(), main.fork()
        fork.execute("update prices set net = net + 4")
        fork.execute("insert into prices (id, net, note) values (2, 8.20, 'Zoë')")
        rival.execute("insert into prices (id, note) values (3, 'ZOË')")
        main.execute("update prices set net = net + 2")
        assert len(list(fork.diff())) == 2
        due = fork.execute("select due from prices where id = 2").rows
        fork.merge(on_conflict="replay")
        wanted = [(14.2, 15.27), (8.2, 8.82)]
        assert main.execute("select net, gross from prices order by id").rows == wanted
        assert main.execute("select due from prices where id = 2").rows == due
        with pytest.raises(anabranch.MergeConflict):
            rival.merge()
        db.check()
        db.backup(tmp_path / "copy.db")
        main.export(tmp_path / "plain.sqlite")
    with closing(sqlite3.connect(tmp_path / "plain.sqlite")) as plain:
        assert plain.execute("select net, gross from prices order by id").fetchall() == wanted
        with pytest.raises(sqlite3.OperationalError, match="pg_expression"):
            plain.execute("update prices set net = 1")
    with anabranch.open(tmp_path / "copy.db") as copy, anabranch.open(tmp_path / "new.db") as new:
        new.branch("main").import_sqlite(tmp_path / "plain.sqlite")
        for db in (copy, new):
            with pytest.raises(anabranch.Error, match="UNIQUE"):
                db.branch("main").execute("insert into prices (id, note) values (4, 'Émile')")
