"""The workspace: a thread's data as a value in its state."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph, StateGraph

from .. import _native
from .._branch import Branch, Snapshot
from .._database import Database
from .._diff import Diff
from .._errors import InvalidInput, MergeConflict, PermissionDenied, WorkspaceError
from .._merge import MergeOptions, MergeResult, OnConflict
from .._sql import ForwardedSql, SqlRunner
from .._time import Duration
from .._workers import in_thread
from ..dbapi import Connection
from . import _private
from ._attempt import CURRENT, Attempt
from ._data import Data
from ._graphs import Compiler, Graph
from ._opening import branch_of
from ._refs import KEYS, RefChannel
from ._snapshots import Found, Place, find
from ._sql_tools import Limits, SqlTools

if TYPE_CHECKING:
    from ._middleware import Publish, WorkspaceMiddleware

T = TypeVar("T")

_OUTSIDE = (
    "this is not inside a node or a tool of this workspace. Compile the graph with ws.compile(), "
    "or give the agent ws.middleware(); in a thread of your own, run it in a copy of the node's "
    "contextvars. Outside a run, use ws.at(snapshot) or the branch"
)


class Workspace(SqlRunner):
    """SQL that belongs to a thread: it rewinds with the thread, and lands once when published.

    Statements run on the data of the node or tool that calls them.

    Args:
        branch: Where threads start from and publish to. A run's config can name another, as
            `anabranch_branch`.
        key: The key of the state that is declared as `WorkspaceRef`.
        on_conflict: As for a merge. Among parallel tasks, the source is the later one.
    """

    _native: _CurrentNode

    def __init__(
        self,
        branch: Branch | Database | str | os.PathLike[str],
        *,
        key: str = "db",
        on_conflict: OnConflict = "fail",
    ) -> None:
        _private.require_all()
        if not callable(on_conflict) and on_conflict not in ("fail", "source", "target"):
            raise InvalidInput(
                f"on_conflict is 'fail', 'source', 'target' or a function, not {on_conflict!r}"
            )
        self.branch = branch_of(branch, "a workspace")
        self._data = Data(self.branch, key, on_conflict)
        self._native = _CurrentNode(self._data)
        self._compiler = Compiler(self._data)
        KEYS.add(key)

    def __deepcopy__(self, _: object) -> Workspace:
        return self

    def compile(
        self,
        builder: StateGraph[Any, Any, Any, Any] | Graph,
        checkpointer: Any = None,
        **options: Any,
    ) -> Graph:
        """`builder.compile()`, with every node, router and subgraph wrapped.

        It also takes a graph that is compiled already, such as an agent that a node will call.
        """
        if isinstance(builder, StateGraph):
            builder = builder.compile(checkpointer, **options)
        elif not isinstance(builder, CompiledStateGraph):
            raise WorkspaceError(f"a workspace needs a StateGraph, not a {type(builder).__name__}")
        elif checkpointer is not None or options:
            raise InvalidInput("this graph is compiled already; give its options where it is made")
        key = self._data.key
        if not isinstance(builder.checkpointer, bool | None):
            self._data.saver(builder.checkpointer)
            if key not in builder.channels:
                raise WorkspaceError(f"this graph's state has no `{key}: WorkspaceRef`; add it")
        return self._compiler.graph(builder)

    def middleware(self, *, publish: Publish) -> WorkspaceMiddleware:
        """For `create_agent`. It publishes each `"tool"` call or `"turn"`, or is `"manual"`."""
        from ._middleware import WorkspaceMiddleware

        return WorkspaceMiddleware(self._data, publish)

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
        return SqlTools(lambda work: self._native.attempt().sql(work), limits).all()

    def connect(self) -> Connection:
        """A PEP 249 connection for this node, whose end commits what it has left open."""
        native = cast("_native.Connection", _NodeConnection(self._native.attempt()))
        return Connection(self.branch._db, native)

    async def aconnect(self) -> Connection:
        return await in_thread(self.connect)

    def refresh(self, on_conflict: OnConflict | None = None) -> None:
        """Inside a node, take in what the branch has gained. Unpublished work stays unpublished."""
        self._native.attempt().refresh(_policy(on_conflict))

    async def arefresh(self, on_conflict: OnConflict | None = None) -> None:
        await in_thread(lambda: self.refresh(on_conflict))

    def publish(
        self,
        snapshot: Place | None = None,
        *,
        replace: bool = False,
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        """Merge the calling node's data, or a snapshot's, into the branch, once.

        Raises `AlreadyPublished` if the thread has published a rival history, unless `replace`
        reverts that in the same commit. The options are `check`, `on_conflict`, `message` and
        `dry_run`, as for a merge.
        """
        if snapshot is None:
            return self._native.attempt().publish(replace, options)
        found = find(self._data, snapshot)
        return self._publish([found], replace, options, "fail")

    async def apublish(
        self,
        snapshot: Place | None = None,
        *,
        replace: bool = False,
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        if snapshot is None:
            return await self._native.attempt().apublish(replace, options)
        return await in_thread(lambda: self.publish(snapshot, replace=replace, **options))

    def publish_all(
        self,
        snapshots: Iterable[Place],
        *,
        on_error: Literal["fail", "skip"] = "fail",
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        """Publish many threads as one commit. `skipped` and each conflict name their thread."""
        found = [find(self._data, snapshot) for snapshot in snapshots]
        return self._publish(found, False, options, on_error)

    def _publish(
        self, found: list[Found], replace: bool, options: MergeOptions, on_error: str
    ) -> MergeResult:
        branches = {self._data.branch_of(it.ref) for it in found} or {self.branch}
        if len(branches) > 1:
            raise InvalidInput(
                "the threads work on different branches; publish each branch's apart"
            )
        offers, skipped = [], {}
        for it in found:
            try:
                offers.append((it.key[0], it.head(), None, False, replace))
            except (MergeConflict, WorkspaceError) as error:
                if on_error != "skip":
                    raise
                skipped[it.key[0]] = error
        origin = found[0].origin if len(found) == 1 else (None, None, None)
        target = _native.Workspace(branches.pop()._native)
        result = target.publish([*offers], origin, self._data.request(options, on_error))
        result.skipped.update(skipped)
        return result

    def promote(
        self, snapshot: Place, *, replace: bool = False, **options: Unpack[MergeOptions]
    ) -> MergeResult:
        """Publish a snapshot, and make its history the one that the thread goes on from."""
        found = _of_root(find(self._data, snapshot))
        result = self._publish([found], replace, options, "fail")
        if not options.get("dry_run") and not found.is_newest():
            found.copy_to_head(found.ref.cleaned())
        return result

    def at(self, snapshot: Place) -> Snapshot:
        """The data as of a checkpoint, read-only."""
        return Snapshot(self.branch._db, find(self._data, snapshot).head())

    def diff(self, snapshot: Place, against: Place | None = None) -> Diff:
        """What a snapshot has that is unpublished, or what has changed since another."""
        found = find(self._data, snapshot)
        if against is not None:
            return Snapshot(self.branch._db, found.head()).diff(self.at(against))
        return Diff(self._data.native(found.ref).unpublished(found.head()))

    def fork(
        self, snapshot: Place, name: str | None = None, *, ttl: Duration | None = None
    ) -> Branch:
        """A branch with a snapshot's data."""
        found = find(self._data, snapshot)
        at = Snapshot(self.branch._db, found.head())
        return self._data.branch_of(found.ref).fork(name, at=at, ttl=ttl)

    def resolve(self, config: Place, *, on_conflict: OnConflict) -> RunnableConfig:
        """Decide the conflict that stopped a thread, which `invoke(None, config)` then resumes.

        That is between its parallel tasks if they have one, and otherwise with the branch.
        """
        data, policy = self._data, _policy(on_conflict)
        outer = find(data, config)
        found = outer.innermost()
        try:
            head = found.head()
        except MergeConflict:
            head = data.join(data.heads(found.ref), found.origin, policy)
            ref = found.ref.moved(head, found.ref.is_dirty)
        else:
            ref = data.refreshed(found.ref, head, found.origin, policy)
        resolved = found.copy_to_head(ref)
        return resolved if found is outer else {"configurable": {"thread_id": outer.key[0]}}

    def reset(self, config: Place) -> RunnableConfig:
        """Drop a thread's unpublished work, and go on from the branch's current data."""
        found = _of_root(find(self._data, config))
        conf = (config.config if isinstance(config, tuple) else config)["configurable"]
        return found.copy_to_head(self._data.fresh(conf, found.ref))


