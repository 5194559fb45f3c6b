"""Two runs of one thread at the same time, where one of them publishes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.errors import EmptyInputError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import anabranch
from anabranch import Busy
from anabranch.langgraph import AnabranchSaver, Workspace

from .parts import Scripted, T, calls, chain, log, note, noting, publishing


def error_of(work):
    """From another Python thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).exception()


def paying(ws, asks=False, before=lambda what: None, after=lambda what: None, publishes=True):
    def pay(state):
        what = interrupt("pay?") if asks else state["done"][-1]
        note(ws, what)
        before(what)
        if publishes:
            ws.publish()
        after(what)
        return {"done": [f"paid {what}"]}

    return chain(pay)


def done(graph):
    return graph.get_state(T).values["done"]


@pytest.mark.parametrize(
    ("durability", "when"),
    [("sync", "after"), ("async", "before"), ("async", "after"), ("exit", "before")],
)
@pytest.mark.parametrize("asks", [False, True])
def test_a_run_that_comes_in_the_middle_is_refused(ws, saver, main, run, durability, when, asks):
    errors, publishes = [], durability != "exit"

    def say(what):
        start = Command(resume=what) if asks else {"done": [what]}
        return run(graph, start, T, durability=durability)["done"]

    def meanwhile(what):
        if what == "a":
            errors.append(error_of(lambda: say("b")))

    graph = ws.compile(paying(ws, asks, publishes=publishes, **{when: meanwhile}), saver)
    for what, rows in ("a", ["a"]), ("b", ["a", "b"]):
        if asks:
            run(graph, {"done": []}, T, durability=durability)
        assert say(what) == done(graph)
        if not publishes:
            ws.publish(T)
        assert log(main) == rows
        assert [it for it in done(graph) if it.startswith("paid")] == [f"paid {it}" for it in rows]
    assert [type(error) for error in errors] == [Busy]


def test_of_runs_that_start_together_one_publishes(ws, saver, main, run):
    together, refusals = threading.Barrier(4), threading.Semaphore(0)

    def wait_for_the_others(_):
        assert all(refusals.acquire(timeout=60) for _ in range(3))

    def say(what):
        together.wait(60)
        try:
            return run(graph, {"done": [what]}, T)["done"]
        except Busy:
            refusals.release()

    graph = ws.compile(paying(ws, before=wait_for_the_others), saver)
    with ThreadPoolExecutor(4) as pool:
        [won] = filter(None, pool.map(say, "abcd"))
    assert (done(graph), log(main)) == (won, won[:1])


@pytest.mark.parametrize("publish", ["tool", "turn"])
@pytest.mark.parametrize("how", ["alone", "compiled", "nested"])
@pytest.mark.parametrize("asks", [False, True])
def test_an_agent(ws, saver, main, run, publish, how, asks):
    errors = []

    @tool
    def pay(what: str) -> str:
        """Pay."""
        note(ws, interrupt("pay?") if asks else what)
        return "paid"

    def answer():
        second = Command(resume="b") if asks else {"messages": ["b"]}
        errors.append(error_of(lambda: run(graph, second, T)))
        return AIMessage("done")

    model = Scripted(script=[calls(("pay", {"what": "a"})), answer, calls(("pay", {"what": "c"}))])
    own = None if how == "nested" else saver
    graph = create_agent(
        model, [pay], checkpointer=own, middleware=[ws.middleware(publish=publish)]
    )
    if how == "compiled":
        graph = ws.compile(graph)
    elif how == "nested":
        outer = StateGraph(MessagesState).add_node("agent", graph).add_edge(START, "agent")
        graph = outer.compile(saver)
    for what in "ac":
        run(graph, {"messages": [what]}, T)
        if asks:
            run(graph, Command(resume=what), T)
    assert [type(error) for error in errors] == [Busy]
    said = [it.text for it in graph.get_state(T).values["messages"] if it.type == "human"]
    assert said == log(main) == ["a", "c"]


def test_an_agent_that_fails_to_start_leaves_the_thread_free(ws, saver, run):
    middleware = [ws.middleware(publish="turn")]
    agent = create_agent(Scripted(script=[]), [], checkpointer=saver, middleware=middleware)
    with pytest.raises(EmptyInputError) as kept:
        run(agent, None, T)
    assert error_of(lambda: run(agent, {"messages": ["a"]}, T)) is None
    assert kept.traceback


