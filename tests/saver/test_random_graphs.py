"""Seeded graphs and seeded uses of them give what `InMemorySaver` gives."""

import asyncio
import operator
import os
import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from anabranch.langgraph import AnabranchSaver

from .graphs import config, extend


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    facts: Annotated[dict, operator.or_]
    messages: Annotated[list, add_messages]
    delta: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    transcript: Annotated[list, TranscriptChannel]
    turn: int


def random_update(pick, name, state):
    def message(channel):
        known = state.get(channel, [])
        message_id = f"{name}-{len(known)}-{pick.random()}"
        if known and pick.random() < 0.2:
            message_id = pick.choice(known).id
        return [AIMessage(name * pick.choice([1, 90, 3000]), id=message_id)]

    options = {
        "log": [name * pick.choice([1, 70])],
        "facts": {name: [pick.random(), None, {"deep": [name * 60] * 2}][pick.randrange(3)]},
        "messages": message("messages"),
        "delta": [name],
        "transcript": message("transcript"),
    }
    return {key: options[key] for key in pick.sample(sorted(options), pick.randint(0, 4))}


def has_joins(seed):
    """Under "async", LangGraph changes a join's set while any saver may still be reading it."""
    return seed % 3 == 0


def random_graph(seed, prefix="n", depth=0):
    pick, builder = random.Random(f"{seed}{prefix}"), StateGraph(State)

    def node(name, pauses):
        def run(state):
            update = random_update(random.Random(f"{seed}{name}{state['turn']}"), name, state)
            return {**update, "log": [interrupt(name)]} if pauses else update

        return run

    class Output(TypedDict):
        facts: Annotated[dict, operator.or_]

    if depth:
        builder = StateGraph(State, output_schema=Output)
    names = [f"{prefix}{index}" for index in range(pick.randint(2, 5))]
    for index, name in enumerate(names):
        if depth == 0 and pick.random() < 0.25:
            builder.add_node(name, random_graph(seed, f"{name}s", 1).compile())
        else:
            builder.add_node(name, node(name, pauses=pick.random() < 0.2))
        sources = pick.sample(names[:index], min(index, pick.randint(0, 1 + has_joins(seed)))) or [
            START
        ]
        if len(sources) == 1 and pick.random() < 0.2:
            sends = RunnableLambda(lambda state, to=name: [Send(to, state)] * 2, name=f"to_{name}")
            builder.add_conditional_edges(sources[0], sends, [name])
        else:
            builder.add_edge(sources if len(sources) > 1 else sources[0], name)
    return builder


def histories(graph):
    """Everything in the thread's history that does not depend on an id or the time."""
    history = list(graph.get_state_history(config()))
    ids = [past.config["configurable"]["checkpoint_id"] for past in history]
    return [
        (
            past.values,
            past.next,
            {key: value for key, value in past.metadata.items() if key != "parents"},
            past.parent_config and ids.index(past.parent_config["configurable"]["checkpoint_id"]),
            [(task.name, task.result, len(task.interrupts)) for task in past.tasks],
        )
        for past in history
    ]


def exercise(seed, new_saver):
    pick, builder, seen = random.Random(seed), random_graph(seed), []
    for turn in range(8):
        graph = builder.compile(checkpointer=new_saver())
        durability = pick.choice(["sync", "exit"] if has_joins(seed) else ["sync", "async", "exit"])
        history, action, target = list(graph.get_state_history(config())), pick.random(), config()
        # Under "exit", LangGraph saves a stub before a thread's first checkpoint. It cannot run.
        history = [past for past in history if past.metadata["step"] > -2]
        start = {"turn": turn, "delta": [f"turn {turn}"]}
        if history and history[0].interrupts and action < 0.8:
            pending = history[0].interrupts
            start = Command(resume={waiting.id: f"{waiting.value}: {turn}" for waiting in pending})
        elif history and action < 0.25:
            start, target = None, pick.choice(history).config
        elif history and action < 0.5:
            past = pick.choice(history)
            removals = [RemoveMessage(id=m.id) for m in past.values.get("messages", [])[:1]]
            change = {"turn": turn, "delta": ["edit"], "messages": removals}
            start, target = None, graph.update_state(past.config, change, as_node="n0")
        # One task at a time, so that which of two finishes first is not left to chance.
        target = {**target, "max_concurrency": 1}
        if pick.random() < 0.5:
            result = graph.invoke(start, target, durability=durability)
        else:
            result = asyncio.run(graph.ainvoke(start, target, durability=durability))
        result.pop("__interrupt__", None)
        seen.append((result, histories(graph)))
    return seen


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANABRANCH_SEEDS", "30"))))
def test_states_and_histories_agree(main, seed):
    reference, warm = InMemorySaver(), AnabranchSaver(main)
    expected = exercise(seed, lambda: reference)
    actual = exercise(seed, (lambda: warm) if seed % 2 else (lambda: AnabranchSaver(main)))
    for turn, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert ours == theirs, f"turn {turn}"
