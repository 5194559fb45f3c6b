"""A session in the form of a thread's state.

`agent.messages` lists whatever looks like a message anywhere in a state. So only the contents of
events that have not been rewound are stored as structures, and all the rest as JSON text.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from google.adk.events import Event, EventActions, get_active_events
from google.adk.sessions import State

from ._progress import Progress
from ._shared_state import PREFIXES, Write

DATA_KEY = "anabranch:data"
"""The state's key for the session's version of the tables. With a colon, no schema must list it."""

Entry: TypeAlias = dict[str, Any]


def as_json(state: Mapping[str, Any]) -> dict[str, Any]:
    """What is stored of a state or a delta, with ADK's own stand-ins for what JSON lacks."""
    if not (lasting := _lasting(state)):
        return {}
    return dict(EventActions(state_delta=lasting).model_dump(mode="json")["state_delta"])


def _lasting(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if not key.startswith(State.TEMP_PREFIX)}


def _entry(event: Event, delta: Mapping[str, Any]) -> Entry:
    actions = event.actions.model_copy(update={"state_delta": _lasting(delta)})
    fields = event.model_copy(update={"actions": actions}).model_dump(
        mode="json", exclude_none=True
    )
    return {"id": fields.pop("id"), "content": fields.pop("content", None), "rest": _text(fields)}


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _content(entry: Entry) -> Any:
    content = entry["content"]
    return json.loads(content) if isinstance(content, str) else content


def event_of(entry: Entry) -> Event:
    fields = json.loads(entry["rest"])
    fields["id"], fields["content"] = entry["id"], _content(entry)
    return Event.model_validate(fields)


@dataclass(frozen=True)
class Record:
    entries: list[Entry]
    state_text: str
    updated: float
    first_data: str
    """The data that goes with the events before any has `DATA_KEY`."""
    data: str
    """The data that goes with the last event."""
    progress: Progress
    shared: Sequence[Write] = ()
    watched: Mapping[str, str] = field(default_factory=dict)
    """The data with the reads of an invocation that seems to have ended, in case it goes on."""

    @classmethod
    def new(cls, state: Mapping[str, Any], now: float, data: str) -> Record:
        return cls([], "{}", now, data, data, Progress.of())._updated_by(state)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Record:
        fields = json.loads(state["adk"])
        fields["progress"] = Progress(*fields["progress"])
        return cls(state["events"], state["state"], **fields)

    def to_state(self) -> dict[str, Any]:
        names = ("updated", "first_data", "data", "progress", "shared", "watched")
        fields = _text({name: getattr(self, name) for name in names})
        return {"events": self.entries, "state": self.state_text, "adk": fields}

    def state(self) -> dict[str, Any]:
        return dict(json.loads(self.state_text))

    def events(self) -> list[Event]:
        return [event_of(entry) for entry in self.entries]

    def with_event(self, event: Event, delta: Mapping[str, Any]) -> Record:
        """`delta` takes the place of the event's own."""
        record = replace(
            self._updated_by(as_json(delta)),
            entries=[*self.entries, _entry(event, delta)],
            updated=event.timestamp,
            progress=self.progress.after(event),
        )
        return record._rewound() if event.actions.rewind_before_invocation_id else record

    def with_data(self, data: str) -> Record:
        """For data that was moved between runs, as by `ws.reset`.

        The last event gets it, so that taking back a later run does not take back the move too.
        """
        if data == self.data:
            return self
        if not self.entries:
            return replace(self, first_data=data, data=data)
        last = event_of(self.entries[-1])
        rest = _entry(last, {**last.actions.state_delta, DATA_KEY: data})["rest"]
        entries = [*self.entries[:-1], {**self.entries[-1], "rest": rest}]
        return replace(self._updated_by({DATA_KEY: data}), entries=entries, watched={})

    def data_before(self, invocation_id: str) -> str:
        data = self.first_data
        for event in self.events():
            if event.invocation_id == invocation_id:
                break
            data = event.actions.state_delta.get(DATA_KEY, data)
        return data

    def _updated_by(self, delta: Mapping[str, Any]) -> Record:
        own = {key: value for key, value in delta.items() if not key.startswith(PREFIXES)}
        if not own:
            return self
        return replace(
            self, state_text=_text(self.state() | own), data=own.get(DATA_KEY, self.data)
        )

    def _rewound(self) -> Record:
        # All are decided anew, since a rewind can take back an earlier rewind.
        active = get_active_events(self.events())
        shown = {event.id for event in active}
        entries = [
            {**it, "content": _content(it) if it["id"] in shown else _text(_content(it))}
            for it in self.entries
        ]
        return replace(self, entries=entries, progress=Progress.of(active))
