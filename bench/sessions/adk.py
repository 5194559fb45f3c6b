"""Google ADK's session service, against its own on SQLite."""

import asyncio
import random
import time
from pathlib import Path
from typing import Literal

from google.adk.events import Event
from google.adk.sessions import BaseSessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types

from anabranch.adk import AnabranchSessionService

from .measuring import require_full_sync

_KEY = {"app_name": "bench", "user_id": "ann", "session_id": "chat"}


def turns(store: Literal["ours", "peer"], path: Path, count: int) -> float:
    """The seconds that the service's calls take: in each turn, a load and four appends."""
    if store == "ours":
        with AnabranchSessionService(path) as service:
            return asyncio.run(_talk(service, count))
    require_full_sync(path)
    return asyncio.run(_talk(SqliteSessionService(str(path)), count))


async def _talk(service: BaseSessionService, count: int) -> float:
    await service.create_session(**_KEY)
    seconds = 0.0
    for turn in range(count):
        events = _events(turn)
        start = time.perf_counter()
        session = await service.get_session(**_KEY, config=None)
        assert session is not None
        for event in events:
            await service.append_event(session, event)
        seconds += time.perf_counter() - start
        assert len(session.events) == 4 * (turn + 1)
    return seconds


def _events(turn: int) -> list[Event]:
    texts = random.Random(turn)
    question, query, found, answer = (texts.randbytes(512).hex() for _ in range(4))
    call = types.FunctionCall(id=f"call-{turn}", name="search", args={"query": query})
    result = types.FunctionResponse(id=call.id, name=call.name, response={"result": found})
    said = [
        ("user", "user", types.Part(text=question)),
        ("clerk", "model", types.Part(function_call=call)),
        ("clerk", "user", types.Part(function_response=result)),
        ("clerk", "model", types.Part(text=answer)),
    ]
    return [
        Event(invocation_id=str(turn), author=author, content=types.Content(role=role, parts=[it]))
        for author, role, it in said
    ]
