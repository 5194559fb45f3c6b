"""Answers to interrupts, and the workers that take up answered and abandoned threads."""

import asyncio
import json
import operator
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from anabranch import AlreadyExists, Busy, InvalidInput, NotFound
from anabranch.langgraph import AnabranchSaver, ResumeReport, Workspace

from ..server.clients import eventually
from .graphs import config


class State(TypedDict):
    done: Annotated[list, operator.add]


NEW = {"done": []}


def graph_of(saver, *nodes, parallel=False, **options):
    builder, previous = StateGraph(State), START
    for number, node in enumerate(nodes):
        builder.add_node(name := f"n{number}", node).add_edge(START if parallel else previous, name)
        previous = name
    return builder.compile(saver, **options)


def asking(*questions):
    return lambda state: {"done": [interrupt(it) for it in questions]}


def step(state):
    return {"done": ["step"]}


def shown(main, columns, thread="t"):
    return main.execute(f"select {columns} from agent.threads where thread_id = ?", [thread]).rows[
        0
    ]


def done(graph, thread="t"):
    return graph.get_state(config(thread)).values["done"]


@pytest.fixture
def saver(main):
    return AnabranchSaver(main)


def test_an_answer_is_stored_audited_and_taken_up_once(main, saver):
    graph, thread = graph_of(saver, asking("approve?"), step), main.thread("t")
    [asked] = graph.invoke(NEW, config("t"))["__interrupt__"]
    assert saver.resume_all(graph) == ResumeReport()
    thread.answer({"rate": (5, 6)}, revision=shown(main, "revision")[0])
    with pytest.raises(AlreadyExists):
        thread.answer("no")
    assert shown(main, "status, answers, alive") == (
        "interrupted",
        json.dumps({asked.id: {"rate": [5, 6]}}, separators=(",", ":")),
        None,
    )
    assert {it[1] for it in saver.get_tuple(config("t")).pending_writes} == {"__interrupt__"}
    assert [saver.resume_all(graph).resumed for _ in range(2)] == [["t"], []]
    assert done(graph) == [{"rate": [5, 6]}, "step"]
    with pytest.raises(NotFound, match="it is done"):
        thread.answer("late")
    audited = "select action from system.audit where action in ('answer', 'resume')"
    assert main.execute(audited).rows == [("answer",), ("resume",)]


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_answer_does_not_pass_for_the_next_question(main, saver, is_nested):
    node = asking("first?", "second?")
    graph = graph_of(saver, graph_of(None, node) if is_nested else node)
    graph.invoke(NEW, config("t"))
    [revision] = shown(main, "revision")
    main.thread("t").answer(1)
    assert [saver.resume_all(graph).resumed for _ in range(2)] == [["t"], []]
    assert (shown(main, "status")[0], main.thread("t").answers()) == ("interrupted", {})
    with pytest.raises(NotFound, match="moved on"):
        main.thread("t").answer("for the first", revision=revision)
    main.thread("t").answer(None)
    saver.resume_all(graph)
    assert done(graph) == [1, None]


def test_several_interrupts_are_answered_one_by_one(main, saver):
    graph, thread = graph_of(saver, asking("a?"), asking("b?"), parallel=True), main.thread("t")
    ids = {it.value: it.id for it in graph.invoke(NEW, config("t"))["__interrupt__"]}
    with pytest.raises(InvalidInput, match=ids["b?"]):
        thread.answer(1)
    thread.answer("a", interrupt_id=ids["a?"])
    saver.resume_all(graph)
    with pytest.raises(NotFound, match="passed"):
        thread.answer("again", interrupt_id=ids["a?"])
    thread.answer("b")
    assert asyncio.run(saver.aresume_all(graph)).resumed == ["t"]
    assert done(graph) == ["a", "b"]


def test_a_thread_that_has_failed_can_ask_when_it_is_run_again(main, saver):
    errors = [None, None, OSError(), None, SystemExit(), OSError(), OSError()]

    def flaky(state):
        if error := errors.pop():
            raise error
        return {"done": [interrupt("go?")]}

    graph, seen = graph_of(saver, flaky), []
    for start in (NEW, None, None, None):
        with suppress(OSError, SystemExit):
            graph.invoke(start, config("t"))
        seen.append(shown(main, "status, alive"))
    main.thread("t").answer("first")
    assert [*saver.resume_all(graph).failed] == ["t"]
    graph.invoke(None, config("t"))
    failed, asks = ("failed", None), ("interrupted", None)
    assert [*seen, shown(main, "status, alive")] == [failed, failed, ("running", 0), asks, asks]
    main.thread("t").answer("second")
    assert (saver.resume_all(graph).resumed, done(graph)) == (["t"], ["second"])
    main._db.check()


