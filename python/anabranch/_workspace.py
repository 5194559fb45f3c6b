"""The workspace without a framework: SQL that belongs to a thread until it is published."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, TypeVar, Unpack, cast

from . import _native
from ._branch import Branch, Snapshot
from ._connections import Connections, Step, StepConnection, is_for_sqlalchemy
from ._database import Database
from ._diff import Diff
from ._errors import InvalidInput, WorkspaceError
from ._merge import MergeOptions, MergeResult, OnConflict, Request, Stale, request
from ._native import Attempt as NativeAttempt
from ._opening import branch_of
from ._postgres import connection_in
from ._sql import Dialect, ForwardedSql, SqlRunner, SqlWriter, checked_dialect, in_dialect
from ._steps import CURRENT_WORK, NextCheckpoint, StepBlock, Work, working
from ._thread import Checkpoint, Thread, checkpoint_id
from ._tracing import span
from ._workers import in_thread
from .dbapi import Connection

T = TypeVar("T")

Origin: TypeAlias = tuple[str | None, str | None, str | None]
"""The thread, checkpoint and node that a commit records."""
Located: TypeAlias = tuple[_native.Ref, Origin]
"""A thread's data, and where it came from."""

_OUTSIDE = (
    "this is not inside a step or a tool of this workspace; in a thread of your own, "
    "run it in a copy of their contextvars. Elsewhere, use ws.at(thread) or the branch"
)


