"""What the workspace's tests build their graphs from."""

import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from anabranch.langgraph import WorkspaceRef


class State(TypedDict, total=False):
    db: WorkspaceRef
    done: Annotated[list, operator.add]


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread, **more}}


T = config()


def note(ws, what):
    ws.execute("insert into log (what) values (?)", (what,))


def noting(ws, what):
    def node(state):
        note(ws, what)
        return {"done": [what]}

    return node


def publishing(ws, **options):
    def node(state):
        ws.publish(**options)

    return node


def adding(ws, amount):
    def node(state):
        ws.execute("update accounts set balance = balance + ?", (amount,))

    return node


def setting(ws, amount):
    def node(state):
        ws.execute("update accounts set balance = ?", (amount,))

    return node


def log(data):
    return sorted(what for (what,) in data.execute("select what from log"))


def balance(data):
    return data.execute("select balance from accounts").rows[0][0]


def chain(*nodes, state=State, **last_options):
    """Nodes n0, n1, ... in a row."""
    builder, previous = StateGraph(state), START
    for number, node in enumerate(nodes):
        builder.add_node(f"n{number}", node, **(last_options if node is nodes[-1] else {}))
        builder.add_edge(previous, previous := f"n{number}")
    return builder


def parallel(*nodes, then=lambda state: None):
    builder = StateGraph(State).add_node("then", then)
    for number, node in enumerate(nodes):
        builder.add_node(f"p{number}", node).add_edge(START, f"p{number}")
    return builder.add_edge([f"p{number}" for number in range(len(nodes))], "then")


def before(graph, node, thread=T):
    """The oldest checkpoint from which `node` ran."""
    return [past for past in graph.get_state_history(thread) if past.next == (node,)][-1]


def calls(*wanted):
    """A message that calls tools, each given as a name and its arguments."""
    made = [
        {"name": name, "args": arguments, "id": f"{name}-{number}-{id(wanted)}"}
        for number, (name, arguments) in enumerate(wanted)
    ]
    return AIMessage("", tool_calls=made)


class Scripted(BaseChatModel):
    """Answers with its script's messages in turn. It raises exceptions, and calls functions."""

    script: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        answer = self.script.pop(0) if self.script else AIMessage("done")
        if isinstance(answer, Exception):
            raise answer
        answer = answer() if callable(answer) else answer
        return ChatResult(generations=[ChatGeneration(message=answer)])
