"""The protocol's own rules, message by message."""

import random
import struct

import pytest

from .clients import (
    SYNC,
    Wire,
    bind,
    execute,
    message,
    new_branch,
    parse,
    shared_server,
)

FIVE = "select * from (values (1), (2), (3), (4), (5)) as v"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from shared_server(tmp_path_factory, "--max-message", "1MiB")


@pytest.fixture
def wire(shared):
    with Wire(shared).log_in(new_branch(shared)) as connected:
        yield connected


def test_encryption_is_declined_and_the_login_goes_on(shared):
    with Wire(shared) as wire:
        for code in (5680, 5679):
            assert wire.send(message("", 1234, code)).input.read(1) == b"N"
        assert wire.log_in().query("select 1") == "T D C Z"


def test_a_newer_protocol_is_negotiated_down(shared):
    with Wire(shared) as wire:
        wire.start("main", 2, "_pq_.new", "on")
        assert wire.receive() == ("v", struct.pack("!hhi", 3, 0, 1) + b"_pq_.new\0")
        assert wire.until("R") == "R"
        assert wire.prove() == "R R K Z"


def test_empty_queries(wire):
    assert wire.query(" ; -- nothing") == "I Z"
    assert (
        wire.send(parse(""), bind(), message("D", b"P", ""), execute(), SYNC).until() == "1 2 n I Z"
    )


def test_a_script_is_one_transaction_and_stops_at_its_first_error(wire):
    wire.query("create table t (a int primary key)")
    script = "insert into t values (1); insert into t values (1); insert into t values (2)"
    assert wire.query(script) == "C ERROR:23505 Z"
    assert wire.query("select * from t") == "T C Z"


def test_an_error_skips_to_sync_and_undoes_the_pipeline(wire):
    wire.query("create table t (a int primary key)")
    insert = parse("insert into t values (1)") + bind() + execute()
    wire.send(insert, insert, insert, message("Q", "select 1"), SYNC)
    assert wire.until() == "1 2 C 1 2 ERROR:23505 Z"
    assert wire.query("select * from t") == "T C Z"
    assert wire.send(insert, SYNC).until() == "1 2 C Z"


def test_a_commit_that_fails_is_not_called_complete(wire):
    wire.query("create table p (id int primary key)")
    wire.query("create table c (p int references p (id) deferrable initially deferred)")
    assert wire.query("select 1; insert into c values (1)") == "T D C ERROR:23503 Z"
    assert wire.body == b"I"


def test_portals_are_fetched_in_turns(wire):
    wire.query("begin")
    wire.send(parse(FIVE, "s"), bind("s", "a"), bind("s", "b"), execute("a", 2), SYNC)
    assert wire.until() == "1 2 2 D D s Z"
    assert wire.query("select 9") == "T D C Z"
    wire.send(execute("b", 1), execute("a", 2), execute("a", 2), execute("a"), execute("b"), SYNC)
    assert wire.until() == "D s D D s D C C D D D D C Z"
    assert "".join(wire.rows) == "12913452345"
    assert wire.tags[-3:] == ["SELECT 1", "SELECT 0", "SELECT 4"]
    wire.query("commit")
    assert wire.send(execute("a"), SYNC).until() == "ERROR:34000 Z"


def test_a_write_runs_once_however_its_rows_are_fetched(wire):
    wire.query("create table t (a int)")
    wire.send(parse("insert into t values (1), (2), (3) returning a"), bind())
    assert wire.send(execute(limit=1), execute(), SYNC).until() == "1 2 D s D D C Z"
    assert wire.send(bind(), execute(limit=1), SYNC).until() == "2 D s Z"
    wire.query("select count(*) from t")
    assert wire.rows[-1] == "6"


def test_the_rows_that_wait_in_a_portal_are_bounded(wire):
    rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < {}) "
    wire.send(parse(rows.format(30_000) + "select i from n"), bind(), execute(limit=1))
    wire.send(execute(), SYNC).until()
    assert wire.rows == [str(n + 1) for n in range(30_000)]
    wire.send(parse(rows.format(10**9) + "select i from n"), bind(), execute(limit=1))
    assert wire.send(execute(), SYNC).until() == "1 2 D ERROR:54000 Z"
    assert "--max-message" in wire.errors[-1]


