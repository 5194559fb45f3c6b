"""Workers whose clocks disagree take turns on a thread."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.base import id as ids
from langgraph.graph import MessagesState

from anabranch import InvalidInput

from .graphs import config, echo, one_node


@contextmanager
def worker(seconds_ahead):
    """As another process, whose ids owe nothing to those that this one has made."""

    class Clock(datetime):
        @classmethod
        def now(cls, tz=UTC):
            return datetime.now(tz) + timedelta(seconds=seconds_ahead)

    clock = SimpleNamespace(time_ns=lambda: time.time_ns() + seconds_ahead * 10**9)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ids, "time", clock)
        patch.setattr(ids, "_last_v6_timestamp", None)
        patch.setattr("langgraph.pregel._checkpoint.datetime", Clock)
        yield


def said(graph):
    return [it.content for it in graph.get_state(config()).values["messages"] if it.type == "human"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_turn_follows_that_of_a_worker_whose_clock_is_ahead(saver, main, durability):
    graph = echo(saver)
    for ahead, text in [(60, "a"), (0, "b"), (-86400, "c")]:
        with worker(ahead):
            graph.invoke({"messages": [text]}, config(), durability=durability)
    with worker(0):
        assert said(graph) == ["a", "b", "c"]
        steps = [past.metadata["step"] for past in graph.get_state_history(config())]
    assert steps == sorted(steps, reverse=True)
    times = main.execute("select created_at from agent.checkpoints order by step").rows
    assert times == sorted(times)


def test_a_rewind_and_an_update_become_the_newest(saver):
    graph = echo(saver)
    with worker(0):
        graph.invoke({"messages": ["a"]}, config())
        first = graph.get_state(config()).config
    with worker(60):
        graph.invoke({"messages": ["b"]}, config())
    with worker(0):
        graph.invoke({"messages": ["c"]}, first)
        assert said(graph) == ["a", "c"]
    with worker(0):
        graph.update_state(first, {"messages": ["d"]})
        assert said(graph) == ["a", "d"]


def test_a_subgraph_keeps_its_own_memory_in_order(saver):
    lengths = []
    inner = one_node(MessagesState, lambda state: lengths.append(len(state["messages"])), True)
    graph = one_node(MessagesState, lambda _: inner.invoke({"messages": ["hi"]}) and None, saver)
    for ahead in (60, 0, 0):
        with worker(ahead):
            graph.invoke({"messages": []}, config())
    assert lengths == [1, 2, 3]


def test_a_slow_worker_can_use_the_id_of_a_deleted_thread(saver):
    graph = echo(saver)
    with worker(0):
        graph.invoke({"messages": ["a"]}, config())
    saver.delete_thread("t")
    with worker(-60):
        graph.invoke({"messages": ["b"]}, config())
        assert said(graph) == ["b"]


def test_a_checkpoint_that_would_sort_before_its_parent_is_refused(saver):
    child, parent = empty_checkpoint(), empty_checkpoint()
    saved = saver.put(config(checkpoint_ns=""), parent, {}, {})
    with pytest.raises(InvalidInput, match="earlier id than its parent"):
        saver.put(saved, child, {}, {})


def test_an_id_from_the_end_of_time_does_not_disorder_other_threads(saver):
    last = {**empty_checkpoint(), "id": "ffffffff-ffff-6fff-bfff-ffffffffffff"}
    graph = echo(saver)
    with worker(0):
        graph.invoke({"messages": ["a"]}, config())
        saver.get_tuple(saver.put(config("odd", checkpoint_ns=""), last, {}, {}))
        graph.invoke({"messages": ["b"]}, config())
        assert said(graph) == ["a", "b"]
