"""Turning a compiled graph into one that carries its data in its state."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from langchain_core.runnables import Runnable, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.retry import RunnableRetry
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command

from .._errors import WorkspaceError
from .._workers import in_thread
from . import _private
from ._attempt import CURRENT, Attempt, Run
from ._claims import CLAIM_OPTION, Claim
from ._data import Data
from ._functional import Caller, Entrypoint
from ._nodes import AllOrNothing, Node, Start, stays, without_key
from ._refs import Ref, RefChannel
from ._saver import RUN_OPTION
from ._tool_calls import in_order
from ._translate import locate

Graph = CompiledStateGraph[Any, Any, Any, Any]
Workflow = Pregel[Any, Any, Any, Any]
"""What `@entrypoint` makes."""

G = TypeVar("G", bound=Workflow)


class WorkspaceGraph(Pregel[Any, Any, Any, Any]):
    # Each workspace has a subclass, because LangGraph's copies of a graph keep only its class.
    data: ClassVar[Data]

    def stream(self, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
        conf = _private.ensure_config(self.config, config)["configurable"]
        if _private.TASK_ID not in conf:
            claim = self._claim(conf)
            try:
                if claim:
                    claim.take()
                run = self._new_run(input, conf)
                yield from super().stream(input, _with_run(config, run, claim), **options)
            finally:
                if claim:
                    claim.release()
            return
        parent = self._parent()
        run = parent.enter_subgraph(self.checkpointer is not False)
        try:
            yield from Pregel.stream(self._watched(run), input, _with_run(config, run), **options)
        except BaseException as error:
            _leave(parent, run, error)
            raise
        _leave(parent, run, None)

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        conf = _private.ensure_config(self.config, config)["configurable"]
        chunks: Any
        if _private.TASK_ID not in conf:
            claim = self._claim(conf)
            try:
                if claim:
                    await claim.atake()
                run = self._new_run(input, conf)
                chunks = super().astream(input, _with_run(config, run, claim), **options)
                async with aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
            finally:
                if claim:
                    claim.release()
            return
        parent = self._parent()
        run = await in_thread(lambda: parent.enter_subgraph(self.checkpointer is not False))
        chunks = Pregel.astream(self._watched(run), input, _with_run(config, run), **options)
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        except BaseException as error:
            _leave(parent, run, error)
            raise
        await in_thread(lambda: _leave(parent, run, None))

    def _claim(self, conf: dict[str, Any]) -> Claim | None:
        """The saver would take it too late, since `_new_run` reads the thread first."""
        saver = self.data.saver(conf.get(_private.CHECKPOINTER, self.checkpointer))
        thread, namespace, checkpoint = locate({"configurable": conf})
        is_named = conf.get("checkpoint_map", {}).get("") or (checkpoint and not namespace)
        return None if is_named else saver._claim(thread)

    def _parent(self) -> Attempt:
        parent = CURRENT.get()
        if parent is None or parent.data is not self.data:
            raise WorkspaceError(
                "this graph is a subgraph of one that has no workspace, or another, so its writes "
                "would go nowhere; compile both with the same workspace"
            )
        return parent

    def _watched(self, run: Run) -> WorkspaceGraph:
        """A copy whose channel shows `run` the final data, whatever the graph's output holds."""
        graph, channel = copy.copy(self), RefChannel(key=self.data.key)
        channel.on_open = lambda opened: setattr(run, "channel", opened)
        graph.channels = {**self.channels, self.data.key: channel}
        return graph

    def _given_ref(self, input: Any) -> Ref | None:
        if not isinstance(self, CompiledStateGraph):
            return None
        key = self.data.key
        if not isinstance(self.builder.channels.get(key), RefChannel):
            raise WorkspaceError(f"this graph's state has no `{key}: WorkspaceRef`; add it")
        given = input.update if isinstance(input, Command) else input
        given = given.get(key) if isinstance(given, Mapping) else getattr(given, key, None)
        without_key({key: given}, key)
        return Ref.parse(given)

    def _new_run(self, input: Any, conf: dict[str, Any]) -> Run:
        data = self.data
        saver = data.saver(conf.get(_private.CHECKPOINTER, self.checkpointer))
        thread, namespace, checkpoint = locate({"configurable": conf})
        reader = saver._checkpoints.reader()
        for head in ref.native.heads() if (ref := self._given_ref(input)) else ():
            reader.require_own(thread, head)

        named = conf.get("checkpoint_map", {}).get("") if namespace else checkpoint
        newest = reader.latest(thread, "")
        at = named or newest
        has_next, _, text = (at and reader.progress((thread, "", at))) or (False, False, None)
        last, has_input = Ref.parse(text), not (input is None or isinstance(input, Command))
        if last is None:
            return Run(data.fresh(conf, None))
        is_half_done = has_next and last.native.is_dirty() and not named
        if has_input and is_half_done and not data.native.is_published(last.native):
            raise WorkspaceError(
                f"the last run of thread {thread!r} did not finish, and new input would go on to "
                "publish half of its work. Resume it, drop that work with ws.reset(config), or "
                "keep it with graph.update_state(config, None, as_node=END)"
            )
        run = Run(data.continued(conf, last) if has_input else last.cleaned())
        # A rewind gets the data as it was.
        if at == newest:
            run.is_resumed = not has_input
            # A thread whose data is gone can still run the nodes that use none.
            with suppress(WorkspaceError):
                run.has_old_schema = data.native.has_old_schema(run.start.native)
        return run


