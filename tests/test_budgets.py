"""A statement in the caller's own process: its limits, its stack, and its waits."""

import asyncio
import json
import subprocess
import sys
import textwrap
import threading

import pytest

import anabranch
from support.machine import capped
from support.server import command

from .server.clients import ENDLESS, PATIENCE_SECONDS

pytestmark = pytest.mark.linux_only("a limit on a process's memory")

ROWS = ENDLESS + "select i, randomblob(1000) b from n limit {}"


def run_capped(*line):
    return subprocess.run(line, preexec_fn=capped(), capture_output=True, text=True, timeout=120)


def in_capped_python(code, stack_bytes=0, main_stack_bytes=0):
    """Run `code` with `main` and `refused`, on a thread if that is given a stack."""
    start = f"""
        import os, signal, sys, threading, anabranch
        from concurrent.futures import ThreadPoolExecutor
        main = anabranch.open(":memory:").main
        def refused(call, *arguments):
            try:
                call(*arguments)
            except anabranch.LimitExceeded as error:
                return str(error)
            raise AssertionError(str(arguments)[:200])
        def run():
            exec(sys.argv[1], globals())
        threading.stack_size({stack_bytes})
        ThreadPoolExecutor().submit(run).result() if {stack_bytes} else run()
    """
    shell = ["sh", "-c", f'ulimit -s {main_stack_bytes >> 10} && exec "$@"', "sh"]
    python = [sys.executable, "-c", textwrap.dedent(start), textwrap.dedent(code)]
    done = run_capped(*(shell if main_stack_bytes else []), *python)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_defaults_follow_the_memory_of_the_process():
    in_capped_python(f"""
        big = "zeroblob(250000000)"
        assert "limit of 512 MiB" in refused(main.execute, f"select {{big}}")
        refused(main.execute, f"select {{big}}, {{big}}, {{big}}")
        refused(main.executescript, f"select {{big}};" * 8)
        refused(main.execute, {ROWS.format(-1)!r})
        assert main.execute(f"select length({{big}})").rows == [(250000000,)]
    """)


def test_a_write_over_its_limit_changes_nothing(path):
    with anabranch.open(path, statement_memory_bytes=16 << 20) as db:
        db.main.execute("create table t (i, b)")
        with pytest.raises(anabranch.LimitExceeded, match="statement_memory_bytes"):
            db.main.execute(f"insert into t {ROWS.format(20_000)} returning *")
        with pytest.raises(anabranch.LimitExceeded, match="statement_memory_bytes"):
            db.main.execute("insert into t values (1, 1), (2, randomblob(20000000))")
        with pytest.raises(anabranch.LimitExceeded, match="statement_memory_bytes"):
            db.main.executemany(
                "insert into t values (?, 0) returning zeroblob(999)", [[1]] * 20000
            )
        assert db.main.execute("select count(*) from t").rows == [(0,)]
        db.check()


def test_work_that_streams_is_not_limited_by_memory(path):
    with anabranch.open(path, statement_memory_bytes=16 << 20) as db:
        db.main.execute("create table t (i integer primary key, b)")
        fork = db.main.fork("load")
        fork.execute(f"insert into t {ROWS.format(30_000)}")
        fork.execute("create index by_b on t (b)")
        db.main.execute("insert into t values (-1, 0)")
        fork.merge()
        db.main.executescript("select zeroblob(3000000);" * 20)
        assert db.main.execute("select count(*) from t indexed by by_b").rows == [(30_001,)]


@pytest.mark.parametrize(
    "sql",
    [
        f"select count(*) from ({ROWS.format(-1)}) group by b",
        "with recursive n(b) as (select 1 union select randomblob(99) from n) select max(b) from n",
        f"create temp table kept as {ROWS.format(-1)}",
    ],
)
def test_temporary_files_are_limited(path, sql):
    with anabranch.open(path, statement_disk_bytes=20 << 20) as db:
        connection = db.main.connect()
        with pytest.raises(anabranch.LimitExceeded, match="disk space than its limit of 20 MiB"):
            connection.execute(sql)
        fits = f"select count(*) from (select 1 from ({ROWS.format(8000)}) group by b)"
        for _ in range(4):
            assert connection.execute(fits).fetchall() == [(8000,)]


