"""The wrappers that make each run of a node or a router an attempt."""

from __future__ import annotations

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import ParentCommand
from langgraph.types import Command

from .._errors import WorkspaceError
from .._workers import in_thread
from . import _private
from ._attempt import CURRENT, Attempt
from ._data import Data
from ._refs import Ref
from ._saver import RUN_OPTION
from ._task import Task
from ._tool_calls import HANDLER, TOOL_SAVEPOINTS, aall_or_nothing, all_or_nothing

T = TypeVar("T")
Check = Callable[[Any], bool]
"""Raises if a result is not fit to be written, and says whether it leaves for a parent graph."""


def attempted(attempt: Attempt, work: Callable[[], T], check: Check) -> tuple[T, Ref | None]:
    """The result of `work`, and the ref that must be written with it."""
    tokens = CURRENT.set(attempt), HANDLER.set(TOOL_SAVEPOINTS)
    try:
        if attempt.must_merge:
            attempt.open()
        result = work()
        return result, attempt.finish(attempt.native is not None and check(result))
    except ParentCommand:
        attempt.send(attempt.finish(leaves_graph=True))
        raise
    except Exception as error:
        attempt.record_failure(error)
        raise
    finally:
        attempt.close()
        CURRENT.reset(tokens[0])
        HANDLER.reset(tokens[1])


async def aattempted(
    attempt: Attempt, work: Callable[[], Awaitable[T]], check: Check
) -> tuple[T, Ref | None]:
    tokens = CURRENT.set(attempt), HANDLER.set(TOOL_SAVEPOINTS)
    try:
        if attempt.must_merge:
            await in_thread(attempt.open)
        result = await work()
        return result, await attempt.afinish(attempt.native is not None and check(result))
    except ParentCommand:
        attempt.send(await attempt.afinish(leaves_graph=True))
        raise
    except GeneratorExit:
        raise
    except BaseException as error:
        await attempt.arecord_failure(error)
        raise
    finally:
        attempt.close()
        CURRENT.reset(tokens[0])
        HANDLER.reset(tokens[1])


def stays(_: object) -> bool:
    return False


def without_key(result: Any, key: str) -> Any:
    """A node that returns its input, or a subgraph's whole state, must not move the data."""
    if result is None or type(result) is str:
        return result
    if isinstance(result, dict):
        if key not in result:
            return result
        _require_ref(result[key], key)
        return {name: value for name, value in result.items() if name != key}
    if isinstance(result, Command):
        update = without_key(result.update, key)
        return result if update is result.update else replace(result, update=update)
    if isinstance(result, list | tuple):
        kept = [it for it in result if not (isinstance(it, tuple) and it[:1] == (key,))]
        return [without_key(it, key) if isinstance(it, dict | Command) else it for it in kept]
    if key in getattr(result, "__dict__", ()) or key in getattr(result, "__slots__", ()):
        _require_ref(getattr(result, key), key)
        result = copy.copy(result)
        object.__setattr__(result, key, None)
    return result


def _require_ref(value: object, key: str) -> None:
    if value is not None and Ref.parse(value) is None:
        raise WorkspaceError(f"the state's key {key!r} belongs to the workspace; do not set it")


class Wrapper(Runnable[Any, Any]):
    def __init__(self, inner: Runnable[Any, Any]) -> None:
        self.inner = inner
        self.name = inner.get_name()
        # LangGraph names a node's cache after its function.
        function = getattr(inner, "func", None)
        for attribute in ("__module__", "__qualname__"):
            setattr(self, attribute, getattr(function, attribute, None))


class Node(Wrapper):
    def __init__(
        self,
        inner: Runnable[Any, Any],
        data: Data,
        check: Check,
        *,
        is_cached: bool = False,
        runs_tools: bool = False,
    ) -> None:
        super().__init__(inner)
        self._data, self._check = data, check
        self._is_cached, self._runs_tools = is_cached, runs_tools

    def _step(self, config: RunnableConfig | None) -> Ref | None:
        """The data to begin on, if that is not the state's."""
        return None

    def _checked(self, result: Any) -> Any:
        return without_key(result, self._data.key)

    def _send(self, attempt: Attempt, ref: Ref | None, result: Any) -> None:
        attempt.send(ref)

    def _attempt(self, config: RunnableConfig | None) -> Attempt:
        attempt = Attempt(self._data, config, self._is_cached, self._step(config))
        if self._runs_tools:
            attempt.chain()
        return attempt

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def work() -> Any:
            for pause in attempt.pauses_for_earlier_tasks():
                time.sleep(pause)
            try:
                result = self.inner.invoke(input, config, **kwargs)
            except ParentCommand:
                _end_tasks(attempt)
                raise
            if attempt.calls:
                _end_tasks(attempt)
            return self._checked(result)

        if self._runs_tools:
            Task(config).wait_for_earlier_calls()
        attempt = self._attempt(config)
        result, ref = attempted(attempt, work, self._check)
        self._send(attempt, ref, result)
        return result

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def work() -> Any:
            for pause in attempt.pauses_for_earlier_tasks():
                await asyncio.sleep(pause)
            try:
                result = await self.inner.ainvoke(input, config, **kwargs)
            except ParentCommand:
                await _aend_tasks(attempt)
                raise
            if attempt.calls:
                await _aend_tasks(attempt)
            return self._checked(result)

        if self._runs_tools:
            await Task(config).await_earlier_calls()
        attempt = self._attempt(config)
        result, ref = await aattempted(attempt, work, self._check)
        self._send(attempt, ref, result)
        return result


def _end_tasks(attempt: Attempt) -> None:
    """A finished caller does not run again, so it must hold all that its tasks have written."""
    for pause in attempt.calls.pauses_until_done() if attempt.calls else ():
        time.sleep(pause)
    if attempt.take_results():
        attempt.join_last_tasks()


async def _aend_tasks(attempt: Attempt) -> None:
    for pause in attempt.calls.pauses_until_done() if attempt.calls else ():
        await asyncio.sleep(pause)
    if attempt.take_results():
        await in_thread(attempt.join_last_tasks)


class Start(Runnable[Any, Any]):
    """Puts a run's starting data into the state."""

    def __init__(self, key: str) -> None:
        self._key = key

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        task, input = Task(config), without_key(input, self._key)
        start = task.conf[RUN_OPTION].start
        if start != task.ref(self._key):
            task.conf[_private.SEND]([(self._key, start)])
        return input

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return self.invoke(input, config)


class AllOrNothing(Wrapper):
    """For a runnable that is retried or replaced inside its node."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return all_or_nothing(lambda: self.inner.invoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await aall_or_nothing(lambda: self.inner.ainvoke(input, config, **kwargs))
