"""The `@task`s that a node, an entrypoint or another task calls, and how their data flows.

A task is an attempt of its own, on its caller's data as of the call. The ref that it ends with is
stored with its result, and is joined into the caller once that takes the result.

A caller that runs again repeats its own writes, while its finished tasks stand on the first ones.
So what it had at a call is stored too, before anything that stands on that, and replaces what the
caller has when it makes the call again.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

from .._branch import Snapshot
from .._errors import MergeConflict, WorkspaceError
from . import _private
from ._refs import Ref, union
from ._saver import AnabranchSaver
from ._task import Task
from ._translate import config_of

if TYPE_CHECKING:
    from ._attempt import Attempt

LOG = logging.getLogger("anabranch")

_CALLS_PER_ROUND = 1_000_000
_START_SECONDS = 2
"""A caller that waited longer for a task to start might be holding the worker that it needs."""

_DIVERGED = (
    "{node!r} has run again, and has not made the same writes and calls as before, which its "
    "finished tasks rest on. Move what can differ into a task, and start this step afresh with "
    "ws.reset(config)"
)
_PARALLEL = (
    "Tasks that run at the same time conflict with each other or with their caller. Take one's "
    "result before going on, or give the workspace an on_conflict that decides it."
)


@dataclass(eq=False, slots=True)
class Start:
    """A caller's data at a call, if the caller has written since its last."""

    round: int
    number: int
    """-1 for one that only marks its round."""
    name: str
    ref: Ref
    is_sent: bool = False


class History:
    """What the attempts of one caller have in common.

    On a retry LangGraph runs a caller's tasks again, under new ids that a resume would mix up. That
    is a new *round* here, which a resume finds. There is none once a task has used the workspace.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.lock = task, Lock()
        self.last: Calls | None = None
        self.tasks: dict[str, Any] = {}
        """LangGraph's, by id."""
        notes = [it for it in _private.notes(task.conf) if type(it[1]) is str]
        own = [
            Start(int(round), int(number), name, ref, is_sent=True)
            for owner, text in notes
            if owner.startswith(task.id + "/") and (ref := Ref.parse(text))
            for round, number, name in [owner.split("/", 3)[1:]]
        ]
        self.round = max((it.round for it in own), default=0)
        self.is_kept = bool(notes) and _private.reuses_results(task.conf)
        """Whether its finished tasks must not run again."""
        self.starts = {it.number: it for it in own if self.is_kept and it.round == self.round}
        # A result that is stored is never replaced, so those of a replay need ids of their own.
        self.needs_round = bool(notes) and _private.is_rewound(task.conf)

    def store(self, start: Start, saver: AnabranchSaver | None = None) -> None:
        """With a saver, at once. LangGraph's queue may be waiting for the caller's own worker."""
        task, owner = self.task, f"{self.task.id}/{start.round}/{start.number}/{start.name}"
        with self.lock:
            if not (saver or start.is_sent):
                _private.put_note(task.conf, owner, start.ref)
            start.is_sent, self.starts[start.number] = True, start
        if saver and start.ref.saved and not start.ref.saved.is_set():
            config = config_of((task.thread, *task.path()[-1][:2]))
            saver.put_writes(config, [(_private.NOTE, start.ref)], owner)


@dataclass(eq=False, slots=True)
class Call:
    calls: Calls
    number: int
    name: str
    start: Ref | None = None
    """`None` if it can only read its caller's data."""
    after: tuple[Event, ...] = ()
    """The writes that its start rests on."""
    subgraphs: Ref | None = None
    """What its caller had from subgraphs by then."""
    task: Any = None
    future: Any = None
    has_begun: bool = False
    is_running: bool = False

    @property
    def index(self) -> int:
        """What LangGraph derives its id from."""
        return self.calls.history.round * _CALLS_PER_ROUND + self.number

    @property
    def node(self) -> str:
        """For its commits, by which a join tells its writes from its callers'."""
        depth = self.calls.callers.count(self.name)
        return f"{self.name} ({depth + 1})" if depth else self.name

    @property
    def position(self) -> list[tuple[str, str]]:
        """Beside its caller, since the two can publish in either order."""
        *outer, (step, caller) = self.calls.position
        return [*outer, (step, f"{caller} > {self.name} {self.number}")]

    @property
    def ref(self) -> Ref | None:
        """What it has finished with, if it has used the workspace."""
        future = self.future
        if not (future and future.done()) or future.cancelled() or future.exception():
            return None
        return Ref.parse(_private.note_of(self.task))

    def keep(self, saver: AnabranchSaver | None = None) -> None:
        """Before anything is stored that rests on its start."""
        calls = self.calls
        if calls.call:
            calls.call.keep(saver)
        calls.history.is_kept = True
        for start in [it for it in calls.starts.copy() if it.number <= self.number]:
            calls.history.store(start, saver)


