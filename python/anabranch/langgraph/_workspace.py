"""The workspace: a thread's data as a value in its state."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph, StateGraph

from .._branch import Branch, Snapshot
from .._connections import Step
from .._database import Database
from .._diff import Diff
from .._errors import InvalidInput, PermissionDenied, WorkspaceError
from .._merge import MergeOptions, MergeResult, OnConflict, Stale
from .._sql import Dialect
from .._thread import Checkpoint, Thread
from .._time import Duration
from .._workers import in_thread
from .._workspace import CurrentStep, Located
from .._workspace import Workspace as PlainWorkspace
from . import _private
from ._attempt import CURRENT, Attempt
from ._call_sites import Site, call_site
from ._data import Data, explained
from ._graphs import Compiler, G, Graph, Workflow
from ._postgres_tools import PostgresTools
from ._refs import KEYS, Ref, RefChannel
from ._snapshots import Found, Place, config_for, find
from ._sql_tools import Limits, SqlTools

if TYPE_CHECKING:
    from ._middleware import Publish, WorkspaceMiddleware

T = TypeVar("T")

_OUTSIDE = (
    "this is not inside a node or a tool of this workspace. Compile the graph or the entrypoint "
    "with ws.compile(), or give the agent ws.middleware(); in a thread of your own, run it in a "
    "copy of the node's contextvars. Outside a run, use ws.at(snapshot) or the branch"
)


class Workspace(PlainWorkspace):
    """SQL that belongs to a thread: it rewinds with the thread, and lands once when published.

    Statements run on the data of the node or tool that calls them. A call that takes a snapshot
    also takes a thread or its id.

    Args:
        branch: Where threads start from and publish to. A run's config can name another, as
            `anabranch_branch`.
        key: The key of the state that is declared as `WorkspaceRef`.
        on_conflict: As for a merge, but `"replay"` by default. Among parallel tasks, the source is
            the later one.
        stale: As for a merge.
        dialect: That of its statements, its connections and its SQL tools.
    """

    _native: _CurrentNode
    _takes_lock = True

    def __init__(
        self,
        branch: Branch | Database | str | os.PathLike[str],
        *,
        key: str = "db",
        on_conflict: OnConflict | None = None,
        stale: Stale | None = None,
        dialect: Dialect = "sqlite",
    ) -> None:
        _private.require_all()
        super().__init__(branch, on_conflict=on_conflict, stale=stale, dialect=dialect)
        self._data = Data(self, key)
        self._native = _CurrentNode(self._data, dialect)
        self._compiler = Compiler(self._data)
        KEYS.add(key)

    @overload
    def compile(
        self, builder: StateGraph[Any, Any, Any, Any], checkpointer: Any = None, **options: Any
    ) -> Graph: ...

    @overload
    def compile(self, builder: G) -> G: ...

    def compile(
        self,
        builder: StateGraph[Any, Any, Any, Any] | Workflow,
        checkpointer: Any = None,
        **options: Any,
    ) -> Workflow:
        """`builder.compile()`, with every node, router and subgraph wrapped.

        It also takes a graph that is compiled already, such as an agent that a node will call,
        and it can decorate an `@entrypoint`.
        """
        if isinstance(builder, StateGraph):
            builder = builder.compile(checkpointer, **options)
        elif not (isinstance(builder, CompiledStateGraph) or _private.is_entrypoint(builder)):
            raise WorkspaceError(
                f"a workspace needs a StateGraph or an @entrypoint, not a {type(builder).__name__}"
            )
        elif checkpointer is not None or options:
            raise InvalidInput("this graph is compiled already; give its options where it is made")
        key = self._data.key
        if not isinstance(builder.checkpointer, bool | None):
            self._data.saver(builder.checkpointer)
            if key not in builder.channels and not _private.is_entrypoint(builder):
                raise WorkspaceError(f"this graph's state has no `{key}: WorkspaceRef`; add it")
        return self._compiler.graph(builder)

    def middleware(self, *, publish: Publish, max_conflicts: int = 20) -> WorkspaceMiddleware:
        """For `create_agent`. It publishes each `"tool"` call or `"turn"`, or is `"manual"`.

        A turn whose work has been dropped `max_conflicts` times raises `MergeConflict`.
        """
        from ._middleware import WorkspaceMiddleware

        return WorkspaceMiddleware(self._data, publish, max_conflicts)

    def tools(
        self,
        *,
        access: Literal["read", "rows", "schema"] = "rows",
        max_rows: int = 100,
        max_bytes: int = 20_000,
        max_changes: int = 1000,
        timeout: Duration = 5,
    ) -> list[BaseTool]:
        """LangChain tools that list and describe tables, query, and unless read-only, write."""
        limits = Limits.checked(access, max_rows, max_bytes, max_changes, timeout)
        kind = PostgresTools if self._dialect == "postgres" else SqlTools
        return kind(lambda work: self._native.attempt().sql(work), limits).all()

    def refresh(self, on_conflict: OnConflict | None = None, *, stale: Stale | None = None) -> None:
        """Inside a node, take in what the branch has gained. Unpublished work stays unpublished.

        `stale="ignore"` accepts the thread's stale reads for good.
        """
        self._native.attempt().refresh({"on_conflict": on_conflict, "stale": stale})

    async def arefresh(
        self, on_conflict: OnConflict | None = None, *, stale: Stale | None = None
    ) -> None:
        await in_thread(lambda: self.refresh(on_conflict, stale=stale))

    def publish(
        self,
        snapshot: Place | None = None,
        *,
        replace: bool = False,
        key: str | None = None,
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        """Merge the calling node's data, or a snapshot's, into the branch, once.

        Raises `AlreadyPublished` if the thread has published a rival history, unless `replace`
        reverts that in the same commit. `key` tells a call in a loop from the node's others. The
        options are `check`, `on_conflict`, `stale`, `message` and `dry_run`, as for a merge.
        """
        if snapshot is None:
            return self._native.attempt().publish(_site(key), replace, options)
        return self._publish([self._data_of(snapshot)], replace, options, "fail")

    async def apublish(
        self,
        snapshot: Place | None = None,
        *,
        replace: bool = False,
        key: str | None = None,
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        if snapshot is None:
            return await self._native.attempt().apublish(_site(key), replace, options)
        return await in_thread(lambda: self.publish(snapshot, replace=replace, **options))

    def publish_all(
        self,
        snapshots: Iterable[Place],
        *,
        on_error: Literal["fail", "skip"] = "fail",
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        """Publish many threads as one commit. `skipped` and each conflict name their thread."""
        return self._publish(self._data_of_each(snapshots), False, options, on_error)

    def _data_of(self, thread: Place, checkpoint: str | Checkpoint | None = None) -> Located:
        if isinstance(thread, Thread | str):
            return super()._data_of(thread, checkpoint)
        if checkpoint is not None:
            raise InvalidInput("a snapshot or a config names its checkpoint itself")
        found = find(self._data, thread)
        return found.ref.native, found.origin

    def _publish(
        self,
        threads: list[Located],
        replace: bool,
        options: MergeOptions,
        on_error: str,
    ) -> MergeResult:
        with explained():
            return super()._publish(threads, replace, options, on_error)

    def promote(
        self, snapshot: Place, *, replace: bool = False, **options: Unpack[MergeOptions]
    ) -> MergeResult:
        """Publish a snapshot, and make its history the one that the thread goes on from."""
        found = _of_root(find(self._data, snapshot))
        result = self._publish([(found.ref.native, found.origin)], replace, options, "fail")
        if not options.get("dry_run") and not found.is_newest():
            found.copy_to_head(found.ref.cleaned())
        return result

    def at(self, snapshot: Place, checkpoint: str | Checkpoint | None = None) -> Snapshot:
        """The data as of a checkpoint, read-only."""
        with explained():
            head = self._workspace.head(*self._data_of(snapshot, checkpoint))
        return Snapshot(self.branch._db, head)

    def diff(self, snapshot: Place, against: Place | None = None) -> Diff:
        """What a snapshot has that is unpublished, or what has changed since another."""
        if against is not None:
            return self.at(snapshot).diff(self.at(against))
        return Diff(self._workspace.unpublished(*self._data_of(snapshot)))

    def fork(
        self, snapshot: Place, name: str | None = None, *, ttl: Duration | None = None
    ) -> Branch:
        """A branch with a snapshot's data."""
        found = find(self._data, snapshot)
        at = Snapshot(self.branch._db, found.head())
        parent = Branch(self.branch._db, self._data.native.branch_of(found.ref.native))
        return parent.fork(name, at=at, ttl=ttl)

    def redo(self, config: Place, *, stale: Stale = "fail") -> RunnableConfig:
        """Take a thread back to the first step that saw something stale, on the current data.

        What earlier steps wrote is kept. `invoke(None, ws.redo(config))` runs the rest again.
        A step before the thread's last publication cannot run again. If one is stale, this raises,
        unless `stale` is `"ignore"`.
        """
        if stale not in ("fail", "ignore"):
            raise InvalidInput(f"stale is fail or ignore, not {stale!r}")
        return _of_root(find(self._data, config)).redone(stale == "ignore")

    async def aredo(self, config: Place, *, stale: Stale = "fail") -> RunnableConfig:
        return await in_thread(lambda: self.redo(config, stale=stale))

    def resolve(self, config: Place, *, on_conflict: OnConflict | None = None) -> RunnableConfig:
        """Decide the conflict that stopped a thread, which `invoke(None, config)` then resumes.

        That is between its parallel tasks if they have one, and otherwise with the branch. What is
        stale is accepted for good.
        """
        if thread := self._plain_thread(config):
            super().resolve(thread, on_conflict=on_conflict)
            return config_for(thread)
        data, outer = self._data, find(self._data, config)
        found, asked = outer.innermost(), data.request({"on_conflict": on_conflict})
        ref = data.native.resolved(found.ref.native, found.origin, asked)
        resolved = found.copy_to_head(Ref.of(ref))
        return resolved if found is outer else {"configurable": {"thread_id": outer.key[0]}}

    def reset(self, config: Place) -> RunnableConfig:
        """Drop a thread's unpublished work, and go on from the branch's current data."""
        if thread := self._plain_thread(config):
            super().reset(thread)
            return config_for(thread)
        found = _of_root(find(self._data, config))
        conf = config_for(config)["configurable"]
        return found.copy_to_head(self._data.fresh(conf, found.ref))

    def _plain_thread(self, place: Place) -> Thread | None:
        """The thread that it names, unless that is a graph's."""
        if not isinstance(place, Thread | str):
            return None
        thread = self._thread(place)
        newest, _ = thread.branch._native.checkpoints().load(thread.id, "", None)
        return None if newest and newest["head"] else thread


