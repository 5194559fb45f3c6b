"""The branch that the calling run has been sent to, for its long-term memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from .._branch import Branch
from .._errors import WorkspaceError
from . import _private
from ._data import BRANCH_OPTION
from ._refs import KEYS, Ref, RefChannel
from ._saver import RUN_OPTION


def branch_of_run(home: Branch) -> Branch | None:
    """Where a store on `home` keeps the calling run's items, if that is not `home`."""
    conf = (var_child_runnable_config.get() or {}).get("configurable")
    if not conf or _private.TASK_ID not in conf:
        return None
    named, (ref, is_settled) = conf.get(BRANCH_OPTION), _thread_data(conf)
    wanted = named or (ref and ref.is_named and ref.branch)
    if not wanted:
        return None
    saver = getattr(conf.get(_private.CHECKPOINTER), "anabranch_saver", None)
    if saver and not saver.branch._db._is_same_as(home._db):
        return None
    name = home._named(wanted).name
    if ref and is_settled and name != ref.branch:
        raise WorkspaceError(
            f"the config names branch {name!r}, and this thread works on {ref.branch!r}; it can "
            "change only with new input, and with nothing unpublished"
        )
    if name == home.name:
        return None
    # Through the store's own handle, and so with its rights.
    branch = home._db.branch(name)
    is_kept_apart = not ((saver and saver.branch.name == home.name) or _is_fork_of(branch, home))
    return None if is_kept_apart else branch


def _thread_data(conf: Mapping[str, Any]) -> tuple[Ref | None, bool]:
    """That of the nearest graph with a workspace, and whether the run can no longer leave it."""
    if run := conf.get(RUN_OPTION):
        return run.start, True
    for level in _private.task_and_callers(conf):
        channels, _ = _private.channels_and_writes(level)
        for key in KEYS:
            if isinstance(channel := channels.get(key), RefChannel) and channel.ref:
                # With new input, an agent has its last turn's data until our middleware has run.
                return channel.ref, BRANCH_OPTION in conf and _private.is_resumed(level)
    return None, False


def _is_fork_of(branch: Branch, ancestor: Branch) -> bool:
    parent = branch.parent
    return parent is not None and (parent.name == ancestor.name or _is_fork_of(parent, ancestor))
