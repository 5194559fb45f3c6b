"""Following a run, through the SDK's hooks."""

from __future__ import annotations

from typing import Any

from agents import RunHooks
from agents.lifecycle import RunHooksBase

from ._run import Run


class Hooks(RunHooksBase[Any, Any]):
    """They go on to the caller's own."""

    def __init__(self, run: Run, callers: RunHooks[Any] | None) -> None:
        self._run, self._callers = run, callers or RunHooksBase[Any, Any]()

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        await self._callers.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await self._callers.on_agent_end(context, agent, output)
        self._run.has_answered = True

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        self._run.has_answered = False
        await self._callers.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        await self._callers.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        self._run.hand_off()
        await self._callers.on_handoff(context, from_agent, to_agent)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        self._run.own_calls.add(getattr(context, "tool_call_id", ""))
        await self._callers.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: Any) -> None:
        await self._callers.on_tool_end(context, agent, tool, result)
