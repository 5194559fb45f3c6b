"""Telling whether a `RunState` is the one that a session waits for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from agents import RunState

from .._errors import WorkspaceError
from ._history import History, Unfinished, question, results_in

NESTED = "/"
"""Starts the id of a call made by an agent that runs as a tool."""


def outline(state: RunState[Any]) -> Unfinished:
    saved = state.to_json(context_serializer=lambda _: {})
    waiting = {str(it.call_id): question(it.name, it.arguments) for it in state.get_interruptions()}
    return {"results": sorted(set(_results(saved))), "waiting": waiting}


def _results(saved: dict[str, Any], prefix: str = "") -> Iterator[str]:
    raw = (it.get("raw_item") for it in saved["generated_items"] + saved["session_items"])
    yield from (prefix + call for call in results_in(it for it in raw if isinstance(it, dict)))
    for call in (saved.get("last_processed_response") or {}).get("functions", ()):
        if nested := call.get("agent_run_state"):
            yield from _results(nested, prefix + NESTED)


def require_resumable(history: History, state: RunState[Any]) -> Unfinished:
    """A state that is behind would repeat SQL, and one that is ahead reports SQL that is gone."""
    stored, given = history.unfinished, outline(state)
    refusal = f"session {history.thread.id!r} cannot resume this RunState: "
    if stored is None:
        raise WorkspaceError(refusal + "its run has ended, or was rewound or replaced")
    if ahead := set(given["results"]) - set(stored["results"]):
        raise WorkspaceError(
            f"{refusal}it has a result of tool call {min(ahead).lstrip(NESTED)!r} that was never "
            "stored. Resume the state as it was at the pause, from session.load_state"
        )
    if (given["results"], given["waiting"]) != (sorted(stored["results"]), stored["waiting"]):
        raise WorkspaceError(refusal + "its run has gone on since")
    if "base" in stored and stored["base"] != (history.data and history.data.text()):
        raise WorkspaceError(
            f"{refusal}the session's data was reset or resolved during the pause, and the state "
            "has SQL that builds on the earlier data. Give the session new input"
        )
    return stored
