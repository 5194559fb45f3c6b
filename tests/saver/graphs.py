"""Small graphs that several test files use."""

from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread, **more}}


def one_node(state_class, node, saver):
    graph = StateGraph(state_class).add_node("node", node).add_edge(START, "node")
    return graph.compile(checkpointer=saver)


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class DeltaState(TypedDict):
    items: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel]


def echo(saver, state_class=MessagesState):
    def reply(state):
        return {"messages": [AIMessage("re: " + state["messages"][-1].content)]}

    return one_node(state_class, reply, saver)


def approval(saver, calls):
    """Two parallel tasks, of which one finishes and one waits for an answer."""

    def pull(state):
        calls.append("pull")
        return {"messages": [AIMessage("pulled")]}

    def review(state):
        return {"messages": [AIMessage(interrupt("approve?"))]}

    graph = StateGraph(MessagesState).add_node(pull).add_node(review)
    return graph.add_edge(START, "pull").add_edge(START, "review").compile(checkpointer=saver)


def contents(state):
    return [message.content for message in state["messages"]]


def put(saver, values, metadata=None, parent=None):
    """Save a checkpoint with no graph."""
    checkpoint = empty_checkpoint()
    versions = dict.fromkeys(values, checkpoint["id"])
    checkpoint.update(channel_values=values, channel_versions=versions)
    return saver.put(parent or config(checkpoint_ns=""), checkpoint, metadata or {}, versions)
