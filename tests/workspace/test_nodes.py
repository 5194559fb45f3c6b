"""A node's SQL lands once, whatever the node looks like."""

import asyncio
import contextvars
import gc
import threading
from dataclasses import dataclass
from typing import TypedDict

import pandas as pd
import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.types import CachePolicy, Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import anabranch
from anabranch import MergeConflict, WorkspaceError
from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef

from .parts import (
    State,
    T,
    adding,
    balance,
    before,
    chain,
    config,
    log,
    note,
    noting,
    parallel,
    publishing,
    setting,
)

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)


def test_each_checkpoint_has_its_data_and_the_branch_has_none(ws, saver, main, run):
    graph = ws.compile(chain(noting(ws, "a"), noting(ws, "b")), saver)
    run(graph, {}, T)
    main.execute("insert into log (what) values ('later')")
    history = list(graph.get_state_history(T))
    assert [log(ws.at(past)) for past in history] == [["a", "b"], ["a"], [], []]
    assert log(main) == ["later"]
    commits = main.execute("select data_commit from agent.checkpoints order by step desc").rows
    assert commits == [(ws.at(past).commit.id,) for past in history]
    commit = ws.at(history[0]).commit
    assert (commit.thread_id, commit.node) == ("t", "n1")
    assert commit.checkpoint_id == history[1].config["configurable"]["checkpoint_id"]
    assert [change.after["what"] for change in ws.diff(history[0])] == ["a", "b"]
    assert [change.after["what"] for change in ws.diff(history[0], history[1])] == ["b"]
    assert main.execute("select unpublished from agent.threads").rows == [(1,)]


def test_stock_time_travel_rewinds_the_data(ws, saver, main, run):
    graph = ws.compile(chain(adding(ws, 1), adding(ws, 10)), saver)
    run(graph, {}, T)
    main.execute("update accounts set balance = 0")
    first, middle = before(graph, START), before(graph, "n1")
    for start in (middle.config, first.config, graph.update_state(middle.config, {"done": [1]})):
        run(graph, None, start)
        assert balance(ws.at(T)) == 111
    graph.update_state(T, middle.values)
    assert balance(ws.at(T)) == 101


def test_retries_and_interrupts_leave_only_a_record(ws, saver, main, run):
    failures = [ValueError("secret"), ValueError("secret")]

    def node(state):
        note(ws, "once")
        if failures:
            raise failures.pop()
        interrupt("go on?")

    graph = ws.compile(chain(node, retry_policy=AT_ONCE), saver)
    run(graph, {}, T)
    assert log(ws.at(graph.get_state(T))) == []
    run(graph, Command(resume=True), T)
    assert log(ws.at(T)) == ["once"]
    assert main.execute("select node, error, wrote from agent.attempts").rows == [
        ("n0", "ValueError", 1),
        ("n0", "ValueError", 1),
        ("n0", "GraphInterrupt", 1),
    ]


def test_parallel_nodes_do_not_see_each_other(ws, saver, run):
    barrier, seen = threading.Barrier(2, timeout=10), []

    def node(what):
        def work(state):
            note(ws, what)
            barrier.wait()
            seen.append(log(ws))

        return work

    builder = parallel(node("a"), node("b"), then=lambda state: seen.append(log(ws)))
    run(ws.compile(builder, saver), {}, T)
    assert sorted(seen) == [["a"], ["a", "b"], ["b"]]


@pytest.mark.parametrize(
    "result",
    [
        lambda state: None,
        lambda state: state,
        lambda state: Command(goto=END),
        lambda state: Command(update=state),
        lambda state: Command(update=list(state.items())),
        lambda state: [Command(update=state), {"done": []}],
        lambda state: Command(goto=Send("echo", state)),
    ],
)
def test_whatever_a_node_returns(ws, saver, run, result):
    def node(state):
        note(ws, "b")
        return result(state)

    builder = chain(noting(ws, "a"), node).add_node("echo", lambda state: state)
    run(ws.compile(builder, saver), {}, T)
    assert log(ws.at(T)) == ["a", "b"]


