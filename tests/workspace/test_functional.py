"""`@entrypoint` and `@task`, and the tasks of a graph's nodes."""

import asyncio
import threading
from collections import Counter

import pytest
import sqlalchemy as sa
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import CachePolicy, Command, RetryPolicy, interrupt

from anabranch import AlreadyPublished, MergeConflict, WorkspaceError
from anabranch.langgraph import AnabranchStore, Workspace
from anabranch.sqlalchemy import create_engine

from .parts import T, balance, chain, config, log, note, noting

RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
YES = Command(resume=True)


@pytest.fixture
def runs():
    return Counter()


@pytest.fixture
def write(ws, runs):
    @task
    def write(what):
        runs[what] += 1
        note(ws, what)
        return log(ws)

    return write


@pytest.fixture
def flow(ws, saver):
    return lambda function, **options: ws.compile(entrypoint(saver, **options)(function))


@pytest.fixture(params=["entrypoint", "node"])
def caller(request, ws, saver, flow):
    """Makes a function the only step of a thread, in one of the two ways."""

    def make(function, **options):
        if request.param == "entrypoint":
            return flow(function, **options)
        return ws.compile(chain(lambda state: function(state) and None, **options), saver)

    return make


def failing(times=1):
    failures = [ValueError()] * times

    def fail():
        if failures:
            raise failures.pop()

    return fail


def test_an_entrypoint_and_its_tasks_share_the_threads_data(ws, saver, main, write, run):
    @ws.compile
    @entrypoint(checkpointer=saver)
    def flow(given, *, previous=None):
        note(ws, f"own {given['db']}")
        seen = write(f"task {given['db']}").result()
        assert log(ws) == seen
        return entrypoint.final(value={"db": seen}, save=(previous or 0) + 1)

    assert run(flow, {"db": 1}, T) == {"db": ["own 1", "task 1"]}
    assert run(flow, {"db": 2}, T) == {"db": ["own 1", "own 2", "task 1", "task 2"]}
    history = [log(ws.at(past)) for past in flow.get_state_history(T)]
    assert [*map(len, history)] == [4, 2, 2, 0]
    assert log(main) == []
    ws.publish(T)
    assert log(main) == history[0]
    nodes = main.execute("select node from system.commits where thread_id = 't'").rows
    assert {("flow",), ("write",)} <= {*nodes}


def test_a_stream_shows_results_alone(flow, write):
    def steps(_):
        return len(write("a").result())

    assert [*flow(steps).stream(0, T)] == [{"write": ["a"]}, {"steps": 1}]


