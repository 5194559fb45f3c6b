"""The memory service. Each event is an item, so writers never lose each other's."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from google.adk.events import Event, get_active_events
from google.adk.memory import BaseMemoryService
from google.adk.memory.base_memory_service import SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.platform import uuid
from google.adk.sessions import Session
from google.genai import types

from .._branch import Branch
from .._database import Database
from .._opening import OnBranch
from .._workers import in_loading_thread, in_storage_thread
from ._items import Items, Namespace, of_user

_MAX_RESULTS = 10
_LATIN = r"[0-9_a-z\u00df-\u00f6\u00f8-\u024f\u1e00-\u1eff]"


class AnabranchMemoryService(OnBranch, BaseMemoryService):
    """Each user's memories, found by the words that they share with a query.

    Args:
        branch: A branch, a database (its main branch), or a path or URL to open.
    """

    def __init__(self, branch: Branch | Database | str | os.PathLike[str]) -> None:
        self._open(branch, "a memory service")
        self._items = Items(self.branch)

    async def add_session_to_memory(self, session: Session) -> None:
        """Add the events that are new, and forget those that have been rewound."""
        namespace, events = _namespace(session.app_name, session.user_id), [*session.events]
        await in_storage_thread(self._add, namespace, session.id, events, None, is_whole=True)

    async def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        namespace, session = _namespace(app_name, user_id), session_id or None
        await in_storage_thread(
            self._add, namespace, session, events, custom_metadata, is_whole=False
        )

    async def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        """One that has the id of an earlier memory replaces it."""
        changes = []
        for memory in memories:
            id = memory.id or uuid.new_uuid()
            metadata = {**(custom_metadata or {}), **memory.custom_metadata}
            entry = memory.model_copy(update={"id": id, "custom_metadata": metadata})
            changes.append((_namespace(app_name, user_id), id, {"memory": _dump(entry)}))
        await in_storage_thread(self._items.write, changes)

    async def search_memory(
        self, *, app_name: str, user_id: str, query: str
    ) -> SearchMemoryResponse:
        def search() -> list[MemoryEntry]:
            patterns, scored = _patterns(query), []
            for item in self._items.under(_namespace(app_name, user_id)):
                if memory := item.value["memory"]:
                    parts = memory["content"].get("parts", ())
                    text = _folded(" ".join(part.get("text", "") for part in parts))
                    if score := sum(bool(it.search(text)) for it in patterns):
                        scored.append((score, memory))
            scored.sort(key=lambda it: -it[0])
            return [MemoryEntry.model_validate(memory) for _, memory in scored[:_MAX_RESULTS]]

        return SearchMemoryResponse(memories=await in_loading_thread(search))

    async def delete_memory(
        self, *, app_name: str, user_id: str, memory_id: str | None = None
    ) -> None:
        """Adding its session again does not bring it back."""

        def delete() -> None:
            if item := memory_id and self._items.get(_namespace(app_name, user_id), memory_id):
                emptied = item.value | {"memory": None, "is_deleted": True}
                self._items.write([(item.namespace, item.key, emptied)])

        await in_storage_thread(delete)

    def _add(
        self,
        namespace: Namespace,
        session: str | None,
        events: Sequence[Event],
        metadata: Mapping[str, object] | None,
        *,
        is_whole: bool,
    ) -> None:
        stored = {it.key: it.value for it in self._items.under(namespace)}
        own = {id: it for id, it in stored.items() if "session" in it and it["session"] == session}
        if not is_whole and any(it.actions.rewind_before_invocation_id for it in events):
            earlier = [Event(id=id, invocation_id=it["invocation"]) for id, it in own.items()]
            events = [*earlier, *events]
        active = {it.id: it for it in get_active_events([*events])}
        rewound = {it.id for it in events} - active.keys()
        self._items.write(
            (namespace, id, None) for id in rewound & own.keys() if not own[id].get("is_deleted")
        )
        # Those without words are kept too, as a rewind may go back to one.
        self._items.add_missing(
            (
                namespace,
                id,
                {"session": session, "invocation": it.invocation_id, "memory": _of(it, metadata)},
            )
            for id, it in active.items()
            if id not in stored
        )


def _namespace(app_name: str, user_id: str) -> Namespace:
    return (*of_user(app_name, user_id), "memory")


def _of(event: Event, metadata: Mapping[str, object] | None) -> dict[str, Any] | None:
    content = event.content or types.Content()
    parts = [part for part in content.parts or () if not part.thought]
    if not any(part.text for part in parts):
        return None
    entry = MemoryEntry(
        id=event.id,
        content=types.Content(role=content.role, parts=parts),
        author=event.author,
        timestamp=datetime.fromtimestamp(event.timestamp).isoformat(),
        custom_metadata=dict(metadata or {}),
    )
    return _dump(entry)


def _dump(entry: MemoryEntry) -> dict[str, Any]:
    return entry.model_dump(mode="json", exclude_none=True)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _patterns(query: str) -> list[re.Pattern[str]]:
    """A Latin word must match whole. Some other scripts put no spaces between words."""
    query = _folded(query)
    letters = "".join(it if unicodedata.category(it)[0] in "LMN" else " " for it in query)
    latin = {f"(?<!{_LATIN}){word}(?!{_LATIN})" for word in re.findall(f"{_LATIN}+", query)}
    others = {word for word in re.sub(_LATIN, " ", letters).split() if any(map(str.isalnum, word))}
    return [re.compile(it) for it in latin | others]