def test_the_command_has_the_limits(path):
    done = run_capped(*command(), "sql", path, "select zeroblob(250000000)")
    assert (done.returncode, "limit of 256 MiB" in done.stderr) == (1, True)
    sort = f"select count(*) from ({ROWS.format(-1)}) group by b"
    done = run_capped(*command(), "sql", path, sort, "--statement-disk", "16MiB")
    assert (done.returncode, "--statement-disk" in done.stderr) == (1, True)


def test_limits_are_checked_by_open(path):
    with pytest.raises(anabranch.InvalidInput, match="above 0"):
        anabranch.open(path, statement_memory_bytes=0)


def test_ctrl_c_stops_one_call_of_a_function():
    in_capped_python(f"""
        connection = main.connect()
        connection.execute("pragma case_sensitive_like = on")
        text, wide = "a" * 20_000_000, "zeroblob(50000000 + i)"
        for runner, sql, parameters in [
            (main, "select ? like ?", [text, "%" + "a" * 40_000 + "b"]),
            (connection, "select ? like ?", [text, "%" + "a" * 40_000 + "b"]),
            (main, "select ? glob ?", [text, "*[" + "b" * 40_000 + "]"]),
            (main, "select trim(?, ?)", [text, "b" * 1_000_000 + "a"]),
            (main, "select unhex(?, ?)", ["-" * 10_000_000, "x" * 1_000_000 + "-"]),
            (main, {ENDLESS!r} + f"select sum(length(hex({{wide}}))) from n", []),
        ]:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.3)
                runner.execute(sql, parameters)
            except KeyboardInterrupt:
                continue
            raise AssertionError(sql)
    """)


def test_searches_take_linear_time():
    in_capped_python("""
        text, part = "a" * 16_000_000, "a" * 8_000_000 + "b"
        sql = "select instr(?1, ?2), length(replace(?1, ?2, ''))"
        assert main.execute(sql, [text + "b", part]).rows == [(8_000_001, 8_000_000)]
        keys = "{" + ",".join(f'"{i}":1' for i in range(200_000)) + "}"
        assert "json_patch" in refused(main.execute, "select json_patch(?1, ?1)", [keys])
    """)


SMALL_STACKS = [(256 << 10, 0), (0, 256 << 10), (0, 1536 << 10)]


@pytest.mark.parametrize("stacks", SMALL_STACKS)
def test_deep_sql_on_a_small_stack(stacks):
    code = """
        def chain(count, terms):
            steps = (f"a{i + 1}(x) as (select x{'+1' * terms} from a{i})" for i in range(count))
            return f"with a0(x) as (select random() * 0), {','.join(steps)} select * from a{count}"
        assert main.execute(chain(900, 1)).rows == [(900,)]
        assert main.execute("select 1" + "+1" * 990).rows == [(991,)]
        assert main.execute("select " + "(" * 2400 + "1" + ")" * 2400).rows == [(1,)]
        assert main.execute("select ? like ?", ["a" * 20_000, "%a" * 20_000]).rows == [(1,)]
        assert main.execute("select json_valid(?)", ["[" * 990 + "]" * 990]).rows == [(1,)]
        refused(main.execute, chain(100, 900))
        main.execute("create view v0 as select 1 x from sqlite_schema")
        for i in range(100):
            main.execute(f"create view v{i + 1} as select x{'+1' * 900} x from v{i}")
        refused(main.execute, "select * from v100")
        for deep in ["1" + "+1" * 300_000, "not " * 300_000 + "1", "1" + " collate x" * 300_000]:
            try:
                main.executescript(f"select anabranch_fork('x'), {deep}")
            except anabranch.SqlError:
                continue
            raise AssertionError(deep[:20])
    """
    in_capped_python(code, *stacks)


