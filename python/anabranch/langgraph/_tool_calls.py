"""Tool calls inside a node: each is undone if it fails, and those of one message run in order."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import ParentCommand
from langgraph.prebuilt import ToolNode

from . import _private
from ._attempt import CURRENT

T = TypeVar("T")


def is_error(output: object) -> bool:
    return isinstance(output, ToolMessage) and output.status == "error"


class _ToolSavepoints(BaseCallbackHandler):
    """Callbacks fire closest to a tool, inside any middleware that retries it or hides errors."""

    run_inline = raise_error = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True
    ignore_retry = ignore_custom_event = True

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        attempt = CURRENT.get()
        if attempt is None or attempt.is_closed:
            return
        own = attempt.task.conf.get("checkpoint_ns")
        # The tools of another task cannot write here.
        if (metadata or {}).get("langgraph_checkpoint_ns", own) == own:
            attempt.savepoint(run_id, parent_run_id)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._release(run_id, keep=not is_error(output))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._release(run_id, keep=isinstance(error, ParentCommand))

    def _release(self, run_id: UUID, keep: bool) -> None:
        if attempt := CURRENT.get():
            for savepoint in [it for it in attempt.savepoints if it.run_id == run_id]:
                attempt.release(savepoint, keep)


TOOL_SAVEPOINTS = _ToolSavepoints()
HANDLER: ContextVar[BaseCallbackHandler | None] = ContextVar("anabranch_tools", default=None)
register_configure_hook(HANDLER, inheritable=False)


class _Undoing:
    """Undoes what its block wrote, if the block raises or its `result` is an error message."""

    result: object = None

    def __enter__(self) -> _Undoing:
        self._attempt = CURRENT.get()
        self._savepoint = self._attempt and self._attempt.savepoint()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._attempt and self._savepoint:
            failed = (
                is_error(self.result) if error is None else not isinstance(error, ParentCommand)
            )
            self._attempt.release(self._savepoint, keep=not failed)


def all_or_nothing(work: Callable[[], T]) -> T:
    with _Undoing() as block:
        block.result = result = work()
        return result


async def aall_or_nothing(work: Callable[[], Awaitable[T]]) -> T:
    with _Undoing() as block:
        block.result = result = await work()
        return result


def in_order(original: ToolNode) -> ToolNode:
    """A copy that runs one call at a time."""
    node = copy.copy(original)
    run_all, arun_all, run_one, arun_one = _private.tool_node_methods(node)

    def run_all_in_order(input: Any, config: Any, runtime: Any) -> Any:
        limit = config.get("max_concurrency")
        configurable = {**config["configurable"], _OWN_LIMIT: limit}
        return run_all(
            input, {**config, "max_concurrency": 1, "configurable": configurable}, runtime
        )

    def run_one_alone(call: Any, input_type: Any, runtime: Any) -> Any:
        # The limit was for the calls, not for what a tool runs inside.
        runtime.config["max_concurrency"] = runtime.config["configurable"].get(_OWN_LIMIT)
        return all_or_nothing(lambda: run_one(call, input_type, runtime))

    async def arun_one_alone(*arguments: Any) -> Any:
        attempt = CURRENT.get()
        assert attempt is not None
        attempt.tool_turn = attempt.tool_turn or asyncio.Lock()
        async with attempt.tool_turn:
            return await aall_or_nothing(lambda: arun_one(*arguments))

    _private.set_tool_node_methods(node, run_all_in_order, arun_all, run_one_alone, arun_one_alone)
    return node


_OWN_LIMIT = "__pregel_anabranch_max_concurrency"
