"""The life of a thread: listing, locking, pruning, copying and deleting."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import TranscriptConflictError
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver
from anabranch.langgraph._private import TranscriptEntry, TranscriptRef, TranscriptWrite

from .graphs import (
    DeltaState,
    TranscriptState,
    approval,
    config,
    contents,
    echo,
    extend,
    one_node,
    put,
)


def test_four_processes_share_a_file(main, spawn):
    code = """
        from anabranch.langgraph import AnabranchSaver
        from tests.saver.graphs import config, echo
        graph = echo(AnabranchSaver(path))
        for turn in range(40):
            graph.invoke({"messages": [str(turn)]}, config(args[0]))
    """
    assert [process.wait() for process in [spawn(code, n) for n in range(4)]] == [0] * 4
    counts = main.execute("select thread_id, count(*) from agent.messages group by 1").rows
    assert counts == [(str(n), 80) for n in range(4)]


async def test_sync_and_concurrent_async_calls_work_in_an_event_loop(saver):
    graph = echo(saver)
    await asyncio.gather(*(graph.ainvoke({"messages": [str(n)]}, config(n)) for n in range(50)))
    assert contents(graph.invoke({"messages": ["b"]}, config(7))) == ["7", "re: 7", "b", "re: b"]
    assert len([found async for found in saver.alist(None)]) == 51 * 3


def test_checkpoints_go_on_beside_an_open_transaction(main, saver):
    with main.transaction() as tx:
        tx.execute("create table t (x)")
        echo(saver).invoke({"messages": ["a"]}, config())
    assert main.execute("select count(*) from agent.messages left join t").rows == [(2,)]


def test_create_agent_and_the_functional_api(saver):
    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    def rate() -> str:
        """Ask a person for today's rate."""
        return interrupt("rate?")

    call = AIMessage("", tool_calls=[{"name": "rate", "args": {}, "id": "1"}])
    agent = create_agent(Model(messages=iter([call, "done"])), [rate], checkpointer=saver)
    agent.invoke({"messages": ["hi"]}, config())
    assert contents(agent.invoke(Command(resume="6%"), config())) == ["hi", "", "6%", "done"]

    calls = []

    @entrypoint(checkpointer=saver)
    def flow(number):
        return task(lambda n: calls.append(n) or n * 2)(number).result() + interrupt("more?")

    flow.invoke(4, config("flow"))
    assert (flow.invoke(Command(resume=1), config("flow")), calls) == (9, [4])


def test_filter_keys_are_data(saver):
    for metadata in ({"a'b": 1}, {"a'b": 2}, {"a.b": {"c": [1]}}, {"a": {"b": 1}}):
        put(saver, {}, metadata)
    put(saver, {}, parent=config("other", tenant_id="acme"))

    def found(**arguments):
        return [listed.metadata for listed in saver.list(None, **arguments)]

    assert found(filter={"a'b": 1}, limit=1) == [{"a'b": 1}]
    assert found(filter={"a.b": {"c": [1]}}) == [{"a.b": {"c": [1]}}]
    assert found(filter={"tenant_id": "acme"}) == [{"tenant_id": "acme"}]
    assert found(filter={"tenant_id": "acme", "a'b": 1}) == found(limit=0) == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_run_cannot_bring_its_deleted_thread_back(main, saver, durability):
    echo(saver).invoke({"messages": ["secret"]}, config())

    def delete(state):
        saver.delete_thread("t")

    builder = StateGraph(MessagesState).add_sequence([delete, ("inner", echo(None))])
    graph = builder.add_edge(START, "delete").compile(checkpointer=saver)
    with pytest.raises(anabranch.NotFound, match=r'thread "t" was deleted at or before 20\d\d-'):
        graph.invoke({"messages": ["late"]}, config(), durability=durability)
    assert main.execute("select * from agent.checkpoints").rows == []
    assert main.execute("select * from agent.messages").rows == []

    again = echo(saver).invoke({"messages": ["new"]}, config(), durability=durability)
    assert contents(again) == ["new", "re: new"]


def test_a_refused_run_leaves_no_subgraph_or_write_behind(main, saver):
    old = put(saver, {"x": 1})
    saver.delete_thread("t")
    with pytest.raises(anabranch.NotFound):
        put(saver, {"x": 2}, parent=old)
    inner = {"configurable": {"thread_id": "t", "checkpoint_ns": "inner:1"}}
    with pytest.raises(anabranch.NotFound):
        put(saver, {"x": 3}, parent=inner)
    assert main.execute("select * from agent.checkpoints").rows == []

    assert saver.get_tuple(config()) is None
    assert saver.get_tuple(put(saver, {"x": 4}, parent=inner)) is not None


