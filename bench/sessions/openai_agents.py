"""A session of the OpenAI Agents SDK: ours, and its own on SQLite. Both sync each commit."""

import asyncio
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

from agents import RunContextWrapper, SQLiteSession

from anabranch.openai_agents import AnabranchSession


class SyncedSQLiteSession(SQLiteSession):
    @staticmethod
    def _configure_connection(conn: sqlite3.Connection) -> None:
        SQLiteSession._configure_connection(conn)
        conn.execute("pragma synchronous = full")


def batches(turn: int) -> list[list[Any]]:
    """As the runner stores a turn: the input, a call together with its result, and the answer."""
    call = f"call_{turn}"
    question, query, result, answer = (
        " ".join(f"{kind}{turn}-{word}" for word in range(200))[:1000] for kind in "qcra"
    )
    arguments = f'{{"query": "{query}"}}'
    text = {"type": "output_text", "text": answer, "annotations": [], "logprobs": []}
    return [
        [{"role": "user", "content": question}],
        [
            {"type": "function_call", "call_id": call, "name": "search", "arguments": arguments},
            {"type": "function_call_output", "call_id": call, "output": result},
        ],
        [{"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": [text]}],
    ]


async def _turns(session: Any, count: int) -> float:
    seconds = 0.0
    for turn in range(count):
        # The runner gives its context to a session that takes one.
        takes_context = isinstance(session, AnabranchSession)
        options = {"wrapper": RunContextWrapper(None)} if takes_context else {}
        new = batches(turn)
        start = time.perf_counter()
        history = await session.get_items(**options)
        for items in new:
            await session.add_items(items, **options)
        seconds += time.perf_counter() - start
        assert len(history) == 4 * turn
        del history
    return seconds


def turns(store: Literal["ours", "peer"], path: Path, count: int) -> float:
    """The seconds that the store's calls take for `count` turns."""
    kind = AnabranchSession if store == "ours" else SyncedSQLiteSession
    with closing(kind("chat", path)) as session:
        return asyncio.run(_turns(session, count))