@pytest.mark.parametrize("is_async", [False, True])
def test_an_update_does_not_overtake_a_run(ws, saver, main, is_async):
    errors = []

    def update():
        if is_async:
            asyncio.run(graph.aupdate_state(T, {"done": ["update"]}, as_node="n0"))
        else:
            graph.update_state(T, {"done": ["update"]}, as_node="n0")

    graph = ws.compile(paying(ws, after=lambda _: errors.append(error_of(update))), saver)
    graph.invoke({"done": ["a"]}, T)
    assert [type(error) for error in errors] == [Busy]
    update()
    assert (done(graph), log(main)) == (["a", "paid a", "update"], ["a"])


def test_a_run_that_names_a_checkpoint_branches(ws, saver):
    def branch(what):
        if what == "a":
            assert error_of(lambda: graph.invoke({"done": ["b"]}, start)) is None

    graph = ws.compile(paying(ws, after=branch, publishes=False), saver)
    graph.invoke({"done": ["first"]}, T)
    start = graph.get_state(T).config
    graph.invoke({"done": ["a"]}, T)
    ends = {
        it.values["done"][-1]: log(ws.at(it)) for it in graph.get_state_history(T) if not it.next
    }
    assert (ends["paid a"], ends["paid b"]) == (["a", "first"], ["b", "first"])


def test_a_run_under_the_threads_lock(ws, saver, main, run):
    with saver.lock("t"):
        run(ws.compile(paying(ws), saver), {"done": ["a"]}, T)
    assert log(main) == ["a"]


def test_a_run_that_was_overtaken_all_the_same_publishes_nothing(ws, saver, main):
    plain = StateGraph(MessagesState).add_node("reply", lambda _: None).add_edge(START, "reply")

    def overtake(_):
        assert error_of(lambda: plain.compile(saver).invoke({"messages": ["b"]}, T)) is None

    with pytest.raises(Busy, match="not published"):
        ws.compile(paying(ws, before=overtake), saver).invoke({"done": ["a"]}, T, durability="sync")
    assert log(main) == []


def test_a_stream_that_has_not_published_gives_way_to_its_reader(ws, saver, main):
    graph = ws.compile(paying(ws), saver)
    left = graph.stream({"done": ["a"]}, T, stream_mode="values", durability="sync")
    next(left)
    graph.invoke({"done": ["b"]}, T)
    with pytest.raises(Busy):
        list(left)
    assert log(main) == ["b"]


def test_a_stream_that_has_published_keeps_its_thread(ws, saver, main):
    graph = ws.compile(paying(ws).add_node("n1", lambda _: None).add_edge("n0", "n1"), saver)
    first = graph.stream({"done": ["a"]}, T, stream_mode="updates")
    next(first)
    with pytest.raises(Busy):
        graph.invoke({"done": ["b"]}, T)
    list(first)
    assert (done(graph), log(main)) == (["a", "paid a"], ["a"])


def test_the_reader_of_a_stream_answers_its_question(ws, saver, main):
    def ask(state):
        note(ws, interrupt("pay?"))
        ws.publish()

    graph = ws.compile(chain(noting(ws, "a"), publishing(ws), ask), saver)

    async def read():
        async for chunk in graph.astream({}, T, stream_mode="updates", durability="sync"):
            if "__interrupt__" in chunk:
                await graph.ainvoke(Command(resume="b"), T)

    asyncio.run(read())
    assert log(main) == ["a", "b"]


PUBLISHES_AND_WAITS = """
    from langgraph.graph import START, MessagesState, StateGraph
    from anabranch.langgraph import AnabranchSaver, Workspace, WorkspaceRef
    class State(MessagesState):
        db: WorkspaceRef
    db = anabranch.open(path)
    ws = Workspace(db)
    def n0(state):
        ws.execute("insert into log (what) values (?)", ("a",))
        ws.publish()
        print("published")
        sys.stdin.readline()
    graph = ws.compile(StateGraph(State).add_node(n0).add_edge(START, "n0"), AnabranchSaver(db))
    graph.invoke({"messages": []}, {"configurable": {"thread_id": "t"}})
"""


@pytest.mark.everywhere
def test_another_process_keeps_the_thread_until_it_is_killed(ws, saver, main, place, spawn):
    def graph_on(ws, saver):
        def again(state):
            note(ws, "a")
            ws.publish()
            return {"done": ["paid"]}

        return ws.compile(chain(again), saver)

    other = spawn(PUBLISHES_AND_WAITS)
    assert other.stdout.readline() == "published\n"
    with anabranch.open(place, timeout=1) as db, pytest.raises(Busy, match="under way"):
        graph_on(Workspace(db), AnabranchSaver(db)).invoke({"done": ["b"]}, T)
    other.kill()
    other.wait()
    assert graph_on(ws, saver).invoke(None, T)["done"] == ["paid"]
    assert log(main) == ["a"]
