"""A chat agent: each turn is four 1 KB messages, with one tool call."""

import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple, TypedDict

import psycopg
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages

import anabranch
from anabranch.langgraph import AnabranchSaver
from support import postgres
from support.prose import Prose

from .harness import duration, folder_bytes, in_new_process, megabytes, p99, print_table


def add_batches(messages: list[Any], batches: Any) -> Any:
    return add_messages(messages, [message for batch in batches for message in batch])


class DeltaState(TypedDict):
    messages: Annotated[list[Any], DeltaChannel(add_batches)]


class Chat(NamedTuple):
    turns: int
    state_class: Any = MessagesState


class Outcome(NamedTuple):
    seconds: float
    p99_of_a_turn: float
    peak_bytes: int
    final_bytes: int


class IdleSaver(BaseCheckpointSaver[int]):
    """It only keeps the objects of the last checkpoint, so no saver can be faster."""

    newest: CheckpointTuple | None = None

    def get_tuple(self, config: Any) -> CheckpointTuple | None:
        return self.newest

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        place = {"thread_id": "chat", "checkpoint_ns": "", "checkpoint_id": checkpoint["id"]}
        self.newest = CheckpointTuple({"configurable": place}, checkpoint, metadata, None, [])
        return self.newest.config

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        pass


def script(turns: int, seed: int) -> Iterator[str]:
    prose = Prose(seed=seed)
    return iter([prose.text() for _ in range(4 * turns)])


def agent(saver: Any, texts: Iterator[str], state_class: Any = MessagesState) -> Any:
    """A turn of it is three steps."""

    def model(state: Any) -> dict[str, Any]:
        if isinstance(state["messages"][-1], ToolMessage):
            return {"messages": [AIMessage(next(texts))]}
        call = {"name": "search", "args": {"query": "rates"}, "id": f"c{len(state['messages'])}"}
        return {"messages": [AIMessage(next(texts), tool_calls=[call])]}

    def tool(state: Any) -> dict[str, Any]:
        call = state["messages"][-1].tool_calls[0]
        return {"messages": [ToolMessage(next(texts), tool_call_id=call["id"])]}

    builder = StateGraph(state_class).add_node(model).add_node(tool)
    builder.add_edge(START, "model").add_edge("tool", "model")
    builder.add_conditional_edges(
        "model", lambda s: "tool" if s["messages"][-1].tool_calls else END
    )
    return builder.compile(checkpointer=saver)


def converse(saver: Any, chat: Chat, size: Callable[[], int]) -> tuple[float, float, int]:
    """The time of the turns, its p99, and the largest size seen between them."""
    turns, texts = chat.turns, script(chat.turns, seed=1)
    graph, config = agent(saver, texts, chat.state_class), {"configurable": {"thread_id": "chat"}}
    seconds, peak, messages = [], 0, []
    for _ in range(turns):
        new = [*([] if saver else messages), HumanMessage(next(texts))]
        started = time.perf_counter()
        messages = graph.invoke({"messages": new}, config)["messages"]
        seconds.append(time.perf_counter() - started)
        peak = max(peak, size())
    assert len(messages) == 4 * turns
    return sum(seconds), p99(seconds), peak


def with_nothing(chat: Chat, _: str | None) -> Outcome:
    return Outcome(*converse(None, chat, lambda: 0), 0)


def with_idle_saver(chat: Chat, _: str | None) -> Outcome:
    return Outcome(*converse(IdleSaver(), chat, lambda: 0), 0)


def with_anabranch(chat: Chat, _: str | None) -> Outcome:
    with tempfile.TemporaryDirectory() as name, anabranch.open(f"{name}/chat.db") as db:
        measured = converse(AnabranchSaver(db.main), chat, lambda: folder_bytes(Path(name)))
        db.gc()
        return Outcome(*measured, folder_bytes(Path(name)))


def with_sqlite(chat: Chat, _: str | None) -> Outcome:
    with tempfile.TemporaryDirectory() as name:
        connection = sqlite3.connect(f"{name}/chat.db", check_same_thread=False)
        connection.execute("pragma synchronous = full")
        measured = converse(SqliteSaver(connection), chat, lambda: folder_bytes(Path(name)))
        connection.close()
        return Outcome(*measured, folder_bytes(Path(name)))


def schema_bytes(connection: Any, schema: str) -> int:
    total = """select sum(pg_total_relation_size(relid)) from pg_stat_user_tables
        where schemaname = %s"""
    return int(connection.execute(total, [schema]).fetchone()[0])


def with_anabranch_on_postgres(chat: Chat, url: str | None) -> Outcome:
    with psycopg.connect(url or "", autocommit=True) as admin:
        admin.execute("drop schema if exists anabranch cascade")
        size = partial(schema_bytes, admin, "anabranch")
        with anabranch.open(url or "", create=True) as db:
            measured = converse(AnabranchSaver(db.main), chat, size)
            db.gc()
        return Outcome(*measured, size())


def with_postgres(chat: Chat, url: str | None) -> Outcome:
    with (
        psycopg.connect(url or "", autocommit=True) as admin,
        PostgresSaver.from_conn_string(url) as saver,
    ):
        admin.execute("drop schema public cascade; create schema public")
        saver.setup()
        size = partial(schema_bytes, admin, "public")
        return Outcome(*converse(saver, chat, size), size())


def run(quick: bool) -> None:
    if not quick:
        compare(Chat(200), repeats=3)
    compare(Chat(50), repeats=1 if quick else 5)
    compare(Chat(50 if quick else 200, DeltaState), repeats=1 if quick else 3)


def compare(chat: Chat, repeats: int) -> None:
    contenders = {"Anabranch": with_anabranch, "SqliteSaver": with_sqlite}
    with ExitStack() as stack:
        url = None
        if programs := postgres.find_programs():
            url = stack.enter_context(postgres.Postgres(programs)).url
            contenders["Anabranch on PostgreSQL"] = with_anabranch_on_postgres
            contenders["PostgresSaver"] = with_postgres
        else:
            print("PostgreSQL is not installed, so PostgresSaver is skipped")
        # A `DeltaChannel` needs the earlier checkpoints too.
        if chat.state_class is MessagesState:
            contenders["a saver that does nothing"] = with_idle_saver
        contenders["no checkpointer"] = with_nothing
        runs: dict[str, list[Outcome]] = {name: [] for name in contenders}
        for _ in range(repeats):
            for name, contender in contenders.items():
                runs[name].append(in_new_process(contender, chat, url))

    medians = {name: Outcome(*map(median, zip(*runs[name], strict=True))) for name in runs}
    ours = medians["Anabranch"]
    print_table(
        f"Chat of {chat.turns} turns on {chat.state_class.__name__} (median of {repeats})",
        ["", "time", "against ours", "p99 of a turn", "largest size", "final size", "against ours"],
        [
            [
                name,
                f"{outcome.seconds:.2f} s",
                f"{outcome.seconds / ours.seconds:.2f}x",
                duration(outcome.p99_of_a_turn),
                megabytes(outcome.peak_bytes),
                megabytes(outcome.final_bytes),
                f"{outcome.final_bytes / ours.final_bytes:.0f}x",
            ]
            for name, outcome in medians.items()
        ],
    )
    if url:
        shared, peer = medians["Anabranch on PostgreSQL"], medians["PostgresSaver"]
        speed, space = peer.seconds / shared.seconds, peer.final_bytes / shared.final_bytes
        print(f"  On the same PostgreSQL: {speed:.2f}x as fast, in {space:.0f}x less space")
