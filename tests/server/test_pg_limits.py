"""Each limit gives a clear error, frees the client's locks, and leaves others served."""

import select

import psycopg
import pytest

from .clients import (
    ENDLESS,
    PATIENCE_SECONDS,
    RUNAWAY,
    SYNC,
    Wire,
    bind,
    endings,
    eventually,
    execute,
    message,
    parse,
)

WRITE = "insert into t values (1)"


def holding_the_lock(server):
    wire = Wire(server).log_in()
    assert wire.query("create table if not exists t (a int unique)").endswith("C Z")
    assert wire.query(f"begin; {WRITE}") == "C C Z"
    return wire


def assert_rolled_back_and_free(server):
    with psycopg.connect(server.postgres_url(), autocommit=True) as other:
        assert other.execute("delete from t").rowcount == 0


def has_answered(wire, seconds):
    return bool(select.select([wire.socket], [], [], seconds)[0])


def cancel(server, key):
    with Wire(server) as second:
        assert second.send(message("", 1234, 5678, key)).until() == ""


def test_a_full_server_refuses_logins_but_takes_a_cancel(serve):
    server = serve("--max-connections", 1)
    with Wire(server).log_in() as first:
        with Wire(server) as second:
            assert second.start().until() == "FATAL:53300"
            assert "--max-connections" in second.errors[0]
        first.send(message("Q", RUNAWAY))
        cancel(server, bytes(8))
        cancel(server, first.key[:4] + bytes(4))
        assert not has_answered(first, 0.1)
        eventually(lambda: cancel(server, first.key) or has_answered(first, 0.1))
        assert first.until() == "T ERROR:57014 Z"
        cancel(server, first.key)
        assert first.query("select 1") == "T D C Z"

    def is_admitted():
        with Wire(server) as third:
            return third.start().until("R") == "R"

    eventually(is_admitted)


def test_a_runaway_statement_is_stopped(serve):
    server = serve("--statement-timeout", "2s")
    with holding_the_lock(server) as wire:
        assert wire.query(RUNAWAY) == "T ERROR:57014 Z"
        assert "--statement-timeout" in wire.errors[0]
        assert wire.query("rollback") == "C Z"
        wire.send(parse(ENDLESS + "insert into t select i from n where i < 0"), bind(), execute())
        assert wire.send(SYNC).until() == "1 2 ERROR:57014 Z"
        assert_rolled_back_and_free(server)


def test_a_session_can_set_a_shorter_timeout(server):
    with Wire(server).log_in() as wire:
        assert wire.query(f"set statement_timeout = 50; {RUNAWAY}") == "C T ERROR:57014 Z"
        assert "statement_timeout" in wire.errors[0]


def test_a_slow_reader_is_dropped(serve):
    server = serve("--write-timeout", "200ms")
    with holding_the_lock(server) as wire:
        wire.send(message("Q", ENDLESS + f"select '{'x' * 5000}' from n"))
        assert eventually(lambda: endings(server)) == ["write-timeout"]
        assert_rolled_back_and_free(server)


def test_an_endless_result_is_streamed(server):
    with Wire(server).log_in() as wire:
        assert wire.send(message("Q", ENDLESS + "select i from n")).until("D") == "T D"


@pytest.mark.parametrize(
    "last_words",
    [b"", b"Q\0\0\1\0sel", message("Q", RUNAWAY), message("Q", "copy t from stdin")],
    ids=["idle", "in a message", "in a statement", "in a copy"],
)
def test_a_client_that_vanishes_loses_its_transaction(server, last_words):
    holding_the_lock(server).send(last_words).close()
    assert_rolled_back_and_free(server)


def test_a_client_that_idles_in_a_transaction_is_ended(serve):
    server = serve("--idle-transaction-timeout", "300ms")
    unsynced = parse(WRITE) + bind() + execute() + message("H")
    with Wire(server).log_in() as outside:
        outside.send(parse("select 1"), message("H")).until("1")
        with holding_the_lock(server) as wire:
            assert wire.until() == "FATAL:25P03"
            assert "--idle-transaction-timeout" in wire.errors[0]
        for start, answer in [(unsynced, "1 2 C"), (message("Q", "copy t from stdin"), "G")]:
            with Wire(server).log_in() as wire:
                assert wire.send(start).until() == f"{answer} FATAL:25P03"
        assert_rolled_back_and_free(server)
        assert outside.query("select 1") == "T D C Z"


def test_silent_connections_are_ended(serve):
    with Wire(serve("--idle-timeout", "200ms")).log_in() as idle:
        assert idle.until() == "FATAL:57P05"
    with Wire(serve("--login-timeout", "200ms")) as silent:
        assert silent.until() == "FATAL:57014"
        assert "--login-timeout" in silent.errors[0]


def test_a_writer_waits_only_so_long_for_another(serve):
    server = serve("--lock-timeout", "100ms")
    with holding_the_lock(server), Wire(server).log_in() as other:
        assert other.query(WRITE) == "ERROR:55P03 Z"
        assert other.query("select * from t") == "T C Z"


def test_a_shutdown_lets_a_transaction_finish_and_tells_the_idle(serve):
    server = serve("--drain-timeout", "1h")
    with Wire(server).log_in() as idle, holding_the_lock(server) as writer:
        server.process.terminate()
        assert idle.until() == "FATAL:57P01"
        assert writer.query("commit") == "C Z"
    assert server.process.wait(PATIENCE_SECONDS) == 0


def test_a_shutdown_tells_a_client_whose_result_outlasts_the_drain(serve):
    server = serve("--drain-timeout", "100ms")
    with Wire(server).log_in() as busy:
        assert busy.send(message("Q", ENDLESS + "select i from n")).until("D") == "T D"
        server.process.terminate()
        assert b"57P01" in busy.input.read()[-200:]
    assert server.process.wait(PATIENCE_SECONDS) == 0