@pytest.mark.parametrize("stacks", SMALL_STACKS)
def test_a_deep_state_on_a_small_stack(stacks):
    code = """
        from langgraph.checkpoint.base import empty_checkpoint
        from anabranch.langgraph import AnabranchSaver
        saver = AnabranchSaver(main)
        for wrap in [lambda it: [it], lambda it: {"k": it}]:
            deep = 1
            for _ in range(195):
                deep = wrap(deep)
            main.thread("plain").save({"deep": deep})
            assert main.thread("plain").load() == {"deep": deep}
            checkpoint = empty_checkpoint()
            checkpoint.update(channel_values={"deep": deep}, channel_versions={"deep": 1})
            config = {"configurable": {"thread_id": "graph", "checkpoint_ns": ""}}
            config = saver.put(config, checkpoint, {}, {"deep": 1})
            assert AnabranchSaver(main).get(config)["channel_values"] == {"deep": deep}
            assert len(main.execute("select state from agent.checkpoints").rows) > 1
    """
    in_capped_python(code, *stacks)


def test_deep_json_is_merged_in_linear_time():
    in_capped_python("""
        def nested(depth, a, b):
            return '{"k":' * depth + f'{{"a":{a},"b":{b},"c":"{"x" * 2_000_000}"}}' + "}" * depth
        main.execute("create table t (id integer primary key, doc json)")
        for depth in [190, 2000]:
            main.execute("insert into t values (?, ?)", [depth, nested(depth, 0, 0)])
            fork = main.fork(f"at{depth}")
            fork.execute("update t set doc = ? where id = ?", [nested(depth, 1, 0), depth])
            main.execute("update t set doc = ? where id = ?", [nested(depth, 0, 2), depth])
            fork.merge(on_conflict="source")
        rows = main.execute("select doc from t").rows
        assert rows == [(nested(190, 1, 2),), (nested(2000, 1, 0),)]
    """)


def test_json_that_is_only_spelled_differently_is_unchanged(path):
    with anabranch.open(path) as db:
        db.main.execute("create table t (id integer primary key, doc json)")
        db.main.execute("""insert into t values (1, '{"a":{"x":[1,"A"],"y":{}},"b":1.0}')""")
        fork = db.main.fork("edit")
        spaced = r' { "b" : 2 , "a" : { "y" : { } , "x" : [ 1 , "\u0041" ] } , "n" : null } '
        fork.execute("update t set doc = ?", [spaced])
        db.main.execute("""update t set doc = '{"b":1.0}'""")
        fork.merge()
        [(doc,)] = db.main.execute("select doc from t")
        assert json.loads(doc) == {"b": 2, "n": None}


async def test_async_calls_do_not_queue_behind_waiting_writers(place):
    with anabranch.open(place, timeout=600) as db:
        db.main.execute("create table t (a)")
        fork = db.main.fork("other")
        with db.main.transaction() as transaction:
            writes = asyncio.gather(
                *(db.main.aexecute("insert into t values (1)") for _ in range(60))
            )
            await asyncio.sleep(0)
            async with asyncio.timeout(PATIENCE_SECONDS):
                assert (await db.main.aexecute("select 1")).rows == [(1,)]
                await fork.aexecute("insert into t values (2)")
                await transaction.aexecute("insert into t values (3)")
        await writes
        assert db.main.execute("select sum(a) from t").rows == [(63,)]


def test_the_timeout_counts_from_the_call(place):
    with anabranch.open(place, timeout=0.2) as db:
        db.main.execute("create table t (a)")
        with db.main.transaction():
            call = anabranch._native.Cancellation()
            threading.Event().wait(0.2)
            # A call that still waited would look for this, and be interrupted.
            call.cancel()
            with pytest.raises(anabranch.Busy):
                call.run(lambda: db.main.execute("insert into t values (1)"))
