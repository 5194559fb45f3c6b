"""The native workspace, with what it needs from LangGraph's configs and savers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._errors import MergeConflict, WorkspaceError
from .._workspace import Workspace
from ._refs import Ref
from ._saver import AnabranchSaver

BRANCH_OPTION = "anabranch_branch"

_HOW_TO_GO_ON = (
    "To go on with the thread, do its stale steps again with ws.redo(config), decide the conflict "
    "with ws.resolve(config, on_conflict=...), or drop its unpublished work with ws.reset(config)."
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except MergeConflict as conflict:
        conflict.add_note(_HOW_TO_GO_ON)
        raise


class Data:
    def __init__(self, workspace: Workspace, key: str) -> None:
        self.branch, self.key = workspace.branch, key
        self.native, self.request = workspace._workspace, workspace._request
        self.savers: dict[str, AnabranchSaver] = {}
        """Those that its graphs have used, by branch."""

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
        self.native.add_saver(saver.branch.name)
        return saver

    def named(self, configurable: Mapping[str, Any]) -> str | None:
        """The branch that a run's config names."""
        branch = configurable.get(BRANCH_OPTION)
        return self.branch._named(branch).name if branch else None

    def fresh(self, configurable: Mapping[str, Any], last: Ref | None) -> Ref:
        return Ref.of(self.native.fresh(self.named(configurable), last.native if last else None))

    def continued(self, configurable: Mapping[str, Any], last: Ref | None) -> Ref:
        named, thread = self.named(configurable), str(configurable.get("thread_id"))
        with explained():
            return Ref.of(self.native.continued(named, last.native if last else None, thread))
