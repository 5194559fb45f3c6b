"""Anabranch for Google's Agent Development Kit. It needs the `adk` extra."""

from .._frameworks import require

require("adk", "google-adk", "2.17", "2.18")

from ._artifacts import AnabranchArtifactService  # noqa: E402
from ._memory import AnabranchMemoryService  # noqa: E402
from ._sessions import AnabranchSessionService, thread_id  # noqa: E402
from ._tools import workspace_tool  # noqa: E402

__all__ = [
    "AnabranchArtifactService",
    "AnabranchMemoryService",
    "AnabranchSessionService",
    "thread_id",
    "workspace_tool",
]