def test_a_question_in_a_task_is_listed_once(main, saver):
    @task
    def ask():
        return interrupt("go?")

    @entrypoint(checkpointer=saver)
    def flow(_):
        return ask().result()

    flow.invoke(1, config("t"))
    assert shown(main, "json_array_length(interrupts)") == (1,)
    main.thread("t").answer("yes")
    assert saver.resume_all(flow).resumed == ["t"]


def test_a_run_that_dies_with_its_own_answer_needs_another(main, saver):
    def dying(state):
        interrupt("go?")
        raise SystemExit

    graph_of(saver, dying).invoke(NEW, config("t"))
    with pytest.raises(SystemExit):
        graph_of(saver, dying).invoke(Command(resume=1), config("t"))
    graph = graph_of(saver, asking("go?"))
    assert (shown(main, "status, alive"), saver.resume_all(graph)) == (
        ("interrupted", 0),
        ResumeReport(),
    )
    main.thread("t").answer(2)
    assert (saver.resume_all(graph).resumed, done(graph)) == (["t"], [2])


def test_a_live_run_is_left_alone_and_takes_no_answer(main, saver):
    started, may_end = threading.Event(), threading.Event()

    def slow(state):
        interrupt("go?")
        started.set()
        may_end.wait()

    graph = graph_of(saver, slow)
    graph.invoke(NEW, config("t"))
    with ThreadPoolExecutor() as pool:
        run = pool.submit(graph.invoke, Command(resume=1), config("t"), durability="sync")
        started.wait()
        try:
            assert shown(main, "alive") == (1,)
            assert saver.resume_all(graph) == ResumeReport()
            with pytest.raises(Busy):
                main.thread("t").answer(2)
        finally:
            may_end.set()
        run.result()
    assert shown(main, "status, alive") == ("done", None)


WORKER = """
    from tests.saver.test_resuming import *
    def deadly(state):
        print("began")
        input()
        return {"done": ["survived"]}
    saver = AnabranchSaver(path)
    graph = graph_of(saver, step, deadly, interrupt_before=args[1:])
    if args[0] == "new":
        graph.invoke(NEW, config("t"), durability="sync")
    if args[0] == "approve":
        graph.invoke(None, config("t"))
    if args[0] == "resume":
        saver.resume_all(graph)
"""


def kill_in_its_node(spawn, main, *arguments):
    worker = spawn(WORKER, *arguments)
    assert worker.stdout.readline() == "began\n"
    assert shown(main, "status, alive") == ("running", 1)
    worker.kill()
    eventually(lambda: shown(main, "status, alive") == ("running", 0))


@pytest.mark.everywhere
def test_a_dead_workers_thread_is_taken_up_by_one_other(main, saver, spawn):
    kill_in_its_node(spawn, main, "new")
    graph = graph_of(saver, step, step)
    assert saver.resume_all(graph, threads="other-*") == ResumeReport()
    assert saver.resume_all(graph_of(saver, step)) == ResumeReport()
    with ThreadPoolExecutor(4) as pool:
        reports = [*pool.map(saver.resume_all, [graph] * 4)]
    assert [thread for it in reports for thread in [*it.resumed, *it.failed]] == ["t"]
    assert done(graph) == ["step", "step"]


def test_a_thread_that_keeps_killing_its_worker_is_given_up(main, saver, spawn, caplog):
    graph = graph_of(saver, step, step)
    for start in ("new", "resume"):
        kill_in_its_node(spawn, main, start)
    assert saver.resume_all(graph, max_attempts=1) == ResumeReport(given_up=["t"])
    assert (shown(main, "status, alive"), "gave up" in caplog.text) == (("failed", None), True)
    assert saver.resume_all(graph) == ResumeReport()
    assert graph.invoke(None, config("t"))["done"] == ["step", "step"]


ASYNC_WORKER = """
    from tests.saver.test_resuming import *
    async def waiting(state):
        print("began")
        if args[0] == "exit":
            raise SystemExit
        await asyncio.Event().wait()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    graph = graph_of(AnabranchSaver(path), step, waiting)
    asyncio.run(graph.ainvoke(NEW, config("t"), durability="sync"))
"""


