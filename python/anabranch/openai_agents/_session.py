"""The session."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from agents import (
    Agent,
    RunContextWrapper,
    RunHooks,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    SessionSettings,
    TResponseInputItem,
)
from agents.memory.session import await_session_mutation
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

from .._branch import Branch
from .._database import Database
from .._errors import Busy, Error, WorkspaceError
from .._opening import OnBranch
from .._workers import in_loading_thread, in_storage_thread
from .._workspace import Workspace
from ._history import History, copied
from ._hooks import Hooks
from ._run import Run

T = TypeVar("T")
Input: TypeAlias = str | list[TResponseInputItem] | RunState[Any]
Wrapper: TypeAlias = RunContextWrapper[Any] | None
"""The SDK's runner passes its run's context to a session whose methods all take one."""


class AnabranchSession(OnBranch):
    """A `Session` of the OpenAI Agents SDK, stored as the thread `session_id`.

    Args:
        place: A workspace, for tools that run SQL; start runs with `run` or `run_streamed` then.
            Or a branch, a database, a path or a URL, for the conversation alone.
        context_serializer: As for `RunState.to_string`, when a paused run is stored.
    """

    def __init__(
        self,
        session_id: str,
        place: Workspace | Branch | Database | str | os.PathLike[str],
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        context_serializer: Callable[[Any], Mapping[str, Any]] | None = None,
    ) -> None:
        self._open(place.branch if isinstance(place, Workspace) else place, "a session")
        self._has_workspace = isinstance(place, Workspace)
        self._workspace = place if isinstance(place, Workspace) else Workspace(self.branch)
        self._history, self._history_lock = History(self._workspace, session_id), threading.Lock()
        self._of_runs: WeakKeyDictionary[RunContextWrapper[Any], History] = WeakKeyDictionary()
        self._context_serializer = context_serializer
        self.session_id = self._history.thread.id
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )

    async def run(
        self, agent: Agent[Any], input: Input, *, hooks: RunHooks[Any] | None = None, **options: Any
    ) -> RunResult:
        """`Runner.run` on this session. It stores the run's status, and its state if it pauses.

        Raises `Busy` if the session has another run, and `WorkspaceError` for a `RunState` that
        the session does not wait for.
        """
        async with self._running(input) as run:
            try:
                with run.current():
                    result = await Runner.run(
                        agent, input, session=run, hooks=Hooks(run, hooks), **options
                    )
            except Exception:
                run.withdraw_answer()
                raise
            await self._finish(run, result)
        return result

    @asynccontextmanager
    async def run_streamed(
        self, agent: Agent[Any], input: Input, *, hooks: RunHooks[Any] | None = None, **options: Any
    ) -> AsyncIterator[RunResultStreaming]:
        """As `run`, for `async with`. Leaving the block before the stream ends cancels the run."""
        async with self._running(input) as run:
            with run.current():
                result = Runner.run_streamed(
                    agent, input, session=run, hooks=Hooks(run, hooks), **options
                )
            try:
                yield result
            finally:
                await await_session_mutation(self._end_stream(run, result))

    async def load_state(self, agent: Agent[Any], **options: Any) -> RunState[Any] | None:
        """The state of the paused run, if any. The options are those of `RunState.from_string`."""
        stored = await in_loading_thread(self._read, lambda history: history.unfinished)
        if stored and "state" in stored:
            return await RunState.from_string(agent, stored["state"], **options)
        if stored and stored["waiting"]:
            raise WorkspaceError(
                f"session {self.session_id!r} is paused, but its RunState could not be stored; "
                "give its runs a context that is JSON, or the session a context_serializer"
            )
        return None

    async def fork(self, session_id: str) -> AnabranchSession:
        """A new session with this one's items and data. What they share is published once."""
        other = AnabranchSession(
            session_id,
            self._workspace if self._has_workspace else self.branch,
            session_settings=self.session_settings,
            context_serializer=self._context_serializer,
        )
        copy = self.branch._native.checkpoints().copy_thread
        await in_storage_thread(copy, self.session_id, other.session_id)
        return other

    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper = None
    ) -> list[TResponseInputItem]:
        limit = resolve_session_limit(limit, self.session_settings)
        if wrapper is None:
            return await in_loading_thread(self._read, lambda history: history.items(limit))
        return await in_loading_thread(lambda: self._of_run(wrapper).items(limit))

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        if not (new := copied(items)):
            return
        if wrapper is None:
            await self._change(lambda history: history.add(new, by_runner=False))
            return

        def add() -> None:
            history = self._of_run(wrapper)
            del self._of_runs[wrapper]
            history.add(new, by_runner=True)
            if new[-1].get("role") != "assistant":
                self._of_runs[wrapper] = history
            else:
                # The next run most likely begins with it.
                with self._history_lock:
                    self._history = history

        await await_session_mutation(in_storage_thread(add))

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Remove the newest item, and with it the SQL of the tool call that it reports."""
        self._forget(wrapper)
        return await self._change(History.pop)  # type: ignore[arg-type]

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Remove all items, and all SQL that is not published."""
        self._forget(wrapper)
        await self._change(History.clear)

    def _read(self, read: Callable[[History], T]) -> T:
        with self._history_lock:
            self._history.refresh()
            return read(self._history)

    async def _change(self, change: Callable[[History], T]) -> T:
        def locked() -> T:
            with self._history_lock, self._history.thread.lock():
                self._history.refresh()
                return change(self._history)

        return await await_session_mutation(in_storage_thread(locked))

    def _take_history(self) -> History:
        """For one run alone, so that its saves are refused if another has moved the session."""
        with self._history_lock:
            taken, self._history = self._history, History(self._workspace, self.session_id)
        return taken

    def _of_run(self, wrapper: RunContextWrapper[Any]) -> History:
        if self._has_workspace:
            raise WorkspaceError(
                "a session with a workspace starts its own runs, so that it can store their SQL: "
                "use session.run(agent, input) or session.run_streamed in place of Runner's"
            )
        if wrapper not in self._of_runs:
            history = self._take_history()
            history.refresh()
            self._of_runs[wrapper] = history
        return self._of_runs[wrapper]

    def _forget(self, wrapper: Wrapper) -> None:
        if wrapper is not None:
            self._of_runs.pop(wrapper, None)

    @asynccontextmanager
    async def _running(self, input: Input) -> AsyncIterator[Run]:
        lock = self._history.thread.lock()
        try:
            await lock.__aenter__()
        except Busy:
            raise Busy(
                f"session {self.session_id!r} is in use by another run; try again when that ends"
            ) from None
        try:
            history = History(self._workspace, self.session_id)
            run = Run(history, self.session_settings, self._has_workspace)
            await in_loading_thread(run.start, input)
            try:
                yield run
            except BaseException:
                # The run's own error says more.
                with suppress(Error):
                    await run.fail()
                raise
        finally:
            await lock.__aexit__()

    async def _finish(self, run: Run, result: RunResult | RunResultStreaming) -> None:
        if result.interruptions or result.checkpoint_reason:
            await run.pause(result.to_state(), self._context_serializer)
        else:
            await run.save("done")

    async def _end_stream(self, run: Run, result: RunResultStreaming) -> None:
        task = result.run_loop_task
        assert task
        if not result.is_complete:
            result.cancel()
        await asyncio.wait([task])
        if not task.cancelled() and task.exception():
            run.withdraw_answer()
        has_outcome = run.has_answered or result.final_output is not None
        is_paused = result.interruptions or result.checkpoint_reason
        if (has_outcome or is_paused) and not task.cancelled() and not task.exception():
            await self._finish(run, result)
        else:
            await run.fail()
