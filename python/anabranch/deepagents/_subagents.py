"""Making the sub-agents of the `task` tool subgraphs of the workspace.

The tool builds their graphs itself and keeps them in its closure, so nothing public reaches them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from types import CellType, FunctionType
from typing import Any

from deepagents.middleware import subagents
from langchain_core.runnables import Runnable
from langchain_core.tools import StructuredTool
from langgraph.graph.state import CompiledStateGraph

from ..langgraph._data import Data
from ..langgraph._graphs import Compiler
from ..langgraph._middleware import SUBAGENT_OPTION
from ..langgraph._nodes import without_key

_CHOOSER = "_validate_and_prepare_state"
"""The function in the closure that gives a call's sub-agent, and its input."""

_BUILDER = getattr(subagents, "_build_task_tool", None)
if _BUILDER is None or _CHOOSER not in _BUILDER.__code__.co_cellvars:
    raise ImportError("anabranch.deepagents does not know this version's task tool")


def in_workspace(task: StructuredTool, data: Data) -> StructuredTool:
    """A copy of the tool, whose sub-agents can write."""

    def adopting(choose: Callable[..., Any]) -> Callable[..., Any]:
        def choose_subgraph(*arguments: Any) -> tuple[Any, Any]:
            agent, state = choose(*arguments)
            return _Subagent(agent, data), without_key(state, data.key)

        return choose_subgraph

    functions = {name: _rebound(getattr(task, name), adopting) for name in ("func", "coroutine")}
    return task.model_copy(update=functions)


def _rebound(function: FunctionType, change: Callable[[Any], Any]) -> Any:
    cells = list(function.__closure__ or ())
    index = function.__code__.co_freevars.index(_CHOOSER)
    cells[index] = CellType(change(cells[index].cell_contents))
    rebound = FunctionType(function.__code__, function.__globals__, closure=tuple(cells))
    return update_wrapper(rebound, function)


class _Subagent:
    """Its data comes back through the tool call that runs it, and not in its output."""

    def __init__(self, agent: Runnable[Any, Any], data: Data) -> None:
        if isinstance(agent, CompiledStateGraph):
            agent = Compiler(data).graph(agent)
        self._agent = agent.with_config(configurable={SUBAGENT_OPTION: True})
        self._key = data.key

    def invoke(self, state: Any, config: Any) -> Any:
        return without_key(self._agent.invoke(state, config), self._key)

    async def ainvoke(self, state: Any, config: Any) -> Any:
        return without_key(await self._agent.ainvoke(state, config), self._key)
