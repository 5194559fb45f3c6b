"""Restoring a plain dump of a real PostgreSQL through psql."""

from pathlib import Path

import psycopg
import pytest

from ..clients import PATIENCE_SECONDS, psql
from ..twins import empty_database, outcome
from .running import output_of

#: Each with its number of rows, or its SQLSTATE.
PROBES = [
    ("select * from borrowers order by id", 2),
    ("select * from loans order by status", 3),
    ("select * from payments order by line", 2),
    ("select * from audit.events order by id", 2),
    ("select * from balances order by name", 2),
    ("select * from audit.alarms", 1),
    ("select obj_description('loans'::regclass), col_description('loans'::regclass, 4)", 1),
    ("select obj_description('balances'::regclass), obj_description('by_amount'::regclass)", 1),
    ("select indexname from pg_indexes where schemaname in ('public', 'audit') order by 1", 8),
    ("insert into borrowers (name) values ('Cy') returning id, active, profile", 1),
    ("insert into loans (borrower, amount) values (4, 1.005), (4, 2) returning *", 2),
    ("insert into payments (loan, due) values (1030, '2026-05-01') returning *", 1),
    ("insert into audit.events (loan) values (1030) returning id, level", 1),
    ("select nextval('receipts')", 1),
    ("insert into borrowers (name, email) values ('Di', 'ANN@example.com')", "23505"),
    ("insert into loans (borrower, amount) values (1, 0)", "23514"),
    ("insert into loans (borrower, amount, grade) values (1, 1, 'D')", "23514"),
    ("insert into loans (borrower, amount) values (99, 1)", "23503"),
    ("insert into loans (borrower, amount, status) values (1, 1, 'lost')", "22P02"),
    ("insert into loans (id, borrower, amount) values (1, 1, 1)", "428C9"),
    ("delete from borrowers where id = 2 returning name", 1),
    ("select id, loan from audit.events order by id", 3),
    ("select * from balances order by name", 2),
]


@pytest.fixture
def source_url(postgres_url):
    with empty_database(postgres_url, "dumped") as url:
        yield url


@pytest.mark.parametrize("flags", [[], ["--no-owner", "--column-inserts"]], ids=["copy", "inserts"])
def test_a_restored_dump_behaves_as_its_source(url, conn, source_url, postgres_programs, flags):
    with psycopg.connect(source_url, autocommit=True) as source:
        source.execute(Path(__file__).with_name("lending.sql").read_text())
        dump = output_of(postgres_programs / "pg_dump", *flags, source_url, url=source_url)
        done = psql(url, "-v", "ON_ERROR_STOP=1", input=dump, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr

        for sql, expected in PROBES:
            wanted = outcome(source, sql)
            result = wanted[0]
            assert (result if isinstance(result, str) else len(result[1])) == expected, sql
            assert outcome(conn, sql) == wanted, sql
