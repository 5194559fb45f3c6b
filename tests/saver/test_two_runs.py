"""Two runs on one thread at the same time, without its lock."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

from anabranch import Busy
from anabranch.langgraph import AnabranchSaver

from .graphs import TranscriptState, config, echo, one_node

DURABILITIES = ["sync", "async", "exit"]


class InStep(AnabranchSaver):
    """Neither of two runs goes on before both have loaded the thread."""

    both = None

    def get_tuple(self, config):
        found = super().get_tuple(config)
        if self.both and not config["configurable"].get("checkpoint_ns"):
            self.both.wait(30)
        return found


def race(saver, runs):
    """The error of each run, or `None`."""
    saver.both = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        errors = [future.exception() for future in [pool.submit(run) for run in runs]]
    saver.both = None
    return errors


def texts(graph, place=None):
    return [it.content for it in graph.get_state(place or config()).values.get("messages", [])]


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("earlier", [[], ["hi"]])
@pytest.mark.parametrize("state_class", [MessagesState, TranscriptState])
def test_one_of_two_runs_raises_and_can_be_retried(main, durability, earlier, state_class):
    graph = echo(saver := InStep(main), state_class)

    def say(text):
        return lambda: graph.invoke({"messages": [text]}, config(), durability=durability)

    for text in earlier:
        say(text)()
    errors = dict(zip("ab", race(saver, map(say, "ab")), strict=True))
    won, lost = sorted(errors, key=lambda text: errors[text] is not None)
    assert errors[won] is None
    assert isinstance(errors[lost], Busy)
    assert texts(graph)[::2] == [*earlier, won]
    say(lost)()
    assert texts(graph) == [it for text in [*earlier, won, lost] for it in (text, f"re: {text}")]


def test_async_runs_too(main):
    graph = echo(saver := InStep(main))

    def say(text):
        return lambda: asyncio.run(graph.ainvoke({"messages": [text]}, config()))

    assert {type(error) for error in race(saver, map(say, "ab"))} == {Busy, type(None)}
    assert len(texts(graph)) == 2


def pausing(saver, meanwhile):
    """A graph that calls `meanwhile` in another Python thread, in the midst of answering "slow"."""

    def reply(state):
        if (text := state["messages"][-1].content) == "slow":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(meanwhile).result()
        return {"messages": [AIMessage(f"re: {text}")]}

    return one_node(MessagesState, reply, saver)


@pytest.mark.parametrize("how", ["invoke", "update_state"])
def test_a_run_does_not_overwrite_what_came_while_its_node_ran(saver, how):
    def meanwhile():
        if how == "invoke":
            graph.invoke({"messages": ["quick"]}, config())
        else:
            graph.update_state(config(), {"messages": ["quick"]})

    graph = pausing(saver, meanwhile)
    with pytest.raises(Busy, match="another run"):
        graph.invoke({"messages": ["slow"]}, config(), durability="sync")
    assert "quick" in texts(graph)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("named", [("slow",), ("quick",), ("slow", "quick")])
def test_a_run_that_names_a_checkpoint_branches(saver, durability, named):
    def say(text):
        place = start if text in named else config()
        return graph.invoke({"messages": [text]}, place, durability=durability)

    graph = pausing(saver, lambda: say("quick"))
    graph.invoke({"messages": ["hi"]}, config())
    start = graph.get_state(config()).config
    assert [it.content for it in say("slow")["messages"]] == ["hi", "re: hi", "slow", "re: slow"]
    histories = [texts(graph, past.config) for past in graph.get_state_history(config())]
    for text in ("slow", "quick"):
        assert any(history[-1:] == [f"re: {text}"] for history in histories)
