"""One run of `session.run`: it stages its tools' SQL, and stores that with their results."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, cast

from agents import RunState, SessionSettings
from agents.memory.session import await_session_mutation
from agents.memory.session_settings import resolve_session_limit

from .. import _native
from .._errors import WorkspaceError
from .._notices import OVERTAKEN, listed
from .._steps import Status, Work, working
from .._workers import in_loading_thread, in_storage_thread
from ._history import (
    Entry,
    History,
    Item,
    Unfinished,
    copied,
    ref,
    result_of,
    results_in,
    unanswered,
)
from ._states import NESTED, outline, require_resumable

CURRENT_RUN: ContextVar[Run | None] = ContextVar("anabranch_openai_agents_run", default=None)


class Run:
    """The `Session` that the SDK's runner is given."""

    def __init__(
        self, history: History, settings: SessionSettings | None, has_workspace: bool
    ) -> None:
        self.session_id, self.session_settings = history.thread.id, settings
        self.history, self.has_workspace = history, has_workspace
        self.has_answered = False
        self.own_calls: set[str] = set()
        """Those of its own agents, and not of agents that run as tools."""
        self._results: list[str] = []
        self._failed_agents: set[str] = set()
        self._handed_off: set[str] = set()
        self._unsaved: list[Item] = []
        self._misuse: WorkspaceError | None = None
        self._status: Status | None = None
        """The last that it has stored."""

    def start(self, input: object) -> None:
        self.history.refresh()
        if isinstance(input, RunState):
            stored = require_resumable(self.history, input)
            self._results = stored["results"]
            self.history.paused = {call: ref(it) for call, it in stored.get("paused", {}).items()}
            self.history.staged.update((call, ref(it)) for call, it in stored.get("held", ()))
            self.own_calls.update(self.history.paused)

    @contextmanager
    def current(self) -> Iterator[None]:
        workspace, thread = self.history.workspace, self.history.thread
        work = Work(
            thread.branch._db,
            lambda _: _native.EffectStep(thread.id, self.history._checkpoint, None),
            workspace._workspace,
            cast(_native.Attempt, _OutsideTools(self)),
        )
        token = CURRENT_RUN.set(self)
        try:
            with working(work):
                yield
        finally:
            CURRENT_RUN.reset(token)

    def refuse(self, error: WorkspaceError) -> NoReturn:
        """The SDK would show the error to the model alone, so the next save raises it again."""
        self._misuse = self._misuse or error
        raise error

    async def call_tool(
        self, call: str, name: str, invoke: Callable[[], Awaitable[Any]], is_agent: bool
    ) -> Any:
        """For one of its own calls."""
        try:
            async with self.history.tool_call(call, name) as this:
                result = await invoke()
                this.is_paused = is_agent and result is None
        except BaseException:
            if is_agent:
                self._failed_agents.add(call)
            raise
        return OVERTAKEN.format(listed(this.conflict.conflicts)) if this.conflict else result

    def hand_off(self) -> None:
        """A handoff's filter may keep the results of the calls beside it from the session."""
        self._handed_off.update(self.history.staged)
        self._failed_agents.clear()

    async def get_items(self, limit: int | None = None) -> list[Any]:
        limit = resolve_session_limit(limit, self.session_settings)
        return await in_loading_thread(self.history.items, limit)

    async def add_items(self, items: list[Any]) -> None:
        if self._misuse:
            raise self._misuse
        self._unsaved += copied(items)
        for call in self.history.paused.keys() & results_in(self._unsaved):
            # It had not paused after all, and its result is None.
            async with self.history.tool_call(call, "merge") as this:
                pass
            if this.conflict:
                raise this.conflict
        # Calls without results mean that a pause follows. It is stored in the same commit.
        if self._unsaved and not unanswered([*self.history.entries, *self._unsaved]):
            await self.save("done" if self.has_answered else "running")

    async def pop_item(self) -> NoReturn:
        raise WorkspaceError("a session cannot be rewound during its run")

    async def clear_session(self) -> NoReturn:
        raise WorkspaceError("a session cannot be cleared during its run")

    async def save(self, status: Status, pause: Unfinished | None = None) -> None:
        if self._misuse:
            raise self._misuse
        if self._unsaved or status != self._status:
            await await_session_mutation(in_storage_thread(self._save, status, pause))

    async def pause(self, state: RunState[Any], serializer: Any) -> None:
        pause = outline(state)
        if failed := self._failed_agents.difference(pause["results"]):
            # The SDK would go on inside that agent, after tools whose SQL has been undone.
            raise WorkspaceError(
                f"the agent of tool call {min(failed)!r} failed as it paused, so the pause was "
                "not stored"
            )
        try:
            pause["state"] = state.to_string(context_serializer=serializer)
        except Exception as error:
            # The caller can still resume the state that it has in memory.
            logging.getLogger("anabranch").warning(
                "session %r is paused, but its RunState could not be stored: %s",
                self.session_id,
                error,
            )
        await self.save("interrupted", pause)

    async def fail(self) -> None:
        """If it has stored nothing, the session stays as it was, and so may a pause."""
        if self._status == "running":
            await await_session_mutation(in_storage_thread(self._fail))

    def withdraw_answer(self) -> None:
        """For an error of the SDK's runner, which stores an answer even if its guardrail fails."""
        if self._status == "done":
            self._status = "running"

    def _fail(self) -> None:
        # The cause may be that `ws.reset` has moved the session, or that it was deleted.
        history = self.history
        history.refresh()
        if history.entries or history.unfinished:
            history.write(history.entries, "failed", history.unfinished)

    def _save(self, status: Status, pause: Unfinished | None) -> None:
        history, reported = self.history, results_in(self._unsaved)
        if history.data is None and (history.staged or history.paused):
            # The data to rewind to needs a checkpoint, and a run without input has made none.
            history.write(history.entries, "running", data=history.data_after())
        calls = [it for it in history.staged if it in reported or it in self._handed_off]
        data = history.data_after(calls) if self.has_workspace else None
        kept = [history.staged[call] for call in calls[:-1]]
        results = {it for it in self._results if not it.startswith(NESTED)}.union(reported)
        unfinished = pause or Unfinished(results=sorted(results), waiting={})
        held = {call: it for call, it in history.staged.items() if call not in calls}
        if pause and data and (held or history.paused):
            pause["held"] = [[call, it.text()] for call, it in held.items()]
            pause["paused"] = {call: it.text() for call, it in history.paused.items()}
            pause["base"] = data.text()
            kept += [*held.values(), *history.paused.values()]
        history.keep(kept)
        entries = self._entries(calls)
        history.write(entries, status, None if status == "done" else unfinished, data, calls)
        self._unsaved, self._results, self._status = [], unfinished["results"], status
        self._handed_off.clear()

    def _entries(self, calls: list[str]) -> list[Entry]:
        """With the unsaved items, and the data that popping each of those goes back to."""
        items, history = self._unsaved, self.history
        by_call = {call: item for item in items if (call := result_of(item)) in calls}
        # Results go in the order in which their calls ran, since each builds on the one before.
        in_order = (by_call[call] for call in calls if call in by_call)
        items = [next(in_order) if result_of(it) in by_call else it for it in items]
        entries, first = [*history.entries, *items], len(history.entries)
        place = {result_of(item): index for index, item in enumerate(items, first)}
        data = history.data
        for call in calls:
            # Where a handoff has removed the result, the nearest item stands for it.
            index, after = place.get(call, first if items else -1), history.staged[call]
            if data and data.text() != after.text() and isinstance(entries[index], dict):
                entries[index] = [entries[index], data.text()]
            data = after
        return entries


class _OutsideTools:
    """Stands in for an attempt in the parts of a run that can have no SQL."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __getattr__(self, name: str) -> NoReturn:
        self._run.refuse(
            WorkspaceError(
                "SQL ran outside a workspace tool; put @workspace_tool above the tool's "
                "@function_tool. Elsewhere in a run, read with ws.at(session_id)"
            )
        )
