"""No client can take down a server with 1 GiB, or hold it past a timeout."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

import anabranch
from support.machine import capped
from support.server import Server

from .clients import ENDLESS, api, eventually, failure, ok

pytestmark = pytest.mark.linux_only("a limit on a process's memory")

BIG = "zeroblob(250000000)"
SQL = "/v1/branches/main/sql"
STRICT = "--statement-disk", "24MiB", "--total-memory", "160MiB"
TOO_LARGE = [
    f"select {BIG}",
    f"select {BIG}, {BIG}, {BIG}",
    "select randomblob(200000000)",
    ENDLESS + "select json_group_array(printf('%.1000000c', 'x')), group_concat(i) from n",
]
SERIES = "from generate_series(1, 2000) i"
TOO_LARGE_IN_POSTGRES = [
    f"select array_agg(repeat('x', 1000000) || i) {SERIES}",
    f"select string_agg(repeat('x', 1000000), ',') {SERIES}",
    f"select jsonb_agg(repeat(chr(1), 1000000)) {SERIES}",
    "select repeat('x', 250000000)",
    "select repeat('x', 90000000), repeat('y', 90000000), repeat('z', 90000000)",
    "select string_to_array(repeat('x', 20000000), null)",
    "select ('[' || repeat('1,', 10000000) || '1]')::jsonb",
    "select ('{' || repeat('1,', 10000000) || '1}')::int[]",
    f"select concat_ws(repeat('x', 10000000){', 1' * 200})",
    pytest.param("select 1 in (1" + ",1" * 1_000_000 + ")", id="many tokens"),
    pytest.param("select 1;" * 1_000_000, id="many statements"),
]
TEXT = "repeat('a', 5000000)"
NUMBERS = "(select array_agg(i * {}) from generate_series(1, 60000) i)"
SLOW_IN_POSTGRES = [
    f"{TEXT} like '%' || repeat('a', 900) || 'b'",
    f"btrim({TEXT}, repeat('b', 1000000) || 'a')",
    f"regexp_replace({TEXT}, '.*b|a', '', 'g')",
    f"regexp_split_to_array({TEXT}, '.*b|a')",
    f"{NUMBERS.format(1)} && {NUMBERS.format(-1)}",
    f"to_jsonb({NUMBERS.format(1)}) @> to_jsonb({NUMBERS.format(1)})",
]


def capped_server(path, *flags):
    with Server(path, *flags, prepare=capped()) as server:
        yield server
        assert server.process.poll() is None
    assert "panicked" not in server.log()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    yield from capped_server(tmp_path_factory.mktemp("server") / "small.db")


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    yield from capped_server(tmp_path_factory.mktemp("server") / "strict.db", *STRICT)


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    flags = [*STRICT, "--statement-timeout", "1s"]
    yield from capped_server(tmp_path_factory.mktemp("server") / "timed.db", *flags)


def connect(server):
    return psycopg.connect(server.postgres_url(), autocommit=True)


@pytest.mark.parametrize("sql", TOO_LARGE)
def test_a_statement_over_its_memory_is_refused(small, sql):
    with small.open() as db, api(small) as client:
        with pytest.raises(anabranch.LimitExceeded):
            db.main.execute(sql)
        with pytest.raises(anabranch.LimitExceeded):
            db.main.executescript(f"{sql};{sql}")
        assert failure(client.post(SQL, json={"sql": sql})) == (422, "limit_exceeded")
        call = {"name": "query", "arguments": {"sql": sql}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        accept = {"Accept": "application/json, text/event-stream"}
        assert "--statement-memory" in client.post("/mcp", json=request, headers=accept).text
        assert db.main.execute("select 1").rows == [(1,)]


def test_results_and_bodies_count(small):
    with api(small) as client:
        script = {"script": "select printf('%.10000000c', 'x');" * 100}
        response = client.post("/v1/branches/main/batch", json=script)
        assert failure(response) == (422, "limit_exceeded")
        body = '{"sql": "select 1", "params": [1' + ",1" * 8_000_000 + "]}"
        assert failure(client.post(SQL, content=body)) == (413, "limit_exceeded")
    with small.open() as db:
        with pytest.raises(anabranch.LimitExceeded):
            db.main.execute("select length(?)", [bytes(250_000_000)])
        data = random.randbytes(3_000_000)
        assert db.main.execute("select ?", [data]).rows == [(data,)]


@pytest.mark.parametrize("sql", TOO_LARGE_IN_POSTGRES)
def test_so_is_one_in_postgres(small, sql):
    with connect(small) as connection:
        with pytest.raises(psycopg.errors.ProgramLimitExceeded):
            connection.execute(sql)
        assert connection.execute("select 1").fetchall() == [(1,)]


def test_so_is_a_row_of_a_copy(small):
    def copy_out(connection):
        with connection.cursor().copy("copy (select repeat('x', 100000000)) to stdout") as copy:
            list(copy)

    def copy_in(connection):
        connection.execute("create table lines (a text)")
        with connection.cursor().copy("copy lines from stdin") as copy:
            for _ in range(100):
                copy.write(b"x" * 1_000_000)

    for call in (copy_out, copy_in):
        with connect(small) as connection, pytest.raises(psycopg.errors.ProgramLimitExceeded):
            call(connection)


def test_many_large_statements_at_once_leave_room_for_small_ones(small):
    def large(own):
        try:
            return len(own.main.execute("select zeroblob(30000000)").rows[0][0])
        except anabranch.LimitExceeded:
            return None

    with ExitStack() as stack, ThreadPoolExecutor(12) as pool:
        # At the peak, the cap on its address space may leave no room for a new connection's stack.
        db, *others = (stack.enter_context(small.open()) for _ in range(13))
        calls = [pool.submit(large, own) for own in 2 * others]
        while not all(call.done() for call in calls):
            assert db.main.execute("select 1").rows == [(1,)]
    assert {call.result() for call in calls} <= {30_000_000, None}
    with small.open() as db:
        assert eventually(lambda: large(db)) == 30_000_000


def test_what_clients_keep_counts_until_they_let_go(strict):
    declare = (
        "declare c cursor with hold for select repeat('x', 1000000) from generate_series(1, 45)"
    )
    with connect(strict) as first, connect(strict) as second:
        first.execute(declare)
        with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="--total-memory"):
            second.execute(declare)
        assert second.execute("select 1").fetchall() == [(1,)]
        first.execute("close c")
        second.execute(declare)


def test_a_transaction_that_ran_out_of_memory_never_commits_in_part(small):
    steps = "select repeat('x', 1000) union all select a || a from n"
    doubling = f"with recursive n(a) as ({steps}) select count(*) from n, halves"
    with connect(small) as connection:
        connection.execute("create table halves (a int)")
        connection.execute("begin; insert into halves values (1); savepoint s")
        with pytest.raises(psycopg.errors.ProgramLimitExceeded):
            connection.execute(doubling)
        with pytest.raises(psycopg.errors.TransactionRollback, match="lost"):
            connection.execute("rollback to s")
        connection.execute("commit")
        assert connection.execute("select count(*) from halves").fetchall() == [(0,)]


def test_temporary_disk_is_limited(strict):
    fill = "with recursive n(b) as (select 1 union all select zeroblob(99999) from n) "
    with api(strict) as client:
        response = client.post(SQL, json={"sql": fill + "select b from n order by b"})
        assert "--statement-disk" in response.json()["message"]
        assert ok(client.post(SQL, json={"sql": "select 1"}))["rows"] == [[1]]


@pytest.mark.parametrize("call", SLOW_IN_POSTGRES)
def test_one_call_of_a_function_ends_at_the_timeout(timed, call):
    with connect(timed) as connection, pytest.raises(psycopg.errors.QueryCanceled):
        connection.execute(f"select {call}")


def test_so_does_one_in_sqlites_dialect(timed):
    with timed.open() as db, pytest.raises(anabranch.LimitExceeded, match="statement timeout"):
        db.main.execute("select ? like ?", ["a" * 10_000_000, "%" + "a" * 40_000 + "b"])


def test_a_search_that_is_supervised_finds_the_same(small):
    """The long alternative never matches, but makes the search a supervised one."""
    padding, never = "." * 60_000, "|z{255}y{255}x{255}w{255}"
    text = f"{padding}ab 12-é34 aab\nb{padding}"
    calls = ["regexp_replace(%s, %s, '<\\1\\&>', 'gn')", "regexp_match(%s, %s)", "%s ~ %s"]
    with connect(small) as connection:
        for pattern in ["a+b", r"(\d+)-(é)?", r"\yab\y", "^b", r"\.$", "q", "a|ab"]:
            for call in calls:
                plain, long = (
                    connection.execute(f"select {call}", [text, it]).fetchall()
                    for it in (pattern, pattern + never)
                )
                assert plain == long, (pattern, call)
