"""From a ref to its data, and from a run's config to where its data starts."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from threading import RLock
from typing import Any, TypeAlias

from .. import _native
from .._branch import Branch, Snapshot
from .._errors import MergeConflict, NotFound, WorkspaceError
from .._merge import MergeOptions, OnConflict, Request, request
from ._refs import Ref
from ._saver import AnabranchSaver

BRANCH_OPTION = "anabranch_branch"
_REMEMBERED_JOINS = 64

Origin: TypeAlias = tuple[str | None, str | None, str | None]
"""The thread, checkpoint and node that a commit records."""


class Data:
    def __init__(self, branch: Branch, key: str, on_conflict: OnConflict) -> None:
        self.branch = branch
        self.key = key
        self.on_conflict = on_conflict
        self.savers: dict[str, AnabranchSaver] = {}
        """Those that its graphs have used, by branch."""
        self._joins: OrderedDict[tuple[str, str | None], _native.Snapshot] = OrderedDict()
        self._joining = RLock()
        self._process = os.getpid()

    def saver(self, checkpointer: Any) -> AnabranchSaver:
        """The saver that `checkpointer` is, or that it hands its calls to."""
        saver = getattr(checkpointer, "anabranch_saver", None)
        if not isinstance(saver, AnabranchSaver):
            found = f"a {type(checkpointer).__name__}" if checkpointer else "none"
            raise WorkspaceError(
                f"a workspace needs an AnabranchSaver as the checkpointer, and this graph has "
                f"{found}; only that saver keeps the data that a checkpoint names. On a server, "
                "run the graph on a thread"
            )
        if not saver.branch._db._is_same_as(self.branch._db):
            raise WorkspaceError(
                "the saver is on another database than the workspace; put both on one"
            )
        self.savers[saver.branch.name] = saver
        return saver

    def branch_of(self, ref: Ref) -> Branch:
        return self.branch._db.branch(ref.branch) if ref.is_named else self.branch

    def home_of(self, ref: Ref) -> Branch:
        """Whose rights apply to its data, which outlives a branch that its run named."""
        try:
            return self.branch_of(ref)
        except NotFound:
            return self.branch

    def native(self, ref: Ref) -> _native.Workspace:
        return _native.Workspace(self.branch_of(ref)._native)

    def request(self, options: MergeOptions, on_error: str = "fail") -> Request:
        if unfit := options.keys() & {"tables", "agent"}:
            raise TypeError(f"a workspace's merges have no option {min(unfit)!r}")
        asked: MergeOptions = {"on_conflict": self.on_conflict, **options}
        return request(asked, lambda native: Snapshot(self.branch._db, native), on_error)

    def at(self, branch: Branch, point: str) -> _native.Snapshot:
        """Unlike `Branch.at`, it takes no `time_travel` for the data that a thread stands on."""
        return branch._native.data_for_work(point, [*self.savers])

    def branch_head(self, ref: Ref) -> _native.Snapshot:
        branch = self.branch_of(ref)
        return self.at(branch, branch.name)

    def fresh(self, configurable: Mapping[str, Any], last: Ref | None) -> Ref:
        """The current data of the branch that the config names, or else that the thread is on."""
        name = configurable.get(BRANCH_OPTION) or (last and last.is_named and last.branch)
        branch = self.branch._named(name) if name else self.branch
        return Ref.on_branch(self.at(branch, branch.name), branch.name, bool(name))

    def continued(self, configurable: Mapping[str, Any], last: Ref | None) -> Ref:
        """Where a new run starts: where the last one ended, unless it is told to change branch."""
        if last is None or (self.is_elsewhere(configurable, last) and self.is_published(last)):
            return self.fresh(configurable, last)
        self.require_branch(configurable, last)
        return last.cleaned()

    def is_elsewhere(self, configurable: Mapping[str, Any], ref: Ref) -> bool:
        name = configurable.get(BRANCH_OPTION)
        return bool(name) and self.branch._named(name or "").name != self.branch_of(ref).name

    def require_branch(self, configurable: Mapping[str, Any], ref: Ref) -> None:
        if self.is_elsewhere(configurable, ref):
            raise WorkspaceError(
                f"the config names branch {configurable[BRANCH_OPTION]!r}, and this thread works "
                f"on {self.branch_of(ref).name!r}; it can change only with new input, and with "
                "nothing unpublished"
            )

    def is_published(self, ref: Ref) -> bool:
        self.heads(ref)
        return self.native(ref).descends(None, ref.heads)

    def heads(self, ref: Ref) -> list[_native.Snapshot]:
        try:
            return [self.at(self.home_of(ref), head) for head in ref.heads]
        except NotFound as error:
            raise WorkspaceError(
                f"the thread's data is not in this database ({error}); ws.reset(config) starts "
                "it again from the branch"
            ) from None

    def head(self, ref: Ref, origin: Origin) -> _native.Snapshot:
        """The one commit of a ref. Parallel nodes that merge the same heads share the result."""
        if len(ref.heads) == 1:
            return self.heads(ref)[0]
        if self._process != os.getpid():
            self._joins, self._joining, self._process = OrderedDict(), RLock(), os.getpid()
        with self._joining:
            key = (str(ref), origin[0])
            if key not in self._joins:
                self._joins[key] = self.join(self.heads(ref), origin, {})
                if len(self._joins) > _REMEMBERED_JOINS:
                    self._joins.popitem(last=False)
            return self._joins[key]

    def join(
        self, heads: Sequence[_native.Snapshot], origin: Origin, options: MergeOptions
    ) -> _native.Snapshot:
        asked = self.request({"message": "merge parallel work", **options})
        try:
            return _native.Workspace(self.branch._native).join([*heads], origin, asked)
        except MergeConflict as conflict:
            conflict.add_note(HOW_TO_GO_ON)
            raise

    def refreshed(
        self, ref: Ref, head: _native.Snapshot, origin: Origin, options: MergeOptions
    ) -> Ref:
        """As in publishing, the thread is the source and the branch the target."""
        base = self.branch_head(ref)
        merged = self.join([base, head], origin, {"message": "refresh", **options})
        refreshed = ref.moved(merged, ref.is_dirty)
        refreshed.bases = [base]
        return refreshed


HOW_TO_GO_ON = (
    "To go on with the thread, decide the conflict with ws.resolve(config, on_conflict=...), or "
    "drop its unpublished work with ws.reset(config)."
)