def test_late_calls_with_an_old_config_are_refused(saver):
    old = put(saver, {"x": 1})
    saver.delete_thread("t")
    with pytest.raises(anabranch.NotFound):
        put(saver, {"x": 2}, parent=old)
    with pytest.raises(anabranch.NotFound):
        saver.put_writes(old, [("x", 2)], "task")
    assert saver.get_tuple(config()) is None


def test_a_lock_keeps_out_a_second_run_until_its_holder_dies(saver, spawn):
    holder = spawn("""
        from anabranch.langgraph import AnabranchSaver
        with AnabranchSaver(path).lock("t"):
            print("locked")
            time.sleep(60)
    """)
    holder.stdout.readline()
    with pytest.raises(anabranch.Busy, match='thread "t"'), saver.lock("t", wait=0):
        pytest.fail("the second run began")
    with saver.lock("another"):
        holder.kill()
    with saver.lock("t", wait=30), pytest.raises(anabranch.Busy), saver.lock("t"):
        pytest.fail("the lock is not exclusive within a process")


async def test_async_locks_take_turns(saver):
    graph = echo(saver)

    async def turn(text):
        async with saver.lock("t", wait="1m"):
            await graph.ainvoke({"messages": [text]}, config())

    await asyncio.gather(*map(turn, "abcde"))
    assert len(graph.get_state(config()).values["messages"]) == 10


@pytest.mark.parametrize("state_class", [MessagesState, TranscriptState])
def test_rival_runs_without_a_lock_both_stay_and_each_has_a_tip(saver, state_class):
    graph = echo(saver, state_class)
    graph.invoke({"messages": ["a"]}, config())
    head, firsts = graph.get_state(config()).config, []
    for text in "bc":
        graph.invoke({"messages": [text]}, head)
        firsts.append(next(saver.list(config(), filter={"source": "input"})).config)
    tips = [contents(graph.get_state(saver.tip(start)).values) for start in (*firsts, head)]
    assert [tip[2:] for tip in tips] == [["b", "re: b"], ["c", "re: c"], ["c", "re: c"]]
    with pytest.raises(anabranch.NotFound):
        saver.tip(config(checkpoint_id="unknown"))


@pytest.mark.parametrize("frequency", [7, 1000])
def test_pruning_a_delta_thread_keeps_its_state_and_frees_space(db, saver, frequency):
    class State(TypedDict):
        items: Annotated[list, DeltaChannel(extend, snapshot_frequency=frequency)]
        scratch: bytes

    graph = one_node(State, lambda _: {"items": ["node"], "scratch": os.urandom(20_000)}, saver)
    for _ in range(2):
        for turn in range(30):
            state = graph.invoke({"items": [turn]}, config())
        before = db.gc().bytes_after
        saver.prune(["t"], strategy="keep_latest")
        assert [past.values for past in graph.get_state_history(config())] == [state]
        assert db.gc().bytes_after < before - 500_000
    assert len(state["items"]) == 120


def test_pruning_a_transcript_drops_only_what_is_out_of_view(main, saver):
    graph = echo(saver, TranscriptState)
    first = graph.invoke({"messages": ["a"]}, config())["messages"]
    graph.invoke({"messages": [AIMessage("edited", id=first[1].id)]}, config())
    saver.prune(["t"])
    expected = ["a", "edited", "re: edited"]
    assert [text for (text,) in main.execute("select content from agent.messages")] == expected
    assert contents(graph.invoke({"messages": ["b"]}, config())) == [*expected, "b", "re: b"]


def test_deleting_a_run_keeps_later_states_whole(saver):
    graph = one_node(DeltaState, lambda _: {"items": ["node"]}, saver)
    for run in "abc":
        graph.invoke({"items": [run]}, {**config(), "metadata": {"run_id": run}})
    before = [(past.metadata["run_id"], past.values) for past in graph.get_state_history(config())]
    saver.delete_for_runs(["b"])
    after = [(past.metadata["run_id"], past.values) for past in graph.get_state_history(config())]
    assert after == [past for past in before if past[0] != "b"] != before


