"""The workspace reads LangGraph's private config. These fail when LangGraph changes it."""

from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from anabranch.langgraph import _private
from anabranch.langgraph._refs import RefChannel

from .parts import State, T


def test_a_tasks_config(saver, run):
    seen = {}

    def node(number, config):
        conf = config["configurable"]
        earlier = _private.earlier_futures(conf)
        assert isinstance(_private.channels_and_writes(conf)[0]["db"], RefChannel)
        assert conf[_private.CHECKPOINTER].anabranch_saver.branch == saver.branch
        assert conf[_private.DURABILITY] == "sync"
        assert conf["checkpoint_ns"] == f"node:{conf[_private.TASK_ID]}"
        conf[_private.SEND]([("done", [number])])
        assert list(_private.channels_and_writes(conf)[1]) == [("done", [number])]
        seen[number] = (all(it.done() for it in earlier), _private.sibling_writes(conf)[:1])
        assert _private.step_metadata(conf)["step"] == 0
        assert not _private.is_older_than_input(conf, "done")
        assert not _private.is_on_its_event_loop(conf)
        _private.replace_write(conf, "done", [number])
        assert list(_private.channels_and_writes(conf)[1]) == [("done", [number])]

    builder = StateGraph(State).add_node(node)
    builder.add_conditional_edges(START, lambda state: [Send("node", n) for n in range(2)])
    run(builder.compile(saver), {}, {**T, "max_concurrency": 1}, durability="sync")
    assert seen == {0: (True, []), 1: (True, [("done", [0])])}


def test_whether_a_task_is_resumed(saver, run):
    seen, waiting = [], []

    def node(state, config):
        conf = config["configurable"]
        seen.append((_private.is_resumed(conf), bool(conf.get(_private.RESUMING))))
        waiting.append(_private.answers_waiting(conf))
        interrupt("go on?")
        assert _private.answers_taken(conf) == 1

    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(saver)
    run(graph, {}, T)
    paused = graph.get_state(T).config
    run(graph, Command(resume=True), T)
    run(graph, None, paused)
    assert [is_resumed for is_resumed, _ in seen] == [False, True, False]
    assert [may_have_run for _, may_have_run in seen[:2]] == [False, True]
    assert waiting[:2] == [0, 1]


def test_a_nodes_writers():
    builder = StateGraph(State).add_node("node", lambda state: None).add_edge(START, "node")
    node = builder.add_conditional_edges("node", lambda state: [], ["node"]).compile().nodes["node"]
    assert _private.leaves_graph(node, Command(graph=Command.PARENT))
    assert not _private.leaves_graph(node, {})
    wrapped = [
        _private.wrap_router(writer, lambda _: RunnableLambda(str)) for writer in node.writers
    ]
    assert [new is old for new, old in zip(wrapped, node.writers, strict=True)] == [True, False]


def test_a_tool_nodes_methods():
    node = ToolNode([])
    assert _private.tool_node_methods(node)[:2] == (node.func, node.afunc)
