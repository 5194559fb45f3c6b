"""One attempt of one LangGraph task: when it opens its native attempt, and what may write there."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, Lock, RLock, get_ident
from typing import Any, TypeVar

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp

from .. import _native
from .._connections import Connections
from .._errors import Error, MergeConflict, PermissionDenied, SqlError, WorkspaceError
from .._merge import Conflict, MergeOptions, MergeResult
from .._tracing import span
from .._workers import in_storage_thread, in_thread, storage_threads
from .._workspace import Origin
from . import _private
from ._call_sites import Site
from ._calls import Call, Calls, History
from ._data import Data, explained
from ._refs import Ref, RefChannel, union
from ._saver import RUN_OPTION, AnabranchSaver
from ._task import Task

T = TypeVar("T")

LOG = logging.getLogger("anabranch")

CURRENT: ContextVar[Attempt | None] = ContextVar("anabranch_attempt", default=None)

_NEW_STEP = Lock()

ENDED = (
    "the node that this belongs to has ended, so its workspace is closed; finish all SQL before "
    "the node returns"
)
_OTHER_TASK = (
    "this @task or subgraph cannot write: it is not run again after an interrupt or a crash, so "
    "its writes would be lost. Compile a subgraph, an agent or an entrypoint with ws.compile(). "
    "Call a task from a node, an entrypoint or a task: not from a tool, a router or a runnable "
    "with retries, nor while its caller has a transaction open or a subgraph running"
)
_SAVE_SECONDS = 60


@dataclass(eq=False, slots=True)
class Run:
    """One invocation of a graph."""

    start: Ref
    is_saved: bool = True
    """Whether it and every graph around it has checkpoints."""
    caller: Sequence[tuple[str, str]] = ()
    """The position of the task that runs it as a subgraph."""
    is_resumed: bool = False
    """Whether it goes on from the thread's newest checkpoint, without new input."""
    has_old_schema: bool = False
    """Whether it began on a schema that the branch has changed since."""
    channel: RefChannel | None = None
    has_written: bool = False
    leaving: list[Ref] = field(default_factory=list)
    """What tasks wrote that then handed control to a parent graph, and so skipped the channel."""
    checkpoint: str | None = None
    histories: dict[str, History] = field(default_factory=dict)
    """Of the tasks at that checkpoint that have called a `@task`, by id."""


@dataclass(eq=False, slots=True)
class Savepoint:
    """The start of a tool call, or of other work that may fail without failing its node."""

    native: _native.Savepoint | None
    mark: int
    """Of its attempt's connections."""
    run_id: object = None
    parent_run_id: object = None
    is_shared: bool = False
    """Whether something else has written since, which undoing it would lose."""


