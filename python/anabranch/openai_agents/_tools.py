"""Tools that run SQL in a workspace."""

from __future__ import annotations

import copy
import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from agents import (
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOriginType,
    function_tool,
)
from agents.tool import get_function_tool_origin
from agents.tool_context import ToolContext

from .._errors import InvalidInput, WorkspaceError
from .._steps import CURRENT_WORK
from ._run import CURRENT_RUN, Run, _OutsideTools

Invoke: TypeAlias = Callable[[ToolContext[Any], str], Awaitable[Any]]

_INSIDE_HANDLER = "_invoke_tool_impl"
"""Private to the SDK: the part of a tool that raises, before that becomes a message."""

if not hasattr(function_tool(lambda: None, name_override="probe").on_invoke_tool, _INSIDE_HANDLER):
    raise ImportError("anabranch.openai_agents does not support this build of openai-agents")


def workspace_tool(tool: FunctionTool) -> FunctionTool:
    """A copy of the tool that can run SQL through the workspace of its run's session.

    Put it above `@function_tool`, or around `agent.as_tool(...)`.
    """
    if not isinstance(tool, FunctionTool):
        raise InvalidInput(
            f"workspace_tool takes a FunctionTool, not a {type(tool).__name__}; "
            "put it above @function_tool"
        )
    if _NEEDS_RUN in (tool.tool_input_guardrails or ()):
        return tool
    origin = get_function_tool_origin(tool)
    is_agent = origin is not None and origin.type == ToolOriginType.AGENT_AS_TOOL
    tool = copy.copy(tool)
    tool.tool_input_guardrails = [_NEEDS_RUN, *(tool.tool_input_guardrails or ())]
    if inside := getattr(tool.on_invoke_tool, _INSIDE_HANDLER, None):
        staging = _staging(inside, is_agent)
        functools.update_wrapper(staging, inside)
        setattr(tool.on_invoke_tool, _INSIDE_HANDLER, staging)
    else:
        tool.on_invoke_tool = _staging(tool.on_invoke_tool, is_agent)
    return tool


def _staging(invoke: Invoke, is_agent: bool) -> Invoke:
    async def staging(context: ToolContext[Any], arguments: str) -> Any:
        run, work = _current_run(), CURRENT_WORK.get()
        call, name = context.tool_call_id, context.tool_name
        try:
            if work and not isinstance(work.attempt, _OutsideTools):
                async with run.history.tool_call(call, name):
                    return await invoke(context, arguments)
            if call not in run.own_calls:
                raise WorkspaceError(
                    f"tool {name!r} belongs to an agent that runs inside another tool; make that "
                    "one a workspace tool too, as in workspace_tool(agent.as_tool(...))"
                )
            return await run.call_tool(call, name, lambda: invoke(context, arguments), is_agent)
        except WorkspaceError as error:
            run.refuse(error)

    return staging


def _current_run() -> Run:
    run = CURRENT_RUN.get()
    if run is None or not run.has_workspace:
        raise WorkspaceError(
            "a workspace tool needs a session with a workspace; start the run with "
            "AnabranchSession(session_id, ws).run(agent, input)"
        )
    return run


def _require_run(_: object) -> ToolGuardrailFunctionOutput:
    _current_run()
    return ToolGuardrailFunctionOutput.allow()


_NEEDS_RUN: ToolInputGuardrail[Any] = ToolInputGuardrail(_require_run, name="anabranch")
"""A guardrail's error stops the run, where a tool's would only go to the model."""
