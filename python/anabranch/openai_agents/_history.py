"""How a session is stored: its items, the data to rewind to, and its unfinished run."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from typing import Any, NotRequired, TypeAlias, TypedDict

from .. import _native
from .._conversation import Conversation
from .._errors import InvalidInput
from .._steps import Status
from .._workspace import Workspace

Item: TypeAlias = dict[str, Any]
Entry: TypeAlias = Item | list[Any]
"""An item. If SQL was stored with it, a list of the item and the thread's data before that."""


class Unfinished(TypedDict):
    """What a `RunState` must agree with to be resumed, and what it then goes on from."""

    results: list[str]
    """The calls whose results the run has."""
    waiting: dict[str, Any]
    """By id, the calls that wait for approval."""
    state: NotRequired[str]
    """As text, so that `agent.messages` does not find the items in it."""
    held: NotRequired[list[list[str]]]
    """In order, each call whose result is in the state alone, with the data after it."""
    paused: NotRequired[dict[str, str]]
    """The data of each agent that was paused while it ran as a tool."""
    base: NotRequired[str]
    """The thread's data, which those two build on."""


class History(Conversation):
    def __init__(self, workspace: Workspace, session_id: str) -> None:
        super().__init__(workspace, session_id)
        self.entries: list[Entry] = []
        self.unfinished: Unfinished | None = None

    def refresh(self) -> None:
        if self.is_newest():
            return
        state = self.load() or {"items": [], "run": None}
        if state.keys() != {"items", "run"}:
            self._checkpoint = None
            raise InvalidInput(
                f"thread {self.thread.id!r} is not a session of the OpenAI Agents SDK"
            )
        self.entries, self.unfinished = state["items"], state["run"]

    def items(self, limit: int | None) -> list[Any]:
        """Copies, which the codec makes without serializing what it has seen."""
        entries = self.entries
        # As in the SDK's SQLiteSession, a negative limit is none.
        if limit is not None and 0 <= limit < len(entries):
            entries = entries[len(entries) - limit :]
        codec, thread = self.thread._codec, self.thread.id
        copies = codec.decode(thread, codec.encode(thread, entries))
        return [it if type(it) is dict else it[0] for it in copies]

    def write(
        self,
        entries: list[Entry],
        status: Status,
        unfinished: Unfinished | None = None,
        data: _native.Ref | None = None,
        calls: Collection[str] = (),
        waiting: dict[str, Any] | None = None,
    ) -> None:
        state = {"items": entries, "run": unfinished}
        interrupts = unfinished["waiting"] if unfinished else waiting
        self.save(state, data, calls=calls, status=status, interrupts=interrupts)
        self.entries, self.unfinished = entries, unfinished

    def add(self, items: list[Item], *, by_runner: bool) -> None:
        """For items without SQL, whose run does not say how it stands."""
        entries, kept = [*self.entries, *items], self.unfinished
        if kept and not by_runner and kept["waiting"].keys() - results_in(items):
            self.write(entries, "interrupted", kept)
            return
        waiting = unanswered(entries)
        # Items that a wrapping session has encrypted say nothing, and count as done.
        goes_on = by_runner and (items[-1].get("role") == "user" or result_of(items[-1]))
        status: Status = "interrupted" if waiting else "running" if goes_on else "done"
        self.write(entries, status, waiting=waiting)

    def pop(self) -> Item | None:
        if not self.entries:
            return None
        [item], last = self.items(1), self.entries[-1]
        before = ref(last[1]) if isinstance(last, list) else None
        self.write(self.entries[:-1], "done", data=before)
        return item  # type: ignore[no-any-return]

    def clear(self) -> None:
        if self._checkpoint:
            self.write([], "done", data=self.data and self.workspace._workspace.fresh(None, None))


def ref(text: str) -> _native.Ref:
    data = _native.Ref.parse(text)
    assert data
    return data


def copied(items: Iterable[Any]) -> list[Item]:
    try:
        copies: list[Item] = json.loads(json.dumps(list(items)))
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a session's items must be JSON: {error}") from None
    if not all(isinstance(it, dict) for it in copies):
        raise InvalidInput("a session's items must be dictionaries")
    return copies


def result_of(item: Item) -> str | None:
    """The function call that it answers."""
    return item.get("call_id") if item.get("type") == "function_call_output" else None


def results_in(items: Iterable[Item]) -> list[str]:
    return [call for item in items if (call := result_of(item))]


def unanswered(entries: list[Entry]) -> dict[str, Any]:
    """The function calls since the user's last message that have no result."""
    answered, waiting = set(), {}
    for entry in reversed(entries):
        item = entry[0] if isinstance(entry, list) else entry
        if item.get("role") == "user":
            break
        answered.add(result_of(item))
        if item.get("type") == "function_call" and item.get("call_id") not in answered:
            waiting[str(item.get("call_id"))] = question(item.get("name"), item.get("arguments"))
    return dict(reversed(waiting.items()))


def question(tool: str | None, arguments: str | None) -> dict[str, Any]:
    """A waiting call, as `agent.threads` shows it."""
    return {"name": tool, "arguments": arguments}
