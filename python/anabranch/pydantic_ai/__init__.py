"""Anabranch for Pydantic AI. It needs the `pydantic_ai` extra."""

from .._frameworks import require

require("pydantic_ai", "pydantic-ai-slim", "2.85", "2.86")

from ._store import AnabranchConversationStore  # noqa: E402

__all__ = ["AnabranchConversationStore"]
