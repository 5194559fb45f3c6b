"""The events of sessions that are loaded again and again.

ADK loads a whole session for each turn, and copying an event is much faster than validating it.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache

from google.adk.events import Event

from ._record import Entry, event_of

_SESSIONS = 16


class _Known(dict[str, tuple[Entry, Event]]):
    was_loaded = False


class DecodedEvents:
    def __init__(self) -> None:
        self._of_thread = lru_cache(_SESSIONS)(lambda _: _Known())

    def get(self, thread: str, entries: Sequence[Entry]) -> list[Event]:
        """Nobody else holds what it returns."""
        known = self._of_thread(thread)
        if not known.was_loaded:
            # With many sessions in use, few come again in time, so the others are spared the copy.
            known.was_loaded = True
            return [event_of(entry) for entry in entries]
        events = []
        for entry in entries:
            last = known.get(entry["id"])
            if last is None or last[0] != entry:
                last = known[entry["id"]] = entry, event_of(entry)
            events.append(last[1])
        return copy.deepcopy(events)

    def clear(self) -> None:
        self._of_thread.cache_clear()
