"""Taking up the threads that have been answered, or whose worker has died."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import Command, Send

from .._errors import Busy, InvalidInput
from .._tracing import span
from .._workers import in_storage_thread, in_thread
from ._presence import ENTRYPOINT, as_worker
from ._private import TASKS, is_entrypoint

if TYPE_CHECKING:
    from ._saver import AnabranchSaver

LOG = logging.getLogger("anabranch")

_POLL_SECONDS = 0.25
_ATTEMPTS = 3
_NODE_IN_PATH = "~__pregel_pull, "


class ResumeOptions(TypedDict, total=False):
    threads: str
    """Only those whose id matches this pattern, as in SQL's `GLOB`."""
    max_attempts: int
    """How often a thread is resumed from one checkpoint before it is marked as failed."""
    config: Callable[[str], RunnableConfig]
    """Gives the rest of the config for a thread's id."""
    context: Callable[[str], Any]
    """Gives the run's `context` for a thread's id."""


@dataclass(frozen=True, slots=True)
class ResumeReport:
    resumed: list[str] = field(default_factory=list)
    """The threads whose run has finished, or has paused again."""
    failed: dict[str, Exception] = field(default_factory=dict)
    given_up: list[str] = field(default_factory=list)


def _check(options: ResumeOptions) -> None:
    """Found later, a mistake here would be reported as a failure of every thread."""
    for name in ("config", "context"):
        if name in options and not callable(given := options.get(name)):
            raise InvalidInput(
                f"resume_all's {name} is a function from a thread's id to its {name}, "
                f"not {type(given).__name__}"
            )
    if not isinstance(threads := options.get("threads", "*"), str):
        raise InvalidInput(f"resume_all's threads is a pattern such as 'loan-*', not {threads!r}")
    attempts = options.get("max_attempts", _ATTEMPTS)
    if not isinstance(attempts, int) or not 1 <= attempts < 2**32:
        raise InvalidInput(f"max_attempts is a number from 1 to {2**32 - 1}, not {attempts!r}")


def _is_async(node: object) -> bool:
    """Whether it has an async function and no plain one."""
    # A workspace wraps each node.
    while (inner := getattr(node, "inner", None)) is not None:
        node = inner
    return getattr(node, "func", None) is None and getattr(node, "afunc", None) is not None


