"""An agent that books an expense once a manager approves it, for LangGraph's own server.

The model is scripted, so it needs no API key. In this folder:

    pip install "langgraph-cli[inmem]"
    langgraph dev
"""

import re
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import interrupt
from storage import db

from anabranch.langgraph import Workspace, WorkspaceRef

ws = Workspace(db.main)


class Claim(MessagesState):
    db: WorkspaceRef
    employee: str
    item: str


def scripted_model(text: str) -> tuple[str, int]:
    """Stands in for a model that reads a claim such as "$40 for a taxi"."""
    [(dollars, item)] = re.findall(r"\$(\d+) for (.+)", text)
    return item, int(dollars)


async def draft(state: Claim) -> dict[str, Any]:
    item, dollars = scripted_model(state["messages"][-1].text)
    await ws.aexecute(
        "insert into expenses (employee, item, dollars) values (?, ?, ?)",
        (state["employee"], item, dollars),
    )
    return {"item": item}


def approve(state: Claim) -> None:
    # While the thread waits here, only it can see the drafted row.
    interrupt(f"Resume to approve {state['item']} for {state['employee']}.")


async def book(state: Claim, store: BaseStore) -> dict[str, Any]:
    await ws.apublish()
    await store.aput(("employees", state["employee"]), "last_claim", {"item": state["item"]})
    return {"messages": [AIMessage(f"Booked {state['item']}.")]}


builder = StateGraph(Claim).add_sequence([draft, approve, book]).add_edge(START, "draft")
# No checkpointer or store here: the server adds those that langgraph.json names.
graph = ws.compile(builder)
