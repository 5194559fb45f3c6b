"""LangGraph's own savers for PostgreSQL."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from .running import rows

ANN, BOB = ({"configurable": {"thread_id": name}} for name in ("ann", "bob"))
HISTORY = [(2, ()), (1, ("decide",)), (0, ("score",)), (-1, ("__start__",))]
THREADS = """
    select thread_id from checkpoints union select thread_id from checkpoint_blobs
    union select thread_id from checkpoint_writes
"""


class Loan(TypedDict):
    amount: int
    log: Annotated[list[str], operator.add]


def review(saver):
    graph = StateGraph(Loan)
    graph.add_node("score", lambda state: {"log": [f"scored {state['amount']}"]})
    graph.add_node("decide", lambda state: {"log": [interrupt(state["amount"])]})
    return graph.add_edge(START, "score").add_edge("score", "decide").compile(saver)


def steps(history):
    return [(state.metadata["step"], state.next) for state in history]


@pytest.mark.parametrize("pipeline", [False, True])
def test_a_graph_resumes_forks_and_is_deleted(url, pipeline):
    # PostgreSQL refuses the set-up's CREATE INDEX CONCURRENTLY in a pipeline.
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
    assert rows(url, "select count(*) from checkpoint_migrations") == [(len(saver.MIGRATIONS),)]

    with PostgresSaver.from_conn_string(url, pipeline=pipeline) as saver:
        saver.setup()
        for thread, amount in [(ANN, 100), (BOB, 7)]:
            assert review(saver).invoke({"amount": amount}, thread)["__interrupt__"]

    with PostgresSaver.from_conn_string(url, pipeline=pipeline) as saver:
        graph = review(saver)
        assert [it.value for it in graph.get_state(ANN).interrupts] == [100]
        approved = {"amount": 100, "log": ["scored 100", "yes ✓"]}
        assert graph.invoke(Command(resume="yes ✓"), ANN) == approved

        history = list(graph.get_state_history(ANN))
        assert steps(history) == HISTORY
        page = graph.get_state_history(ANN, before=history[0].config, limit=2)
        assert steps(page) == HISTORY[1:3]
        assert steps(graph.get_state_history(ANN, filter={"source": "input"})) == HISTORY[3:]

        fork = graph.update_state(history[2].config, {"amount": 50})
        assert graph.get_state(fork).parent_config == history[2].config
        graph.invoke(None, fork)
        assert graph.invoke(Command(resume="no"), ANN) == {"amount": 50, "log": ["scored 50", "no"]}
        assert graph.get_state(history[0].config).values == approved

        saver.delete_thread("ann")
        assert saver.get_tuple(ANN) is None
        assert graph.get_state(BOB).values == {"amount": 7, "log": ["scored 7"]}
    assert rows(url, THREADS) == [("bob",)]


@pytest.mark.parametrize("pipeline", [False, True])
async def test_an_async_graph_resumes_forks_and_is_deleted(url, pipeline):
    async with AsyncPostgresSaver.from_conn_string(url) as saver:
        await saver.setup()

    async with AsyncPostgresSaver.from_conn_string(url, pipeline=pipeline) as saver:
        await saver.setup()
        for thread, amount in [(ANN, 100), (BOB, 7)]:
            assert (await review(saver).ainvoke({"amount": amount}, thread))["__interrupt__"]

    async with AsyncPostgresSaver.from_conn_string(url, pipeline=pipeline) as saver:
        graph = review(saver)
        approved = {"amount": 100, "log": ["scored 100", "yes ✓"]}
        assert await graph.ainvoke(Command(resume="yes ✓"), ANN) == approved

        history = [state async for state in graph.aget_state_history(ANN)]
        assert steps(history) == HISTORY

        await graph.ainvoke(None, await graph.aupdate_state(history[2].config, {"amount": 50}))
        refused = {"amount": 50, "log": ["scored 50", "no"]}
        assert await graph.ainvoke(Command(resume="no"), ANN) == refused
        assert (await graph.aget_state(history[0].config)).values == approved

        await saver.adelete_thread("ann")
        assert await saver.aget_tuple(ANN) is None
    assert rows(url, THREADS) == [("bob",)]


async def test_the_conformance_suite_passes(url):
    @checkpointer_test(name="AsyncPostgresSaver")
    async def create():
        async with AsyncPostgresSaver.from_conn_string(url) as saver:
            await saver.setup()
            yield saver

    results = (await validate(create)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert {name: it.tests_passed for name, it in results.items() if it.detected} == {
        "put": 17,
        "put_writes": 10,
        "get_tuple": 10,
        "list": 16,
        "delete_thread": 5,
        "prune": 8,
    }
