"""What the adapters of agent frameworks share: a conversation, and the SQL of its tool calls.

A tool's SQL is *staged* under its call's id, and saved with the state that first reports that call.
So the two are stored together, or not at all.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, cast
from weakref import WeakValueDictionary

from . import _native
from ._connections import Connections
from ._errors import MergeConflict, WorkspaceError
from ._steps import CURRENT_WORK, NextCheckpoint, Status, Work, working
from ._thread import Thread
from ._workers import in_storage_thread
from ._workspace import Workspace, WorkspaceWork

_OPEN_CALL: ContextVar[tuple[Work, asyncio.Lock] | None] = ContextVar(
    "anabranch_call", default=None
)
"""The tool call that some code runs in, and the lock by which the calls inside it take turns."""

_TURNS: WeakValueDictionary[tuple[int, object], asyncio.Lock] = WeakValueDictionary()
"""That lock for other work, such as a step: by its id and the event loop, while a call needs it."""


class ToolCall:
    is_paused = False
    """Set it if the call has no result yet, and will go on later from where it is."""
    conflict: MergeConflict | None = None
    """Why the SQL of a call that had paused was dropped at its end."""


class Savepoint:
    """A point in the caller's work. It covers the transactions that connections leave open."""

    def __init__(self) -> None:
        work = CURRENT_WORK.get()
        assert work is not None
        assert work.attempt is not None
        self._attempt, self._connections = work.attempt, _connections(work)
        self._native, self._mark = work.attempt.savepoint(), self._connections.mark()

    def keep(self) -> None:
        self._connections.commit(self._mark)

    def roll_back(self) -> None:
        self._connections.roll_back(self._mark)
        self._attempt.roll_back(self._native)


def _connections(work: Work) -> Connections:
    return work.connections if isinstance(work, WorkspaceWork) else Connections()


class Conversation:
    """A thread as one run sees it. A save raises `Busy` if another has saved since it loaded."""

    def __init__(self, workspace: Workspace, thread: Thread | str) -> None:
        self.workspace, self.thread = workspace, workspace._thread(thread)
        self.data: _native.Ref | None = None
        """That of the checkpoint that was last loaded or saved."""
        self._checkpoint: str | None = None
        self._staged: dict[str, _native.Ref] = {}
        """In order. Each builds on those before it."""
        self.paused: dict[str, _native.Ref] = {}
        """Each paused call's data. Nothing builds on it, and it is merged when the call ends."""
        self._turn = asyncio.Lock()
        workspace._workspace.add_saver(self.thread.branch.name)

    def load(self) -> dict[str, Any] | None:
        """Not for the middle of a run: if another has saved, it drops what is staged."""
        record = self.thread._native.load(None)
        checkpoint = record and record["key"][2]
        if checkpoint != self._checkpoint:
            self.drop_staged()
            self._checkpoint = checkpoint
            self.data = _native.Ref.parse((record and record["data"]) or "")
        return record and self.thread._state(record)

    def is_newest(self) -> bool:
        """Whether it has a checkpoint, and nobody has saved since."""
        reader = self.thread.branch._native.checkpoints().reader
        return bool(self._checkpoint) and reader().latest(self.thread.id, "") == self._checkpoint

    @property
    def staged(self) -> dict[str, _native.Ref]:
        """By call, in order, the data after it."""
        return self._staged

    def drop_staged(self) -> None:
        """For the start of a run, which will not report the calls of one that has failed."""
        self._staged.clear()
        self.paused.clear()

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

    def keep(self, refs: Iterable[_native.Ref]) -> None:
        """Keep data that a state only mentions from garbage collection. It needs a checkpoint."""
        encode, texts = self.thread._codec.encode_once, {it.text() for it in refs}
        if texts:
            assert self._checkpoint
            self.thread.branch._native.checkpoints().put_writes(
                (self.thread.id, "", self._checkpoint),
                [(text, "", 0, "kept_data", encode(text), text) for text in texts],
            )

    def save(
        self,
        state: dict[str, Any],
        data: _native.Ref | None,
        *,
        calls: Collection[str] = (),
        status: Status | None = None,
        interrupts: Mapping[str, Any] | None = None,
    ) -> None:
        """`calls` are those that `data` has. The status `"done"` ends the run.

        Without `data`, the thread's stays just as it is.
        """
        if data and status == "done":
            data = self.workspace._workspace.at_end_of_run(data, self.thread.id)
        checkpoint = NextCheckpoint(state)
        checkpoint.status, checkpoint.interrupts = status, dict(interrupts or {})
        self._checkpoint = self.thread._native.save(self.thread._encode(checkpoint, data))
        self.data = data or self.data
        self._staged = {call: it for call, it in self._staged.items() if call not in calls}

    @asynccontextmanager
    async def tool_call(self, call: str, name: str) -> AsyncIterator[ToolCall]:
        """Calls take turns, so each sees the earlier ones' writes. An exception undoes its own."""
        outer, open_call, this = CURRENT_WORK.get(), _OPEN_CALL.get(), ToolCall()
        if outer and outer.workspace is self.workspace._workspace:
            # An agent that runs as a tool, or in a step, is a part of that.
            if open_call and open_call[0] is outer:
                async with _part_of(*open_call):
                    yield this
                return
            if isinstance(outer.attempt, _native.Attempt):
                yield this
                return
        async with self._turn:
            # A call that runs again takes the place of its earlier try, and of what built on that.
            while call in self._staged:
                self._staged.popitem()
            paused = self.paused.pop(call, None)
            work = self.workspace._work(await in_storage_thread(self._begin, name, paused))
            try:
                with _calling(work):
                    yield this
                data = await in_storage_thread(work.commit)
            finally:
                work.close()
            if this.is_paused:
                self.paused[call] = data
            elif paused:
                try:
                    self._staged[call] = await in_storage_thread(self._in_turn, name, data)
                except MergeConflict as conflict:
                    this.conflict = conflict
            else:
                self._staged[call] = data

    def _start(self) -> _native.Ref:
        last = next(reversed(self._staged.values()), None)
        return last or self.workspace._workspace.for_next_step(self.data, self.thread.id)

    def _begin(self, name: str, data: _native.Ref | None) -> _native.Attempt:
        origin = (self.thread.id, self._checkpoint, name)
        return self.workspace._workspace.begin(data or self._start(), origin)

    def _in_turn(self, name: str, data: _native.Ref) -> _native.Ref:
        origin = (self.thread.id, self._checkpoint, name)
        return self.workspace._workspace.in_turn(self._start(), data, origin)


