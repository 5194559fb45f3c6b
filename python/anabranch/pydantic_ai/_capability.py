"""Running an agent's tools on the data of its conversation."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import CallDeferred, RunContext, ToolDenied
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelMessage, ToolCallPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from .. import _native
from .._conversation import ended_work, part_of_current_work
from .._errors import WorkspaceError
from .._steps import CURRENT_WORK, working
from .._workers import in_storage_thread
from .._workspace import CurrentStep, Workspace
from ._log import Log, parse
from ._marks import Staged, marked


def _current_attempt(workspace: Workspace) -> _native.Attempt | None:
    return CurrentStep(workspace._workspace).find()


class _Run:
    """The tool calls of one run. They take turns, so each sees the writes of those before it."""

    def __init__(self, workspace: Workspace, thread: str, history: list[ModelMessage]) -> None:
        self._workspace, self._thread, self._history = workspace, thread, history
        self._turn = asyncio.Lock()
        self._is_loaded = False
        self._data: _native.Ref | None = None
        self.ended_work = ended_work()
        """That of a tool which started this run as a task, and did not wait for it."""

    async def call(self, name: str, tool: Callable[[], Awaitable[Any]]) -> Any:
        async with self._turn:
            start, attempt = await in_storage_thread(self._begin, name)
            work = self._workspace._work(attempt)
            try:
                with working(work):
                    result = await tool()
                if isinstance(result, ToolDenied):
                    return result
                after = await in_storage_thread(work.commit)
            finally:
                work.close()
            if after.text() == start.text():
                return result
            before, self._data = self._data and self._data.text(), after
            return marked(result, Staged(self._thread, before, after))

    def _begin(self, name: str) -> tuple[_native.Ref, _native.Attempt]:
        if not self._is_loaded:
            log = Log(self._workspace, self._thread)
            self._data, self._checkpoint = parse(log.data_for(self._history)), log.loaded
            self._is_loaded = True
        native = self._workspace._workspace
        start = native.for_next_step(self._data, self._thread)
        return start, native.begin(start, (self._thread, self._checkpoint, name))


@dataclass
class WorkspaceCapability(AbstractCapability[Any]):
    workspace: Workspace
    _run: _Run | None = field(default=None, repr=False, compare=False)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        # Other capabilities may refuse a result, or put another in its place.
        return CapabilityOrdering(position="outermost")

    async def for_run(self, ctx: RunContext[Any]) -> WorkspaceCapability:
        return replace(self, _run=_Run(self.workspace, str(ctx.conversation_id), [*ctx.messages]))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _AllOrNothing(toolset, self.workspace)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: Any,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        assert self._run is not None
        if _current_attempt(self.workspace) and CURRENT_WORK.get() is not self._run.ended_work:
            # An agent that runs inside a tool or a step is a part of that.
            return await handler(args)
        return await self._run.call(call.tool_name, lambda: handler(args))


@dataclass
class _AllOrNothing(WrapperToolset[Any]):
    """Undoes a tool that raises, even if a hook then hides the error or runs the tool again."""

    workspace: Workspace

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if (attempt := _current_attempt(self.workspace)) is None:
            return await super().call_tool(name, tool_args, ctx, tool)
        async with part_of_current_work():
            before = await in_storage_thread(attempt.version)
            try:
                return await super().call_tool(name, tool_args, ctx, tool)
            except CallDeferred as deferred:
                if await in_storage_thread(attempt.version) == before:
                    raise
                # Unlike one that waits for approval, it is not run again.
                raise WorkspaceError(
                    f"tool {name!r} wrote and then raised CallDeferred, so it has no result to "
                    "store its writes with; start the work after the save, from the "
                    "conversation's deferred_tool_requests"
                ) from deferred
