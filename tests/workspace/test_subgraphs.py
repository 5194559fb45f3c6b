import asyncio
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from anabranch import MergeConflict, WorkspaceError

from .parts import T, balance, chain, log, note, noting, parallel, publishing, setting


class Keyless(TypedDict, total=False):
    what: str


def asks(ws, what):
    def node(state):
        note(ws, what)
        interrupt("go on?")

    return node


def inner(ws, **schemas):
    builder = StateGraph(Keyless, **schemas)
    builder.add_sequence([("x", lambda state: note(ws, "x")), ("y", asks(ws, "y"))])
    return builder.add_edge(START, "x")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("shape", ["plain", "keyed", "nested", "configured", "called"])
def test_a_subgraph_with_an_interrupt_writes_once(ws, saver, run, shape, durability):
    def calls(state):
        note(ws, "before")
        compiled.invoke({})
        note(ws, "after")

    compiled = ws.compile(inner(ws))
    node = {
        "plain": inner(ws).compile(),
        "keyed": ws.compile(chain(noting(ws, "x"), asks(ws, "y"))),
        "nested": chain(inner(ws).compile()).compile(),
        "configured": inner(ws).compile().with_config(tags=["inner"]),
        "called": calls,
    }[shape]
    graph = ws.compile(chain(noting(ws, "a"), node), saver)
    run(graph, {}, T, durability=durability)
    paused = graph.get_state(T, subgraphs=True)
    assert log(ws.at(paused)) == ["a"]
    assert "x" in log(ws.at(paused.tasks[0].state)) or shape == "nested"
    run(graph, Command(resume=True), T, durability=durability)
    around = ["after", "before"] if shape == "called" else []
    assert log(ws.at(T)) == ["a", *around, "x", "y"]


def test_sends_to_a_subgraph(ws, saver, run):
    each = chain(lambda state: note(ws, state["what"]), state=Keyless).compile()
    builder = chain(noting(ws, "a")).add_node("each", each)
    builder.add_conditional_edges("n0", lambda state: [Send("each", {"what": n}) for n in "xyz"])
    run(ws.compile(builder, saver), {}, T)
    assert log(ws.at(T)) == ["a", "x", "y", "z"]


async def test_subgraphs_called_side_by_side(ws, saver):
    each = ws.compile(chain(lambda state: note(ws, state["what"]), state=Keyless))

    async def node(state):
        note(ws, "a")
        await asyncio.gather(*(each.ainvoke({"what": what}) for what in "xyz"))

    await ws.compile(chain(node), saver).ainvoke({}, T)
    assert log(ws.at(T)) == ["a", "x", "y", "z"]


def finish(graph, thread=T, **options):
    result = graph.invoke({}, thread, **options)
    while "__interrupt__" in result:
        answers = {it.id: True for it in result["__interrupt__"]}
        result = graph.invoke(Command(resume=answers), thread, **options)


def pausing(ws):
    return ws.compile(
        chain(lambda state: note(ws, state["what"]), lambda _: interrupt(1) and None, state=Keyless)
    )


@pytest.mark.parametrize("limit", [1, None])
def test_a_batch_of_subgraphs_that_interrupt(ws, saver, limit):
    def node(state):
        pausing(ws).batch([{"what": what} for what in "xyz"], {"max_concurrency": limit})

    finish(ws.compile(chain(node), saver))
    assert log(ws.at(T)) == ["x", "y", "z"]


# Under "exit", LangGraph never gets past an interrupt in a node's second subgraph.
@pytest.mark.parametrize(("durability", "rows"), [("sync", "12xy"), ("exit", "1x")])
def test_a_resumed_subgraph_keeps_the_writes_that_it_stands_on(
    ws, saver, db, caplog, durability, rows
):
    attempts = iter("123")

    def node(state):
        attempt = next(attempts)
        db.gc()
        for what in filter(str.isalpha, rows):
            note(ws, attempt)
            pausing(ws).invoke({"what": what})

    db.set_retention(history=0)
    finish(ws.compile(chain(node), saver), durability=durability)
    assert log(ws.at(T)) == [*rows]
    assert "keeps what an earlier attempt wrote" in caplog.text


def test_a_write_that_only_the_resumed_attempt_makes_is_kept(ws, saver):
    attempts = iter([False, True])

    def node(state):
        if next(attempts):
            note(ws, "late")
        pausing(ws).invoke({"what": "x"})

    finish(ws.compile(chain(node), saver))
    assert log(ws.at(T)) == ["late", "x"]


