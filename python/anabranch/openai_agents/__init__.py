"""Anabranch for the OpenAI Agents SDK. It needs the `openai_agents` extra."""

from .._frameworks import require

require("openai_agents", "openai-agents", "0.30", "0.31")

from ._session import AnabranchSession  # noqa: E402
from ._tools import workspace_tool  # noqa: E402

__all__ = ["AnabranchSession", "workspace_tool"]