@contextmanager
def _calling(work: Work) -> Iterator[None]:
    outer = _OPEN_CALL.get()
    _OPEN_CALL.set((work, asyncio.Lock()))
    try:
        with working(work):
            yield
    finally:
        _OPEN_CALL.set(outer)


def ended_work() -> Work | None:
    """The step or tool call that the caller's task was started in, if it is over."""
    work = CURRENT_WORK.get()
    if not isinstance(work, WorkspaceWork):
        return None
    attempt: object = work.attempt
    return work if work.is_closed or (isinstance(attempt, _Loan) and attempt.has_ended) else None


def part_of_current_work() -> AbstractAsyncContextManager[None]:
    """For a call inside other work. An exception undoes its SQL, and it can run none afterwards."""
    work, open_call = CURRENT_WORK.get(), _OPEN_CALL.get()
    assert work is not None
    if open_call and open_call[0] is work:
        return _part_of(*open_call)
    return _part_of(work, _TURNS.setdefault((id(work), asyncio.get_running_loop()), asyncio.Lock()))


@asynccontextmanager
async def _part_of(outer: Work, turn: asyncio.Lock) -> AsyncIterator[None]:
    assert outer.attempt
    async with turn:
        if left_open := _connections(outer):
            # The call has connections of its own, which could not write beside these.
            await in_storage_thread(left_open.commit)
        savepoint, loan = await in_storage_thread(outer.attempt.savepoint), _Loan(outer.attempt)
        inner = outer._replace(attempt=cast(_native.Attempt, loan))
        connections = _connections(inner)
        try:
            try:
                with _calling(inner):
                    yield
                if connections:
                    await in_storage_thread(connections.commit)
            finally:
                loan.has_ended = True
                connections.close()
        except BaseException:
            # Not on a worker thread, where a second cancellation could let the next call begin.
            outer.attempt.roll_back(savepoint)
            raise


class _Loan:
    """An attempt, for as long as a call lasts. A sync tool runs on after it has timed out."""

    def __init__(self, attempt: _native.Attempt) -> None:
        self._attempt, self.has_ended = attempt, False

    def __getattr__(self, name: str) -> Any:
        if self.has_ended:
            raise WorkspaceError("the tool call that this SQL belongs to has ended")
        return getattr(self._attempt, name)
