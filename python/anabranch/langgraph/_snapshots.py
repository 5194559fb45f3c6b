"""A thread's checkpoints, from outside a run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, copy_checkpoint
from langgraph.checkpoint.base.id import uuid6
from langgraph.types import StateSnapshot

from .. import _native
from .._errors import InvalidInput, MergeConflict, NotFound, WorkspaceError
from .._records import Key
from .._thread import Thread
from .._workspace import Origin
from ._data import Data, explained
from ._refs import Ref
from ._saver import AnabranchSaver
from ._task import COPY_OF
from ._translate import config_of, locate

Place: TypeAlias = StateSnapshot | RunnableConfig | Thread | str
"""A snapshot of a graph's state, the config of a thread or a checkpoint, or a thread or its id."""

_PARALLEL = (
    "parallel nodes of one step conflict with each other, and would do so again. Run them one "
    "after the other, decide with ws.resolve(config, on_conflict=...), or drop the thread's "
    "unpublished work with ws.reset(config)"
)
_TOO_EARLY = (
    "node {node!r} saw something stale, but the thread has published since, so it cannot run "
    "again: {stale}\nIf the later steps do not depend on that, call ws.redo(config, "
    'stale="ignore"). Otherwise call ws.reset(config), and start the work again with new input'
)


@dataclass(frozen=True, slots=True)
class Found:
    """A checkpoint, and the data that it names."""

    data: Data
    saver: AnabranchSaver
    key: Key
    ref: Ref

    @property
    def origin(self) -> Origin:
        return self.key[0], self.key[2], None

    def head(self) -> _native.Snapshot:
        with explained():
            return self.data.native.head(self.ref.native, self.origin)

    def parent(self) -> Found | None:
        config = _load(self.saver, self.key).parent_config
        with suppress(NotFound):
            return find(self.data, config) if config else None
        return None

    def redone(self, accepts_older: bool) -> RunnableConfig:
        """Go back to the newest checkpoint before anything stale, on the branch's current data."""
        workspace = self.data.native
        try:
            workspace.head(self.ref.native, self.origin)
        except MergeConflict as error:
            raise WorkspaceError(_PARALLEL) from error
        workspace.require_redoable(self.ref.native, self.origin, self.first_id())
        found, stale_since = self, None
        while True:
            parent = found.parent()
            is_earliest = parent is None or not workspace.follows_last_publication(
                parent.ref.native, self.origin
            )
            # A checkpoint's id sorts by its time, in subgraphs too.
            if is_earliest or stale_since is None or found.key[2] <= stale_since:
                if is_earliest and not accepts_older:
                    self._require_nothing_stale_before(found.first_id())
                try:
                    ref = workspace.for_redo(found.ref.native, found.origin, is_earliest)
                    return found.copy_to_head(Ref.of(ref))
                except MergeConflict as error:
                    if parent is None:
                        raise
                    steps = (it.checkpoint_id for it in error.conflicts if it.checkpoint_id)
                    stale_since = min(steps, default=None)
            assert parent is not None
            found = parent

    def _require_nothing_stale_before(self, checkpoint_id: str) -> None:
        """The thread's state may hold what such a step read, and it will not run again."""
        for it in self.data.native.conflicts(self.ref.native, self.origin):
            if it.kind == "stale" and it.checkpoint_id and it.checkpoint_id < checkpoint_id:
                raise WorkspaceError(_TOO_EARLY.format(node=it.node, stale=it.brief))

    def first_id(self) -> str:
        """Its id, or that of the checkpoint that it is a copy of."""
        return str(_load(self.saver, self.key).metadata.get(COPY_OF, self.key[2]))

    def is_newest(self) -> bool:
        return self.saver._checkpoints.reader().latest(*self.key[:2]) == self.key[2]

    def innermost(self) -> Found:
        """The newest checkpoint of the subgraph in which this step has failed, or else this one."""
        thread, namespace, _ = self.key
        writes = _load(self.saver, self.key).pending_writes or []
        finished = {task for task, channel, _ in writes if not channel.startswith("__")}
        failed = {task for task, channel, _ in writes if channel == "__error__"} - finished
        prefix = namespace and namespace + "|"
        for _, inner, _ in self.saver._checkpoints.reader().keys(thread, None, None, None, None):
            task = inner.removeprefix(prefix).split("|")[0].rpartition(":")[2]
            if inner.startswith(prefix) and task in failed:
                return find(
                    self.data, {"configurable": {"thread_id": thread, "checkpoint_ns": inner}}
                )
        return self

    def copy_to_head(self, ref: Ref) -> RunnableConfig:
        """Make a copy with other data the thread's newest checkpoint. Its step starts afresh.

        It is a sibling and not a child, or channels that are rebuilt from their ancestors' writes
        would take in those of the step that it replaces.
        """
        saved, key = _load(self.saver, self.key), self.data.key
        checkpoint = copy_checkpoint(saved.checkpoint)
        step = saved.metadata.get("step", -1)
        checkpoint["id"] = str(uuid6(clock_seq=max(step, 0)))
        checkpoint["ts"] = datetime.now(UTC).isoformat()
        versions = checkpoint["channel_versions"]
        newest = max(versions.values(), default=None)
        versions[key] = self.saver.get_next_version(newest, None)  # type: ignore[arg-type]
        checkpoint["channel_values"][key] = ref
        parent = saved.parent_config or {
            "configurable": {"thread_id": self.key[0], "checkpoint_ns": self.key[1]}
        }
        metadata: Any = {COPY_OF: self.key[2], **saved.metadata, "source": "fork"}
        metadata.pop("run_id", None)
        return self.saver.put(parent, checkpoint, metadata, {key: versions[key]})