class Workspace(SqlWriter):
    """SQL that belongs to a thread: it rewinds with the thread, and lands once when published.

    Statements run on the data of the step or the tool that calls them.

    Args:
        branch: Where threads start from and publish to.
        on_conflict: As for a merge, but `"replay"` by default.
        stale: As for a merge.
        dialect: That of its statements, its steps and its connections.
    """

    _native: CurrentStep
    _takes_lock = False

    def __init__(
        self,
        branch: Branch | Database | str | os.PathLike[str],
        *,
        on_conflict: OnConflict | None = None,
        stale: Stale | None = None,
        dialect: Dialect = "sqlite",
    ) -> None:
        self._dialect = checked_dialect(dialect)
        self.branch = branch_of(branch, "a workspace")
        defaults = self._request({"on_conflict": on_conflict, "stale": stale})
        self._workspace = _native.Workspace(self.branch._native, defaults)
        self._native = CurrentStep(self._workspace, dialect)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def step(self, thread: Thread | str, name: str | None = None) -> StepBlock[WorkspaceStep]:
        """Run SQL on a private fork, and save it with the thread's next checkpoint, or not at all.

        It holds no lock. Of two steps of one thread at once, the later raises `Busy` at its end.
        """
        return _WorkspaceBlock(self, self._thread(thread), name)

    def connect(self, *, watch: bool = True, dialect: Dialect | None = None) -> Connection:
        """A PEP 249 connection. Each statement runs on the data of the step that makes it.

        A step's end commits what it has left open. Its dialect is the workspace's by default.
        """
        return self._connect(watch, is_for_sqlalchemy(), dialect)

    async def aconnect(self, *, watch: bool = True, dialect: Dialect | None = None) -> Connection:
        if is_for_sqlalchemy():
            raise WorkspaceError(
                "this connection's methods are not async, so an engine cannot use it; make the "
                "engine with anabranch.sqlalchemy.create_async_engine(ws)"
            )
        return await in_thread(lambda: self.connect(watch=watch, dialect=dialect))

    def _connect(self, watch: bool, is_pooled: bool, dialect: Dialect | None) -> Connection:
        dialect = checked_dialect(dialect or self._dialect)
        native = StepConnection(self._native.step, is_pooled, dialect)
        if not watch:
            native.stop_watching()
        return connection_in(dialect, self.branch._db, cast("_native.Connection", native))

    def _in_sqlite(self) -> SqlRunner:
        """For an adapter's own statements, whatever the user's dialect."""
        runner, native = SqlRunner(), copy(self._native)
        runner._native, native.dialect = native, "sqlite"
        return runner

    def at(self, thread: Thread | str, /, checkpoint: str | Checkpoint | None = None) -> Snapshot:
        """The data as of a thread's checkpoint, or of its newest, read-only."""
        return Snapshot(self.branch._db, self._workspace.head(*self._data_of(thread, checkpoint)))

    def diff(self, thread: Thread | str, /) -> Diff:
        """What the thread has that is unpublished."""
        return Diff(self._workspace.unpublished(*self._data_of(thread)))

    def publish(
        self, thread: Thread | str, /, *, replace: bool = False, **options: Unpack[MergeOptions]
    ) -> MergeResult:
        """Merge the thread's data into the branch, once.

        Raises `MergeConflict` if what it read has changed, and `AlreadyPublished` if it has been
        rewound since an earlier publication, unless `replace` reverts that in the same commit.
        """
        return self._publish([self._data_of(thread)], replace, options, "fail")

    async def apublish(
        self, thread: Thread | str, /, *, replace: bool = False, **options: Unpack[MergeOptions]
    ) -> MergeResult:
        return await in_thread(lambda: self.publish(thread, replace=replace, **options))

    def publish_all(
        self,
        threads: Iterable[Thread | str],
        /,
        *,
        on_error: Literal["fail", "skip"] = "fail",
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        """Publish many threads as one commit. `skipped` and each conflict name their thread."""
        return self._publish(self._data_of_each(threads), False, options, on_error)

    def _data_of_each(self, threads: Iterable[Any]) -> list[Located]:
        # The id "17" would stand for the threads "1" and "7".
        if isinstance(threads, str):
            raise InvalidInput("publish_all takes a list of threads; for one, use publish")
        return [self._data_of(thread) for thread in threads]

    def _publish(
        self,
        threads: list[Located],
        replace: bool,
        options: MergeOptions,
        on_error: str,
    ) -> MergeResult:
        with span("publish", thread_id=threads[0][1][0] if len(threads) == 1 else None):
            return self._workspace.publish(threads, replace, self._request(options, on_error))

    def resolve(self, thread: Thread | str, /, *, on_conflict: OnConflict | None = None) -> object:
        """Decide the thread's conflicts with the branch, and accept its stale reads for good."""
        asked = self._request({"on_conflict": on_conflict})
        return self._workspace.resolve_thread(self._thread(thread)._native, asked)

    def reset(self, thread: Thread | str, /) -> object:
        """Drop the thread's unpublished work. It goes on from the branch's current data."""
        return self._workspace.reset_thread(self._thread(thread)._native)

    def _thread(self, thread: Thread | str) -> Thread:
        return thread if isinstance(thread, Thread) else self.branch.thread(thread)

    def _data_of(self, thread: Thread | str, checkpoint: str | Checkpoint | None = None) -> Located:
        return self._workspace.data_of(self._thread(thread)._native, checkpoint_id(checkpoint))

    def _request(self, options: MergeOptions, on_error: str = "fail") -> Request:
        if unfit := options.keys() & {"tables", "agent"}:
            raise TypeError(f"a workspace's merges have no option {min(unfit)!r}")
        return request(options, lambda native: Snapshot(self.branch._db, native), on_error)

    def _work(self, attempt: NativeAttempt) -> WorkspaceWork:
        return WorkspaceWork(self.branch._db, attempt.effect_step, self._workspace, attempt)


class WorkspaceWork(Work):
    """A step or a tool call in a workspace, with the connections that it uses."""

    is_closed = False

    @cached_property
    def connections(self) -> Connections:
        return Connections()

    def open(self) -> _native.Attempt:
        if self.attempt is None or self.is_closed:
            raise WorkspaceError("the step that this belongs to has ended; finish all SQL in it")
        return self.attempt

    def sql(self, work: Callable[[Any], T], target: object = None) -> T:
        return work(target or self.attempt)

    def commit(self) -> _native.Ref:
        self.connections.commit()
        return self.open().commit()

    def close(self) -> None:
        self.open().close()
        self.is_closed = True
        self.connections.close()


class CurrentStep(ForwardedSql):
    """Runs statements on the data of the step or tool that calls it."""

    def __init__(self, workspace: _native.Workspace, dialect: Dialect = "sqlite") -> None:
        self._workspace, self.dialect = workspace, dialect

    def find(self) -> _native.Attempt | None:
        work = CURRENT_WORK.get()
        return work.attempt if work and work.workspace is self._workspace else None

    def step(self) -> Step:
        """The caller's, for a connection."""
        work = CURRENT_WORK.get()
        if not (isinstance(work, WorkspaceWork) and self.find()):
            raise WorkspaceError(_OUTSIDE)
        return work

    def _run(self, work: Callable[[Any], T]) -> T:
        attempt = self.find()
        if attempt is None:
            raise WorkspaceError(_OUTSIDE)
        return work(attempt)


class WorkspaceStep(SqlWriter, NextCheckpoint):
    """SQL on a thread's own data, which ends in a checkpoint of `state`."""

    _native: _native.DataSource
    _takes_lock = False

    def __init__(self, workspace: Workspace, work: WorkspaceWork, state: dict[str, Any]):
        super().__init__(state)
        self._workspace, self._work, self._attempt = workspace, work, work.open()
        self._native = in_dialect(self._attempt, workspace._dialect)

    def connect(self, *, watch: bool = True, dialect: Dialect | None = None) -> Connection:
        """A PEP 249 connection to this step's data. The step's end commits what it leaves open."""
        with working(self._work):
            return self._workspace.connect(watch=watch, dialect=dialect)

    def refresh(self, on_conflict: OnConflict | None = None, *, stale: Stale | None = None) -> None:
        """Take in what the branch has gained. Unpublished work stays unpublished."""
        self._work.connections.commit()
        asked = self._workspace._request({"on_conflict": on_conflict, "stale": stale})
        self._attempt.refresh(asked)

    async def arefresh(
        self, on_conflict: OnConflict | None = None, *, stale: Stale | None = None
    ) -> None:
        await in_thread(lambda: self.refresh(on_conflict, stale=stale))


class _WorkspaceBlock(StepBlock[WorkspaceStep]):
    def __init__(self, workspace: Workspace, thread: Thread, name: str | None) -> None:
        self._workspace, self._thread, self._name = workspace, thread, name

    def _begin(self) -> tuple[WorkspaceStep, Work]:
        self._native = self._workspace._workspace.step(self._thread._native, self._name)
        self._work = self._workspace._work(self._native.attempt())
        state = self._thread._state(self._native.start())
        return WorkspaceStep(self._workspace, self._work, state), self._work

    def _commit(self, step: WorkspaceStep) -> str:
        self._work.connections.commit()
        return self._native.commit(self._thread._encode(step))

    def _close(self) -> None:
        self._work.close()