@pytest.mark.parametrize(
    ("messages", "code"),
    [
        (bind("nope"), "26000"),
        (message("D", b"S", "nope"), "26000"),
        (execute("nope"), "34000"),
        (parse("select 1", "s") * 2, "42P05"),
        (parse("select 1") + bind("", "p") * 2, "42P03"),
        (parse("select 1", "s") + message("C", b"S", "s") + bind("s"), "26000"),
        (parse("select 1", "s") + message("Q", "deallocate s") + bind("s"), "26000"),
        (parse("select 1; select 2"), "42601"),
        (parse("select $1::int") + bind(), "08P01"),
        (parse("select 1") + message("B", "", "", 0, 0, 2, 0, 0), "08P01"),
        (parse("select 1") + message("B", "", "", 0, 0, 1, 7), "22023"),
        (parse("select $1::int") + message("B", "", "", 1, 1, 1, 0, 1, b"x", 0), "22P03"),
        (parse("select $1::text") + message("B", "", "", 0, 1, 0, 1, b"\xff", 0), "22021"),
        (message("P", "", "select $1", 1, 0, 869), "0A000"),
        (message("P", "", b"select '\xf0\x9f\x92'\0", 0), "22021"),
        (parse("select 1") + b"".join(bind("", f"p{n}") for n in range(101)), "54000"),
        (parse("create table u (a int)") + bind() + execute() * 2, "55000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_an_error_and_the_connection_goes_on(wire, messages, code):
    wire.send(messages, SYNC)
    assert f"ERROR:{code}" in wire.until("E")
    assert wire.until() == "Z"
    assert wire.query("select 1") == "T D C Z"


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (message("?"), "08P01"),
        (b"Q\0\0\0\3", "08P01"),
        (b"Q\xff\xff\xff\xff", "54000"),
        (message("Q", "select '" + "x" * 2**21 + "'"), "54000"),
        (message("Q", b"select 1"), "08P01"),
        (message("Q", "select 1", b"more"), "08P01"),
        (message("P", "", "select 1", 500), "08P01"),
        (message("B", "", "", 0, 1, struct.pack("!i", 2**31 - 1)), "08P01"),
        (message("D", b"?", ""), "08P01"),
        (message("E", ""), "08P01"),
        (message("p", "again"), "08P01"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message_ends_the_connection_and_its_transaction(shared, data, code):
    branch = new_branch(shared)
    with Wire(shared).log_in(branch) as wire, Wire(shared).log_in(branch) as other:
        wire.query("begin; create table t (a int)")
        assert wire.send(data).until() == f"FATAL:{code}"
        assert other.query("create table t (a int)") == "C Z"


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "FATAL:54000"),
        (b"\0\0\0\0", "FATAL:08P01"),
        (message("", 3), "FATAL:08P01"),
        (message("", 2, 0, "user", "admin", ""), "FATAL:0A000"),
        (message("", 3, 0, "user", b"admin"), "FATAL:08P01"),
        (message("", 3, 0, ""), "FATAL:28000"),
        (message("", 3, 0, "user", "admin", "replication", "true", ""), "FATAL:0A000"),
        (message("", 3, 0, "user", "admin", "") + message("Q", "select 1"), "R FATAL:08P01"),
        (message("", 3, 0, "user", "admin", "") + message("p", "password"), "R FATAL:08P01"),
        (message("", 3, 0, "user", "admin", "") + message("p", "x" * 20_000), "R FATAL:54000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_login_is_refused(shared, data, answer):
    with Wire(shared) as wire:
        assert wire.send(data).until() == answer


def test_damaged_messages_get_an_answer(shared):
    rng, types = random.Random(0), [16, 21, 700, 1007, 1082, 1083, 1184, 1186, 1700, 2950, 3802]
    for _ in range(150):
        value = bytes(rng.choices([0, 0, 0, 1, 23, 127, 255], k=rng.choice([1, 4, 8, 10, 16, 28])))
        messages = [
            message("P", "s", "select $1", 1, 0, rng.choice(types)),
            message("B", "p", "s", 1, 1, 1, 0, len(value), value, 1, 1),
            message("D", b"P", "p"),
            execute("p", 1),
        ]
        # The heads stay whole, since the server would wait for a longer message.
        damaged = bytearray(messages[index := rng.randrange(4)])
        damaged[rng.randrange(5, len(damaged))] = rng.choice([0, 1, 128, 255])
        messages[index] = damaged if rng.random() < 0.5 else messages[index]
        with Wire(shared).log_in() as wire:
            answer = wire.send(*messages, SYNC).until()
        assert answer.endswith(("Z", "FATAL:08P01")), messages
        assert "XX000" not in answer


def test_copy_data_may_be_cut_anywhere(wire):
    wire.query("create table t (a text, b int)")
    assert wire.send(message("Q", "copy t from stdin (format csv)")).until("G") == "G"
    data = '"é\r\n""x""",1\r\n,2\r\n'.encode()
    wire.send(*(message("d", bytes([byte])) for byte in data), message("H"), SYNC, message("c"))
    assert wire.until() == "C Z"
    wire.query("select a from t where b = 1")
    assert (wire.tags[-2], wire.rows) == ("COPY 2", ['é\r\n"x"'])


def test_a_failed_copy_leaves_nothing_and_its_rest_is_dropped(wire):
    wire.query("create table t (a text)")
    copy, row = message("Q", "copy t from stdin"), message("d", b"a\n")
    assert wire.send(copy, row, message("f", "no more")).until() == "G ERROR:57014 Z"
    wire.send(copy, row, message("d", b"x" * 700_000) * 2, row, message("c"))
    assert wire.until() == "G ERROR:54000 Z"
    assert wire.query("select * from t") == "T C Z"
    assert wire.send(copy, row, message("Q", "select 1")).until() == "G FATAL:08P01"