async def test_subgraphs_that_began_in_different_attempts_cannot_double_a_write(ws, saver):
    each = ws.compile(chain(lambda state: note(ws, state["what"]), state=Keyless))
    attempts = iter(["x", "xy"])

    async def node(state):
        note(ws, "a")
        wanted = next(attempts)
        runs = [each.astream({"what": what}, stream_mode="values") for what in wanted]
        # Both must have begun before either ends. Otherwise they are not side by side.
        for run in runs:
            await anext(run)
        for run in runs:
            async for _ in run:
                pass
        assert wanted == "xy"

    graph = ws.compile(chain(node), saver)
    with pytest.raises(AssertionError):
        await graph.ainvoke({}, T)
    with pytest.raises(WorkspaceError, match="would land twice"):
        await graph.ainvoke(None, T)


def test_a_subgraph_that_begins_after_an_earlier_attempts_has_ended_writes_once(ws, saver):
    each = ws.compile(chain(lambda state: note(ws, state["what"]), state=Keyless))
    attempts = iter(["x", "xy"])

    def node(state):
        note(ws, "a")
        for what in (wanted := next(attempts)):
            each.invoke({"what": what})
        assert wanted == "xy"

    graph = ws.compile(chain(node), saver)
    with pytest.raises(AssertionError):
        graph.invoke({}, T)
    graph.invoke(None, T)
    assert log(ws.at(T)) == ["a", "x", "y"]


def test_an_unsaved_subgraph_before_one_that_resumes_is_refused(ws, saver):
    def node(state):
        ws.compile(chain(noting(ws, "unsaved")), checkpointer=False).invoke({})
        pausing(ws).invoke({"what": "x"})

    with pytest.raises(WorkspaceError, match="could land twice"):
        finish(ws.compile(chain(node), saver))


def test_a_command_to_the_parent_takes_its_writes_along(ws, saver, run):
    def leaves(state):
        note(ws, "y")
        return Command(graph=Command.PARENT, goto="there", update=state)

    builder = chain(chain(noting(ws, "x"), leaves).compile()).add_node("there", noting(ws, "z"))
    run(ws.compile(builder, saver), {}, T)
    assert log(ws.at(T)) == ["x", "y", "z"]


def test_a_failed_subgraph_that_is_caught_leaves_nothing(ws, saver):
    failing = ws.compile(chain(noting(ws, "lost"), lambda state: 1 / 0))

    def node(state):
        with pytest.raises(ZeroDivisionError):
            failing.invoke({})
        note(ws, "a")

    ws.compile(chain(node), saver).invoke({}, T)
    assert log(ws.at(T)) == ["a"]


def test_a_conflict_inside_a_subgraph_can_be_resolved(ws, saver, run):
    clash = parallel(setting(ws, 101), setting(ws, 102), then=noting(ws, "then")).compile()
    graph = ws.compile(chain(noting(ws, "a"), clash), saver)
    with pytest.raises(MergeConflict):
        run(graph, {}, T)
    run(graph, None, ws.resolve(T, on_conflict="source"))
    assert (balance(ws.at(T)), log(ws.at(T))) == (102, ["a", "then"])


def test_what_would_lose_a_subgraphs_writes_raises(ws, saver, main):
    two = chain(noting(ws, "x"), noting(ws, "y"))
    plain, wrapped = two.compile(), ws.compile(two)
    unsaved = chain(noting(ws, "x"), publishing(ws)).compile(checkpointer=False)

    def abandons(state):
        next(iter(wrapped.stream({}, stream_mode="updates")))

    def writes_meanwhile(state):
        for _ in wrapped.stream({}):
            note(ws, "a")

    for node, message in [
        (lambda state: plain.invoke({}), "an entrypoint with ws.compile"),
        (abandons, "ended before its subgraph"),
        (writes_meanwhile, "while one of its subgraphs"),
        (unsaved, "checkpointer=False"),
    ]:
        saver.delete_thread("t")
        with pytest.raises(WorkspaceError, match=message):
            ws.compile(chain(node), saver).invoke({}, T)
    with pytest.raises(WorkspaceError, match="has no workspace"):
        chain(wrapped).compile(saver).invoke({}, T)
    assert log(main) == []
