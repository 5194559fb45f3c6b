"""What the adapters of agent frameworks share: a conversation, and the SQL of its tool calls.

A tool's SQL is *staged* under its call's id, and saved with the state that first reports that call.
So the two are stored together, or not at all.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Any

from . import _native
from ._errors import WorkspaceError
from ._steps import CURRENT_WORK, NextCheckpoint, Status, working
from ._thread import Thread
from ._workers import in_storage_thread
from ._workspace import Workspace


class Conversation:
    """A thread as one run sees it. A save raises `Busy` if another has saved since it loaded."""

    def __init__(self, workspace: Workspace, thread: Thread | str) -> None:
        self.workspace, self.thread = workspace, workspace._thread(thread)
        self.data: _native.Ref | None = None
        """That of the checkpoint that was last loaded or saved."""
        self._checkpoint: str | None = None
        self._staged: dict[str, _native.Ref] = {}
        """In order. Each builds on those before it."""
        self._turn = asyncio.Lock()
        workspace._workspace.add_saver(self.thread.branch.name)

    def load(self) -> dict[str, Any] | None:
        record = self.thread._native.load(None)
        checkpoint = record and record["key"][2]
        if checkpoint != self._checkpoint:
            self._staged.clear()
            self._checkpoint = checkpoint
            self.data = _native.Ref.parse((record and record["data"]) or "")
        return record and self.thread._state(record)

    def drop_staged(self) -> None:
        """For the start of a run, which will not report the calls of one that has failed."""
        self._staged.clear()

    def data_after(self, calls: Collection[str] = ()) -> _native.Ref:
        """The thread's data with the SQL of these calls, to give to `save`."""
        reported = [call for call in self._staged if call in calls]
        if not reported:
            return self.data or self.workspace._workspace.fresh(None, None)
        if [*self._staged][: len(reported)] != reported:
            raise WorkspaceError(
                f"the result of tool call {reported[-1]!r} is being stored without that of an "
                "earlier call, whose SQL it builds on; nothing was stored"
            )
        return self._staged[reported[-1]]

    def save(
        self,
        state: dict[str, Any],
        data: _native.Ref,
        *,
        calls: Collection[str] = (),
        status: Status | None = None,
        interrupts: Mapping[str, Any] | None = None,
    ) -> None:
        """`calls` are those that `data` has. The status `"done"` ends the run."""
        if status == "done":
            data = self.workspace._workspace.at_end_of_run(data, self.thread.id)
        checkpoint = NextCheckpoint(state)
        checkpoint.status, checkpoint.interrupts = status, dict(interrupts or {})
        self._checkpoint = self.thread._native.save(self.thread._encode(checkpoint, data))
        self.data = data
        self._staged = {call: it for call, it in self._staged.items() if call not in calls}

    @asynccontextmanager
    async def tool_call(self, call: str, name: str) -> AsyncIterator[None]:
        """Calls take turns, so each sees the earlier ones' writes. An exception undoes its own."""
        outer = CURRENT_WORK.get()
        if outer and outer.attempt and outer.workspace is self.workspace._workspace:
            # An agent that runs as a tool is a part of that call.
            yield
            return
        async with self._turn:
            attempt = await in_storage_thread(self._begin, call, name)
            try:
                with working(self.workspace._work(attempt)):
                    yield
                self._staged[call] = await in_storage_thread(attempt.commit)
            finally:
                attempt.close()

    def _begin(self, call: str, name: str) -> _native.Attempt:
        # A call that runs again takes the place of its earlier try, and of what built on that.
        while call in self._staged:
            self._staged.popitem()
        workspace, thread = self.workspace._workspace, self.thread.id
        last = next(reversed(self._staged.values()), None)
        start = last or workspace.for_next_step(self.data, thread)
        return workspace.begin(start, (thread, self._checkpoint, name))
