"""One conversation as a thread: its record, its entries, and the data that goes with each entry."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, TypedDict

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationEntry,
    ConversationRecord,
)
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter
from pydantic_core import to_jsonable_python

from .. import _native
from .._conversation import Conversation
from .._errors import Error, NotFound, WorkspaceError
from .._steps import Status
from .._thread import Thread
from .._workspace import Workspace
from ._marks import staged_in, unmarked

_LOG = logging.getLogger("anabranch")
_RECORD_KEY = "pydantic_ai"
_RECORDS = TypeAdapter(ConversationRecord)


class Entry(TypedDict):
    id: str
    parent: str | None
    message: dict[str, Any]
    data: str


def read_record(thread: Thread) -> ConversationRecord | None:
    """It decodes nothing else, so the thread may be any framework's."""
    checkpoint = thread._native.load(None)
    stored = dict(checkpoint["channels"]).get(_RECORD_KEY) if checkpoint else None
    return _record(thread.id, stored and thread._codec.decode(thread.id, stored))


def _record(thread: str, fields: dict[str, Any] | None) -> ConversationRecord | None:
    # A fork begins as a copy of its source's thread, and exists only once it has its own record.
    is_own = fields and fields["conversation_id"] == thread
    return _RECORDS.validate_python(fields) if is_own else None


