"""`@entrypoint` and `@task`: the wrappers that make each run of one an attempt."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from .._errors import WorkspaceError
from . import _private
from ._attempt import CURRENT, LOG, Attempt
from ._calls import Call, Calls
from ._data import Data
from ._nodes import Node, stays
from ._refs import Ref
from ._saver import RUN_OPTION
from ._task import Task


class Caller(Node):
    """A node whose tasks have attempts of their own."""

    def _attempt(self, config: RunnableConfig | None) -> Attempt:
        attempt = super()._attempt(config)
        attempt.runs_tasks = True
        _private.intercept_calls(attempt.task.conf, _call_task)
        return attempt


class Entrypoint(Caller):
    """Its input and its result are the user's own, so its data is kept beside them."""

    def _step(self, config: RunnableConfig | None) -> Ref | None:
        task = Task(config)
        start: Ref = task.conf[RUN_OPTION].start
        if task.is_nested and task.may_have_run():
            # Its finished tasks stand on what its caller had when it first began.
            saver = self._data.saver(task.conf[_private.CHECKPOINTER])
            progress = saver._checkpoints.reader().progress((task.thread, *task.path()[-1][:2]))
            if progress and progress[2] != start:
                return Ref.parse(progress[2]) or start
        return start

    def _checked(self, result: Any) -> Any:
        return result

    def _send(self, attempt: Attempt, ref: Ref | None, result: Any) -> None:
        if not attempt.is_cached:
            attempt.send(ref or attempt.step)


class _TaskNode(Caller):
    def __init__(
        self, inner: Runnable[Any, Any], writer: Runnable[Any, Any], data: Data, call: Call
    ) -> None:
        super().__init__(inner, data, stays, is_cached=call.task.cache_key is not None)
        self._writer, self._call = writer, call

    def _step(self, config: RunnableConfig | None) -> Ref | None:
        return self._call.start

    def _attempt(self, config: RunnableConfig | None) -> Attempt:
        attempt = super()._attempt(config)
        attempt.call = self._call
        return attempt

    def _checked(self, result: Any) -> Any:
        return result

    def _send(self, attempt: Attempt, ref: Ref | None, result: Any) -> None:
        if ref is not None:
            self._call.keep()
            ref.is_stored_after(attempt.rests_on())
            attempt.task.conf[_private.SEND]([(_private.NOTE, ref)])
        # Only now, since a task that has written its result counts as finished.
        self._writer.invoke(result, attempt.task.config)

    @contextmanager
    def _running(self) -> Iterator[bool]:
        """False if its caller has stopped waiting for it."""
        call = self._call
        with call.calls.history.lock:
            call.has_begun = call.is_running = call.start is not None
        try:
            yield call.has_begun
        except WorkspaceError as error:
            if not call.has_begun:
                LOG.error("task %r began after its caller had ended: %s", call.name, error)
            raise
        finally:
            call.is_running = False

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running() as is_awaited:
            if is_awaited:
                return super().invoke(input, config, **kwargs)
            return self._writer.invoke(self.inner.invoke(input, config, **kwargs), config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with self._running() as is_awaited:
            if is_awaited:
                return await super().ainvoke(input, config, **kwargs)
            return self._writer.invoke(await self.inner.ainvoke(input, config, **kwargs), config)


def _call_task(submit: Callable[..., Any], caller: str, func: Any, input: Any, **more: Any) -> Any:
    attempt = CURRENT.get()
    if attempt is None or attempt.task.id != caller or attempt.is_closed or not attempt.runs_tasks:
        return submit(func, input, **more)
    call, data = attempt.new_call(getattr(func, "__name__", "task")), attempt.data

    def prepare(task: Any) -> Any:
        call.task, history = task, call.calls.history
        if call.calls.is_rerun:
            _private.resume_task(task, history.tasks.get(task.id))
        history.tasks[task.id] = task
        if call.start is None or task.writes:
            return task
        return _private.wrap_task(task, partial(_TaskNode, data=data, call=call))

    schedule = _private.scheduler(attempt.task.conf, call.index, prepare)
    source = call.future = submit(func, input, **more, schedule_task=schedule)
    future = _Awaited(loop=source.get_loop()) if asyncio.isfuture(source) else _Waited()
    future.on_result = partial(_take, call, attempt.run)
    return _private.chain_future(source, future)


def _take(call: Call, run: object) -> None:
    """A task that was handed another's future goes on from that one's writes."""
    taker = CURRENT.get()
    if taker and taker.call and taker.run is run and not taker.is_closed:
        with taker.lock:
            Calls.of(taker).take(call)
    else:
        call.calls.take(call)


class _Waited(concurrent.futures.Future[Any]):
    on_result: Callable[[], None]

    def result(self, timeout: float | None = None) -> Any:
        result = super().result(timeout)
        self.on_result()
        return result


class _Awaited(asyncio.Future[Any]):
    on_result: Callable[[], None]

    def result(self) -> Any:
        result = super().result()
        self.on_result()
        return result

    def __await__(self) -> Generator[Any, None, Any]:
        yield from super().__await__()
        return self.result()
