"""Anabranch for LangGraph. It needs the `langgraph` extra."""

from importlib.util import find_spec

if find_spec("langgraph") is None:
    raise ImportError(
        "anabranch.langgraph needs LangGraph: install anabranch with its [langgraph] extra"
    )

from .._effects import STEP_FINDERS
from ._effect_steps import find_step
from ._refs import WorkspaceRef
from ._resuming import ResumeReport
from ._saver import AnabranchSaver
from ._store import AnabranchStore
from ._workspace import Workspace

STEP_FINDERS.append(find_step)

__all__ = ["AnabranchSaver", "AnabranchStore", "ResumeReport", "Workspace", "WorkspaceRef"]
