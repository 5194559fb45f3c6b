"""One attempt of one task, and the private fork that it works on."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, RLock
from typing import Any, TypeVar

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp

from .. import _native
from .._errors import Error, MergeConflict, PermissionDenied, WorkspaceError
from .._merge import MergeOptions, MergeResult
from .._workers import in_storage_thread, in_thread, storage_threads
from . import _private
from ._data import HOW_TO_GO_ON, Data, Origin
from ._refs import Ref, RefChannel, union
from ._resumed import LOG, Caller
from ._saver import RUN_OPTION, AnabranchSaver
from ._task import Task

T = TypeVar("T")

CURRENT: ContextVar[Attempt | None] = ContextVar("anabranch_attempt", default=None)

ENDED = (
    "the node that this belongs to has ended, so its workspace is closed; finish all SQL before "
    "the node returns"
)
_OTHER_TASK = (
    "a @task, or a subgraph that was not compiled with ws.compile(), cannot write: it is not run "
    "again after an interrupt or a crash, so its writes would be lost. Write in the node itself, "
    "or use ws.compile(builder) or ws.compile(agent)"
)


@dataclass(eq=False, slots=True)
class Run:
    """One invocation of a graph."""

    start: Ref
    is_saved: bool = True
    """Whether it and every graph around it has checkpoints."""
    caller: Sequence[tuple[str, str]] = ()
    """The position of the task that runs it as a subgraph."""
    channel: RefChannel | None = None
    has_written: bool = False
    leaving: list[Ref] = field(default_factory=list)
    """What tasks wrote that then handed control to a parent graph, and so skipped the channel."""


@dataclass(eq=False, slots=True)
class Savepoint:
    """The start of a tool call, or of other work that may fail without failing its node."""

    native: _native.Savepoint | None
    connections: int
    run_id: object = None
    parent_run_id: object = None
    is_shared: bool = False
    """Whether something else has written since, which undoing it would lose."""


class Attempt:
    """Nothing is opened until it is needed, so that a node without SQL costs almost nothing."""

    fork: _native.PrivateFork | None = None
    is_closed = False
    is_chained = False
    """Whether it is one of several tool calls that build on each other."""
    failure: WorkspaceError | None = None
    publications = 0
    tool_turn: asyncio.Lock | None = None
    _start: _native.Snapshot
    _start_version: int
    _clean_head: str | None = None
    _bases: Sequence[_native.Snapshot] = ()
    _after: tuple[Event, ...] = ()
    _from_subgraphs: tuple[_native.Snapshot, ...] = ()
    _has_unsaved_work = False
    """Whether a subgraph without checkpoints has written, as it does in every attempt."""

    def __init__(self, data: Data, config: Any, is_cached: bool = False) -> None:
        self.data = data
        self.task = task = Task(config)
        self.run: Run | None = task.conf.get(RUN_OPTION)
        self.ref = task.ref(data.key) or (self.run and self.run.start)
        self.is_cached = is_cached
        self.savepoints: list[Savepoint] = []
        self.subgraphs: list[Run] = []
        self.connections: list[_native.Connection] = []
        self._lock = RLock()

    @property
    def origin(self) -> Origin:
        path = self.task.path()
        return self.task.thread, path[-1][1] if path else None, self.task.node

    @property
    def position(self) -> list[tuple[str, str]]:
        return self.task.position(self.run.caller if self.run else ())

    @property
    def saver(self) -> AnabranchSaver:
        return self.data.saver(self.task.conf.get(_private.CHECKPOINTER))

    @property
    def must_merge(self) -> bool:
        return self.ref is not None and len(self.ref.heads) > 1 and not self.is_cached

    def chain(self) -> None:
        """Go on from what the other tool calls of this step have written."""
        self.is_chained = True
        others = self.task.refs_of_other_calls(self.data.key)
        self.ref = union(others) or self.ref
        self._after = tuple(ref.saved for ref in others if ref.saved)

    def open(self) -> _native.PrivateFork:
        with self._lock:
            if self.is_closed:
                raise WorkspaceError(ENDED)
            if self.fork is not None:
                return self.fork
            if self.is_cached:
                raise WorkspaceError(
                    f"node {self.task.node!r} has a cache policy, so it cannot use the workspace: "
                    "a hit would skip its writes, or show one thread's rows to another"
                )
            ref = self.ref = self.ref or self.data.fresh(self.task.conf, None)
            self.data.require_branch(self.task.conf, ref)
            if not ref.held and _private.CHECKPOINTER in self.task.conf:
                for head in ref.heads:
                    self.saver._checkpoints.reader().require_own(self.task.thread, head)
            origin = self.origin
            self._start = self.data.head(ref, origin)
            self._clean_head = None if ref.is_dirty else self._start.id()
            self.fork = self.data.native(ref).fork(self._start, origin)
            self._start_version = self.fork.version()
            return self.fork

    def sql(self, work: Callable[[Any], T], target: object = None) -> T:
        """Run `work` on the fork, or on `target`, unless it would write where it must not."""
        fork = self.open()
        refusal = self._refusal()
        if refusal is None:
            beside, before = self._tools_beside()[0], fork.version()
            try:
                return work(target or fork)
            finally:
                for savepoint in beside if target or fork.version() != before else ():
                    savepoint.is_shared = True
        try:
            return work(fork.snapshot())
        except PermissionDenied:
            raise WorkspaceError(refusal) from None

    def _refusal(self) -> str | None:
        config: Any = var_child_runnable_config.get() or self.task.config
        if config.get("configurable", {}).get(_private.TASK_ID) != self.task.conf[_private.TASK_ID]:
            return _OTHER_TASK
        if self.subgraphs:
            return "a node cannot write while one of its subgraphs is running; let that end first"
        if all(self._tools_beside()):
            return (
                "tools that run at the same time in one node cannot write; add the ToolNode to "
                "the graph as a node of its own, which runs them in order"
            )
        return None

    def _tools_beside(self) -> tuple[list[Savepoint], list[Savepoint]]:
        """The running tools that the caller is not inside of, and those that it is."""
        beside: list[Savepoint] = []
        around: list[Savepoint] = []
        if self.savepoints:
            callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
            inside = getattr(callbacks, "parent_run_id", None)
            for tool in reversed([it for it in self.savepoints if it.run_id is not None]):
                (around if tool.run_id == inside else beside).append(tool)
                inside = tool.parent_run_id if tool.run_id == inside else inside
        return beside, around

    def _writable(self) -> _native.PrivateFork:
        fork = self.open()
        if refusal := self._refusal():
            raise WorkspaceError(refusal)
        return fork

    def savepoint(self, run_id: object = None, parent_run_id: object = None) -> Savepoint:
        with self._lock:
            native = self.fork.savepoint() if self.fork else None
            savepoint = Savepoint(native, len(self.connections), run_id, parent_run_id)
            self.savepoints.append(savepoint)
            return savepoint

    def release(self, savepoint: Savepoint, keep: bool) -> None:
        with self._lock:
            self.savepoints.remove(savepoint)
            if self.fork is None or self.is_closed:
                return
            if keep:
                if not savepoint.is_shared:
                    self._commit_connections(savepoint.connections)
            elif savepoint.is_shared:
                self.failure = WorkspaceError(
                    "a tool failed while other SQL ran beside it, so it could not be undone "
                    "alone; run it by itself, or from a ToolNode that is a node of the graph"
                )
            else:
                for connection in self.connections[savepoint.connections :]:
                    connection.close()
                if savepoint.native is None:
                    self.fork.move_to(self._start)
                else:
                    self.fork.roll_back(savepoint.native)

    def _commit_connections(self, first: int = 0) -> None:
        for connection in self.connections[first:]:
            connection.commit_if_open()

    def _commit(self) -> Ref:
        fork = self.open()
        self._commit_connections()
        head = fork.commit()
        assert self.ref is not None
        ref = self.ref.moved(head, head.id() != self._clean_head)
        # Its start is the base of a merge with the tasks beside it.
        ref.held, ref.bases = (head, self._start), self._bases or ref.bases
        return ref

    def move_to(self, head: _native.Snapshot, is_dirty: bool) -> None:
        self.open().move_to(head)
        self._clean_head = None if is_dirty else head.id()

    def restart(self, ref: Ref) -> None:
        """Begin again from other data, before any SQL has run."""
        self.ref, self.fork = ref, None
        self.open()

    def refresh(self, options: MergeOptions) -> None:
        self._writable()
        ref = self._commit()
        ref = self.data.refreshed(ref, ref.held[0], self.origin, options)
        self.move_to(ref.held[0], ref.is_dirty)
        self._bases = ref.bases

    def has_written(self) -> bool:
        return self.fork is not None and self.fork.version() != self._start_version

    def _pauses(self) -> Any:
        self._writable()
        if self.run and not self.run.is_saved:
            raise WorkspaceError(
                "a subgraph with checkpointer=False cannot publish, since a crash would run it "
                "again; publish in the graph around it"
            )
        return self.task.pauses_until_durable(self.saver)

    def publish(self, replace: bool, options: MergeOptions) -> MergeResult:
        if _private.is_on_its_event_loop(self.task.conf):
            raise WorkspaceError(
                "ws.publish() would block the event loop that saves the checkpoint which it "
                "waits for; use `await ws.apublish()`"
            )
        for pause in self._pauses():
            time.sleep(pause)
        return self._publish(replace, options)

    async def apublish(self, replace: bool, options: MergeOptions) -> MergeResult:
        for pause in self._pauses():
            await asyncio.sleep(pause)
        return await in_thread(lambda: self._publish(replace, options))

    def _publish(self, replace: bool, options: MergeOptions) -> MergeResult:
        ref, task = self._commit(), self.task
        call = (self.position, self.publications)
        self.publications += not options.get("dry_run")
        offer = (task.thread, ref.held[0], call, task.is_replay(self.saver), replace)
        try:
            result = self.data.native(ref).publish([offer], self.origin, self.data.request(options))
        except MergeConflict as conflict:
            conflict.add_note(HOW_TO_GO_ON)
            raise
        if not options.get("dry_run"):
            published = (
                self.data.at(self.data.home_of(ref), result.commit)
                if result.commit
                else ref.held[0]
            )
            if ref.is_dirty and not self.data.native(ref).descends(published.id(), ref.heads):
                LOG.warning(
                    "node %r of thread %r keeps what an earlier attempt published as commit %s, in "
                    "place of what this attempt wrote before that call",
                    task.node,
                    task.thread,
                    result.commit,
                )
            # After `resolve` or `reset`, a rerun starts later than what it published before.
            if self.data.native(ref).descends(self._start.id(), [published.id()]) and result.commit:
                published = self._start
            self.move_to(published, is_dirty=False)
            self._bases = [published]
            # What is published cannot be undone.
            for savepoint in self.savepoints:
                savepoint.native = self.open().savepoint()
        return result

    def enter_subgraph(self, is_saved: bool) -> Run:
        with self._lock:
            if self.is_cached or self._refusal() == _OTHER_TASK:
                self._writable()
            start = self._commit() if self.fork or self.ref is None else self.ref
            run = Run(start, is_saved and (self.run is None or self.run.is_saved), self.position)
            self.subgraphs.append(run)
            return run

    def leave_subgraph(self, run: Run, succeeded: bool) -> None:
        with self._lock:
            self.subgraphs.remove(run)
            last = union([run.channel and run.channel.ref, *run.leaving])
            if not succeeded or last is None or last.heads == run.start.heads:
                return
            own, head = self._commit(), self.data.head(last, self.origin)
            self._bases = [*own.bases, *last.bases]
            self._require_joinable(run, head)
            caller = Caller(self.data, self.origin, self._start, self._from_subgraphs)
            joined = caller.joined(own.held[0], head)
            self.move_to(joined, last.is_dirty or (own.is_dirty and joined.id() != head.id()))
            self._from_subgraphs += (head,)

    def _require_joinable(self, run: Run, head: _native.Snapshot) -> None:
        descends, step = self.data.native(run.start).descends, self.task.ref(self.data.key)
        if step and not descends(head.id(), step.heads):
            raise WorkspaceError(
                "the subgraph resumed from data that lacks what this step started with; "
                "compile it without checkpointer=True"
            )
        if self._has_unsaved_work and not descends(head.id(), run.start.heads):
            raise WorkspaceError(
                "a subgraph resumed after one with checkpointer=False had run again, whose writes "
                "could land twice; give that one checkpoints, or a node of its own"
            )
        self._has_unsaved_work |= not run.is_saved

    def finish(self, leaves_graph: bool = False) -> Ref | None:
        """The ref to write to the state, if it has changed."""
        if self.failure:
            raise self.failure
        if self.subgraphs and any(run.has_written for run in self.subgraphs):
            raise WorkspaceError(
                "the node ended before its subgraph did, whose writes would be lost; "
                "run the subgraph to its end"
            )
        if self.fork is None:
            return None
        ref = self._commit()
        if ref == self.task.ref(self.data.key) or (self.is_chained and ref == self.ref):
            return None
        ref.after = self._after
        if self.is_chained and not leaves_graph:
            ref.saved = Event()
        if self.run:
            self.run.has_written |= ref.heads != self.run.start.heads
            self.run.leaving += [ref] if leaves_graph else []
        return ref

    async def afinish(self, leaves_graph: bool = False) -> Ref | None:
        if self.fork is None:
            return self.finish()
        return await in_storage_thread(self.finish, leaves_graph)

    def record_failure(self, error: BaseException) -> None:
        self._recorder(error)()

    async def arecord_failure(self, error: BaseException) -> None:
        # Submitted before it is awaited, so that it happens in a cancelled task too.
        recorded = storage_threads().submit(self._recorder(error))
        if isinstance(error, Exception):
            await asyncio.wrap_future(recorded)

    def _recorder(self, error: BaseException) -> Callable[[], None]:
        wrote = self.has_written()

        def record() -> None:
            path, task = self.task.path(), self.task
            if path and (wrote or not isinstance(error, GraphBubbleUp)):
                # The node's own error is the one to report.
                with suppress(Error):
                    self.saver._checkpoints.add_attempt(
                        (task.thread, *path[-1][:2]),
                        task.id,
                        task.node,
                        type(error).__name__,
                        wrote,
                    )

        return record

    def close(self) -> None:
        self.is_closed = True
        if self.fork is not None:
            self.fork.close()
            for connection in self.connections:
                connection.close()