def _policy(on_conflict: OnConflict | None) -> MergeOptions:
    return {} if on_conflict is None else {"on_conflict": on_conflict}


def _of_root(found: Found) -> Found:
    if found.key[1]:
        raise InvalidInput("this is a subgraph's checkpoint; give one of the outermost graph")
    return found


class _CurrentNode(ForwardedSql):
    """Runs statements on the data of the node or tool that calls it."""

    def __init__(self, data: Data) -> None:
        self._data = data

    def attempt(self) -> Attempt:
        attempt = CURRENT.get()
        if attempt is None or attempt.data is not self._data:
            raise WorkspaceError(_OUTSIDE)
        return attempt

    def _run(self, work: Callable[[Any], T]) -> T:
        if CURRENT.get() is not None:
            return self.attempt().sql(work)
        # An agent's other middleware is inside a run, but has no way to hand back a write.
        config = var_child_runnable_config.get() or {}
        channels, _ = _private.channels_and_writes(config.get("configurable", {}))
        if not isinstance(channels.get(self._data.key), RefChannel):
            raise WorkspaceError(_OUTSIDE)
        try:
            return work(Attempt(self._data, config).open().snapshot())
        except PermissionDenied:
            raise WorkspaceError(_OUTSIDE) from None


class _NodeConnection(ForwardedSql):
    """A connection whose statements are held to the rules of its attempt."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._native = attempt.open().connect()
        attempt.connections.append(self._native)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def _run(self, work: Callable[[Any], T]) -> T:
        return self._attempt.sql(work, self._native)