@pytest.mark.parametrize("cause", ["Ctrl-C", "exit"])
def test_an_async_worker_that_is_shut_down_leaves_its_thread(main, saver, spawn, cause):
    worker = spawn(ASYNC_WORKER, cause)
    assert worker.stdout.readline() == "began\n"
    if cause == "Ctrl-C":
        worker.send_signal(signal.SIGINT)
    worker.wait()
    assert shown(main, "status, alive") == ("running", 0)
    assert saver.resume_all(graph_of(saver, step, step)).resumed == ["t"]


@pytest.mark.parametrize("is_worker", [False, True])
async def test_a_cancelled_worker_leaves_its_thread_and_a_cancelled_run_stops(saver, is_worker):
    began = asyncio.Event()

    async def waiting(state):
        began.set()
        await asyncio.Event().wait()

    graph = graph_of(saver, asking("go?"), waiting)
    await graph.ainvoke(NEW, config("t"))
    await saver.branch.thread("t").aanswer(True)
    run = saver.aresume_all(graph) if is_worker else graph.ainvoke(Command(resume=1), config("t"))
    task = asyncio.create_task(run)
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    report = await saver.aresume_all(graph_of(saver, asking("go?"), step))
    assert report.resumed == (["t"] if is_worker else [])


def test_a_breakpoint_is_passed_only_after_a_person_has(main, saver, spawn):
    graph = graph_of(saver, step, step, interrupt_before=["n1"])
    graph.invoke(NEW, config("t"))
    assert saver.resume_all(graph) == ResumeReport()
    kill_in_its_node(spawn, main, "approve", "n1")
    assert saver.resume_all(graph).resumed == ["t"]


def test_what_has_stopped_on_purpose_is_not_resumed(main, saver):
    graph = graph_of(saver, step, step, step)
    graph.invoke(NEW, config("breakpoint"), interrupt_after=["n0"])
    graph.update_state(config("updated"), NEW, as_node="n0")
    stream = graph.stream(NEW, config("left"), durability="sync")
    next(stream)
    stream.close()
    with pytest.raises(RecursionError):
        graph.invoke(NEW, {**config("too long"), "recursion_limit": 1})
    assert {*main.execute("select status, alive from agent.threads")} == {("running", None)}
    assert saver.resume_all(graph) == ResumeReport()


@pytest.mark.parametrize("stop", [{"interrupt_before": ["n1"]}, {"interrupt_after": "*"}])
def test_a_run_that_died_at_a_breakpoint_stays_there(main, saver, stop):
    def dying(state):
        raise SystemExit

    stream = graph_of(saver, step, step).stream(NEW, config("t"), stream_mode="tasks")
    while next(stream)["name"] != "n1":
        pass
    with pytest.raises(SystemExit):
        stream.throw(SystemExit)
    assert shown(main, "status, alive") == ("running", 0)
    assert saver.resume_all(graph_of(saver, step, dying, **stop)) == ResumeReport()
    assert shown(main, "status, alive") == ("running", None)


def test_an_error_in_one_thread_does_not_stop_the_others(main, saver):
    def divide(state, config):
        return {"done": [config["configurable"]["total"] / interrupt("by?")]}

    graph = graph_of(saver, divide)
    for thread, answer in [("a", 0), ("b", 2)]:
        graph.invoke(NEW, {"configurable": {"thread_id": thread, "total": 6}})
        main.thread(thread).answer(answer)
    report = saver.resume_all(graph, config=lambda thread: {"configurable": {"total": 6}})
    assert (report.resumed, type(report.failed["a"])) == (["b"], ZeroDivisionError)
    assert (done(graph, "b"), shown(main, "status", "a")) == ([3], ("failed",))
    assert saver.resume_all(graph) == ResumeReport()
    with pytest.raises(InvalidInput):
        saver.resume_all(graph_of(AnabranchSaver(main.fork()), step))


async def test_a_follower_waits_for_answers(main, saver):
    finished = asyncio.Event()

    async def last(state):
        finished.set()

    graph = graph_of(saver, asking("go?"), last)
    following = asyncio.create_task(saver.aresume_all(graph, follow=True))
    await graph.ainvoke(NEW, config("t"))
    await main.thread("t").aanswer(True)
    await finished.wait()
    following.cancel()
    with pytest.raises(asyncio.CancelledError):
        await following


