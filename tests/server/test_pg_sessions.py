"""Transactions, settings, cursors, and branches as databases."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
from psycopg import errors

from support import postgres

from .twins import assert_alike

SCRIPTS = {
    "failure": """
create table t (a int primary key)
begin
insert into t values (1)
insert into t values (1)
select 1
savepoint s
show timezone
commit
select * from t
insert into t values (2); select 1 / 0
insert into t values (3); commit; insert into t values (4); select 1 / 0
insert into t values (5); begin; insert into t values (6)
begin
rollback
commit
select * from t
start transaction; create table u (a int); insert into u values (1); abort
select * from u
begin
nonsense
rollback
""",
    "savepoints": """
create table t (a int primary key)
savepoint s
begin
savepoint early
insert into t values (1)
savepoint s
insert into t values (2)
savepoint s
insert into t values (2)
release s
rollback to s
release s
select * from t order by a
create table u (a int)
rollback to savepoint s
select * from t
select * from u
rollback to nowhere
rollback to early
select * from t
insert into t values (3)
savepoint late
release early
rollback to late
end
begin; savepoint a; insert into t values (4); savepoint b; release a; commit
select * from t
""",
    "modes": """
create table t (a int)
begin read only
select * from t
insert into t values (1)
rollback; begin read only; rollback and chain
show transaction_read_only
create table u (a int)
rollback
begin read only; select * from t for update
rollback
begin isolation level serializable; show transaction isolation level
savepoint s; select * from t; rollback to s; insert into t values (1)
set transaction isolation level read committed
rollback
set session characteristics as transaction read only
delete from t
truncate t
begin read write; insert into t values (2); commit
reset default_transaction_read_only
update t set a = 3
lock table t
begin; lock t in share mode; commit and chain
commit
commit and chain
""",
    "settings": """
set application_name = 'one'
begin; set application_name to two; savepoint s; set local application_name = three
show application_name
rollback to s
show application_name
rollback
show application_name
set application_name = four; select 1 / 0
begin; set local app.user_id = 7; commit
select current_setting('application_name'), current_setting('app.nothing', true)
select set_config('app.tenant', 'a', false)
show app.tenant
begin; select set_config('app.tenant', 'b', true); commit
select current_setting('app.tenant')
set statement_timeout = 120000
show statement_timeout
set statement_timeout = 'soon'
set nonsense = 1
show nonsense
set server_version = '1'
set time zone 'UTC'; set search_path = public, other; set names 'utf8'
show search_path
reset all
show statement_timeout
create temporary table scratch (a serial primary key); insert into scratch default values
select * from scratch
begin; discard all
rollback
discard all
select * from scratch
deallocate all
""",
    "cursors": """
create table t as select n from generate_series(1, 6) as n
declare c cursor for select * from t
begin
declare c scroll cursor for select * from t order by n
fetch 2 from c
fetch prior from c
move forward 2 in c
fetch relative 0 c
fetch all c
fetch backward 2 c
fetch absolute -3 c
fetch backward all c
fetch last c
declare kept cursor with hold for select * from t order by n
savepoint s; declare lost cursor for select 1; rollback to s
commit
fetch c
fetch kept
close kept
close kept
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_session_behaves_as_in_postgresql(shared, twin_url, name):
    assert_alike(shared, twin_url, SCRIPTS[name])


@pytest.fixture
def other(url, conn):
    conn.execute("create table t (id int primary key, n int); insert into t values (1, 0)")
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


def number(conn):
    return conn.execute("select n from t").fetchone()[0]


@pytest.mark.parametrize(
    "opening",
    [
        "begin; select * from t",
        "begin; select * from t for update",
        "begin isolation level serializable; savepoint s; lock t",
    ],
)
def test_concurrent_transactions_queue(url, other, opening):
    def work(_):
        with psycopg.connect(url, autocommit=True) as client:
            for _ in range(10):
                client.execute(opening)
                client.execute("update t set n = n + 1")
                client.execute("commit")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert number(other) == 40


def test_only_the_higher_levels_keep_their_snapshot(conn, other):
    conn.execute("begin")
    assert number(conn) == 0
    other.execute("update t set n = 1")
    assert number(conn) == 1
    conn.execute("commit; begin isolation level repeatable read; select 1")
    other.execute("update t set n = 2")
    assert number(conn) == 1
    with pytest.raises(errors.SerializationFailure):
        conn.execute("update t set n = n + 1")


@pytest.mark.parametrize("level", ["read committed", "serializable"])
@pytest.mark.parametrize("locking", ["select * from t for update", "select 1; lock t"])
def test_a_lock_is_held_until_the_transaction_ends_or_fails(conn, other, level, locking):
    other.execute("set lock_timeout = 20")
    conn.execute(f"begin isolation level {level}; {locking}; select 1; select * from t")
    with pytest.raises(errors.LockNotAvailable):
        other.execute("update t set n = 1")
    assert number(other) == 0
    with pytest.raises(errors.DivisionByZero):
        conn.execute("select 1 / n from t")
    assert other.execute("update t set n = 1").rowcount == 1