class Resumer:
    """One call of `resume_all`."""

    def __init__(
        self, saver: AnabranchSaver, graph: Pregel[Any, Any, Any, Any], options: ResumeOptions
    ) -> None:
        if unknown := options.keys() - ResumeOptions.__annotations__.keys():
            raise TypeError(f"resume_all has no option {min(unknown)!r}")
        _check(options)
        own = getattr(getattr(graph, "checkpointer", None), "anabranch_saver", None)
        if not (own and own.branch._db._is_same_as(saver.branch._db)) or (
            own.branch.name != saver.branch.name
        ):
            raise InvalidInput("resume_all needs a graph that was compiled with this saver")
        self._saver, self._graph, self._options = saver, graph, options
        self._checkpoints, self._report = saver._checkpoints, ResumeReport()
        self._foreign: set[str] = set()

    def call(self, follow: bool) -> ResumeReport:
        # It would fail each thread that reaches such a node.
        if only_async := [name for name, it in self._graph.nodes.items() if _is_async(it.bound)]:
            raise InvalidInput(f"node {only_async[0]!r} of this graph is async; use aresume_all")
        while True:
            for thread in self._waiting():
                with ExitStack() as held, self._reported(thread):
                    if arguments := self._take_up(thread, held):
                        with span("resume", thread_id=thread):
                            self._graph.invoke(**arguments)
                        self._report.resumed.append(thread)
            if not follow:
                return self._report
            self._report = ResumeReport()
            time.sleep(_POLL_SECONDS)

    async def acall(self, follow: bool) -> ResumeReport:
        while True:
            for thread in await in_storage_thread(self._waiting):
                await self._aresume(thread)
            if not follow:
                return self._report
            self._report = ResumeReport()
            await asyncio.sleep(_POLL_SECONDS)

    async def _aresume(self, thread: str) -> None:
        with ExitStack() as held, self._reported(thread):
            if arguments := await in_thread(lambda: self._take_up(thread, held)):
                with span("resume", thread_id=thread), as_worker():
                    await self._graph.ainvoke(**arguments)
                self._report.resumed.append(thread)

    def _waiting(self) -> list[str]:
        waiting = self._checkpoints.resumable(self._options.get("threads", "*"))
        self._foreign &= {*waiting}
        return [thread for thread in waiting if thread not in self._foreign]

    @contextmanager
    def _reported(self, thread: str) -> Iterator[None]:
        """One thread's error must not stop the others."""
        try:
            yield
        except Exception as error:
            LOG.warning("thread %r failed when it was resumed", thread, exc_info=True)
            self._report.failed[thread] = error

    def _take_up(self, thread: str, held: ExitStack) -> dict[str, Any] | None:
        """The arguments of the run, if this worker is to make it."""
        try:
            held.enter_context(self._saver.lock(thread))
        except Busy:
            return None
        given = self._options["config"](thread) if "config" in self._options else {}
        configurable = {**given.get("configurable", {}), "thread_id": thread}
        config: RunnableConfig = {**given, "configurable": configurable}
        saved = self._saver.get_tuple(config)
        if saved is None or not self._is_of_this_graph(saved):
            LOG.info("thread %r has nodes or channels that this graph lacks", thread)
            self._foreign.add(thread)
            return None
        # Before the attempt is counted, because an error here is not the death of a worker.
        context = self._options["context"](thread) if "context" in self._options else None
        key = (thread, "", saved.checkpoint["id"])
        attempts = self._options.get("max_attempts", _ATTEMPTS)
        may_have_stopped = self._stops_at(config)
        answers, is_given_up = self._checkpoints.begin_resumption(key, attempts, may_have_stopped)
        if is_given_up:
            LOG.error("gave up on thread %r, whose worker died %d times", thread, attempts)
            self._report.given_up.append(thread)
        if answers is None:
            return None
        decode = self._saver.branch._db._plain_codec.decode_once
        resume = {interrupt: decode(value) for interrupt, value in answers}
        start: Command[Any] | None = Command(resume=resume) if resume else None
        return {"input": start, "config": config, "context": context}

    def _is_of_this_graph(self, saved: CheckpointTuple) -> bool:
        graph, checkpoint = self._graph, saved.checkpoint
        values, channels = checkpoint["channel_values"], checkpoint["channel_versions"]
        if not all(it in graph.channels or it.startswith("__") for it in channels):
            return False
        # Neither a node that is reached by `Send` nor an entrypoint has a channel of its own.
        if not all(it.node in graph.nodes for it in values.get(TASKS, ()) if isinstance(it, Send)):
            return False
        if START not in values:
            return True
        if (entrypoint := saved.metadata.get(ENTRYPOINT)) is not None:
            return is_entrypoint(graph) and entrypoint in graph.nodes
        # A copy of the checkpoint may lack that name, but its tasks tell it too.
        named = {path.partition(_NODE_IN_PATH)[2] for path in self._task_paths(saved)} - {""}
        if not named:
            return not is_entrypoint(graph)
        return all(any(f"{it}, ".startswith(f"{node}, ") for node in graph.nodes) for it in named)

    def _task_paths(self, saved: CheckpointTuple) -> list[str]:
        rows = self._saver.branch.execute(
            "select distinct task_path from agent.writes "
            "where thread_id = ? and checkpoint_ns = '' and checkpoint_id = ?",
            (saved.config["configurable"]["thread_id"], saved.checkpoint["id"]),
            watch=False,
        )
        return [path for (path,) in rows]

    def _stops_at(self, config: RunnableConfig) -> bool:
        """Whether the thread is at a breakpoint of the graph, which a resumed run would pass."""
        graph = self._graph
        if not (graph.interrupt_before_nodes or graph.interrupt_after_nodes):
            return False
        state = graph.get_state(config)
        has_run = graph.get_state(state.parent_config).next if state.parent_config else ()
        return any(
            nodes and (stops == "*" or {*nodes} & {*stops})
            for nodes, stops in [
                (state.next, graph.interrupt_before_nodes),
                (has_run, graph.interrupt_after_nodes),
            ]
        )