def _site(key: str | None) -> Site:
    return call_site() if key is None else str(key)


def _of_root(found: Found) -> Found:
    if found.key[1]:
        raise InvalidInput("this is a subgraph's checkpoint; give one of the outermost graph")
    return found


class _CurrentNode(CurrentStep):
    """Runs statements on the data of the node or tool that calls it."""

    def __init__(self, data: Data, dialect: Dialect) -> None:
        super().__init__(data.native, dialect)
        self._data = data

    def attempt(self) -> Attempt:
        attempt = CURRENT.get()
        if attempt is None or attempt.data is not self._data:
            raise WorkspaceError(_OUTSIDE)
        return attempt

    def step(self) -> Step:
        return super().step() if self.find() else self.attempt()

    def _run(self, work: Callable[[Any], T]) -> T:
        if step := self.find():
            return work(step)
        if CURRENT.get() is not None:
            return self.attempt().sql(work)
        # An agent's other middleware is inside a run, and may read but not write.
        config = var_child_runnable_config.get() or {}
        channels, _ = _private.channels_and_writes(config.get("configurable", {}))
        if not isinstance(channels.get(self._data.key), RefChannel):
            raise WorkspaceError(_OUTSIDE)
        attempt = Attempt(self._data, config)
        try:
            result = work(attempt.open().snapshot())
        except PermissionDenied:
            raise WorkspaceError(_OUTSIDE) from None
        # Around a tool call it reads the step's data, which the call may be about to publish over.
        if attempt.task.node != "tools":
            attempt.send(attempt.finish())
        return result
