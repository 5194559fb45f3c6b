"""Anabranch for deepagents. It needs the `deepagents` extra."""

from .._frameworks import require

require("deepagents", "deepagents", "0.7.32", "0.8")

from ._backend import WorkspaceBackend  # noqa: E402

__all__ = ["WorkspaceBackend"]
