"""Real clients: psql, psycopg, asyncpg and node-postgres."""

import asyncio
import os
import shutil
import subprocess
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import asyncpg
import psycopg
import pytest
from psycopg import errors

from support.clients import NODE_CLIENT
from support.server import run

from .clients import RUNAWAY, psql

NUMBERS = [
    "0",
    "0.00",
    "1",
    "-1.5",
    "10000",
    "0.0001",
    "-0.00001234",
    "123456789.123456789",
    "1e20",
]
VALUES = {
    "bool": [True, False],
    "int2": [-(2**15), 7],
    "int4": [2**31 - 1, -1],
    "int8": [-(2**63), 2**63 - 1],
    "float4": [1.5, float("-inf")],
    "float8": [0.1, 1e300, float("inf")],
    "numeric": [*map(Decimal, NUMBERS)],
    "text": ["", "naïve ✓ 'x' \\ \t\n"],
    "varchar": ["a"],
    "bytea": [b"", bytes(range(256))],
    "uuid": [UUID("12345678-90ab-cdef-1234-567890abcdef")],
    "date": [date(1, 1, 2), date(1999, 12, 31), date(9999, 12, 30)],
    "time": [time(0), time(23, 59, 59, 999_999)],
    "timestamp": [datetime(1969, 7, 20, 20, 17, 40, 1), datetime(2026, 3, 1)],
    "timestamptz": [datetime(2026, 3, 1, 9, 30, 0, 250_000, UTC)],
    "interval": [timedelta(0), timedelta(days=-3, seconds=5, microseconds=7)],
    "int4[]": [[], [1, None, 3]],
    "text[]": [["a,b", "NULL", None, '"']],
    "numeric[]": [[Decimal("1.5")]],
    "bytea[]": [[b"\0\xff"]],
}


def test_psql_runs_a_script(url):
    script = r"""
        create table t (id serial primary key, name text);
        copy t (name) from stdin;
Ann
\N
\.
        select * from t order by id;
        select nope;
        \copy t to stdout csv header
    """
    done = psql(url, input=script)
    lines = ["CREATE TABLE", "COPY 2", "1|Ann", "2|", "id,name", "1,Ann", "2,"]
    assert done.stdout.splitlines() == lines
    assert "nope" in done.stderr


def test_a_login_needs_a_live_token_its_role_and_a_branch(shared):
    url, spare = shared.postgres_url(), run("token", shared.path, "create")
    with psycopg.connect(url, password=spare, autocommit=True) as open_connection:
        run("token", shared.path, "revoke", spare)
        for wrong in [{"password": "guess"}, {"password": spare}, {"user": shared.token}]:
            with pytest.raises(psycopg.OperationalError, match="authentication failed") as refused:
                psycopg.connect(url, **wrong)
            assert "anb_" not in str(refused.value)
        with pytest.raises(errors.InsufficientPrivilege):  # noqa: PT012
            for _ in range(100_000):
                open_connection.execute("select 1")
    with pytest.raises(psycopg.OperationalError, match="nowhere"):
        psycopg.connect(url, dbname="nowhere")


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_gets_back_what_it_sends(conn, placeholder, binary):
    for kind, values in VALUES.items():
        for value in [*values, None]:
            found = conn.execute(f"select {placeholder}::{kind}", [value], binary=binary)
            assert found.fetchone() == (value,), kind


def test_the_binary_formats_are_those_of_postgresql(conn, postgres_url):
    literals = [f"'{number}'::numeric" for number in NUMBERS] + [
        '\'{"b": [1], "a": null}\'::jsonb',
        "'{\"b\":1}'::json",
        "'1 year 2 days -00:00:03'::interval",
        "'1999-12-31'::date",
        "'NaN'::float8",
        "'{}'::int8[]",
        "'{a,NULL}'::text[]",
    ]
    with psycopg.connect(postgres_url) as real:
        for literal in literals:
            results = (it.execute(f"select {literal}", binary=True).pgresult for it in (conn, real))
            ours, theirs = ((it.ftype(0), it.get_value(0, 0)) for it in results)
            assert ours == theirs, literal


def test_a_count_of_no_rows_is_a_binary_zero(conn):
    conn.execute("create table t (c text)")
    found = conn.execute("select count(*) from t where c = %s", ["x"], binary=True)
    assert found.pgresult.get_value(0, 0) == bytes(8)
    assert found.fetchall() == [(0,)]


def test_psycopg_pipelines_and_prepares(conn):
    conn.execute("create table t (a int primary key)")
    with conn.pipeline():
        conn.cursor().executemany("insert into t values (%s)", [[n] for n in range(300)])
        count = conn.execute("select count(*) from t", prepare=True)
    assert count.fetchone() == (300,)
    with pytest.raises(errors.UniqueViolation):
        conn.cursor().executemany("insert into t values (%s)", [[300], [0], [301]])
    assert conn.execute("select count(*) from t", prepare=True).fetchone() == (300,)
    assert sum(row[0] for row in conn.cursor().stream("select a from t")) == sum(range(300))


def test_psycopg_sees_a_failed_transaction(conn):
    conn.execute("begin")
    with pytest.raises(errors.UndefinedTable):
        conn.execute("select * from nope")
    assert conn.info.transaction_status.name == "INERROR"
    with pytest.raises(errors.InFailedSqlTransaction):
        conn.execute("select %s", [1])
    conn.execute("rollback")
    assert conn.info.transaction_status.name == "IDLE"


def test_psycopg_cancels(conn):
    stopped = threading.Event()

    def keep_cancelling():
        while not stopped.wait(0.02):
            conn.cancel_safe()

    canceller = threading.Thread(target=keep_cancelling)
    canceller.start()
    try:
        with pytest.raises(errors.QueryCanceled, match="user request"):
            conn.execute(RUNAWAY)
    finally:
        stopped.set()
        canceller.join()
    assert conn.execute("select 1").fetchone() == (1,)


async def test_asyncpg_gets_back_what_it_sends(url):
    connection = await asyncpg.connect(url)
    for kind, values in VALUES.items():
        for value in [*values, None]:
            assert await connection.fetchval(f"select $1::{kind}", value) == value, kind
    await connection.close()


async def test_asyncpg_pools_cursors_copies_and_timeouts(url):
    async with asyncpg.create_pool(url, min_size=1, max_size=3) as pool:
        await pool.execute("create table t (id int primary key, name text)")
        await pool.executemany("insert into t values ($1, $2)", [(n, "a") for n in range(100)])
        records = [(n, None) for n in range(100, 250)]
        assert await pool.copy_records_to_table("t", records=records) == "COPY 150"
        with pytest.raises(asyncpg.UniqueViolationError):
            await pool.executemany("insert into t values ($1, $2)", [(999, "a"), (0, "a")])
        async with pool.acquire() as connection, connection.transaction():
            cursor = connection.cursor("select id from t where id >= $1 order by id", 0, prefetch=7)
            assert [row["id"] async for row in cursor] == [*range(250)]
        with pytest.raises(TimeoutError):
            await pool.fetchval(RUNAWAY, timeout=1)
        reads = (pool.fetchrow("select * from t order by id desc") for _ in range(6))
        assert {tuple(row) for row in await asyncio.gather(*reads)} == {(249, None)}


def test_node_postgres(url):
    if not shutil.which("node") or not (NODE_CLIENT / "node_modules").exists():
        pytest.skip("node-postgres is not installed: make node")
    done = subprocess.run(
        ["node", NODE_CLIENT / "client.js"],
        env={**os.environ, "DATABASE_URL": url},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.stdout, done.stderr) == ("done\n", "")
