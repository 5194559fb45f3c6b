"""What tools see of the schema, beside what they see in a real PostgreSQL."""

import re

import psycopg
import pytest
import sqlalchemy as sa
from psycopg.types import TypeInfo

import anabranch

from .clients import new_branch, psql
from .twins import emptied, outcome

SCHEMA = """
create table owners (id serial primary key, name varchar(20) not null unique default 'x',
    born date, rich boolean default false, worth numeric(8, 2), tags text[],
    seen timestamptz(3) default now());
create table "Pets" (id bigint generated always as identity primary key, kind char(3), legs int2,
    owner int references owners on delete cascade deferrable initially deferred,
    data jsonb, unique (kind, legs), constraint walks check (legs > 0));
create index by_owner on "Pets" (owner, legs desc);
create unique index on owners (born) where rich;
create index sums on "Pets" (abs(legs), (legs + owner));
create view names as select id, name from owners;
"""


@pytest.fixture(scope="module")
def both(shared, twin_url):
    urls = shared.postgres_url(new_branch(shared)), emptied(twin_url)
    for url in urls:
        with psycopg.connect(url) as conn:
            conn.execute(SCHEMA)
    return urls


def loosely(thing):
    """Without the owner's name, and the parentheses that each side puts in an expression."""
    return re.sub(r"[()]|\b(admin|postgres)\b| +|-{2,}", "", str(thing))


@pytest.mark.parametrize(
    "command",
    [
        r"\dt",
        r"\d",
        r"\di",
        r"\dv",
        r"\dn",
        r"\df",
        r"\d owners",
        r'\d+ "Pets"',
        r"\d names",
        r"\d by_owner",
    ],
)
def test_psql_describes(both, command):
    ours, theirs = (
        psql(url, "-P", "tuples_only=off", "-P", "format=aligned", "-c", command) for url in both
    )
    assert (loosely(ours.stdout), ours.stderr) == (loosely(theirs.stdout), "")


def test_psql_lists_branches_and_what_was_made_embedded(shared, branch_name, url):
    with anabranch.open(shared.path) as db:
        db.branch(branch_name).executescript("""
            create table t (id integer primary key, anything, at datetime);
            create trigger nothing_much after insert on t begin select 1; end;
            create virtual table notes using fts5(body);""")

    def first_fields(command):
        done = psql(url, "-c", command)
        assert done.stderr == ""
        return [line.split("|")[:2] for line in done.stdout.splitlines()]

    assert {"main", branch_name} <= {name for name, _ in first_fields(r"\l")}
    assert first_fields(r"\dt+") == [["public", "notes"], ["public", "t"]]
    assert first_fields(r"\d notes") == [["body", "text"]]
    assert first_fields(r"\d t") == [
        ["id", "bigint"],
        ["anything", "text"],
        ["at", "timestamp without time zone"],
    ]
    assert first_fields(r"\du") == [["admin", "Create DB"]]


@pytest.mark.parametrize(
    "query",
    [
        "table_name, table_type from information_schema.tables where table_schema = 'public'",
        """table_name, column_name, ordinal_position, column_default, is_nullable,
            data_type, udt_name, character_maximum_length, numeric_precision, numeric_scale,
            datetime_precision, is_identity
            from information_schema.columns where table_schema = 'public'""",
        """constraint_name, column_name, constraint_type, position_in_unique_constraint
            from information_schema.table_constraints
            join information_schema.key_column_usage k using (constraint_name)
            where k.table_schema = 'public'""",
        """constraint_name, table_name, column_name from information_schema.constraint_column_usage
            where table_schema = 'public'""",
        "unique_constraint_name, delete_rule from information_schema.referential_constraints",
        "tablename, hasindexes from pg_tables where schemaname = 'public'",
        "indexname, indexdef from pg_indexes where schemaname = 'public'",
        """conname, contype, conkey, confkey from pg_constraint
            where conrelid = '"Pets"'::regclass""",
        "to_regclass('owners')::text, to_regclass('nope'), pg_get_serial_sequence('owners', 'id')",
        "'nope'::regclass, 1",
    ],
    ids=range(10),
)
def test_the_catalog_answers_queries(both, query):
    with psycopg.connect(both[0]) as ours, psycopg.connect(both[1]) as real:
        sql = f"select {query} order by 1, 2"
        assert loosely(outcome(ours, sql)) == loosely(outcome(real, sql))


def test_psycopg_looks_up_types(conn):
    found = TypeInfo.fetch(conn, "timestamptz")
    assert (found.oid, found.array_oid, found.regtype) == (1184, 1185, "timestamp with time zone")
    assert TypeInfo.fetch(conn, "hstore") is None


def test_sqlalchemy_reflects(both):
    def reflect(url):
        engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        inspector = sa.inspect(engine)
        found = {"names": (sorted(inspector.get_table_names()), inspector.get_view_names())}
        for part in [
            "columns",
            "pk_constraint",
            "foreign_keys",
            "indexes",
            "unique_constraints",
            "check_constraints",
        ]:
            of_tables = getattr(inspector, f"get_multi_{part}")(kind=sa.engine.ObjectKind.ANY)
            found[part] = loosely(sorted(of_tables.items()))
        engine.dispose()
        return found

    assert reflect(both[0]) == reflect(both[1])
