"""A session's status, as far as its events tell."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from google.adk.events import Event

from .._steps import Status

CONFIRMATION, CREDENTIAL = "adk_request_confirmation", "adk_request_credential"
REQUESTS = {CONFIRMATION: "confirmation", CREDENTIAL: "request for credentials"}
"""After the answer to one of these, ADK runs the tool that asked again."""


class Progress(NamedTuple):
    run: Status
    """What the status would be if nothing waited."""
    waiting: dict[str, Any]
    """The calls that the user has to answer, by id."""
    answered: list[str]
    """These wait until an agent goes on, so that a run which dies first can be answered again."""

    @classmethod
    def of(cls, events: Iterable[Event] = ()) -> Progress:
        progress = cls("done", {}, [])
        for event in events:
            progress = progress.after(event)
        return progress

    @property
    def status(self) -> Status:
        return "interrupted" if self.waiting else self.run

    def after(self, event: Event) -> Progress:
        responses = [it.id for it in event.get_function_responses()]
        if event.author == "user":
            # A call that runs a sub-agent is named in the branch of that agent's questions.
            callers = (event.branch or "") if responses else ""
            answers = [id for id in self.waiting if id in responses or id in callers]
            run = "running" if event.content else self.run
            return Progress(run, self.waiting, [*{*self.answered, *answers}])
        # ADK closes the calls of an aborted run with errors.
        closed = [*self.answered, *(responses if event.error_code else ())]
        waiting = {id: call for id, call in self.waiting.items() if id not in closed}
        for call in event.get_function_calls():
            if call.id and call.id in (event.long_running_tool_ids or ()):
                waiting[call.id] = call.model_dump(mode="json", include={"name", "args"})
        return Progress(self._run_after(event), waiting, [])

    def _run_after(self, event: Event) -> Status:
        if event.error_code:
            return "failed"
        if event.content:
            return "done" if event.is_final_response() else "running"
        has_ended = event.output is not None or event.actions.end_of_agent
        return "done" if has_ended and self.run == "running" else self.run


def is_settled(request: str | None, events: Iterable[Event]) -> bool:
    """Whether it was answered, and the call that it asked about has had its result since."""
    original, is_answered = None, False
    for event in events:
        for call in event.get_function_calls():
            if call.name in REQUESTS and call.id == request:
                args = call.args or {}
                asking = args.get("originalFunctionCall", {})
                original = asking.get("id") or args.get("functionCallId")
        responses = [it.id for it in event.get_function_responses()]
        if event.author == "user":
            is_answered |= request in responses
        elif is_answered and original and original in responses:
            return True
    return False


def final_result(call: str, branch: str | None, events: Sequence[Event]) -> dict[str, Any] | None:
    """That of the newest call with this id, unless it is an error or has asked for something."""
    for event in reversed(events):
        if event.author == "user" or event.branch != branch:
            continue
        if any(it.id == call for it in event.get_function_calls()):
            break
        asked = {*event.actions.requested_tool_confirmations, *event.actions.requested_auth_configs}
        for it in event.get_function_responses():
            result = it.response or {}
            if it.id == call and not (call in asked or event.error_code or result.get("error")):
                return result
    return None
