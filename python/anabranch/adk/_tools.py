"""Tools whose SQL is stored with the event that reports them."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from typing import Any

from google.adk.events import get_active_events
from google.adk.sessions import BufferedSessionService
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext

from .. import _native
from .._conversation import Savepoint
from .._errors import Error, InvalidInput, WorkspaceError
from .._steps import CURRENT_WORK, working
from .._workers import in_storage_thread
from ._log import Log
from ._progress import final_result

_INNER_TURN: ContextVar[asyncio.Lock | None] = ContextVar("anabranch_adk_turn", default=None)
"""The calls that a tool's own agent makes share its data, so they take turns."""


class _NoEvent(Exception):
    """Leaves a call unstaged."""


def workspace_tool(tool: BaseTool | Callable[..., Any]) -> BaseTool:
    """A copy of a tool, or a tool of a function, that can run SQL through the session's workspace.

    Its writes are undone if it raises, returns an `"error"`, or asks for a confirmation or for
    credentials, after which ADK runs it again.
    """
    if not isinstance(tool, BaseTool) and not callable(tool):
        raise InvalidInput(f"this takes one tool or function, not a {type(tool).__name__}")
    inner = tool if isinstance(tool, BaseTool) else FunctionTool(tool)

    async def run_async(*, args: dict[str, Any], tool_context: ToolContext) -> Any:
        if log := Log.of(tool_context.session):
            return await _run_staged(log, inner, args, tool_context)
        if turn := _INNER_TURN.get():
            # An `AgentTool` keeps its agent's events to itself, so they are a part of its call.
            async with turn:
                return await _run(inner, args, tool_context)
        raise WorkspaceError(
            f"tool {inner.name!r} needs a Runner whose session_service is an "
            "AnabranchSessionService; if its agent is in an AgentTool, give that to "
            "workspace_tool too"
        )

    # Not a class around it, because ADK treats tools differently by their classes.
    wrapped = copy.copy(inner)
    wrapped.run_async = run_async  # type: ignore[method-assign]
    return wrapped


async def _run_staged(log: Log, tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Any:
    if isinstance(context.get_invocation_context().session_service, BufferedSessionService):
        raise WorkspaceError(
            f"tool {tool.name!r} cannot run under a BufferedSessionService, which would store its "
            "result without its SQL; give the Runner the AnabranchSessionService itself"
        )
    batch = log.batch(context.session, context.function_call_id, context.branch)
    if batch is None:
        raise WorkspaceError(
            f"no model has called tool {tool.name!r}, so no event would report its SQL; give it to "
            "an LlmAgent, and do not make it a node of a Workflow"
        )
    call, events = context.function_call_id or "", get_active_events(context.session.events)
    if (stored := final_result(call, context.branch, events)) is not None:
        # Each answer with a credential makes ADK run all the calls that have asked for it.
        return copy.deepcopy(stored)
    # A sub-agent's call has an event of its own here, so it is no part of the call around it.
    outer, result = CURRENT_WORK.get(), None
    try:
        with working(outer._replace(attempt=None)) if outer else nullcontext():
            async with batch.tool_call(call, tool.name):
                result = await _run(tool, args, context)
                if tool.is_long_running and not result:
                    raise _NoEvent
    except _NoEvent:
        pass
    return result


async def _run(tool: BaseTool, args: dict[str, Any], context: ToolContext) -> Any:
    attempt = _current_attempt()
    start, version = await in_storage_thread(lambda: (Savepoint(), attempt.version()))
    outer_turn = _INNER_TURN.set(asyncio.Lock())
    try:
        result = await tool.run_async(args=args, tool_context=context)
        actions = context.actions
        runs_again = actions.requested_tool_confirmations or actions.requested_auth_configs
        is_undone = runs_again or (isinstance(result, dict) and result.get("error"))
        if not is_undone:
            await in_storage_thread(start.keep)
        if tool.is_long_running and not result and attempt.version() != version:
            raise WorkspaceError(
                f"long-running tool {tool.name!r} wrote, but returned nothing for an event to "
                'report; return a first result, such as {"status": "pending"}'
            )
    except Exception:
        await in_storage_thread(start.roll_back)
        raise
    except asyncio.CancelledError:
        # The call around this one may go on. Not on a worker thread, where a second cancellation
        # could let the next call begin. An error means that the whole attempt is gone.
        with suppress(Error):
            start.roll_back()
        raise
    finally:
        _INNER_TURN.reset(outer_turn)
    if is_undone:
        # What it read stays watched, since its result or its question rests on that.
        await in_storage_thread(start.roll_back)
    return result


def _current_attempt() -> _native.Attempt:
    work = CURRENT_WORK.get()
    assert work is not None
    assert work.attempt is not None
    return work.attempt