class Attempt:
    """Nothing is opened until it is needed, so that a node without SQL costs almost nothing."""

    native: _native.Attempt | None = None
    is_closed = False
    wrote = False
    """Whether it has finished with other data than it began on."""
    is_chained = False
    """Whether it is one of several tool calls that build on each other."""
    is_behind = False
    """Whether it will take in the branch's news once `interrupt` has given it its answers."""
    failure: WorkspaceError | None = None
    subgraph_conflict: MergeConflict | None = None
    """Why a subgraph's writes could not be taken in."""
    tool_turn: asyncio.Lock | None = None
    runs_tasks = False
    """Whether the `@task`s that it calls get attempts of their own."""
    call: Call | None = None
    """If it is a `@task`."""
    calls: Calls | None = None
    has_own_writes = False
    """Whether its SQL may have written since it last called a task or published."""
    from_subgraphs: tuple[Ref, ...] = ()
    _after: tuple[Event, ...] = ()
    _chained_from: Ref | None = None

    def __init__(
        self, data: Data, config: Any, is_cached: bool = False, step: Ref | None = None
    ) -> None:
        self.data, self.step = data, step
        self.task = task = Task(config)
        self.run: Run | None = task.conf.get(RUN_OPTION)
        self.ref = step or task.ref(data.key) or (self.run and self.run.start)
        self.is_cached = is_cached
        self.savepoints: list[Savepoint] = []
        self.subgraphs: list[Run] = []
        self.connections = Connections()
        self.lock = RLock()
        self._answers = _private.answers_waiting(task.conf)

    @property
    def origin(self) -> Origin:
        origin = self.task.origin
        return (*origin[:2], self.call.node) if self.call else origin

    @property
    def position(self) -> list[tuple[str, str]]:
        if self.call:
            return self.call.position
        return self.task.position(self.run.caller if self.run else ())

    @property
    def saver(self) -> AnabranchSaver:
        return self.data.saver(self.task.conf.get(_private.CHECKPOINTER))

    @property
    def must_merge(self) -> bool:
        return self.ref is not None and self.ref.native.has_several_heads() and not self.is_cached

    @property
    def awaits_answer(self) -> bool:
        """Until then it must read what it read when it asked, since the answer rests on that."""
        return self._answers > 0 and _private.answers_taken(self.task.conf) < self._answers

    def chain(self) -> None:
        """Go on from what the other tool calls of this step have written."""
        self.is_chained = True
        others = self.task.refs_of_other_calls(self.data.key)
        self.ref = self._chained_from = union(others) or self.ref
        self._after = tuple(ref.saved for ref in others if ref.saved)

    def open(self) -> _native.Attempt:
        with self.lock:
            if self.is_closed:
                raise WorkspaceError(ENDED)
            if self.native is not None:
                return self.native
            if self.is_cached:
                raise WorkspaceError(
                    f"node {self.task.node!r} has a cache policy, so it cannot use the workspace: "
                    "a hit would skip its writes, or show one thread's rows to another"
                )
            data, task = self.data, self.task
            ref = self.ref = self.ref or data.fresh(task.conf, None)
            if named := data.named(task.conf):
                data.native.require_branch(named, ref.native)
            if not ref.native.is_held() and _private.CHECKPOINTER in task.conf:
                for head in ref.native.heads():
                    self.saver._checkpoints.reader().require_own(task.thread, head)
            start = self.on_current_schema(ref) if self.run and self.run.has_old_schema else ref
            with explained() if ref.native.has_several_heads() else nullcontext():
                native = data.native.begin(start.native, self.origin)
            # A subgraph starts afresh when the step around it does.
            is_in_resumed = task.is_nested and (self.run is None or self.run.is_resumed)
            if (task.may_have_run() or is_in_resumed) and not task.is_replay(self.saver):
                native.expect_repeats(self.position)
            self._statements: list[int] = []
            """The threads in which one is running."""
            self.native, self._start = native, start
            return native

    def on_current_schema(self, ref: Ref) -> Ref:
        """Code that has been deployed with a new schema needs it. A conflict can wait."""
        workspace = self.data.native
        with suppress(MergeConflict):
            if workspace.has_old_schema(ref.native):
                if self.awaits_answer:
                    self.is_behind = True
                    return ref
                return Ref.of(workspace.caught_up(ref.native, self.origin))
        return ref

    def sql(self, work: Callable[[Any], T], target: object = None) -> T:
        """Run `work` on the fork, or on `target`, unless it would write where it must not."""
        fork = self.open()
        if self.is_behind and not self.awaits_answer:
            self._catch_up(fork)
        try:
            return self._sql(fork, work, target)
        except SqlError:
            needs_news = self.is_behind and self.data.native.has_old_schema(self._start.native)
            if not (needs_news and self._catch_up(fork)):
                raise
        return self._sql(fork, work, target)

    def _catch_up(self, fork: _native.Attempt) -> bool:
        """If it cannot, its publication finds what is stale."""
        with self.lock, suppress(MergeConflict):
            if not (self._refusal() or self.connections.in_transaction()):
                self.is_behind = False
                fork.catch_up()
                return True
        return False

    def _sql(self, fork: _native.Attempt, work: Callable[[Any], T], target: object) -> T:
        refusal = self._refusal()
        if refusal is None:
            with self.lock:
                self.join_tasks()
                beside, before = self._tools_beside()[0], fork.version()
                self._statements.append(get_ident())
            try:
                return work(target or fork)
            finally:
                try:
                    if target or fork.version() != before:
                        self.has_own_writes = True
                        for savepoint in beside:
                            savepoint.is_shared = True
                finally:
                    self._statements.remove(get_ident())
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

    def _writable(self) -> _native.Attempt:
        fork = self.open()
        if refusal := self._refusal():
            raise WorkspaceError(refusal)
        return fork

    def savepoint(self, run_id: object = None, parent_run_id: object = None) -> Savepoint:
        with self.lock:
            self.join_tasks()
            native = self.native.savepoint() if self.native else None
            savepoint = Savepoint(native, self.connections.mark(), run_id, parent_run_id)
            self.savepoints.append(savepoint)
            return savepoint

    def release(self, savepoint: Savepoint, keep: bool) -> None:
        with self.lock:
            self.savepoints.remove(savepoint)
            if self.native is None or self.is_closed:
                return
            if keep:
                if not savepoint.is_shared:
                    self.connections.commit(savepoint.mark)
            elif savepoint.is_shared:
                self.failure = WorkspaceError(
                    "a tool failed while other SQL ran beside it, so it could not be undone "
                    "alone; run it by itself, or from a ToolNode that is a node of the graph"
                )
            else:
                self.connections.roll_back(savepoint.mark)
                self.native.roll_back(savepoint.native)

    def fail(self, message: str) -> WorkspaceError:
        """An error that its end raises again, should it be caught."""
        self.failure = WorkspaceError(message)
        return self.failure

    def histories(self) -> dict[str, History]:
        assert self.run is not None
        run, checkpoint = self.run, self.origin[1]
        with _NEW_STEP:
            if run.checkpoint != checkpoint:
                run.checkpoint, run.histories = checkpoint, {}
        return run.histories

    def pauses_for_earlier_tasks(self) -> Iterable[float]:
        """In a retry: seconds to sleep while tasks of the last attempt are still running."""
        history = self.run and self.run.histories and self.run.histories.get(self.task.id)
        return self._pauses_for(history) if history and self.runs_tasks else ()

    def _pauses_for(self, history: History) -> Iterable[float]:
        yield from history.last.pauses_until_done() if history.last else ()
        if history.is_kept:
            _private.resume_subgraphs(self.task.conf)

    def new_call(self, name: str) -> Call:
        with self.lock:
            return Calls.of(self).add(self, name)

    def can_hand_on(self) -> bool:
        """Whether data can go to a task or come from one. It waits for running statements."""
        if self.is_cached or self.savepoints or self.subgraphs:
            return False
        while not self.connections.in_transaction():
            if not (self.native and self._statements):
                return True
            if get_ident() in self._statements:
                break
            time.sleep(0.001)
        return False

    def join_tasks(self) -> None:
        """Take in the writes of the tasks whose results it has taken, or leave that for later."""
        if self.calls and self.calls.unjoined:
            with self.lock:
                if self.can_hand_on():
                    self.calls.join(self)

    def take_results(self) -> bool:
        """Of all its finished tasks. True if there is anything to join."""
        for call in self.calls.made if self.calls else ():
            call.calls.take(call)
        return bool(self.calls and self.calls.unjoined)

    def join_last_tasks(self) -> None:
        assert self.calls is not None
        with self.lock:
            self.connections.commit()
            self.calls.join(self)

    def rests_on(self) -> tuple[Event, ...]:
        """The writes that must be stored before anything that holds its data is."""
        return (
            *(self.call.after if self.call else ()),
            *(self.calls.results if self.calls else ()),
        )

    def _wait_until_stored(self) -> None:
        """Or a task could run again after a crash, beside writes of its own that have been kept."""
        conf = self.task.conf
        can_wait = _private.saves_as_it_goes(conf) and not _private.is_on_its_event_loop(conf)
        if self.call:
            self.call.keep(self.saver if can_wait else None)
        if can_wait and not all(it.wait(_SAVE_SECONDS) for it in self.rests_on()):
            raise WorkspaceError(
                f"the result of an earlier task was not saved in {_SAVE_SECONDS} seconds"
            )

    def _settle(self) -> None:
        self.connections.commit()
        self.join_tasks()

    def commit(self) -> Ref:
        native = self.open()
        self.connections.commit()
        return Ref.of(native.commit())

    def current(self) -> Ref | None:
        """Its data so far, without opening it."""
        return self.commit() if self.native else self.ref

    def begin_from(self, ref: Ref) -> None:
        """Begin again from other data, before any SQL has run."""
        self.ref, self.native = ref, None
        self.open()

    def restart(self) -> list[Conflict]:
        """Drop the thread's unpublished work, and give the reads that now come out otherwise."""
        self.commit()
        return self._writable().restart()

    def refresh(self, options: MergeOptions) -> None:
        native = self._writable()
        self._settle()
        with explained():
            native.refresh(self.data.request(options))

    def has_written(self) -> bool:
        return self.native is not None and self.native.has_written()

    def has_run_a_write(self) -> bool:
        """One that changed nothing may change something on the branch's current data."""
        return self.has_written() or (self.native is not None and self.native.has_idle_write())

    def _pauses(self) -> Any:
        self._writable()
        if self.run and not self.run.is_saved:
            raise WorkspaceError(
                "a subgraph with checkpointer=False cannot publish, since a crash would run it "
                "again; publish in the graph around it"
            )
        return self.task.pauses_until_durable(self.saver)

    def publish(self, site: Site, replace: bool, options: MergeOptions) -> MergeResult:
        if _private.is_on_its_event_loop(self.task.conf):
            raise WorkspaceError(
                "ws.publish() would block the event loop that saves the checkpoint which it "
                "waits for; use `await ws.apublish()`"
            )
        for pause in self._pauses():
            time.sleep(pause)
        return self._publish(site, replace, options)

    async def apublish(self, site: Site, replace: bool, options: MergeOptions) -> MergeResult:
        for pause in self._pauses():
            await asyncio.sleep(pause)
        return await in_thread(lambda: self._publish(site, replace, options))

    def _publish(self, site: Site, replace: bool, options: MergeOptions) -> MergeResult:
        native, task, asked = self.open(), self.task, self.data.request(options)
        self._settle()
        if not options.get("dry_run"):
            if self.calls and self.calls.hides_writes and isinstance(site, tuple) and site[2]:
                raise WorkspaceError(
                    f"{task.node!r} wrote while a task was running, and publishes in a loop, so "
                    "a rerun could not tell its calls apart. Name each, as in publish(key=...)"
                )
            if self.call or self.calls:
                self._wait_until_stored()
            task.confirm_claim()
        with span("publish", thread_id=task.thread), explained():
            result, has_kept_earlier = native.publish(
                self.position, site, task.is_replay(self.saver), replace, asked
            )
        if has_kept_earlier:
            LOG.warning(
                "node %r of thread %r keeps what an earlier attempt published as commit %s, in "
                "place of what this attempt wrote before that call",
                task.node,
                task.thread,
                result.commit,
            )
        if not options.get("dry_run"):
            # What is published cannot be undone.
            for savepoint in self.savepoints:
                savepoint.native = native.savepoint()
            self.has_own_writes = False
            if self.calls:
                self.calls.hides_writes = False
        return result

    def enter_subgraph(self, is_saved: bool) -> Run:
        with self.lock:
            if self.is_cached or self._refusal() == _OTHER_TASK:
                self._writable()
            if self.call or self.calls:
                self._settle()
                self._wait_until_stored()
            run = Run(self.current() or self.commit(), is_saved, self.position)
            if outer := self.run:
                run.is_saved &= outer.is_saved
                run.is_resumed, run.has_old_schema = outer.is_resumed, outer.has_old_schema
            self.subgraphs.append(run)
            return run

    def leave_subgraph(self, run: Run, succeeded: bool) -> None:
        with self.lock:
            self.subgraphs.remove(run)
            last = union([run.channel and run.channel.ref, *run.leaving])
            if not succeeded or last is None or last.native.heads() == run.start.native.heads():
                return
            native, step = self.open(), self.step or self.task.ref(self.data.key)
            self.connections.commit()
            ends = run.start.native, last.native, step.native if step else None
            try:
                with explained():
                    has_kept_earlier = native.join_subgraph(*ends, run.is_saved, self.is_chained)
            except MergeConflict as conflict:
                self.subgraph_conflict = conflict
                raise
            self.from_subgraphs += (last,)
            if has_kept_earlier:
                if self.calls:
                    self.calls.forget_starts()
                LOG.warning(
                    "node %r of thread %r keeps what an earlier attempt wrote before it called its "
                    "subgraph, in place of what this attempt wrote there",
                    self.task.node,
                    self.task.thread,
                )

    def finish(self, leaves_graph: bool = False) -> Ref | None:
        """The ref to write to the state, if it has changed."""
        if self.failure:
            raise self.failure
        if self.subgraphs and any(run.has_written for run in self.subgraphs):
            raise WorkspaceError(
                "the node ended before its subgraph did, whose writes would be lost; "
                "run the subgraph to its end"
            )
        if self.native is None:
            return None
        if leaves_graph and self.call:
            if self.has_written():
                raise WorkspaceError(
                    "a task that writes and hands control to a parent graph has no result to keep "
                    "its writes with; hand it over from the task's caller"
                )
            return None
        ref = self.commit()
        if ref == (self.step or self.task.ref(self.data.key)) or ref == self._chained_from:
            return None
        ref.after, self.wrote = self._after, self.has_written()
        if self.is_chained and self.wrote and not leaves_graph:
            ref.saved = Event()
        if self.run:
            self.run.has_written |= self.wrote
            self.run.leaving += [ref] if leaves_graph else []
        return ref

    async def afinish(self, leaves_graph: bool = False) -> Ref | None:
        if self.native is None:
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
            if wrote or not isinstance(error, GraphBubbleUp):
                self.record(type(error).__name__, wrote)

        return record

    def record(self, error: str, wrote: bool) -> None:
        """Add a row to `agent.attempts`."""
        task = self.task
        # The node's own error is the one to report.
        with suppress(Error):
            for namespace, checkpoint, _ in task.path()[-1:]:
                key = (task.thread, namespace, checkpoint)
                self.saver._checkpoints.add_attempt(key, task.id, task.node, error, wrote)

    def send(self, ref: Ref | None) -> None:
        """Write its last ref to the state. That takes in any that the task has written before."""
        if ref is not None:
            _private.replace_write(self.task.conf, self.data.key, ref)

    def close(self) -> None:
        self.is_closed = True
        if self.native is not None:
            self.native.close()
            self.connections.close()
