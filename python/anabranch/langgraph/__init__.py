"""Anabranch for LangGraph. It needs the `langgraph` extra."""

from importlib.util import find_spec

if find_spec("langgraph") is None:
    raise ImportError(
        "anabranch.langgraph needs LangGraph: install anabranch with its [langgraph] extra"
    )

from ._saver import AnabranchSaver

__all__ = ["AnabranchSaver"]