def test_a_node_with_a_bad_result_runs_again(ws, saver):
    results = [None, "not an update"]

    def node(state):
        note(ws, "a")
        return results.pop()

    graph = ws.compile(chain(node), saver)
    with pytest.raises(Exception, match="Expected dict"):
        graph.invoke({}, T)
    graph.invoke(None, T)
    assert (results, log(ws.at(T))) == ([], ["a"])


def test_sends_routers_and_runnables(ws, saver, run):
    def route(state):
        note(ws, "router saw " + ",".join(log(ws)))
        return [Send("each", {"what": what}) for what in "xyz"]

    builder = chain(RunnableLambda(noting(ws, "a")) | RunnableLambda(noting(ws, "b")))
    builder.add_node("each", lambda sent: note(ws, sent["what"]))
    builder.add_conditional_edges("n0", route, ["each"])
    graph = ws.compile(builder, saver)
    run(graph, {}, T)
    assert log(ws.at(T)) == ["a", "b", "router saw a,b", "x", "y", "z"]
    assert ("n0", "each") in [edge[:2] for edge in graph.get_graph().edges]


def test_a_runnable_that_retries_or_falls_back_is_undone(ws, saver, run):
    def failing(state):
        note(ws, "lost")
        raise ValueError

    flaky = RunnableLambda(failing).with_retry(wait_exponential_jitter=False, stop_after_attempt=1)
    node = flaky.with_fallbacks([RunnableLambda(noting(ws, "fallback"))])
    run(ws.compile(chain(node), saver), {}, T)
    assert log(ws.at(T)) == ["fallback"]


def test_an_error_handler_starts_without_the_failed_writes(ws, saver, run):
    def failing(state):
        note(ws, "lost")
        raise ValueError

    run(ws.compile(chain(failing, error_handler=noting(ws, "handled")), saver), {}, T)
    assert log(ws.at(T)) == ["handled"]


class Model(BaseModel):
    db: WorkspaceRef = None
    count: int = 0


@dataclass
class Record:
    db: WorkspaceRef = None
    count: int = 0


@pytest.mark.parametrize("state_class", [Model, Record])
def test_state_as_an_object(ws, saver, run, state_class):
    def node(state):
        note(ws, str(state.count))
        state.count += 1
        return state

    graph = ws.compile(chain(node, lambda state: node(state), state=state_class), saver)
    assert run(graph, state_class(), T)["count"] == 2
    assert log(ws.at(graph.get_state(T))) == ["0", "1"]
    assert "db" in graph.get_input_jsonschema()["properties"]


async def test_async_nodes_and_streams(ws, saver, main):
    async def node(state):
        await asyncio.gather(*(ws.aexecute("insert into log (what) values ('a')") for _ in "123"))
        (await ws.aconnect()).execute("insert into log (what) values ('b')")
        await ws.arefresh()
        with pytest.raises(WorkspaceError, match="apublish"):
            ws.publish()
        await ws.apublish()

    graph = ws.compile(chain(node), saver).with_config(tags=["copied"])
    assert [event async for event in graph.astream_events({}, T)]
    assert log(main) == ["a", "a", "a", "b"]


async def test_a_node_that_times_out_leaves_nothing(ws, saver):
    async def slow(state):
        await ws.aexecute("insert into log (what) values ('lost')")
        await asyncio.sleep(60)

    with pytest.raises(Exception, match=r"(?i)time"):
        await ws.compile(chain(slow, timeout=0.2), saver).ainvoke({}, T)
    assert log(ws.at(T)) == []


