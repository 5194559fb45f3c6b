from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import anabranch
from support.server import run

from .reading import eventually

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SCHEMA = r"""
    create type mood as enum ('calm', 'cross');
    create table customers (
        id bigint generated always as identity primary key,
        email varchar(40) not null unique,
        mood mood default 'calm',
        joined timestamptz default now(),
        profile jsonb, tags text[], photo bytea, active boolean default true, ip inet
    );
    create table loans (
        id serial primary key,
        customer bigint not null references customers on delete cascade,
        amount numeric(12,2) check (amount > 0),
        doubled numeric(14,2) generated always as (amount * 2) stored,
        precise numeric(30,10), due date, note text
    );
    create index loans_by_note on loans (lower(note)) where amount > 5;
    create index by_profile on customers using gin (profile);
    create index near on customers using spgist (ip);
    create view big as select * from loans where amount > 100;
    create table events (day date, n int) partition by range (day);
    create table events_2026 partition of events for values from ('2026-01-01') to ('2027-01-01');
    insert into customers (email, joined, profile, tags, photo, ip) values
        ('ann@example.com', '2026-03-04 05:06:07+02',
            '{"a": 1}', '{x,"y z"}', '\x00ff', '10.0.0.1'),
        ('gone@example.com', null, null, null, null, null);
    delete from customers where id = 2;
    insert into loans (customer, amount, precise, due, note) values
        (1, 19.90, 1.5, '2026-03-04', E'tab\there\\N\nnext'),
        (1, 200, 12345678901234567890.0123456789, 'infinity', '');
    insert into events values ('2026-05-05', 1);
"""


@pytest.fixture
def source(empty_postgres_url):
    with psycopg.connect(empty_postgres_url, autocommit=True) as connection:
        connection.execute(SCHEMA)
        yield connection


def test_tables_arrive_with_their_rules_and_a_report(main, source, empty_postgres_url):
    report = main.import_postgres(empty_postgres_url)
    assert report.tables == {"customers": 1, "loans": 2, "events": 1}
    assert len(main.log()) == 2
    joined, ann = "2026-03-04 03:06:07+00:00", "ann@example.com"
    assert main.execute("select * from customers").rows == [
        (1, ann, "calm", joined, '{"a": 1}', '["x","y z"]', b"\0\xff", 1, "10.0.0.1")
    ]
    assert main.execute("select amount, doubled, precise, due, note from loans").rows == [
        (19.9, 39.8, "1.5000000000", "2026-03-04", "tab\there\\N\nnext"),
        (200, 400, "12345678901234567890.0123456789", "infinity", ""),
    ]
    for said in ["big", "customers.ip", "loans.precise", "loans.due", "near"]:
        assert any(said in note for note in report.notes), said

    for refused in [
        f"insert into customers (email) values ('{ann}')",
        "insert into customers (email) values (null)",
        "insert into loans (customer, amount) values (9, 1)",
        "insert into loans (customer, amount) values (1, -1)",
    ]:
        with pytest.raises(anabranch.ConstraintError):
            main.execute(refused)
    new = "insert into customers (email) values ('b') returning id, active, joined notnull"
    assert main.execute(new).rows == [(3, 1, 1)]
    assert main.execute("select 1 from sqlite_schema where name = 'loans_by_note'").rows
    main.execute("delete from customers")
    assert main.execute("select * from loans").rows == []


def test_enums_keep_their_order_and_sequences_go_on(main, source, empty_postgres_url):
    source.execute("""
        create schema risk; create type risk.grade as enum ('low', 'medium', 'high');
        create table ratings (name text primary key, n serial, past risk.grade[],
            grade risk.grade default 'medium' check (grade > 'low' or n = 1));
        insert into ratings (name, grade, past) values ('a', 'low', '{high}'), ('b', 'high', null);
        insert into ratings (name, n) values ('c', 9);
        create table limits (grade risk.grade primary key)""")
    assert main.import_postgres(empty_postgres_url, ["ratings"]).notes == []
    main.import_postgres(empty_postgres_url, ["limits"])
    with main.connect(dialect="postgres") as connection:
        found = connection.execute(
            "select name from ratings where grade <= 'medium' order by grade"
        )
        assert found.fetchall() == [("a",), ("c",)]
        added = connection.execute("insert into ratings (name) values ('d') returning n, grade")
        assert added.fetchall() == [(10, "medium")]


def test_all_tables_are_of_one_moment(local, source, empty_postgres_url):
    def write_meanwhile(*_):
        source.execute("insert into events values ('2026-06-06', 2)")

    report = local.main.import_postgres(empty_postgres_url, progress=write_meanwhile)
    assert report.tables["events"] == 1
    assert source.execute("select count(*) > 1 from events").fetchone() == (True,)


@pytest.mark.parametrize("table", ["events", "events_2026"])
def test_a_table_that_is_refilled_meanwhile_is_not_empty(local, source, empty_postgres_url, table):
    waiting = "select from pg_locks where not granted"
    with psycopg.connect(empty_postgres_url) as other, ThreadPoolExecutor() as pool:
        other.execute(f"truncate {table}; insert into events values ('2026-07-07', 7)")
        imported = pool.submit(local.main.import_postgres, empty_postgres_url)
        eventually(lambda: source.execute(waiting).fetchall())
        other.commit()
        imported.result()
    assert local.main.execute("select n from events").rows == [(7,)]


def test_ids_go_on_from_any_sequence(local, source, empty_postgres_url):
    source.execute("""
        create sequence free; select setval('free', 70); create sequence late start with 5000;
        create table a (id bigint primary key default nextval('free'));
        create table b (id int primary key default nextval('late'));
        create table c (id int generated always as identity (start with 300) primary key);
        create table d (id serial primary key); alter sequence d_id_seq restart with 40""")
    assert local.main.import_postgres(empty_postgres_url, list("abcd")).notes == []
    for table in "abcd":
        insert = f"insert into {table} default values returning id"
        assert local.main.execute(insert).rows == source.execute(insert).fetchall()


def test_a_failure_changes_nothing_and_shows_no_password(local, path, source, empty_postgres_url):
    main = local.main
    assert "loans" in run("import", path, empty_postgres_url, "--table", "public.loans")
    head, with_password = main.head, empty_postgres_url.replace("@", ":hunter2@")
    for url, tables, message in [
        (with_password, None, "loans.* already exists"),
        (with_password, ["nope"], 'no table "nope"'),
        (f"{with_password}_missing", None, "does not exist"),
        (f"{with_password}?sslmode=verify-full", None, "TLS"),
        (f"{with_password}?nonsense=1", None, "nonsense"),
    ]:
        with pytest.raises(anabranch.Error, match=message) as failure:
            main.import_postgres(url, tables)
        assert "hunter2" not in str(failure.value)
    assert main.head == head
