"""Kills a run at edges of its storage commits, resumes it, and checks what it left.

Usage: python -m tests.workspace.crashing FOLDER SHAPE DURABILITY MANNER STRIDE
"""

import asyncio
import ctypes
import os
import random
import shutil
import signal
import sys
import traceback
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace

from .conftest import SCHEMA
from .parts import Scripted, State, T, balance, chain, log, note

EVERYTHING = ["asked", "flaky", "inner", "last", "x", "y", "z"]


def write(ws, what):
    note(ws, what)
    ws.execute("update accounts set balance = balance + 1")
    return {"done": [what]}


def workflow(ws, saver, publishes):
    failures = [ValueError()]

    def flaky(state):
        update = write(ws, "flaky")
        if failures:
            raise failures.pop()
        return update

    def asks(state):
        update = write(ws, "asked")
        interrupt("go on?")
        if publishes:
            ws.publish()
        return update

    def last(state):
        update = write(ws, "last")
        if publishes:
            ws.publish()
        return update

    inner = ws.compile(chain(lambda state: write(ws, "inner"), asks))

    def review(state):
        return {"done": inner.invoke(state)["done"][len(state["done"]) :]}

    builder = StateGraph(State).add_edge(START, "flaky")
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)
    builder.add_node(flaky, retry_policy=retry).add_node("each", lambda what: write(ws, what))
    builder.add_conditional_edges("flaky", lambda state: [Send("each", it) for it in "xyz"])
    builder.add_sequence([review, last]).add_edge("each", "review")
    return ws.compile(builder, saver)


def with_tasks(ws, saver, publishes, is_entrypoint):
    failures, each = [ValueError(), ValueError()], task(lambda what: write(ws, what))
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ValueError)

    @task(retry_policy=retry)
    def flaky():
        write(ws, "flaky")
        each("inner").result()
        if len(failures) == 2:
            raise failures.pop()
        if publishes:
            ws.publish()

    def steps(_):
        write(ws, "asked")
        running = [each("x"), flaky(), each("y")]
        write(ws, "z")
        for it in running:
            it.result()
        if failures:
            raise failures.pop()
        interrupt("go on?")
        each("last").result()
        if publishes:
            ws.publish()
        return {"done": EVERYTHING}

    if is_entrypoint:
        return ws.compile(entrypoint(saver, retry_policy=retry)(steps))
    return ws.compile(chain(steps, retry_policy=retry), saver)


class CallsEverything(Scripted):
    def _generate(self, messages, *_, **__):
        wanted = [{"name": "record", "args": {"what": it}, "id": it} for it in EVERYTHING]
        answer = AIMessage("", tool_calls=wanted if len(messages) == 1 else [])
        return ChatResult(generations=[ChatGeneration(message=answer)])


def agent(ws, saver, publish):
    @tool
    def record(what: str) -> str:
        """Write a note."""
        write(ws, what)
        if what == "inner":
            interrupt("go on?")
        return what

    middleware = [ws.middleware(publish=publish)]
    return create_agent(
        CallsEverything(script=[]), [record], checkpointer=saver, middleware=middleware
    )


def finish(path, shape, durability, manner):
    """Takes the thread from wherever it is to its end, and publishes it."""
    db = anabranch.open(path)
    ws, saver, in_run = Workspace(db.main), AnabranchSaver(db.main), durability != "exit"
    if shape == "workflow":
        graph, start = workflow(ws, saver, in_run), {"done": []}
    elif shape in ("entrypoint", "tasks"):
        graph, start = with_tasks(ws, saver, in_run, shape == "entrypoint"), {"done": []}
    else:
        graph, start = agent(ws, saver, shape if in_run else "manual"), {"messages": ["go"]}

    def invoke(given):
        if manner == "sync":
            return graph.invoke(given, T, durability=durability)
        return asyncio.run(graph.ainvoke(given, T, durability=durability))

    result = invoke(None if saver.get_tuple(T) else start)
    if "__interrupt__" in (result or {}):
        assert "__interrupt__" not in invoke(Command(resume=True))
    if not in_run:
        ws.publish(graph.get_state(T))
    return db, ws, saver


def verify(db, ws, saver):
    assert (log(db.main), balance(db.main)) == (EVERYTHING, 107), log(db.main)
    db.set_retention(history=0)
    db.gc()
    for saved in saver.list(T):
        values = saved.checkpoint["channel_values"]
        done = [*(values.get("__end__") or values.get("__start__") or values).get("done", [])]
        done += [it.text for it in values.get("messages", []) if isinstance(it, ToolMessage)]
        if "db" in values or "messages" not in values.get("__start__", {}):
            data = ws.at(saved.config)
            assert (log(data), balance(data)) == (sorted(done), 100 + len(done)), saved
    db.check()


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(folder, shape, durability, manner, stride):
    empty, path = Path(folder, "empty.db"), Path(folder, "crash.db")
    with anabranch.open(empty) as db:
        db.main.executescript(SCHEMA)
        db.main.set_merge_rule("accounts", "balance", "sum")
    # Once here, so that the children have nothing left to import.
    finish(shutil.copy(empty, Path(folder, "warm.db")), shape, durability, manner)[0].close()

    def crash():
        ctypes.CDLL(None).kill_at_edge(edge)
        finish(path, shape, durability, manner)

    steps, edge, kills = random.Random(shape + durability + manner), 0, 0
    while True:
        edge += steps.randint(1, 2 * int(stride) - 1)
        for leftover in Path(folder).glob("crash.db*"):
            leftover.unlink()
        shutil.copy(empty, path)
        status = in_child(crash)
        assert status in (0, -signal.SIGKILL), f"the run failed before edge {edge}"
        resumed = in_child(lambda: verify(*finish(path, shape, durability, manner)))
        assert resumed == 0, f"after a kill at edge {edge}"
        if status == 0:
            return print(kills)
        kills += 1


if __name__ == "__main__":
    main(*sys.argv[1:])