def test_a_connection_lasts_as_long_as_its_node(ws, saver):
    kept = []

    def node(state):
        kept.extend([ws.connect(), contextvars.copy_context()])
        pd.DataFrame({"n": [1, 2]}).to_sql("numbers", kept[0], index=False)
        kept[0].execute("insert into log (what) values ('rolled back')")
        kept[0].rollback()
        ws.connect().execute("insert into log (what) values ('left open')")

    ws.compile(chain(node), saver).invoke({}, T)
    assert log(ws.at(T)) == ["left open"]
    assert ws.at(T).execute("select sum(n) from numbers").rows == [(3,)]
    with pytest.raises(WorkspaceError, match="has ended"):
        kept[0].execute("insert into log (what) values ('late')")
    with pytest.raises(WorkspaceError, match="has ended"):
        kept[1].run(note, ws, "late")


def test_a_task_reads_and_writes(ws, saver):
    @task
    def reads():
        return log(ws)

    @task
    def writes(write):
        write("insert into log (what) values ('b')")

    def node(state):
        note(ws, "a")
        assert reads().result() == ["a"]
        for write in (ws.execute, ws.connect().execute):
            writes(write).result()

    ws.compile(chain(node), saver).invoke({}, T)
    assert log(ws.at(T)) == ["a", "b", "b"]


def test_a_cached_node_carries_nothing_between_threads(ws, saver):
    ran = []

    def echo(state):
        ran.append(1)
        return state

    def first(state, config):
        note(ws, config["configurable"]["thread_id"])

    builder = chain(first, echo, cache_policy=CachePolicy())
    graph = ws.compile(builder, saver, cache=InMemoryCache())
    for thread in "ab":
        graph.invoke({}, config(thread))
        assert log(ws.at(config(thread))) == [thread]
    assert ran == [1]
    builder = chain(lambda state: {"done": log(ws)}, cache_policy=CachePolicy())
    with pytest.raises(WorkspaceError, match="cache policy"):
        ws.compile(builder, saver, cache=InMemoryCache()).invoke({}, T)


def test_a_ref_is_bound_to_its_thread(ws, saver):
    graph = ws.compile(chain(noting(ws, "a")), saver)
    result, other = graph.invoke({}, T), config("other")
    graph.invoke(result, T)
    assert log(ws.at(T)) == ["a", "a"]
    graph.invoke({}, other)
    for give in (
        lambda: graph.invoke(result, other),
        lambda: graph.invoke(Command(update=result, goto="n0"), other),
        lambda: graph.update_state(other, result),
    ):
        with pytest.raises(WorkspaceError, match="key of thread"):
            give()
    assert log(ws.at(other)) == ["a"]
    saver.copy_thread("t", "copy")
    graph.invoke({}, config("copy"))
    assert (log(ws.at(config("copy"))), log(ws.at(T))) == (["a"] * 3, ["a"] * 2)


@pytest.mark.parametrize(("policy", "expected"), [("source", 102), ("target", 101), (None, 100)])
def test_a_conflict_between_nodes_is_an_error_that_can_be_settled(ws, saver, run, policy, expected):
    graph = ws.compile(parallel(setting(ws, 101), setting(ws, 102), then=noting(ws, "then")), saver)
    with pytest.raises(MergeConflict) as raised:
        run(graph, {}, T)
    assert [(it.fork, it.source, it.target) for it in raised.value.conflicts] == [("p1", 102, 101)]
    assert graph.get_state(T).next == ("then",)
    ws.resolve(T, on_conflict=policy) if policy else ws.reset(T)
    run(graph, None, T)
    assert (balance(ws.at(T)), log(ws.at(T))) == (expected, ["then"])


def test_a_rule_or_a_policy_merges_parallel_nodes(ws, saver, main):
    lenient = Workspace(main, on_conflict=lambda conflict: -1)
    lenient.compile(parallel(adding(lenient, 1), adding(lenient, 2)), saver).invoke({}, T)
    assert balance(lenient.at(T)) == -1
    main.set_merge_rule("accounts", "balance", "sum")
    ws.compile(parallel(adding(ws, 1), adding(ws, 1)), saver).invoke({}, config("sum"))
    assert balance(ws.at(config("sum"))) == 102


