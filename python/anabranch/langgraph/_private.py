"""Every private name of LangGraph that we rely on. The tests fail when one of them changes."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.serde.types import TASKS
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.checkpoint.serde.types import _Transcript as Transcript
from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite

__all__ = [
    "CHECKPOINT_FORMAT",
    "DeltaSnapshot",
    "Transcript",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
    "has_next",
    "is_edge",
    "is_join",
]

CHECKPOINT_FORMAT = 4


def is_edge(channel: str) -> bool:
    return channel.startswith("branch:to:")


def is_join(channel: str) -> bool:
    return channel.startswith("join:")


def has_next(values: Mapping[str, Any]) -> bool:
    """Whether these channel values will trigger a node, judged without the graph."""
    return any(
        is_edge(channel)
        or channel == "__start__"
        or (channel == TASKS and bool(value))
        or (is_join(channel) and _all_arrived(channel, value))
        for channel, value in values.items()
    )


def _all_arrived(channel: str, arrived: Any) -> bool:
    # The channel is `join:a+b:c`. Before a deferred node it holds a pair that starts with the set.
    if isinstance(arrived, tuple | list) and len(arrived) == 2 and isinstance(arrived[1], bool):
        arrived = arrived[0]
    sources = channel.split(":")[1].split("+")
    return isinstance(arrived, set) and arrived.issuperset(sources)