def _with_run(config: Any, run: Run, claim: Claim | None = None) -> Any:
    config, ours = config or {}, {RUN_OPTION: run, **({CLAIM_OPTION: claim} if claim else {})}
    return {**config, "configurable": {**config.get("configurable", {}), **ours}}


def _leave(parent: Attempt, run: Run, error: BaseException | None) -> None:
    # A subgraph that is abandoned with its writes stays open, which fails the node.
    if not (isinstance(error, GeneratorExit) and run.has_written):
        parent.leave_subgraph(run, error is None or isinstance(error, ParentCommand))


class Compiler:
    def __init__(self, data: Data) -> None:
        self._data = data
        bases = WorkspaceGraph, CompiledStateGraph
        self._graph_class = type("CompiledStateGraph", bases, {"data": data})
        self._workflow_class = type("Pregel", bases[:1], {"data": data})

    def graph(self, original: G) -> G:
        if isinstance(original, WorkspaceGraph):
            return original
        key, graph = self._data.key, copy.copy(original)
        if not isinstance(original.channels.get(key, RefChannel()), RefChannel):
            raise WorkspaceError(
                f"the state's key {key!r} has another type; declare it as `{key}: WorkspaceRef`, "
                "or give the workspace another key"
            )
        graph.channels = {key: RefChannel(key=key), **original.channels}
        if _private.is_entrypoint(original):
            [(name, node)], is_cached = original.nodes.items(), original.cache_policy is not None
            bound = Entrypoint(node.bound, self._data, stays, is_cached=is_cached)
            graph.__class__, graph.nodes = self._workflow_class, {name: node.copy({"bound": bound})}
        else:
            graph.__class__ = self._graph_class
            graph.nodes = {name: self._node(name, node) for name, node in original.nodes.items()}
        return graph

    def _node(self, name: str, node: Any) -> Any:
        data, changes = self._data, {"writers": [*map(self._writer, node.writers)]}
        if name == START:
            return node.copy({**changes, "bound": Start(data.key)})
        inner, policy = self._runnable(node.bound), node.cache_policy
        bound = Caller(
            inner,
            data,
            lambda result: _private.leaves_graph(node, result),
            is_cached=policy is not None,
            runs_tools=_runs_tools(inner),
        )
        if policy is not None:
            # Or no two threads would ever share a hit.
            key_func = policy.key_func
            policy = replace(policy, key_func=lambda state: key_func(without_key(state, data.key)))
        return node.copy({**changes, "bound": bound, "cache_policy": policy})

    def _writer(self, writer: Any) -> Any:
        return _private.wrap_router(writer, lambda router: Node(router, self._data, stays))

    def _runnable(self, runnable: Any) -> Runnable[Any, Any]:
        def undone(inner: Any) -> Runnable[Any, Any]:
            return AllOrNothing(self._runnable(inner))

        match runnable:
            case CompiledStateGraph():
                return self.graph(runnable)
            case Pregel() if _private.is_entrypoint(runnable):
                return self.graph(runnable)
            case ToolNode():
                return in_order(runnable)
            case RunnableWithFallbacks():
                fallbacks = [*map(undone, runnable.fallbacks)]
                return runnable.model_copy(
                    update={"runnable": undone(runnable.runnable), "fallbacks": fallbacks}
                )
            case RunnableBindingBase():
                wrap = undone if isinstance(runnable, RunnableRetry) else self._runnable
                return runnable.model_copy(update={"bound": wrap(runnable.bound)})
            case RunnableSequence():
                return RunnableSequence(*map(self._runnable, runnable.steps), name=runnable.name)
            case Runnable():
                return runnable
        raise WorkspaceError(f"a {type(runnable).__name__} is no node")


def _runs_tools(runnable: object) -> bool:
    inner = (vars(runnable).get(name) for name in ("inner", "runnable", "bound"))
    return isinstance(runnable, ToolNode) or any(it and _runs_tools(it) for it in inner)