def test_new_input_does_not_publish_half_of_a_failed_run(ws, saver, main):
    failures = [ValueError()] * 2

    def flaky(state):
        if failures:
            raise failures.pop()

    graph = ws.compile(chain(noting(ws, "a"), flaky, publishing(ws)), saver)
    for settle in (ws.reset, lambda thread: graph.update_state(thread, None, as_node=END)):
        with pytest.raises(ValueError, match=r"^$|task"):
            graph.invoke({}, T)
        with pytest.raises(WorkspaceError, match="did not finish"):
            graph.invoke({}, T)
        settle(T)
    graph.invoke({}, T)
    assert log(main) == ["a", "a"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_checkpoints_keep_their_data_until_they_go(ws, db, main, disk_bytes, durability):
    def large(state):
        ws.execute("insert into log (what) values (randomblob(2000000))")

    def collects(state):
        db.gc()

    db.set_retention(history=0)
    key = b"k" * 32
    saver = AnabranchSaver(main, serde=EncryptedSerializer.from_pycryptodome_aes(key=key))
    graph = ws.compile(
        chain(large, collects, lambda state: ws.executescript("delete from log")), saver
    )
    graph.invoke({}, T, durability=durability)
    db.gc()
    counts = [len(log(ws.at(past))) for past in graph.get_state_history(T)]
    assert counts == ([0] if durability == "exit" else [0, 1, 1, 0, 0])
    saver.prune(["t"])
    gc.collect()  # LangGraph leaves a finished run in a cycle, and its refs hold their commits.
    db.gc()
    assert disk_bytes() < 500_000
    assert log(ws.at(T)) == []


def test_bad_set_ups(ws, saver, main):
    class Keyless(TypedDict):
        done: list

    class Mistyped(TypedDict):
        db: str

    node = noting(ws, "a")
    elsewhere = AnabranchSaver(anabranch.open(":memory:"))
    for wrong, message in [
        (lambda: note(ws, "a"), "not inside a node"),
        (lambda: ws.publish(), "not inside a node"),
        (lambda: chain(node).compile(saver).invoke({}, T), "ws.compile"),
        (lambda: ws.compile(chain(node, state=Keyless), saver), "db: WorkspaceRef"),
        (lambda: ws.compile(chain(node, state=Mistyped), saver), "another type"),
        (lambda: ws.compile(chain(node)).invoke({}, T), "has none"),
        (lambda: ws.compile(chain(node), InMemorySaver()), "InMemorySaver"),
        (lambda: ws.compile(chain(node), elsewhere), "another database"),
        (lambda: ws.compile(chain(lambda _: {"db": 5}), saver).invoke({}, T), "do not set it"),
        (lambda: Workspace(main).compile(chain(node), saver).invoke({}, T), "not inside a node"),
    ]:
        with pytest.raises(WorkspaceError, match=message):
            wrong()
    discards = chain(lambda state: ws.execute("select anabranch_discard('main')"))
    with pytest.raises(anabranch.SqlError, match="cannot fork, merge or discard"):
        ws.compile(discards, saver).invoke({}, T)
    assert log(main) == []


def test_another_key_and_a_saver_opened_by_path(ws, main, place):
    class Other(TypedDict):
        data: WorkspaceRef

    other = Workspace(main, key="data")
    builder = StateGraph(Other).add_node("n", lambda _: note(other, "a")).add_edge(START, "n")
    with AnabranchSaver(place) as saver:
        graph = other.compile(builder, checkpointer=saver)
        graph.invoke({}, T)
        other.publish(graph.get_state(T))
    assert log(main) == ["a"]


def test_a_thread_from_before_the_workspace_goes_on(ws, saver):
    chain(lambda state: None, lambda state: None).compile(saver, interrupt_before=["n1"]).invoke(
        {"done": []}, T
    )
    assert log(ws.at(T)) == []
    ws.compile(chain(lambda state: None, noting(ws, "a"), state=State), saver).invoke(None, T)
    assert log(ws.at(T)) == ["a"]