def test_statements_follow_the_schema_changes_of_others(conn, other):
    add = "insert into t (id, n) values (%s, %s) returning id"
    assert conn.execute(add, [2, 0], prepare=True).fetchone() == (2,)
    assert conn.execute("select * from t where id = 1").fetchall() == [(1, 0)]
    other.execute("begin; alter table t alter n type numeric(3, 1), add m text default 'x'")
    assert other.execute("select * from t where id = 1").fetchall() == [(1, 0, "x")]
    assert conn.execute("select * from t where id = 1").fetchall() == [(1, 0)]
    other.execute("commit")
    assert conn.execute("select * from t where id = 1").fetchall() == [(1, 0, "x")]
    with pytest.raises(errors.NumericValueOutOfRange):
        conn.execute(add, [3, 100], prepare=True)


def test_writers_carry_on_while_the_schema_changes(url, other):
    def work(client_number):
        with psycopg.connect(url, autocommit=True) as client:
            for turn in range(20):
                if client_number == 0:
                    client.execute(f"alter table t add c{turn} int check (c{turn} > 0)")
                client.execute("update t set n = n + %s", [1], prepare=True)
                assert number(client) > turn

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert number(other) == 80


async def test_asyncpg_prepares_again_when_a_result_changes(url, other):
    connection = await asyncpg.connect(url)
    assert tuple(await connection.fetchrow("select * from t")) == (1, 0)
    other.execute("alter table t add m int")
    assert tuple(await connection.fetchrow("select * from t")) == (1, 0, None)
    await connection.close()


def test_a_temporary_table_belongs_to_its_session(conn, other):
    conn.execute("create temp table t (mine text); insert into t values ('a')")
    assert conn.execute("select * from t").fetchall() == [("a",)]
    assert other.execute("select * from t").fetchall() == [(1, 0)]
    conn.execute("drop table t")
    assert conn.execute("select * from t").fetchall() == [(1, 0)]


def test_psycopg_has_server_side_cursors(conn):
    with conn.transaction(), conn.cursor("numbers") as cursor:
        cursor.execute("select n from generate_series(1, %s::int) as n", [250])
        assert [row[0] for row in cursor] == [*range(1, 251)]


def test_databases_are_branches(shared, branch_name, conn, other):
    with shared.open() as db:
        db.branch(branch_name).tag("before")
    conn.execute("update t set n = 1")
    conn.execute(f"create database trial template {branch_name}")
    conn.execute(f'create database early template "{branch_name}@before"')
    with psycopg.connect(shared.postgres_url("trial"), autocommit=True) as trial:
        trial.execute("insert into t values (2, 2)")
        with pytest.raises(errors.ObjectInUse):
            trial.execute("drop database trial")
    for name in ["early", f"{branch_name}@before"]:
        with psycopg.connect(shared.postgres_url(), dbname=name) as past:
            assert past.execute("select current_database(), n from t").fetchall() == [(name, 0)]
    assert conn.execute("select count(*) from t").fetchone() == (1,)
    conn.execute("select anabranch_merge('trial')")
    assert conn.execute("select count(*) from t").fetchone() == (2,)
    conn.execute("drop database trial")
    conn.execute("drop database if exists trial")
    for sql, error in [
        ("drop database trial", errors.InvalidCatalogName),
        ("create database early template main", errors.DuplicateDatabase),
        ("create database x template nowhere", errors.InvalidCatalogName),
        ("begin; create database x template main", errors.ActiveSqlTransaction),
        ("rollback; begin; select anabranch_fork('x')", errors.ActiveSqlTransaction),
    ]:
        with pytest.raises(error):
            conn.execute(sql)
    with psycopg.connect(shared.postgres_url(), dbname=f"{branch_name}@before") as past:
        with pytest.raises(errors.ReadOnlySqlTransaction):
            past.execute("delete from t")
        past.rollback()


def test_settings_come_with_the_login_and_are_reported(url):
    with psycopg.connect(
        url, application_name="a", options=r"-c app.x=1\ 2", autocommit=True
    ) as conn:
        conn.execute("set application_name = b; set app.x = 3")
        assert conn.info.parameter_status("application_name") == "b"
        conn.execute("reset all")
        assert conn.info.parameter_status("application_name") == "a"
        assert conn.execute("show app.x").fetchone() == ("1 2",)
    with pytest.raises(psycopg.OperationalError, match="DateStyle"):
        psycopg.connect(url, options="-c datestyle=german")


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("set time zone 'Asia/Tokyo'", "TimeZone"),
        ("set role x", "ROLE"),
        ("listen x", "LISTEN"),
        ("begin; lock t nowait", "nowait"),
        ("copy t from stdin where n > 0", "where"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(other, sql, named):
    with pytest.raises(errors.FeatureNotSupported, match=named):
        other.execute(sql)


def test_pgbench(url, conn):
    programs = postgres.find_programs()
    if programs is None:
        pytest.skip("PostgreSQL is not installed")

    def pgbench(*arguments):
        done = subprocess.run(
            [programs / "pgbench", *arguments, url], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    pgbench("--initialize", "--foreign-keys", "--quiet")
    for protocol in ["simple", "prepared"]:
        assert "40/40" in pgbench("-n", "-c", "4", "-t", "10", "-M", protocol)
    sums = conn.execute("""select (select sum(abalance) from pgbench_accounts),
        (select sum(bbalance) from pgbench_branches), sum(delta) from pgbench_history""")
    assert len(set(sums.fetchone())) == 1
