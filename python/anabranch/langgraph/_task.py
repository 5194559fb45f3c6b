"""What LangGraph's private config says about the task that is running."""

from __future__ import annotations

import asyncio
import concurrent.futures
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import WorkspaceError
from . import _private
from ._claims import CLAIM_OPTION
from ._refs import Ref, RefChannel, union
from ._saver import AnabranchSaver

COPY_OF = "anabranch_copy_of"
"""In the metadata of a checkpoint from `redo`, `resolve` or `reset`: the one that it copies."""

_DURABLE_WAIT_SECONDS = 60


class Task:
    __slots__ = ("conf", "config")

    def __init__(self, config: Any) -> None:
        self.config = config
        self.conf: dict[str, Any] = config["configurable"]

    @property
    def id(self) -> str:
        return str(self.conf.get(_private.TASK_ID))

    @property
    def thread(self) -> str:
        return str(self.conf.get("thread_id"))

    @property
    def node(self) -> str:
        return str(self.config.get("metadata", {}).get("langgraph_node", "update_state"))

    @property
    def origin(self) -> tuple[str, str | None, str]:
        """Its thread, checkpoint and node."""
        path = self.path()
        return self.thread, path[-1][1] if path else None, self.node

    @property
    def is_nested(self) -> bool:
        return len(self.path()) > 1

    def ref(self, key: str) -> Ref | None:
        """The data as of this step, or as this task has already left it."""
        channels, writes = _private.channels_and_writes(self.conf)
        channel = channels.get(key)
        if not isinstance(channel, RefChannel):
            raise WorkspaceError(f"this graph's state has no `{key}: WorkspaceRef`; add it")
        for name, _ in writes:
            if name == key:
                return union(value for name, value in writes if name == key) or channel.ref
        return channel.ref

    def path(self) -> list[tuple[str, str, str]]:
        """The namespace, checkpoint and task in each enclosing graph, outermost first."""
        own: str = self.conf.get("checkpoint_ns", "")
        levels = sorted(self.conf.get("checkpoint_map", {}).items(), key=lambda it: len(it[0]))
        path: list[tuple[str, str, str]] = []
        for namespace, checkpoint in levels:
            # The caller of a `@task` has a level too, with the checkpoint of its graph.
            is_graph = not path or checkpoint != path[-1][1]
            if is_graph and (not namespace or own.startswith(namespace + "|")):
                path.append(
                    (namespace, checkpoint, own[len(namespace) :].lstrip("|").split("|")[0])
                )
        return path

    def position(self, caller: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """The step and the task in each graph, by names that a copy of the step shares."""
        *outer, (namespace, checkpoint, _) = self.path() or [("", "", "")]
        metadata = self.config.get("metadata", {})
        task = f"{self.node} {metadata.get('langgraph_path', ())[1:2]}"
        if caller:
            call = re.sub(r":[^|]*", "", namespace)
            return [*caller, (f"{call} {metadata.get('langgraph_step')}", task)]
        step = _private.step_metadata(self.conf).get(COPY_OF, checkpoint)
        return [*(level[1:] for level in outer), (step, task)]

    def pauses_until_durable(self, saver: AnabranchSaver) -> Iterator[float]:
        """Seconds to sleep, for as long as a checkpoint that it runs under is not stored."""
        if self.conf.get(_private.DURABILITY) == "exit":
            raise WorkspaceError(
                'under durability="exit" a crash would run this node again and publish twice; '
                "publish after the run with ws.publish(snapshot), or use another durability"
            )
        deadline, pause = time.monotonic() + _DURABLE_WAIT_SECONDS, 0.0001
        for namespace, checkpoint, _ in self.path():
            while not saver._checkpoints.reader().progress((self.thread, namespace, checkpoint)):
                if error := _private.save_error(self.conf):
                    raise error
                if time.monotonic() > deadline:
                    raise WorkspaceError(
                        f"checkpoint {checkpoint} was not saved in {_DURABLE_WAIT_SECONDS} "
                        "seconds, so nothing was published"
                    )
                yield pause
                pause = min(pause * 1.5, 0.02)

    def confirm_claim(self) -> None:
        """Raises `Busy` if its run has lost the thread to another."""
        claim = self.conf.get(CLAIM_OPTION)
        if claim and claim.thread == self.thread:
            claim.confirm(self.path()[0][1])

    def may_have_run(self) -> bool:
        """False in a first attempt."""
        return bool(self.conf.get(_private.RESUMING)) and _private.CHECKPOINTER in self.conf

    def is_replay(self, saver: AnabranchSaver) -> bool:
        """Whether its step was completed before. Resuming an old checkpoint reuses task ids."""
        reader = saver._checkpoints.reader()
        found = (reader.progress((self.thread, name, at)) for name, at, _ in self.path())
        return any(progress and progress[1] for progress in found)

    def wait_for_earlier_calls(self) -> None:
        concurrent.futures.wait(_private.earlier_futures(self.conf))

    async def await_earlier_calls(self) -> None:
        if futures := _private.earlier_futures(self.conf):
            await asyncio.wait(futures)

    def refs_of_other_calls(self, key: str) -> list[Ref]:
        """What the finished tasks of this node in this step have written."""
        writes = _private.sibling_writes(self.conf)
        return [ref for name, value in writes if name == key and (ref := Ref.parse(value))]