def _load(saver: AnabranchSaver, key: Key) -> CheckpointTuple:
    saved = saver.get_tuple(config_of(key))
    if saved is None:
        raise NotFound(f"thread {key[0]!r} has no checkpoint {key[2]}")
    return saved


def config_for(place: Place) -> RunnableConfig:
    if isinstance(place, Thread | str):
        return {"configurable": {"thread_id": place if isinstance(place, str) else place.id}}
    config = place.config if isinstance(place, StateSnapshot) else place
    if not isinstance(config, Mapping) or "configurable" not in config:
        raise InvalidInput(
            "give a snapshot from graph.get_state(config), or the config itself, "
            f"not a {type(place).__name__}"
        )
    return config


def find(data: Data, place: Place) -> Found:
    thread, namespace, checkpoint = locate(config_for(place))
    savers = [*data.savers.values()]
    if isinstance(place, Thread):
        own = [it for it in savers if it.branch.name == place.branch.name]
        savers = own or [AnabranchSaver(place.branch)]
    for saver in savers or [AnabranchSaver(data.branch)]:
        reader = saver._checkpoints.reader()
        key = (thread, namespace, checkpoint or reader.latest(thread, namespace) or "")
        if progress := reader.progress(key):
            # A snapshot also has what the finished tasks of an unfinished step have written.
            values = place.values if isinstance(place, StateSnapshot) else None
            shown = values.get(data.key) if isinstance(values, Mapping) else None
            ref = Ref.parse(shown) or Ref.parse(progress[2]) or _branch_as_it_was(data, saver, key)
            return Found(data, saver, key, ref)
    raise NotFound(
        f"thread {thread!r} has no checkpoint" + (f" {checkpoint}" if checkpoint else "s")
    )


def _branch_as_it_was(data: Data, saver: AnabranchSaver, key: Key) -> Ref:
    """For a checkpoint from before the thread had a workspace."""
    time = datetime.fromisoformat(_load(saver, key).checkpoint["ts"])
    try:
        head = data.branch._native.at(time)
    except NotFound:
        return data.fresh({}, None)
    return Ref.of(_native.Ref.on_branch(head, data.branch.name))