def test_a_thread_without_a_framework_has_a_worker_and_answers(main, saver):
    thread = main.thread("t")
    thread.save({}, status="running")
    assert shown(main, "alive") == (None,)
    with thread.lock():
        thread.save({}, status="running")
        assert shown(main, "alive") == (1,)
    eventually(lambda: shown(main, "alive") == (0,))
    thread.save({}, interrupts={"approve": "loan 17?"})
    main.thread("t").answer(True)
    assert saver.resume_all(graph_of(saver, step)) == ResumeReport()
    assert thread.answers() == {"approve": True}
    thread.save({}, interrupts={"approve": "loan 18?"})
    assert thread.answers() == {}


@pytest.mark.parametrize("has_died", [False, True])
def test_an_entrypoint_leaves_the_threads_of_another(main, saver, has_died):
    deaths = [SystemExit()] if has_died else []

    @entrypoint(checkpointer=saver)
    def lend_later(amount):
        task(step)(amount).result()
        if deaths:
            raise deaths.pop()
        return "lent" if has_died else interrupt("approve?")

    @entrypoint(checkpointer=saver)
    def lend(amount):
        return "lent without approval"

    if has_died:
        with pytest.raises(SystemExit):
            lend_later.invoke(5, config("t"))
    else:
        lend_later.invoke(5, config("t"))
        main.thread("t").answer("lent")
    for other in (lend, graph_of(saver, step)):
        assert saver.resume_all(other) == ResumeReport()
    assert saver.resume_all(lend_later).resumed == ["t"]
    assert lend_later.get_state(config("t")).values == "lent"


@pytest.mark.parametrize("has_workspace", [False, True])
def test_an_entrypoint_that_died_before_its_first_task_keeps_its_thread(main, saver, has_workspace):
    deaths = [SystemExit()]

    @entrypoint(checkpointer=saver)
    def decline(amount):
        if deaths:
            raise deaths.pop()
        return "declined"

    @entrypoint(checkpointer=saver)
    def lend(amount):
        return "lent"

    if has_workspace:
        decline, lend = map(Workspace(main).compile, (decline, lend))
    with pytest.raises(SystemExit):
        decline.invoke(5, config("t"))
    for other in (lend, graph_of(saver, step)):
        assert saver.resume_all(other) == ResumeReport()
    assert saver.resume_all(decline).resumed == ["t"]
    assert decline.get_state(config("t")).values == "declined"


def test_a_graph_leaves_a_thread_that_was_sent_to_a_node_which_it_lacks(main, saver):
    builder = StateGraph(State).add_node("review", asking("approve?"))
    graph = builder.add_conditional_edges(START, lambda _: [Send("review", NEW)]).compile(saver)
    graph.invoke(NEW, config("t"))
    main.thread("t").answer("yes")
    assert saver.resume_all(graph_of(saver, step)) == ResumeReport()
    assert saver.resume_all(graph).resumed == ["t"]
    assert done(graph) == ["yes"]


def test_an_error_in_the_context_function_uses_up_no_attempt(main, saver):
    graph = graph_of(saver, asking("approve?"))
    graph.invoke(NEW, config("t"))
    main.thread("t").answer("yes")
    report = saver.resume_all(graph, context=lambda thread: 1 / 0, max_attempts=1)
    assert type(report.failed["t"]) is ZeroDivisionError
    assert saver.resume_all(graph, max_attempts=1).resumed == ["t"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("config", {}),
        ("context", {}),
        ("threads", ["t"]),
        ("max_attempts", 0),
        ("max_attempts", None),
    ],
)
def test_a_wrong_option_is_refused_before_any_thread_is_taken(saver, name, value):
    with pytest.raises(InvalidInput, match=name):
        saver.resume_all(graph_of(saver, step), **{name: value})


@pytest.mark.parametrize("has_workspace", [False, True])
async def test_an_async_graph_is_left_to_aresume_all(main, saver, has_workspace):
    @entrypoint(checkpointer=saver)
    async def lend(amount):
        return interrupt("approve?")

    graph = Workspace(main).compile(lend) if has_workspace else lend
    await graph.ainvoke(5, config("t"))
    await main.thread("t").aanswer("yes")
    with pytest.raises(InvalidInput, match="aresume_all"):
        saver.resume_all(graph)
    assert (await saver.aresume_all(graph)).resumed == ["t"]