@dataclass(eq=False, slots=True)
class Calls:
    """Those of one attempt, whose lock is held for the methods that take it."""

    history: History
    call: Call | None
    """The caller's own, if it is a task."""
    callers: tuple[str, ...]
    position: list[tuple[str, str]]
    is_rerun: bool
    made: list[Call] = field(default_factory=list)
    taken: set[Call] = field(default_factory=set)
    unjoined: list[Call] = field(default_factory=list)
    results: list[Event] = field(default_factory=list)
    """The writes of the results that it has taken."""
    starts: list[Start] = field(default_factory=list)
    """Those that this attempt has made."""
    hides_writes: bool = False
    """Whether a join has come after writes of its own that a rerun would repeat."""

    @classmethod
    def of(cls, attempt: Attempt) -> Calls:
        if attempt.calls is None:
            assert attempt.run is not None
            task, call, histories = attempt.task, attempt.call, attempt.histories()
            history = histories.get(task.id) or histories.setdefault(task.id, History(task))
            callers = (*call.calls.callers, call.name) if call else (task.node,)
            is_rerun = history.last is not None and history.is_kept
            calls = cls(history, call, callers, attempt.position, is_rerun)
            if history.needs_round or (history.last and not history.is_kept):
                history.round, history.needs_round = history.round + 1, False
                history.store(calls._new_start(-1, "", attempt.run.start))
            attempt.calls = history.last = calls
        return attempt.calls

    def _new_start(self, number: int, name: str, data: Ref) -> Start:
        ref = Ref.of(data.native)
        ref.is_stored_after(self._after())
        self.starts.append(Start(self.history.round, number, name, ref))
        return self.starts[-1]

    def _after(self) -> tuple[Event, ...]:
        """Each start is stored after those before it, so the last stands for all."""
        own = [start.ref.saved for start in self.starts[-1:] if start.ref.saved]
        with self.history.lock:
            self.results = [it for it in self.results if not it.is_set()]
        return (*(self.call.after if self.call else ()), *self.results, *own)

    def add(self, attempt: Attempt, name: str) -> Call:
        self.made.append(call := Call(self, len(self.made), name))
        if not attempt.can_hand_on():
            return call
        attempt.join_tasks()
        call.subgraphs = union(attempt.from_subgraphs)
        if earlier := self.history.starts.get(call.number):
            self._go_back(attempt, call, earlier)
        call.start = attempt.current()
        if attempt.has_own_writes and call.start and not earlier:
            self._new_start(call.number, name, call.start)
        attempt.has_own_writes, call.after = False, self._after()
        return call

    def _go_back(self, attempt: Attempt, call: Call, earlier: Start) -> None:
        if earlier.name != call.name or any(it.number >= 0 for it in self.starts):
            raise self._diverged(attempt)
        if earlier.ref.saved:
            self.results.append(earlier.ref.saved)
        if self._join(attempt, attempt.commit(), earlier.ref, call):
            LOG.warning(
                "%r of thread %r keeps what an earlier attempt wrote before it called task %r, in "
                "place of what this attempt wrote there",
                attempt.task.node,
                attempt.task.thread,
                call.name,
            )
        elif attempt.has_own_writes:
            # In a copy of a thread, the join cannot tell that the writes are the same.
            head = attempt.data.native.head(earlier.ref.native, attempt.origin)
            commit = Snapshot(attempt.data.branch._db, head).commit
            if not commit.branch and commit.thread_id != attempt.task.thread:
                raise attempt.fail(
                    f"this thread was copied while {attempt.task.node!r} was unfinished, whose "
                    "writes would land twice; start this step afresh with ws.reset(config)"
                )

    def forget_starts(self) -> None:
        """For when a subgraph has replaced the writes that they hold."""
        for start in [it for it in self.starts if not it.is_sent]:
            self.starts.remove(start)
            assert start.ref.saved is not None
            start.ref.saved.set()

    def take(self, call: Call) -> None:
        with self.history.lock:
            if call not in self.taken and (ref := call.ref):
                self.taken.add(call)
                self.results += [ref.saved] if ref.saved else []
                self.unjoined.append(call)

    def join(self, attempt: Attempt) -> None:
        while self.unjoined:
            call = self.unjoined[0]
            first, last = call.start or attempt.commit(), call.ref
            assert last is not None
            has_unsent = any(not it.is_sent for it in self.starts[-1:])
            self.hides_writes |= attempt.has_own_writes or has_unsent
            if self._join(attempt, first, last, call):
                raise self._diverged(attempt)
            del self.unjoined[0]

    def _join(self, attempt: Attempt, first: Ref, last: Ref, call: Call) -> bool:
        """True if `last` had an earlier attempt's writes, which have replaced this one's."""
        needed = call.subgraphs.native if call.subgraphs else None
        native = attempt.open()
        try:
            return native.join_subgraph(first.native, last.native, needed, True, False)
        except MergeConflict as conflict:
            conflict.add_note(_PARALLEL)
            raise
        except WorkspaceError as error:
            raise self._diverged(attempt) from error

    def _diverged(self, attempt: Attempt) -> WorkspaceError:
        return attempt.fail(_DIVERGED.format(node=attempt.task.node))

    def pauses_until_done(self) -> Iterator[float]:
        """Seconds to sleep while a task is running. One that does not start is left to itself."""
        pause, deadline = 0.0001, time.monotonic() + _START_SECONDS
        for call in self.made:
            while call.is_running or (call.start and call.future and not call.future.done()):
                if call.has_begun or any(it.is_running for it in self.made):
                    deadline = time.monotonic() + _START_SECONDS
                elif time.monotonic() > deadline:
                    with self.history.lock:
                        call.start = call.start if call.has_begun else None
                    continue
                yield pause
                pause = min(pause * 1.5, 0.02)