def test_a_rewind_takes_the_rows_back(ws, main, flow, write, run):
    values = iter("abc")

    def steps(_):
        write(next(values)).result()
        ws.publish(replace=replace)

    graph, replace = flow(steps), False
    run(graph, 0, T)
    run(graph, 0, T)
    second = [*graph.get_state_history(T)][1].config
    with pytest.raises(AlreadyPublished):
        run(graph, None, second)
    values, replace = iter("d"), True
    run(graph, None, second)
    assert log(main) == log(ws.at(T)) == ["a", "d"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_each_write_lands_once_across_interrupts(ws, db, caller, write, runs, run, durability):
    @task
    def asks():
        note(ws, "asks")
        write("inner").result()
        interrupt("in a task")
        note(ws, "asked")

    def steps(_):
        note(ws, "first")
        running = write("a")
        note(ws, "beside")
        running.result()
        interrupt("one")
        note(ws, "second")
        both = [asks(), write("b")]
        for it in reversed(both):
            it.result()
        interrupt("two")
        note(ws, "last")

    graph = caller(steps)
    for given in ({}, YES, YES, YES):
        run(graph, given, T, durability=durability)
        db.set_retention(history=0)
        db.gc()
    expected = ["a", "asked", "asks", "b", "beside", "first", "inner", "last", "second"]
    assert log(ws.at(T)) == expected
    assert runs == {"a": 1, "b": 1, "inner": 1}


def test_a_task_rests_on_the_row_that_its_caller_first_wrote(ws, flow, run, caplog):
    ws.branch.execute("create table children (parent references log)")

    @task
    def child(parent):
        ws.execute("insert into children values (?)", (parent,))

    def steps(_):
        child(ws.execute("insert into log (what) values ('parent')").lastrowid).result()
        interrupt("go on?")
        return ws.execute("select what from log left join children on id = parent").rows

    graph = flow(steps)
    run(graph, 0, T)
    assert run(graph, YES, T) == [("parent",)]
    assert "keeps what an earlier attempt wrote before it called task 'child'" in caplog.text


def test_tasks_without_sql_leave_their_caller_as_it_was(ws, caller, run):
    ran, fail = [], failing()

    def steps(_):
        row = ws.execute("insert into log (what) values ('new')").lastrowid
        number = task(lambda: ran.append(0) or len(ran))().result()
        fail()
        interrupt("go on?")
        ws.execute("update log set what = ? where id = ?", (number, row))

    graph = caller(steps, retry_policy=RETRY)
    run(graph, {}, T)
    run(graph, YES, T)
    assert log(ws.at(T)) == ["2"]


def test_retries(ws, main, caller, write, runs, run):
    early, in_task, late = failing(), failing(2), failing()

    @task(retry_policy=RETRY)
    def flaky():
        note(ws, "flaky")
        write("inner").result()
        in_task()

    def steps(_):
        note(ws, "own")
        task(lambda: None)().result()
        early()
        write("a").result()
        flaky().result()
        write("unawaited")
        late()
        write("b").result()
        interrupt("go on?")
        write("c").result()

    graph = caller(steps, retry_policy=RETRY)
    run(graph, {}, T)
    run(graph, YES, T)
    assert log(ws.at(T)) == ["a", "b", "c", "flaky", "inner", "own", "unawaited"]
    assert {*runs.values()} == {1}
    failed = main.execute("select count(*) from agent.attempts where node = 'flaky'")
    assert failed.rows == [(2,)]


def test_a_failed_task_leaves_nothing(ws, caller, write, run):
    @task
    def fails():
        write("inner").result()
        note(ws, "lost")
        raise ValueError

    def steps(_):
        with pytest.raises(ValueError):  # noqa: PT011
            fails().result()
        write("kept").result()

    run(caller(steps), {}, T)
    assert log(ws.at(T)) == ["kept"]


def test_parallel_tasks_are_joined(ws, caller, run):
    together = threading.Barrier(3, timeout=60)

    @task
    def add(amount):
        ws.execute("update accounts set balance = balance + ?", (amount,))
        together.wait()
        return balance(ws)

    def steps(_):
        first, *rest = [add(amount) for amount in (1, 2, 4)]
        assert (first.result(), balance(ws)) == (101, 101)
        assert ([it.result() for it in rest], balance(ws)) == ([102, 104], 107)

    run(caller(steps), {}, T)
    assert balance(ws.at(T)) == 107


def test_parallel_tasks_that_conflict(ws, saver, main):
    def setting(ws):
        put = task(lambda n: ws.execute("update accounts set balance = ?", (n,)).rowcount)
        return ws.compile(entrypoint(saver)(lambda _: [it.result() for it in [put(1), put(2)]]))

    with pytest.raises(MergeConflict) as caught:
        setting(Workspace(main, on_conflict="fail")).invoke(0, T)
    assert "at the same time" in caught.value.__notes__[0]
    assert balance(ws.at(T)) == 100
    setting(Workspace(main, on_conflict="source")).invoke(None, T)
    assert balance(ws.at(T)) == 2


def test_tasks_that_call_themselves_or_are_handed_a_future(ws, flow, write):
    @task
    def tree(path):
        note(ws, path)
        below = [tree(path + side) for side in "lr"] if len(path) < 3 else []
        note(ws, path + "!")
        return [it.result() for it in below]

    def steps(_):
        tree("t").result()
        first = write("first")
        return task(lambda: first.result() and log(ws))().result()

    seen = flow(steps).invoke(0, {**T, "max_concurrency": 16})
    assert len(seen) == len({*seen}) == 15
    assert log(ws.at(T)) == seen


@pytest.mark.parametrize("timeout", [None, 600])
async def test_async_tasks(ws, main, flow, runs, timeout):
    @task(timeout=timeout)
    async def write(what):
        runs[what] += 1
        await ws.aexecute("insert into log (what) values (?)", (what,))

    async def steps(_):
        await ws.aexecute("insert into log (what) values ('own')")
        await write("a")
        await asyncio.gather(write("b"), write("c"))
        await asyncio.wait_for(write("d"), 600)
        assert log(ws) == [*"abcd", "own"]
        await ws.apublish()
        interrupt("go on?")
        write("unawaited")

    graph = flow(steps, timeout=timeout)
    await graph.ainvoke(0, T)
    assert [event async for event in graph.astream_events(YES, T)]
    assert (log(main), log(ws.at(T))) == ([*"abcd", "own"], [*"abcd", "own", "unawaited"])
    assert {*runs.values()} == {1}


@pytest.mark.parametrize("own", ["none", "read", "before", "after", "beside", "in the task"])
def test_publishing_in_a_loop_lands_once(ws, main, caller, run, own):
    @task
    def step(item):
        note(ws, item)
        ws.execute("update accounts set balance = balance + 1")
        if own == "in the task":
            ws.publish()
            interrupt("go on?")

    def steps(_):
        for item in "ab":
            if own in ("before", "in the task"):
                note(ws, item.upper())
            running = step(item)
            if own == "beside":
                note(ws, item.upper())
            running.result()
            if own == "after":
                note(ws, item.upper())
            if own == "read":
                balance(ws)
            ws.publish(key=item if own == "beside" else None)
            interrupt("go on?")

    graph, given = caller(steps), {}
    while "__interrupt__" in (run(graph, given, T) or {}):
        given = YES
    expected = [*"ab"] if own in ("none", "read") else [*"ABab"]
    assert (log(main), log(ws.at(T)), balance(main)) == (expected, expected, 102)
    assert not ws.diff(T)


def test_a_loop_that_a_rerun_could_not_follow_is_refused(ws, main, flow, write):
    def steps(_):
        for item in "ab":
            running = write(item)
            note(ws, "beside")
            running.result()
            ws.publish()

    with pytest.raises(WorkspaceError, match="key="):
        flow(steps).invoke(0, T)
    assert log(main) == []


@pytest.mark.parametrize("publishes", [False, True])
def test_what_a_task_read_is_checked_and_redone(ws, main, flow, write, run, publishes):
    def steps(_):
        seen = task(lambda: balance(ws))().result()
        interrupt("go on?")
        write(str(seen)).result()
        return publishes and ws.publish().commit

    def finish():
        run(graph, YES, T)
        ws.publish(T)

    graph = flow(steps)
    run(graph, 0, T)
    main.execute("update accounts set balance = 5")
    with pytest.raises(MergeConflict):
        finish()
    run(graph, None, ws.redo(T))
    finish()
    assert log(main) == ["5"]


def test_replaying_an_unfinished_run_twice(ws, flow, write, run):
    limit, fail = [1], failing(0)

    def steps(_):
        for number in range(3):
            note(ws, f"own {number}")
            write(str(number)).result()
            fail()
            if number == limit[0]:
                raise KeyError

    graph = flow(steps, retry_policy=RETRY)
    for given, limit[0] in [(0, 0), (None, 0), (None, 1)]:
        with pytest.raises(KeyError):
            run(graph, given, graph.get_state(T).config if given is None else T)
        fail = failing()
    limit[0] = None
    run(graph, None, T)
    assert log(ws.at(T)) == [*"012", "own 0", "own 1", "own 2"]


def test_new_input_drops_an_unfinished_run(ws, flow, write, run):
    def steps(what):
        write(what).result()
        return what == "dropped" and interrupt("go on?")

    graph = flow(steps)
    for what in ("a", "dropped", "b"):
        run(graph, what, T)
    assert log(ws.at(T)) == ["a", "b"]


def test_another_branch(ws, main, flow, write, run):
    store, fork = AnabranchStore(main), main.fork("b")

    def steps(what):
        task(lambda: store.put(("n",), what, {}))().result()
        write(what).result()
        interrupt("go on?")
        ws.publish(replace=True)

    graph = flow(steps)
    for what, where in [("a", T), ("b", config(anabranch_branch="b")), ("c", T)]:
        run(graph, what, where)
        run(graph, None, graph.get_state(T).config)
        run(graph, YES, T)
    assert (log(main), log(fork)) == (["a"], ["b", "c"])
    assert fork.execute("select key from agent.store order by key").rows == [("b",), ("c",)]


def test_subgraphs_in_and_around_tasks(ws, caller, write, run):
    def asks(state):
        note(ws, "asks")
        interrupt("go on?")

    plain = ws.compile(chain(noting(ws, "plain")))
    asking, fail = ws.compile(chain(noting(ws, "sub"), asks)), failing()

    @ws.compile
    @entrypoint()
    def inner(_):
        note(ws, "inner")
        write("inner task").result()
        interrupt("go on?")

    def steps(_):
        note(ws, "a")
        plain.invoke({})
        write("b").result()
        fail()
        note(ws, "c")
        task(lambda: note(ws, "d") or asking.invoke({}))().result()
        note(ws, "e")
        inner.invoke(0)
        interrupt("go on?")

    graph = caller(steps, retry_policy=RETRY)
    for given in ({}, YES, YES, YES):
        run(graph, given, T)
    expected = [*"abcde", "asks", "inner", "inner task", "plain", "sub"]
    assert log(ws.at(T)) == sorted(expected)


def test_more_tasks_with_subgraphs_than_workers(ws, flow, run):
    sub = ws.compile(chain(noting(ws, "sub")))
    each = task(lambda: sub.invoke({}) and None)

    def steps(_):
        note(ws, "own")
        return [it.result() for it in [each() for _ in range(4)]]

    run(flow(steps), 0, {**T, "max_concurrency": 2})
    assert log(ws.at(T)) == ["own", *["sub"] * 4]


def test_an_entrypoint_as_a_node(ws, saver, write, run):
    @entrypoint()
    def inner(state):
        write("task").result()
        interrupt("go on?")
        return {"done": log(ws)}

    graph = ws.compile(chain(noting(ws, "a"), inner, noting(ws, "b")), saver)
    run(graph, {}, T)
    assert run(graph, YES, T)["done"] == ["a", "a", "task", "b"]
    assert log(ws.at(T)) == ["a", "b", "task"]


def test_sqlalchemy_in_tasks(ws, flow, run):
    engine = create_engine(ws)

    def insert(what):
        with engine.begin() as connection:
            connection.execute(sa.text("insert into log (what) values (:what)"), {"what": what})

    def steps(_):
        insert("own")
        for it in [task(insert)(what) for what in "ab"]:
            it.result()
        interrupt("go on?")

    graph = flow(steps)
    run(graph, 0, T)
    run(graph, YES, T)
    assert log(ws.at(T)) == ["a", "b", "own"]


def test_tasks_that_can_only_read(ws, caller, write):
    def refused():
        assert task(lambda: log(ws))().result() == ["a"]
        with pytest.raises(WorkspaceError, match="@task"):
            write("lost").result()
        return "refused"

    def steps(_):
        write("a").result()
        tool("calls", description="Calls a task.")(refused).invoke({})
        connection = ws.connect()
        connection.execute("insert into log (what) values ('rolled back')")
        refused()
        connection.rollback()
        write("b").result()

    caller(steps).invoke({}, T)
    assert log(ws.at(T)) == ["a", "b"]


def test_a_rerun_that_goes_another_way_is_refused(ws, flow, write):
    ways = [lambda: task(lambda: note(ws, "other"))(), lambda: write("a")]

    def steps(_):
        note(ws, "own")
        try:
            ways[-1]().result()
        except WorkspaceError:
            return
        interrupt("go on?")

    graph = flow(steps)
    graph.invoke(0, T)
    ways.pop()
    with pytest.raises(WorkspaceError, match="same writes and calls"):
        graph.invoke(YES, T)
    graph.invoke(None, ws.reset(T))
    graph.invoke(YES, T)
    assert log(ws.at(T)) == ["other", "own"]


@pytest.mark.parametrize("writes", [False, True])
def test_a_copy_of_a_paused_thread(ws, saver, flow, write, writes):
    def steps(_):
        if writes:
            note(ws, "own")
        write("a").result()
        interrupt("go on?")

    graph = flow(steps)
    graph.invoke(0, T)
    saver.copy_thread("t", "copy")
    if writes:
        with pytest.raises(WorkspaceError, match="was copied"):
            graph.invoke(YES, config("copy"))
    else:
        graph.invoke(YES, config("copy"))
        assert log(ws.at(config("copy"))) == ["a"]


def test_caches_carry_nothing_between_threads(ws, flow, runs):
    double = task(cache_policy=CachePolicy())(lambda n: runs.update("x") or 2 * n)
    graph = flow(lambda n: note(ws, "own") or double(n).result(), cache=InMemoryCache())
    assert [graph.invoke(2, config(it)) for it in "ab"] == [4, 4]
    assert (runs, log(ws.at(config("b")))) == ({"x": 1}, ["own"])
    reads = task(cache_policy=CachePolicy())(lambda: log(ws))
    for graph in (
        flow(lambda _: reads().result(), cache=InMemoryCache()),
        flow(lambda _: log(ws), cache=InMemoryCache(), cache_policy=CachePolicy()),
    ):
        with pytest.raises(WorkspaceError, match="cache policy"):
            graph.invoke(0, T)


def test_setting_up_wrongly(ws, saver):
    with pytest.raises(WorkspaceError, match=r"entrypoint with ws\.compile"):
        entrypoint(saver)(lambda _: log(ws)).invoke(0, T)
    with pytest.raises(WorkspaceError, match="needs an AnabranchSaver"):
        ws.compile(entrypoint(InMemorySaver())(lambda _: 0))
    with pytest.raises(WorkspaceError, match="or an @entrypoint, not a function"):
        ws.compile(lambda _: 0)
