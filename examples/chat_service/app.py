"""A support chat that files tickets, served by several processes from one database file.

The model is scripted, so it needs no API key. In this folder:

    pip install fastapi gunicorn uvicorn-worker langchain
    gunicorn app:app --workers 4 --preload --worker-class uvicorn_worker.UvicornWorker
    curl localhost:8000/threads/t1 --json '{"user": "ann", "text": "The printer is on fire"}'
"""

import os
from dataclasses import dataclass

from fastapi import FastAPI, HTTPException
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import HumanMessage
from model import ScriptedModel
from pydantic import BaseModel

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore, Workspace

# Under --preload this runs once, before the fork, and every worker inherits the open database.
db = anabranch.open("chat.db")
db.main.execute("""create table if not exists tickets (
    id integer primary key, customer text not null, problem text not null)""")
saver = AnabranchSaver(db.main)
store = AnabranchStore(db.main)
ws = Workspace(db.main)


@dataclass
class Caller:
    user: str


@tool
async def remember(fact: str, runtime: ToolRuntime[Caller]) -> str:
    """Keep a fact about the user for their later conversations."""
    # The store does not rewind with a thread. With this key, a repeated call only overwrites.
    await store.aput(("facts", runtime.context.user), str(runtime.tool_call_id), {"fact": fact})
    return "Remembered."


agent = create_agent(
    ScriptedModel(),
    [*ws.tools(), remember],
    # A turn's rows reach the branch together when it ends, or not at all if it fails.
    middleware=[ws.middleware(publish="turn")],
    context_schema=Caller,
    checkpointer=saver,
    store=store,
)
app = FastAPI()


class Message(BaseModel):
    user: str
    text: str


class Reply(BaseModel):
    text: str
    worker: int


@app.post("/threads/{thread_id}")
async def chat(thread_id: str, message: Message) -> Reply:
    try:
        # Two messages to one thread may reach two workers. Unlocked, they would split its history.
        async with saver.lock(thread_id, wait=30):
            state = await agent.ainvoke(
                {"messages": [HumanMessage(message.text, name=message.user)]},
                {"configurable": {"thread_id": thread_id}},
                context=Caller(message.user),
            )
    except anabranch.Busy as error:
        raise HTTPException(409, str(error)) from error
    return Reply(text=state["messages"][-1].text, worker=os.getpid())


@app.get("/users/{user}/facts")
async def facts(user: str) -> list[str]:
    return [item.value["fact"] for item in await store.asearch(("facts", user), limit=100)]
