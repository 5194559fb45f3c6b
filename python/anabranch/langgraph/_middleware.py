"""A workspace for LangChain's `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

from langchain.agents.middleware import AgentMiddleware
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import ToolMessage
from langgraph.config import get_config
from langgraph.types import Command

from .._errors import InvalidInput, MergeConflict, WorkspaceError
from .._workers import in_thread
from . import _private
from ._attempt import CURRENT, Attempt
from ._data import Data
from ._nodes import aattempted, attempted, stays
from ._refs import Ref, RefChannel
from ._task import Task
from ._tool_calls import aall_or_nothing, all_or_nothing, is_error

T = TypeVar("T")
Publish: TypeAlias = Literal["tool", "turn", "manual"]


class WorkspaceMiddleware(AgentMiddleware[Any, Any, Any]):
    def __init__(self, data: Data, publish: Publish) -> None:
        if publish not in ("tool", "turn", "manual"):
            raise InvalidInput(f"publish is 'tool', 'turn' or 'manual', not {publish!r}")
        self._data, self._publish = data, publish
        fields: Any = {data.key: NotRequired[Annotated[str, RefChannel, OmitFromInput]]}
        make: Any = TypedDict
        self.state_schema = make("WorkspaceState", fields)

    def _enclosing(self, task: Task) -> Attempt | None:
        """This task's attempt, if the whole agent has been compiled with the workspace."""
        attempt = CURRENT.get()
        if attempt is not None and attempt.task.id == task.id:
            return attempt
        if task.is_nested and (attempt is not None or self._publish == "manual"):
            raise WorkspaceError(
                "this agent runs inside another graph, which would lose its writes; compile that "
                "graph with ws.compile(builder), and call ws.compile(agent) in it"
            )
        return None

    def _run(self, work: Callable[[Attempt], T], is_tool: bool = False) -> tuple[T, Ref | None]:
        def from_this_turn() -> T:
            if self._has_failed_turn(attempt):
                self._begin_turn(attempt)
            return work(attempt)

        task = Task(get_config())
        if enclosing := self._enclosing(task):
            return work(enclosing), None
        if is_tool:
            task.wait_for_earlier_calls()
        attempt = self._attempt(task, is_tool)
        return attempted(attempt, from_this_turn, stays)

    async def _arun(
        self, work: Callable[[Attempt], Awaitable[T]], is_tool: bool = False
    ) -> tuple[T, Ref | None]:
        async def from_this_turn() -> T:
            if self._has_failed_turn(attempt):
                await in_thread(lambda: self._begin_turn(attempt))
            return await work(attempt)

        task = Task(get_config())
        if enclosing := self._enclosing(task):
            return await work(enclosing), None
        if is_tool:
            await task.await_earlier_calls()
        attempt = self._attempt(task, is_tool)
        return await aattempted(attempt, from_this_turn, stays)

    def _attempt(self, task: Task, is_tool: bool) -> Attempt:
        attempt = Attempt(self._data, task.config)
        if is_tool:
            attempt.chain()
        return attempt

    def _has_failed_turn(self, attempt: Attempt) -> bool:
        """Whether its data is still there, because earlier middleware jumped over our start."""
        task, key, ref = attempt.task, self._data.key, attempt.ref
        return (
            self._publish == "turn"
            and bool(ref and ref.is_dirty and ref == task.ref(key))
            and _private.is_older_than_input(task.conf, key)
        )

    def _update(self, ref: Ref | None) -> dict[str, Any] | None:
        return None if ref is None else {self._data.key: ref}

    def _begin_turn(self, attempt: Attempt) -> None:
        _ = attempt.saver
        if attempt.run is None or not attempt.task.is_nested:
            start = self._data.continued if self._publish == "manual" else self._data.fresh
            attempt.restart(start(attempt.task.conf, attempt.ref))

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self._update(self._run(self._begin_turn)[1])

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        _, ref = await self._arun(lambda attempt: in_thread(lambda: self._begin_turn(attempt)))
        return self._update(ref)

    def _ends_with_work(self, attempt: Attempt) -> bool:
        return self._publish == "turn" and attempt.ref is not None and attempt.ref.is_dirty

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        def end_turn(attempt: Attempt) -> None:
            if self._ends_with_work(attempt):
                attempt.publish(False, {})

        return self._update(self._run(end_turn)[1])

    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        async def end_turn(attempt: Attempt) -> None:
            if self._ends_with_work(attempt):
                await attempt.apublish(False, {})

        return self._update((await self._arun(end_turn))[1])

    def _publishes(self, attempt: Attempt, result: object) -> bool:
        return self._publish == "tool" and not is_error(result) and attempt.has_written()

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        def call(attempt: Attempt) -> Any:
            result = handler(request)
            if self._publishes(attempt, result):
                attempt.publish(False, {})
            return result

        def work(attempt: Attempt) -> Any:
            try:
                return all_or_nothing(lambda: call(attempt))
            except MergeConflict as conflict:
                return self._refused(attempt, request, conflict)

        return self._with_ref(*self._run(work, is_tool=True))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        async def call(attempt: Attempt) -> Any:
            result = await handler(request)
            if self._publishes(attempt, result):
                await attempt.apublish(False, {})
            return result

        async def work(attempt: Attempt) -> Any:
            try:
                return await aall_or_nothing(lambda: call(attempt))
            except MergeConflict as error:
                conflict = error
            return await in_thread(lambda: self._refused(attempt, request, conflict))

        return self._with_ref(*await self._arun(work, is_tool=True))

    def _refused(self, attempt: Attempt, request: Any, conflict: MergeConflict) -> ToolMessage:
        if self._publish != "tool":
            raise conflict
        attempt.refresh({})
        lines = [
            f"- {it.table} {it.key or ''} {it.column or ''}: it was {it.base!r}, this call made it "
            f"{it.source!r}, and it is now {it.target!r}"
            for it in conflict.conflicts[:_CONFLICTS_SHOWN]
        ]
        return ToolMessage(
            "Nothing was written, because someone else changed the same data meanwhile:\n"
            + "\n".join(line[:_CONFLICT_CHARACTERS] for line in lines)
            + "\nYou now see the current data. Read it again before you retry.",
            tool_call_id=request.tool_call["id"],
            name=request.tool_call["name"],
            status="error",
        )

    def _with_ref(self, result: Any, ref: Ref | None) -> Any:
        """One value, so that whatever drops the result drops its writes too."""
        if ref is None:
            return result
        key = self._data.key
        if isinstance(result, ToolMessage):
            return Command(update={"messages": [result], key: ref})
        if isinstance(result, Command) and result.graph is None and isinstance(result.update, dict):
            return replace(result, update={**result.update, key: ref})
        results = result if isinstance(result, list) else [result]
        if any(isinstance(it, Command) and it.graph for it in results):
            if self._publish != "tool":
                raise WorkspaceError(
                    "a tool that writes and hands control to a parent graph would lose its "
                    "writes; compile that graph with ws.compile(builder)"
                )
            ref.saved = None
        return [*results, Command(update={key: ref})]


_CONFLICTS_SHOWN = 10
_CONFLICT_CHARACTERS = 500
