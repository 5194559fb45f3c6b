"""Pydantic AI's conversation store, against the one on SQLite from its makers' Harness."""

import asyncio
import random
import time
from pathlib import Path
from typing import Literal

from pydantic_ai import messages
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import ConversationStore
from pydantic_ai_harness.conversation_store import SqliteConversationStore

from anabranch.pydantic_ai import AnabranchConversationStore

from .measuring import require_full_sync


def turns(store: Literal["ours", "peer"], path: Path, count: int) -> float:
    """The seconds that the store's calls take: in each turn, a load and a save."""
    if store == "ours":
        return asyncio.run(_talk(AnabranchConversationStore(path), count))
    require_full_sync(path)
    return asyncio.run(_talk(SqliteConversationStore(database=path), count))


async def _talk(store: ConversationStore, count: int) -> float:
    seconds = 0.0
    for turn in range(count):
        new = _messages(turn)
        start = time.perf_counter()
        chat = await store.load("chat") or Conversation(conversation_id="chat")
        chat.messages.extend(new)
        await store.save(chat)
        seconds += time.perf_counter() - start
        assert len(chat.messages) == 4 * (turn + 1)
    return seconds


def _messages(turn: int) -> list[messages.ModelMessage]:
    texts, call = random.Random(turn), f"call-{turn}"
    question, query, found, answer = (texts.randbytes(512).hex() for _ in range(4))
    return [
        messages.ModelRequest([messages.UserPromptPart(question)]),
        messages.ModelResponse([messages.ToolCallPart("search", {"query": query}, call)]),
        messages.ModelRequest([messages.ToolReturnPart("search", found, call)]),
        messages.ModelResponse([messages.TextPart(answer)]),
    ]
