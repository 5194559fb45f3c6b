"""Telling `once` which step of a graph is calling it."""

from contextlib import suppress

from langchain_core.runnables.config import var_child_runnable_config

from .. import _native
from .._database import Database
from .._errors import Error
from ._attempt import CURRENT
from ._task import Task


def find_step(db: Database, key: str) -> _native.EffectStep | None:
    attempt = CURRENT.get()
    if attempt is not None and attempt.data.branch._db._is_same_as(db):
        # A node that may not use its workspace, such as a cached one, may still make effects.
        with suppress(Error):
            return attempt.open().effect_step(key)
    config = var_child_runnable_config.get() or {}
    if config.get("configurable", {}).get("thread_id") is None:
        return None
    return _native.EffectStep(*Task(config).origin)