class Log(Conversation):
    """A conversation as it is stored now. Writing raises `Busy` if that has changed since."""

    def __init__(self, workspace: Workspace, conversation_id: str) -> None:
        super().__init__(workspace, conversation_id)
        self.id = conversation_id
        self._state = state = self.load() or {}
        self.loaded = self._checkpoint
        self.record = _record(self.id, state.get(_RECORD_KEY))
        self.is_copy = _RECORD_KEY in state and self.record is None
        self.is_foreign = self._checkpoint is not None and _RECORD_KEY not in state
        own = {} if self.is_foreign else state
        history: list[Entry] = own.get("history", [])
        self.head = history[-1]["id"] if history else None
        self._first: str | None = own.get("start")
        """The data before the first entry."""
        # `ws.reset`, `ws.resolve` and `ws.step` move the data, and add no entry.
        if self.data and history:
            history[-1]["data"] = self.data.text()
        elif self.data and own:
            self._first = self.data.text()
        left: list[Any] = [
            {**it, "message": json.loads(it["message"])} for it in own.get("left", [])
        ]
        self.entries: dict[str, Entry] = {it["id"]: it for it in [*left, *history]}

    def _line(self, head: str | None) -> list[Entry]:
        line = []
        while head is not None:
            line.append(self.entries[head])
            head = line[-1]["parent"]
        return line[::-1]

    def history(self, head: str, limit: int | None) -> list[ConversationEntry]:
        line = self._line(head)
        line = line if limit is None else line[max(len(line) - limit, 0) :]
        messages = ModelMessagesTypeAdapter.validate_python([it["message"] for it in line])
        return [
            ConversationEntry(id=it["id"], parent_id=it["parent"], message=message)
            for it, message in zip(line, messages, strict=True)
        ]

    def _data_at(self, entry: str | None) -> str | None:
        return self._first if entry is None else self.entries[entry]["data"]

    def data_for(self, messages: Sequence[ModelMessage]) -> str | None:
        """What a run with this history starts on. It may be cut, trimmed or partly unsaved."""
        start = self._first if self.record else None
        return [start, *self._follow(start, messages, may_be_stored=bool(self.record))][-1]

    def _follow(
        self, data: str | None, messages: Iterable[ModelMessage], may_be_stored: bool
    ) -> Iterable[str | None]:
        """The data after each message. A stored one is known by its times, which edits keep."""
        stored = self._data_by_time() if may_be_stored else {}
        for message in messages:
            if calls := staged_in(message):
                stored = {}
            for item in [message] if message.kind == "response" else message.parts:
                data = stored.get(getattr(item, "timestamp", None), data)
            for staged in calls:
                if staged.thread != self.id:
                    raise WorkspaceError(
                        f"these messages have unsaved SQL of conversation {staged.thread!r}; save "
                        f"them there, and make {self.id!r} with store.fork"
                    )
                if staged.before != data:
                    raise ConversationConflict(
                        self.id,
                        message=f"The tools of conversation {self.id!r} ran on other data than "
                        "goes with the messages before them: the data has been reset since, or "
                        "earlier messages were left out. Load it and run the turn again.",
                    )
                data = staged.after.text()
            yield data

    def _data_by_time(self) -> dict[datetime | None, str]:
        return {
            datetime.fromisoformat(item["timestamp"]): entry["data"]
            for entry in self.entries.values()
            for message in [entry["message"]]
            for item in ([message] if message["kind"] == "response" else message["parts"])
            if item.get("timestamp")
        }

    def write(self, record: ConversationRecord, new: Sequence[ConversationEntry]) -> None:
        """Saves the record and the new entries, with the data of the record's head."""
        parent = new[0].parent_id if new else record.head_id
        if parent is not None and parent not in self.entries:
            raise ConversationConflict(self.id)
        if self.record:
            record = replace(record, title=self.record.title, metadata=self.record.metadata)
        messages = [it.message for it in new]
        after = list(self._follow(self._data_at(parent), messages, parent != self.head))
        fresh = None if self._first else self.workspace._workspace.fresh(None, None)
        start = self._first = fresh.text() if fresh else str(self._first)
        plain = ModelMessagesTypeAdapter.dump_python([*map(unmarked, messages)], mode="json")
        for it, message, data in zip(new, plain, after, strict=True):
            self.entries[it.id] = Entry(
                id=it.id, parent=it.parent_id, message=message, data=data or start
            )

        history = self._line(record.head_id)
        kept = {it["id"] for it in history}
        # As text, so that nothing takes them for messages of the conversation as it is now.
        left = [
            {**it, "message": json.dumps(it["message"])}
            for it in ([] if self.is_copy else self.entries.values())
            if it["id"] not in kept
        ]
        state = {_RECORD_KEY: _plain(record), "history": history, "left": left, "start": start}
        before, ref = self.data and self.data.text(), parse(self._data_at(record.head_id))
        assert ref is not None
        self.save(state, ref, **_standing(record, history))

        if self.is_copy:
            self._keep(filter(self._is_kept, {start, *(it["data"] for it in history)}))
            self.thread.branch._native.checkpoints().keep_latest([self.id])
        else:
            passed = {it or start for it in after[:-1]} | ({start} if fresh else set())
            self._keep(passed - {before, self.data and self.data.text()})

    def write_details(self, record: ConversationRecord) -> None:
        state = {**self._state, _RECORD_KEY: _plain(record)}
        self.thread.save(state, **_standing(record, self._line(self.head)))

    def _keep(self, data: Iterable[str]) -> None:
        """A checkpoint keeps only its own data from collection. A branch can begin at any entry."""
        encode, key = self.thread._codec.encode, (self.id, "", str(self._checkpoint))
        writes: list[Any] = [
            ("entries", "", index, "data", encode(self.id, it), it) for index, it in enumerate(data)
        ]
        try:
            if writes:
                self.thread.branch._native.checkpoints().put_writes(key, writes)
        except Error as error:
            # The save has succeeded, and an exception would have its caller run the turn again.
            _LOG.warning("%r may lose the data from the middle of a turn: %s", self.id, error)

    def _is_kept(self, data: str) -> bool:
        ref, reader = parse(data), self.thread.branch._native.checkpoints().reader()
        with suppress(NotFound, WorkspaceError):
            for head in ref.heads() if ref else ():
                reader.require_own(self.id, head)
            return True
        return False


def parse(data: str | None) -> _native.Ref | None:
    return _native.Ref.parse(data or "")


def _plain(record: ConversationRecord) -> Any:
    return _RECORDS.dump_python(record, mode="json")


def _standing(record: ConversationRecord, history: list[Entry]) -> dict[str, Any]:
    """The status and the interrupts that `agent.threads` shows."""
    requests = record.deferred_tool_requests
    waiting = {
        call.tool_call_id: {
            "kind": requests.kind(call.tool_call_id),
            "name": call.tool_name,
            "args": to_jsonable_python(call.args_as_dict(), bytes_mode="base64"),
        }
        for requests in ([requests] if requests else [])
        for call in [*requests.approvals, *requests.calls]
    }
    has_failed = history and history[-1]["message"].get("state") == "interrupted"
    status: Status = "interrupted" if waiting else "failed" if has_failed else "done"
    return {"status": status, "interrupts": waiting}
