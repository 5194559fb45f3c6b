"""A run that is sent to a fork keeps its long-term memory there."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_agent, before_model
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch import NotFound, WorkspaceError
from anabranch.langgraph import AnabranchStore

from .parts import Scripted, T, calls, chain, config

NS = ("users",)
ON_B = config(anabranch_branch="b")


@pytest.fixture
def fork(ws, main):
    AnabranchStore(main).put(NS, "old", {})
    return main.fork("b")


def keys(branch):
    return [key for (key,) in branch.execute("select key from agent.store order by key")]


def remember(key):
    get_store().put(NS, key, {})


def remembering(*wanted):
    left = [*wanted]
    return lambda state: remember(left.pop(0))


def test_the_thread_stays_on_its_fork_until_it_is_sent_back(ws, saver, main, fork, run):
    graph = ws.compile(chain(remembering(*"12345")), saver, store=AnabranchStore(main))
    run(graph, {}, ON_B)
    run(graph, {}, T)
    run(graph, {}, config("other"))
    run(graph, {}, config(anabranch_branch="main"))
    run(graph, {}, T)
    assert (keys(fork), keys(main)) == (["1", "2", "old"], ["3", "4", "5", "old"])
    fork.merge()
    assert keys(main) == [*"12345", "old"]


def test_every_call_goes_to_the_fork(ws, saver, main, fork):
    store = AnabranchStore(main)

    async def node(state):
        store.put(NS, "sync", {"n": 1})
        await store.aput(("new",), "async", {"n": 2})
        await store.adelete(NS, "old")
        assert store.get(NS, "old") is None
        assert (await store.aget(NS, "sync")).value == {"n": 1}
        assert [it.key for it in store.search(("new",))] == ["async"]
        assert [it.key for it in await store.asearch(NS)] == ["sync"]
        assert await store.alist_namespaces() == [("new",), NS]

    asyncio.run(ws.compile(chain(node), saver).ainvoke({}, ON_B))
    assert (keys(fork), keys(main)) == (["async", "sync"], ["old"])
    assert store.get(NS, "old")


def test_two_arms_at_once(ws, saver, main, fork):
    other, both = main.fork("a"), asyncio.Barrier(2)

    async def node(state, config):
        await both.wait()
        await get_store().aput(NS, config["configurable"]["thread_id"], {})

    async def arms():
        await asyncio.gather(*(graph.ainvoke({}, config(it, anabranch_branch=it)) for it in "ab"))

    graph = ws.compile(chain(node), saver, store=AnabranchStore(main))
    asyncio.run(arms())
    assert (keys(other), keys(fork), keys(main)) == (["a", "old"], ["b", "old"], ["old"])


def test_subgraphs_and_tasks_after_a_pause(ws, saver, main, fork, run):
    plain = chain(remembering("plain")).compile()

    def node(state):
        interrupt("go on?")
        task(remember)("task").result()
        plain.invoke({})

    inner = ws.compile(chain(remembering("inner")))
    graph = ws.compile(chain(node, inner), saver, store=AnabranchStore(main))
    run(graph, {}, ON_B)
    run(graph, Command(resume=True), T)
    assert (keys(fork), keys(main)) == (["inner", "old", "plain", "task"], ["old"])


@pytest.mark.parametrize("publish", ["tool", "turn", "manual"])
def test_an_agent(ws, saver, main, fork, run, publish):
    turns = []
    helper = StateGraph(MessagesState).add_node("n", lambda state: remember(f"helper {turns[-1]}"))
    helper = helper.add_edge(START, "n").compile()

    @tool
    def note(runtime: ToolRuntime) -> str:
        """Remember something."""
        runtime.store.put(NS, f"tool {turns[-1]}", {})
        return "ok"

    @before_agent
    def first(state, runtime):
        remember(f"first {turns[-1]}")

    @before_model
    def each(state, runtime):
        helper.invoke({"messages": []})

    script = [it for _ in range(3) for it in (calls(("note", {})), AIMessage("done"))]
    agent = create_agent(
        Scripted(script=script),
        [note],
        checkpointer=saver,
        store=AnabranchStore(main),
        middleware=[first, ws.middleware(publish=publish), each],
    )
    for turn, where in enumerate([ON_B, T, config(anabranch_branch="main")]):
        turns.append(turn)
        run(agent, {"messages": ["go"]}, where)
    kinds = ["first", "helper", "tool"]
    assert {*keys(fork)} == {"old", *(f"{kind} {turn}" for kind in kinds for turn in (0, 1))}
    assert {*keys(main)} == {"old", *(f"{kind} 2" for kind in kinds)}


def test_a_resume_cannot_take_its_memory_elsewhere(ws, saver, main, fork, run):
    def node(state):
        remember(interrupt("what?"))

    graph = ws.compile(chain(node), saver, store=AnabranchStore(main))
    run(graph, {}, ON_B)
    with pytest.raises(WorkspaceError, match="this thread works on 'b'"):
        run(graph, Command(resume="x"), config(anabranch_branch="main"))
    assert keys(fork) == keys(main) == ["old"]


def test_a_graph_without_a_workspace(main, fork, run):
    graph = chain(remembering("1", "2")).compile(store=AnabranchStore(main))
    run(graph, {}, ON_B)
    with pytest.raises(NotFound, match="nowhere"):
        run(graph, {}, config(anabranch_branch="nowhere"))
    assert (keys(fork), keys(main)) == (["1", "old"], ["old"])


def test_stores_that_stay_where_they_are(ws, saver, main, fork, tmp_path):
    with anabranch.open(tmp_path / "memory.db") as elsewhere:
        elsewhere.main.fork("b")
        stores = [
            AnabranchStore(main, follow_runs=False),
            AnabranchStore(main.fork("memory")),
            AnabranchStore(elsewhere),
        ]

        def node(state):
            for store in stores:
                store.put(NS, "shared", {})

        ws.compile(chain(node), saver).invoke({}, ON_B)
        assert all("shared" in keys(store.branch) for store in stores)
    assert keys(fork) == ["old"]