def test_a_copy_is_whole_and_independent(saver):
    graph = echo(saver, TranscriptState)
    graph.invoke({"messages": ["a" * 500]}, config())
    saver.copy_thread("t", "copy")
    with pytest.raises(anabranch.AlreadyExists):
        saver.copy_thread("t", "copy")
    saver.prune(["t"], strategy="delete_all")
    assert saver.get_tuple(config()) is None
    assert len(graph.invoke({"messages": ["b"]}, config("copy"))["messages"]) == 4


def test_bad_arguments(saver):
    for call, cause in [
        (lambda: saver.prune(["t"], strategy="newest"), "strategy"),
        (lambda: saver.prune("thread"), "list of ids"),
        (lambda: saver.lock(config()), "not a dict"),
        (lambda: saver.get_tuple({"configurable": {}}), "names no thread"),
        (lambda: AnabranchSaver(7), "not a int"),
    ]:
        with pytest.raises(anabranch.InvalidInput, match=cause):
            call()


def test_a_fork_has_the_threads_and_goes_its_own_way(main, saver):
    echo(saver).invoke({"messages": ["a"]}, config())
    on_fork = echo(AnabranchSaver(main.fork()))
    assert len(on_fork.invoke({"messages": ["b"]}, config())["messages"]) == 4
    assert len(echo(saver).get_state(config()).values["messages"]) == 2


def entries(*seqs, name="m"):
    return [TranscriptEntry(seq, f"{name}{seq}", f"text {seq}") for seq in seqs]


@pytest.mark.parametrize(
    "write",
    [
        TranscriptWrite("a", 2, 3, entries(3)),
        TranscriptWrite("a", 2, 4, entries(4)),
        TranscriptWrite("a", 1, 2, entries(2)),
        TranscriptWrite("a", 2, 2),
        TranscriptWrite("a", 2, 3, entries(3), "other", 1),
        TranscriptWrite("b", 1, 2, entries(2), "a", 1),
        TranscriptWrite("b", 3, 4, entries(4), "a", 3),
        TranscriptWrite("b", 1, 2, entries(2), "a"),
        TranscriptWrite("b", 1, 2, entries(2)),
        TranscriptWrite("b", 0, 1, [TranscriptEntry(1, "", "no id")]),
        TranscriptRef("a", 9),
    ],
)
@pytest.mark.parametrize("has_sibling", [False, True])
def test_transcript_rules_are_the_reference_saver_s(saver, write, has_sibling):
    def outcome(target):
        parent = put(target, {"messages": TranscriptWrite("a", 0, 2, entries(1, 2))})
        if has_sibling:
            sibling = TranscriptWrite("a", 2, 3, entries(3, name="rival"))
            put(target, {"messages": sibling}, parent=parent)
        try:
            put(target, {"messages": write}, parent=parent)
        except ValueError:
            return "invalid"
        except TranscriptConflictError:
            return "conflict"
        return target.get_transcript(config=config(), ref=TranscriptRef(write[0], write.head))

    assert outcome(saver) == outcome(InMemorySaver())


def test_a_fork_at_the_pause_keeps_what_was_done(main, saver):
    calls = []

    def outer(target):
        return one_node(MessagesState, approval(None, calls), target)

    outer(saver).invoke({"messages": ["apply"]}, config())
    pause = outer(saver).get_state(config()).config["configurable"]["checkpoint_id"]
    thread = main.thread("t").fork(at=pause)
    decided = outer(AnabranchSaver(thread.branch)).invoke(Command(resume="no"), config())
    assert (contents(decided), calls) == (["apply", "pulled", "no"], ["pull"])
    with pytest.raises(anabranch.InvalidInput, match="belongs to a framework"):
        thread.save(thread.load())


def test_a_write_that_fails_leaves_those_of_the_same_commit_whole_and_single(db, saver):
    deleted = put(saver, {"a": 1})
    saver.delete_thread("t")

    def write(thread):
        parent = config(thread, checkpoint_ns="")
        for step in range(20):
            parent = put(saver, {"text": f"{step} " * 500}, parent=parent)
            # It waits for a checkpoint, which is another thread's, to share a commit with.
            with pytest.raises(anabranch.NotFound):
                saver.put_writes(deleted, [("text", "late")], "task")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    for table in ("agent.checkpoints", "system.audit"):
        count = f"select thread_id, count(*) from {table} where thread_id <> 't' group by 1"
        assert db.main.execute(count).rows == [(thread, 20) for thread in "abcd"]
    assert db.main.execute("select * from agent.writes").rows == []
    db.check()
