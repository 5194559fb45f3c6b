"""A workspace for LangChain's `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, NotRequired, TypeAlias, TypedDict, TypeVar

from langchain.agents.middleware import AgentMiddleware, hook_config
from langchain.agents.middleware.types import OmitFromInput
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
from langgraph.config import get_config
from langgraph.types import Command

from .._errors import InvalidInput, MergeConflict, WorkspaceError
from .._merge import Conflict
from .._workers import in_thread
from . import _private
from ._attempt import CURRENT, Attempt
from ._data import Data
from ._nodes import aattempted, attempted, stays
from ._notices import drops_in_turn, is_refusal, kind_of, notice, refusal
from ._refs import Ref, RefChannel
from ._task import Task
from ._tool_calls import aall_or_nothing, all_or_nothing, is_error

T = TypeVar("T")
Publish: TypeAlias = Literal["tool", "turn", "manual"]

SUBAGENT_OPTION = "__pregel_anabranch_subagent"
"""In the config of a sub-agent. Its work is one tool call of its parent, which publishes it."""


class WorkspaceMiddleware(AgentMiddleware[Any, Any, Any]):
    def __init__(self, data: Data, publish: Publish, max_conflicts: int) -> None:
        if publish not in ("tool", "turn", "manual"):
            raise InvalidInput(f"publish is 'tool', 'turn' or 'manual', not {publish!r}")
        if max_conflicts < 1:
            raise InvalidInput(f"max_conflicts is at least 1, not {max_conflicts!r}")
        self._data, self._publish, self._max_conflicts = data, publish, max_conflicts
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

    def _run(
        self, work: Callable[[Attempt], T], is_tool: bool = False, is_in_turn: bool = True
    ) -> tuple[T, Ref | None]:
        def from_this_turn() -> T:
            if is_in_turn and self._has_failed_turn(attempt):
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
        self,
        work: Callable[[Attempt], Awaitable[T]],
        is_tool: bool = False,
        is_in_turn: bool = True,
    ) -> tuple[T, Ref | None]:
        async def from_this_turn() -> T:
            if is_in_turn and self._has_failed_turn(attempt):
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
            and bool(ref and ref.native.is_dirty() and ref == task.ref(key))
            and _private.is_older_than_input(task.conf, key)
        )

    def _update(self, update: dict[str, Any], ref: Ref | None) -> dict[str, Any] | None:
        return (update if ref is None else {**update, self._data.key: ref}) or None

    def _owns_data(self, attempt: Attempt) -> bool:
        """False if a graph around the agent has a part in the thread's unpublished work."""
        return attempt.run is None or not attempt.task.is_nested

    def _has_unpublished_work(self, ref: Ref) -> bool:
        try:
            return ref.native.is_dirty() and not self._data.native.is_published(ref.native)
        except WorkspaceError:
            # Its data is gone, and with it whatever the turn wrote.
            return True

    def _begin_turn(self, attempt: Attempt) -> dict[str, Any]:
        _ = attempt.saver
        data, conf, last = self._data, attempt.task.conf, attempt.ref
        if not self._owns_data(attempt):
            return {}
        if self._publish == "manual":
            attempt.begin_from(attempt.on_current_schema(data.continued(conf, last)))
            return {}
        is_abandoned = last is not None and self._has_unpublished_work(last)
        attempt.begin_from(data.fresh(conf, last))
        if not is_abandoned:
            return {}
        attempt.record("TurnAbandoned", wrote=True)
        return {"messages": [notice("abandoned")]}

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self._update(*self._run(self._begin_turn, is_in_turn=False))

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return self._update(
            *await self._arun(lambda it: in_thread(lambda: self._begin_turn(it)), is_in_turn=False)
        )

    def _drop_turn(
        self, attempt: Attempt, conflicts: list[Conflict], messages: list[BaseMessage]
    ) -> BaseMessage:
        """Go on from the current data, and give what the model must be told."""
        ref = attempt.commit()
        has_work = not self._data.native.is_published(ref.native)
        conflicts = [*conflicts, *attempt.restart()]
        if not has_work:
            return notice("stale", conflicts)
        attempt.record("MergeConflict", wrote=True)
        is_last = drops_in_turn(messages) + 1 >= self._max_conflicts
        return notice("failed" if is_last else "dropped", conflicts)

    def _look(self, attempt: Attempt, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Before a model call, so that it seldom answers for work that cannot land."""
        if self._has_failed_turn(attempt):
            return [*self._begin_turn(attempt).get("messages", ())]
        ref = attempt.current()
        conflicts = self._data.native.conflicts(ref.native, attempt.origin) if ref else []
        told = [self._drop_turn(attempt, conflicts, messages)] if conflicts else []
        last = [*messages[-1:], *told][-1:]
        if last and kind_of(last[0]) == "failed" and not attempt.task.may_have_run():
            error = MergeConflict(
                f"the turn's work conflicted with others' {self._max_conflicts} times, and "
                "none of it was published; resume the thread to try again"
            )
            error.conflicts = conflicts
            raise error
        return told

    def _looking(self) -> tuple[Attempt | None, bool]:
        """The attempt to look with before a model call, and whether it is ours to finish."""
        if self._publish != "turn":
            return None, False
        task = Task(get_config())
        enclosing = self._enclosing(task)
        attempt = enclosing or Attempt(self._data, task.config)
        return attempt if self._owns_data(attempt) else None, enclosing is None

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        attempt, is_ours = self._looking()
        if attempt is None or not (told := self._look(attempt, request.state["messages"])):
            return handler(request)
        ref = attempt.finish() if is_ours else None
        response = handler(request.override(messages=[*request.messages, *told]))
        attempt.send(ref)
        return replace(response, result=[*told, *response.result])

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        attempt, is_ours = self._looking()
        if attempt is None or not (
            told := await in_thread(lambda: self._look(attempt, request.state["messages"]))
        ):
            return await handler(request)
        ref = await attempt.afinish() if is_ours else None
        response = await handler(request.override(messages=[*request.messages, *told]))
        attempt.send(ref)
        return replace(response, result=[*told, *response.result])

    def _ends_with_work(self, attempt: Attempt) -> bool:
        ref = attempt.ref
        return self._publishes_each("turn", attempt) and ref is not None and ref.native.is_dirty()

    def _publishes_each(self, unit: Publish, attempt: Attempt) -> bool:
        return self._publish == unit and SUBAGENT_OPTION not in attempt.task.conf

    def _try_again(self, attempt: Attempt, state: Any, conflict: MergeConflict) -> dict[str, Any]:
        if not self._owns_data(attempt):
            raise conflict
        messages = state["messages"]
        # The answer speaks of work that has not landed.
        answers = [it for it in messages[-1:] if isinstance(it, AIMessage) and not it.tool_calls]
        told = self._drop_turn(attempt, conflict.conflicts, messages)
        return {
            "messages": [*(RemoveMessage(str(it.id)) for it in answers), told],
            "jump_to": "model",
        }

    @hook_config(can_jump_to=["model"])
    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        def end_turn(attempt: Attempt) -> dict[str, Any]:
            try:
                if self._ends_with_work(attempt):
                    attempt.publish("turn", False, {})
            except MergeConflict as conflict:
                return self._try_again(attempt, state, conflict)
            return {}

        return self._update(*self._run(end_turn))

    @hook_config(can_jump_to=["model"])
    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        async def end_turn(attempt: Attempt) -> dict[str, Any]:
            try:
                if self._ends_with_work(attempt):
                    await attempt.apublish("turn", False, {})
                return {}
            except MergeConflict as error:
                conflict = error
            return await in_thread(lambda: self._try_again(attempt, state, conflict))

        return self._update(*await self._arun(end_turn))

    def _publishes(self, attempt: Attempt, result: object) -> bool:
        is_due = self._publishes_each("tool", attempt) and not is_error(result)
        return is_due and attempt.has_run_a_write()

    def _is_after_pause(self, attempt: Attempt) -> bool:
        if attempt.run:
            return attempt.run.is_resumed
        # An agent inside another graph is given its input again when it resumes.
        return attempt.task.is_nested or _private.is_resumed(attempt.task.conf)

    def _follows_refusal(self, attempt: Attempt, request: Any) -> ToolMessage | None:
        """The calls of one message rest on the same reads, and the model has yet to hear of it."""
        writes = _private.sibling_writes(attempt.task.conf) if self._publish == "tool" else []
        updates = (it if isinstance(it, list) else [it] for key, it in writes if key == "messages")
        if any(is_refusal(message) for messages in updates for message in messages):
            return refusal(request.tool_call, "skipped")
        return None

    def _catch_up(self, attempt: Attempt, request: Any) -> ToolMessage | None:
        """Gives the tool's result if it must not run."""
        try:
            if ref := attempt.current():
                now = Ref.of(self._data.native.caught_up(ref.native, attempt.origin))
                attempt.is_behind = attempt.awaits_answer
                attempt.begin_from(ref if attempt.is_behind else now)
        except MergeConflict as conflict:
            if self._publish == "turn" and self._owns_data(attempt):
                return refusal(request.tool_call, "waited", conflict.conflicts)
        return None

    def _with_subagents(self, request: Any) -> Any:
        """The `task` tool of deepagents runs graphs that the user has no way to compile."""
        function = getattr(request.tool, "func", None)
        if getattr(function, "__module__", None) != "deepagents.middleware.subagents":
            return request
        from ..deepagents._subagents import in_workspace

        return request.override(tool=in_workspace(request.tool, self._data))

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        def call(attempt: Attempt) -> Any:
            result = handler(self._with_subagents(request))
            if self._publishes(attempt, result):
                attempt.publish("tool", False, {})
            return result

        def work(attempt: Attempt) -> tuple[Attempt, Any]:
            if refused := self._follows_refusal(attempt, request):
                return attempt, refused
            if self._is_after_pause(attempt) and (refused := self._catch_up(attempt, request)):
                return attempt, refused
            try:
                return attempt, all_or_nothing(lambda: call(attempt))
            except MergeConflict as conflict:
                return attempt, self._refused(attempt, request, conflict)

        (attempt, result), ref = self._run(work, is_tool=True)
        return self._with_ref(attempt, result, ref)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        async def call(attempt: Attempt) -> Any:
            result = await handler(self._with_subagents(request))
            if self._publishes(attempt, result):
                await attempt.apublish("tool", False, {})
            return result

        async def work(attempt: Attempt) -> tuple[Attempt, Any]:
            if refused := self._follows_refusal(attempt, request):
                return attempt, refused
            if self._is_after_pause(attempt) and (
                refused := await in_thread(lambda: self._catch_up(attempt, request))
            ):
                return attempt, refused
            try:
                return attempt, await aall_or_nothing(lambda: call(attempt))
            except MergeConflict as error:
                conflict = error
            return attempt, await in_thread(lambda: self._refused(attempt, request, conflict))

        (attempt, result), ref = await self._arun(work, is_tool=True)
        return self._with_ref(attempt, result, ref)

    def _refused(self, attempt: Attempt, request: Any, conflict: MergeConflict) -> ToolMessage:
        if conflict is attempt.subgraph_conflict:
            return refusal(request.tool_call, "overtaken", conflict.conflicts)
        if self._publish != "tool":
            raise conflict
        conflicts = conflict.conflicts
        if self._data.native.is_published(attempt.commit().native):
            conflicts = [*conflicts, *attempt.restart()]
        else:
            attempt.refresh({})
        return refusal(request.tool_call, "undone", conflicts)

    def _with_ref(self, attempt: Attempt, result: Any, ref: Ref | None) -> Any:
        """One value, so that whatever drops the result drops its writes too."""
        if ref is None:
            return result
        key, results = self._data.key, result if isinstance(result, list) else [result]
        leaves_graph = any(isinstance(it, Command) and it.graph for it in results)
        if leaves_graph:
            if attempt.wrote and self._publish != "tool":
                raise WorkspaceError(
                    "a tool that writes and hands control to a parent graph would lose its "
                    "writes; compile that graph with ws.compile(builder)"
                )
            ref.saved = None
        elif not attempt.wrote:
            attempt.send(ref)
        if not attempt.wrote:
            return result
        if isinstance(result, ToolMessage):
            return Command(update={"messages": [result], key: ref})
        if isinstance(result, Command) and result.graph is None and isinstance(result.update, dict):
            return replace(result, update={**result.update, key: ref})
        return [*results, Command(update={key: ref})]
