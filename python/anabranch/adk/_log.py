"""A session's thread, as one `Session` object has loaded it and appends to it."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events import Event, get_active_events
from google.adk.sessions import Session

from .. import _native
from .._conversation import Conversation
from .._errors import Busy, InvalidInput, WorkspaceError
from .._workspace import Workspace
from ._progress import REQUESTS, is_settled
from ._record import DATA_KEY, Record, as_json
from ._shared_state import SharedState

# Not an attribute, so that a session stays a plain value that can be compared, copied and pickled.
_LOGS: dict[int, Log] = {}


class Batch(Conversation):
    """The tool calls of one model message, which one event reports.

    It builds only on what is stored, since the events of parallel agents come in any order.
    """

    def __init__(self, log: Log) -> None:
        super().__init__(log.workspace, log.thread)
        self.data, self._checkpoint = log.data, log._checkpoint


class Log(Conversation):
    record: Record

    def __init__(self, workspace: Workspace, thread: str, shared: SharedState) -> None:
        super().__init__(workspace, thread)
        self.shared = shared
        self.appending = asyncio.Lock()
        self._batches: dict[str, Batch] = {}
        """By the id of the event that has their calls."""
        self._ids: set[str] = set()
        self._is_behind = False
        """After an append that stored its events but raised, so that the session lacks them."""

    @staticmethod
    def of(session: Session) -> Log | None:
        return _LOGS.get(id(session))

    def attach(self, session: Session) -> None:
        _LOGS[id(session)] = self
        weakref.finalize(session, _LOGS.pop, id(session), None)

    def open(self) -> bool:
        """False if there is no such session."""
        state = self.load()
        if state is None or "adk" not in state or self.data is None:
            return False
        self.record = Record.from_state(state).with_data(self.data.text())
        self._ids = {entry["id"] for entry in self.record.entries}
        self.shared.finish(self.record.shared)
        return True

    def has_moved(self) -> bool:
        reader = self.thread.branch._native.checkpoints().reader()
        return self._is_behind or reader.latest(self.thread.id, "") != self._checkpoint

    def create(self, state: Mapping[str, Any], now: float) -> None:
        self._refuse_data(state, ())
        state, data = as_json(state), self.data_after()
        self._store(Record.new(state, now, data.text()), data, state)

    def batch(self, session: Session, call: str | None, branch: str | None) -> Batch | None:
        """`None` if no model has made this call."""
        if (origin := _origin(session, call, branch)) is None:
            return None
        message = next(it for it in reversed(session.events) if it.id == origin)
        if sum(it.id == call for it in message.get_function_calls()) > 1:
            raise WorkspaceError(
                f"the model gave the id {call!r} to several tool calls of one message, so their "
                "results would not tell whose SQL to store; give each call its own id, or none"
            )
        if origin not in self._batches:
            self._batches[origin] = Batch(self)
        return self._batches[origin]

    def reported_by(self, session: Session, event: Event) -> list[tuple[Batch, list[str]]]:
        """The calls whose results the event has, by batch."""
        # ADK answers the calls of an aborted run with errors, even those that have finished.
        if not self._batches or event.author == "user" or event.error_code:
            return []
        calls: dict[str | None, list[str]] = {}
        for result in event.get_function_responses():
            calls.setdefault(_origin(session, result.id, event.branch), []).append(result.id or "")
        return [(it, calls[origin]) for origin, it in self._batches.items() if origin in calls]

    def forget(self, stored: Sequence[Batch]) -> None:
        self._batches = {origin: it for origin, it in self._batches.items() if it not in stored}

    def append(
        self, events: Sequence[Event], reported: Sequence[list[tuple[Batch, list[str]]]]
    ) -> list[dict[str, str]]:
        """Stores all the events in one checkpoint, and gives what it has added to their deltas."""
        if self._is_behind:
            raise Busy(f"load session {self.thread.id!r} again")
        record, data, ids = self.record, self.data_after(), set[str]()
        stamps: list[dict[str, str]] = []
        changes: dict[str, Any] = {}
        for event, batches in zip(events, reported, strict=True):
            if event.id in self._ids or event.id in ids:
                raise AlreadyExistsError(f"session {self.thread.id!r} has event {event.id!r}")
            ids.add(event.id)
            self._refuse_replay(record, event)
            data = self._data_before(record, event, data)
            for batch, calls in batches:
                data = self._with_calls(data, batch, calls)
            with_reads, data = data.text(), self._at_end(record, event, data)
            watched = {} if data.text() == with_reads else {event.invocation_id: with_reads}
            delta = event.actions.state_delta
            is_stamped = data.text() != record.data or DATA_KEY in delta
            stamps.append({DATA_KEY: data.text()} if is_stamped else {})
            record = replace(record.with_event(event, delta | stamps[-1]), watched=watched)
            changes |= as_json(delta)
        self._store(record, data, changes)
        self._ids |= ids
        return stamps

    def _data_before(self, record: Record, event: Event, data: _native.Ref) -> _native.Ref:
        delta = event.actions.state_delta
        if invocation := event.actions.rewind_before_invocation_id:
            earlier = record.data_before(invocation)
            self._refuse_data(delta, (earlier, None))
            return _native.Ref.parse(earlier) or data
        self._refuse_data(delta, (record.data,))
        # After one agent's answer, another may act on what that one read.
        return _native.Ref.parse(record.watched.get(event.invocation_id, "")) or data

    def _at_end(self, record: Record, event: Event, data: _native.Ref) -> _native.Ref:
        """A run that has only read leaves nothing unpublished."""
        is_end = event.author != "user" and record.progress.after(event).status == "done"
        if not is_end or data.text() == record.first_data:
            return data
        return self.workspace._workspace.at_end_of_run(data, self.thread.id)

    def _with_calls(self, data: _native.Ref, batch: Batch, calls: list[str]) -> _native.Ref:
        after = batch.data_after(calls)
        if after is batch.data:
            return data
        if batch.data and batch.data.text() == data.text():
            return after
        # Merged now, so that a conflict refuses this event and leaves the session usable.
        origin = (self.thread.id, self._checkpoint, None)
        merging = self.workspace._workspace.begin(_native.Ref.union([data, after]) or after, origin)
        try:
            return merging.commit()
        finally:
            merging.close()

    def _store(self, record: Record, data: _native.Ref, changes: Mapping[str, Any]) -> None:
        record = replace(record, shared=self.shared.plan(changes))
        status = record.progress.status
        # No status shows as done too, and leaves the data as the record has it.
        self.save(
            record.to_state(),
            data,
            status=None if status == "done" else status,
            interrupts=record.progress.waiting,
        )
        self._is_behind = True
        self.shared.write(record.shared)
        self.record, self._is_behind = record, False

    def _refuse_data(self, state: Mapping[str, Any], allowed: Sequence[str | None]) -> None:
        if DATA_KEY in state and state[DATA_KEY] not in allowed:
            raise WorkspaceError(
                f"only the session service sets the state key {DATA_KEY!r}, which says whose rows "
                "a session sees; leave it out, or use copy_session. Nothing was stored"
            )

    def _refuse_replay(self, record: Record, event: Event) -> None:
        """Storing it would stop the run that acts on the first answer."""
        answers = event.get_function_responses() if event.author == "user" else []
        if answers and all(it.name in REQUESTS for it in answers):
            events = get_active_events(record.events())
            if all(is_settled(it.id, events) for it in answers):
                raise InvalidInput(
                    f"{REQUESTS[str(answers[0].name)]} {answers[0].id!r} has been answered "
                    "already, and its tool call has a result; nothing was stored"
                )


def _origin(session: Session, call: str | None, branch: str | None) -> str | None:
    """The event that made a call. Some models number their calls anew in each message."""
    elsewhere = None
    for event in reversed(session.events):
        if any(it.id == call for it in event.get_function_calls()):
            if event.branch == branch:
                return event.id
            elsewhere = elsewhere or event.id
    return elsewhere
