"""Every private name of LangGraph that we rely on. The tests fail when one of them changes.

A missing one does not stop the import. A workspace needs them all. The saver needs the classes of
values only for the channels that use them, and the store needs none.
"""

import asyncio
import copy
import inspect
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.base import id as ids
from langgraph.constants import START
from langgraph.errors import ParentCommand
from langgraph.types import Command

from ._versions import find, missing, refuse

_VALUES = "langgraph.checkpoint.serde.types"

if TYPE_CHECKING:
    from langgraph._internal._config import ensure_config
    from langgraph._internal._future import chain_future
    from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
    from langgraph.checkpoint.serde.types import _Transcript as Transcript
    from langgraph.checkpoint.serde.types import _TranscriptEntry as TranscriptEntry
    from langgraph.checkpoint.serde.types import _TranscriptRef as TranscriptRef
    from langgraph.checkpoint.serde.types import _TranscriptWrite as TranscriptWrite
    from langgraph.pregel._loop import AsyncPregelLoop, PregelLoop
    from langgraph.pregel._write import ChannelWrite
else:
    ensure_config = find("langgraph._internal._config", "ensure_config")
    chain_future = find("langgraph._internal._future", "chain_future")
    DeltaSnapshot = find(_VALUES, "_DeltaSnapshot")
    Transcript = find(_VALUES, "_Transcript")
    TranscriptEntry = find(_VALUES, "_TranscriptEntry")
    TranscriptRef = find(_VALUES, "_TranscriptRef")
    TranscriptWrite = find(_VALUES, "_TranscriptWrite")
    AsyncPregelLoop = find("langgraph.pregel._loop", "AsyncPregelLoop")
    PregelLoop = find("langgraph.pregel._loop", "PregelLoop")
    ChannelWrite = find("langgraph.pregel._write", "ChannelWrite")

for _method in ("_func", "_afunc", "_run_one", "_arun_one"):
    find("langgraph.prebuilt", f"ToolNode.{_method}")

find("langgraph.pregel._loop", "PregelLoop._reapplies_pending_writes")

_MISSING_VALUES = [name for name in missing if name.startswith(_VALUES)]

__all__ = [
    "CHECKPOINT_FORMAT",
    "DeltaSnapshot",
    "Transcript",
    "TranscriptEntry",
    "TranscriptRef",
    "TranscriptWrite",
    "chain_future",
    "ensure_config",
    "has_next",
    "has_own_hook",
    "is_edge",
    "is_join",
    "keep_ids_after",
    "require_known_classes",
]

CHECKPOINT_FORMAT = 4
NOTE = "__no_writes__"
"""A write to this channel is stored with a task's others, and changes no state."""
_PREVIOUS = "__previous__"
_RETURN = "__return__"
TASKS = "__pregel_tasks"

_MOST_SAVER_FRAMES = 8
"""Subclasses and wrappers may be between a run and the saver."""

_HAS_LAST_ID = hasattr(ids, "_last_v6_timestamp")
_TICKS_BEFORE_1970 = 0x01B21DD213814000
_MOST_SECONDS_AHEAD = 1000 * 365 * 86400
"""An id from further ahead could make the ids of every thread in this process wrap around."""

# Keys of a task's `configurable`.
CHECKPOINTER = "__pregel_checkpointer"
DURABILITY = "__pregel_durability"
RESUMING = "__pregel_resuming"
SEND = "__pregel_send"
TASK_ID = "__pregel_task_id"
_CALL = "__pregel_call"
_READ = "__pregel_read"
_SCRATCHPAD = "__pregel_scratchpad"


def require_all() -> None:
    if missing:
        refuse(missing)


def require_known_classes(values: Iterable[object]) -> None:
    """A value of a class that LangGraph has renamed would be saved as if it were plain data."""
    if _MISSING_VALUES and any(map(_is_unknown, values)):
        refuse(_MISSING_VALUES)


def _is_unknown(value: object) -> bool:
    is_known = isinstance(value, DeltaSnapshot | TranscriptRef | TranscriptWrite)
    return type(value).__module__.startswith("langgraph.checkpoint.") and not is_known


def keep_ids_after(micros: int) -> None:
    """Have LangGraph's next checkpoint ids sort after this time, even if the clock is behind it.

    It already keeps them after the last one that this process made.
    """
    if _HAS_LAST_ID and micros / 1e6 < time.time() + _MOST_SECONDS_AHEAD:
        ticks = (micros + 1) * 10 + _TICKS_BEFORE_1970
        # No call in between, so that no other thread can run.
        if (ids._last_v6_timestamp or 0) < ticks:
            ids._last_v6_timestamp = ticks  # type: ignore[assignment]


def has_own_hook(serde: Any) -> bool:
    """Whether a `JsonPlusSerializer` was given another way to decode objects."""
    return bool(getattr(serde, "_custom_unpack_ext_hook", True))


def is_edge(channel: str) -> bool:
    return channel.startswith("branch:to:")


def is_join(channel: str) -> bool:
    return channel.startswith("join:")


def has_next(values: Mapping[str, Any]) -> bool:
    """Whether these channel values will trigger a node, judged without the graph."""
    return any(
        is_edge(channel)
        or channel == "__start__"
        or (channel == TASKS and bool(value))
        or (is_join(channel) and _all_arrived(channel, value))
        for channel, value in values.items()
    )


def _all_arrived(channel: str, arrived: Any) -> bool:
    # The channel is `join:a+b:c`. Before a deferred node it holds a pair that starts with the set.
    if isinstance(arrived, tuple | list) and len(arrived) == 2 and isinstance(arrived[1], bool):
        arrived = arrived[0]
    sources = channel.split(":")[1].split("+")
    return isinstance(arrived, set) and arrived.issuperset(sources)


def channels_and_writes(
    conf: Mapping[str, Any],
) -> tuple[Mapping[str, Any], Iterable[tuple[str, Any]]]:
    """The channels of the task's graph as of the start of its step, and the task's own writes."""
    read = conf.get(_READ)
    return (read.args[1], read.args[3].writes) if read else ({}, ())


def replace_write(conf: Mapping[str, Any], channel: str, value: object) -> None:
    """Write to a channel, in place of what the task has written to it so far."""
    writes: Any = channels_and_writes(conf)[1]
    for earlier in [write for write in writes if write[0] == channel]:
        writes.remove(earlier)
    conf[SEND]([(channel, value)])


def _call_options(conf: Mapping[str, Any]) -> Any:
    """What LangGraph has bound to the function by which a task calls a `@task`."""
    call = conf[_CALL]
    while not hasattr(call, "keywords"):
        # A node with a timeout has a guard around it.
        is_ours = type(call) is _Intercepted
        call = call.submit if is_ours else inspect.getclosurevars(call).nonlocals["call"]
    return call.keywords


def _loop(conf: Mapping[str, Any]) -> Any:
    return _call_options(conf)["schedule_task"].__self__


def task_and_callers(conf: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Its own `configurable`, and then that of each task whose subgraph it is in."""
    while _CALL in conf:
        yield conf
        conf = _loop(conf).config["configurable"]


def loading_loop() -> Any:
    """For a saver's `get_tuple`: its caller, if that is a run which starts.

    LangGraph tells neither a saver nor an agent's middleware when a run starts or ends.
    """
    frame: Any = sys._getframe(1)
    for _ in range(_MOST_SAVER_FRAMES):
        if (frame := frame.f_back) is None:
            break
        if frame.f_code.co_name in ("__enter__", "__aenter__"):
            loop = frame.f_locals.get("self")
            if isinstance(loop, PregelLoop):
                return loop
    return None


def starts_at_newest(loop: Any) -> bool:
    """Whether it is the outermost graph's, and its caller has named no checkpoint."""
    return not (loop.is_nested or loop._addressed)


def free_at_end(loop: Any) -> None:
    """Have a loading loop freed as soon as its run is over, and the run's messages with it.

    It refers to itself through two attributes that only saving uses. So it would hold the messages
    until Python's collector came, and none could be handed out again.
    """
    # What is added to the stack after its executor would run before the last save.
    if hasattr(loop, "stack") and not hasattr(loop, "submit"):
        loop.stack.callback(_drop_own_references, loop)


def _drop_own_references(loop: Any) -> None:
    # Not set to `None`, which LangGraph would take to mean that it has no saver.
    for name in ("_checkpointer_put_after_previous", "_put_checkpoint_fut"):
        vars(loop).pop(name, None)


def at_end(loop: Any, end: Callable[[], None], aend: Callable[[], Awaitable[None]]) -> None:
    """Call one of them once a loading loop has stored its last write, or has failed to start."""
    if isinstance(loop, AsyncPregelLoop):
        loop.stack.push_async_callback(aend)
    else:
        loop.stack.callback(end)
    report = loop.manager.on_chain_error

    def on_chain_error(*args: Any, **kwargs: Any) -> Any:
        end()
        return report(*args, **kwargs)

    loop.manager.on_chain_error = on_chain_error


def has_asked(loop: Any) -> bool:
    """Whether a task of this run has called `interrupt`, so that this step is its last."""
    writes = loop.checkpoint_pending_writes.copy()
    return any(it[1] == "__interrupt__" and it[0] in loop._written_task_ids for it in writes)


def save_error(conf: Mapping[str, Any]) -> BaseException | None:
    """Why the task's graph, or one around it, has stopped saving checkpoints."""
    if _CALL not in conf:
        return None
    loop = _loop(conf)
    return loop._put_checkpoint_error or save_error(loop.config["configurable"])


def step_metadata(conf: Mapping[str, Any]) -> Mapping[str, Any]:
    """That of the checkpoint which the task runs from."""
    return _loop(conf).checkpoint_metadata if _CALL in conf else {}


def is_resumed(conf: Mapping[str, Any]) -> bool:
    """Whether the run goes on from its thread's newest checkpoint, without new input."""
    loop = _loop(conf)
    has_no_input = loop.input is None or isinstance(loop.input, Command)
    return has_no_input and not loop._addressed_checkpoint_superseded


def answers_waiting(conf: Mapping[str, Any]) -> int:
    """At the start of a task: how many of its calls of `interrupt` will return an answer."""
    if not conf.get(RESUMING) or _CALL not in conf:
        return 0
    scratchpad, writes = conf[_SCRATCHPAD], _loop(conf).checkpoint_pending_writes
    has_asked = any(write[:2] == (conf[TASK_ID], "__interrupt__") for write in writes.copy())
    return len(scratchpad.resume) + (has_asked and scratchpad.get_null_resume(False) is not None)


def answers_taken(conf: Mapping[str, Any]) -> int:
    return sum(channel == "__resume__" for channel, _ in [*channels_and_writes(conf)[1]])


def is_older_than_input(conf: Mapping[str, Any], channel: str) -> bool:
    """Whether nothing has written to a channel since the thread's last input."""
    versions = _loop(conf).checkpoint["channel_versions"]
    seen = _loop(conf).checkpoint["versions_seen"].get(START, {})
    return bool(channel in versions and START in seen and versions[channel] < seen[START])


def _siblings(conf: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """The other tasks of this node in this step: those before this one, and those after."""
    tasks = _loop(conf).tasks.copy()
    own = tasks[conf[TASK_ID]]
    same = [task for task in tasks.values() if task.name == own.name]
    position = [task.id for task in same].index(own.id)
    return same[:position], same[position + 1 :]


def earlier_futures(conf: Mapping[str, Any]) -> list[Any]:
    earlier = {task.id for task in _siblings(conf)[0]}
    running = [*_call_options(conf)["futures"]().items()]
    return [future for future, task in running if task is not None and task.id in earlier]


def sibling_writes(conf: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [write for tasks in _siblings(conf) for task in tasks for write in task.writes.copy()]


def is_on_its_event_loop(conf: Mapping[str, Any]) -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return isinstance(_loop(conf), AsyncPregelLoop)


def is_entrypoint(graph: object) -> bool:
    return _PREVIOUS in getattr(graph, "channels", ()) and not hasattr(graph, "builder")


def entrypoint_of(loop: Any) -> str | None:
    """The name of the entrypoint that it runs, if it runs one."""
    return next(iter(loop.nodes)) if _PREVIOUS in loop.specs else None


class _Intercepted:
    __slots__ = ("caller", "handler", "submit")

    def __init__(self, handler: Callable[..., Any], submit: Any, caller: str) -> None:
        self.handler, self.submit, self.caller = handler, submit, caller

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.handler(self.submit, self.caller, *args, **options)


def intercept_calls(conf: dict[str, Any], handler: Callable[..., Any]) -> None:
    """Give a task's calls of `@task`s to `handler`, after LangGraph's function and its own id."""
    submit = conf.get(_CALL)
    if submit is not None and type(submit) is not _Intercepted:
        conf[_CALL] = _Intercepted(handler, submit, conf[TASK_ID])


def scheduler(conf: Mapping[str, Any], index: int, prepare: Callable[[Any], Any]) -> Any:
    """A `schedule_task` for one call, which has this index. The task that it makes inherits it."""
    loop, caller = _loop(conf), conf[TASK_ID]

    def schedule(task: Any, number: int, call: Any) -> Any:
        if task.id != caller:
            return loop.accept_push(task, number, call)
        return prepare(loop.accept_push(task, index, call))

    async def aschedule(task: Any, number: int, call: Any) -> Any:
        if task.id != caller:
            return await loop.aaccept_push(task, number, call)
        return prepare(await loop.aaccept_push(task, index, call))

    chosen: Any = aschedule if isinstance(loop, AsyncPregelLoop) else schedule
    chosen.__self__ = loop
    return chosen


def wrap_task(task: Any, wrap: Callable[[Any, Any], Any]) -> Any:
    """A copy that runs one step, made of those that call its function and write its result."""
    steps = copy.copy(task.proc)
    steps.steps = [wrap(*steps.steps)]
    return replace(task, proc=steps)


def resume_task(task: Any, earlier: Any) -> None:
    """In a retry of its caller, have a task go on as it would in a resumed run."""
    task.config["configurable"][RESUMING] = True
    if earlier and not task.writes and any(it[0] == _RETURN for it in earlier.writes):
        task.writes.extend(earlier.writes)


def resume_subgraphs(conf: dict[str, Any]) -> None:
    """Likewise for a retry's subgraphs, which LangGraph would give new namespaces."""
    conf[_SCRATCHPAD] = replace(conf[_SCRATCHPAD], subgraph_counter=count().__next__)


def note_of(task: Any) -> object:
    return next((value for channel, value in task.writes if channel == NOTE), None)


def notes(conf: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Those of the task's step, each with the id that it is stored under."""
    return [(it[0], it[2]) for it in _loop(conf).checkpoint_pending_writes.copy() if it[1] == NOTE]


def put_note(conf: Mapping[str, Any], owner: str, value: object) -> None:
    """Have it stored as a task's writes are, under an id that no task has."""
    loop = _loop(conf)
    if isinstance(loop, AsyncPregelLoop) and not is_on_its_event_loop(conf):
        loop.submit.__self__.loop.call_soon_threadsafe(loop.put_writes, owner, [(NOTE, value)])  # type: ignore[attr-defined]
    else:
        loop.put_writes(owner, [(NOTE, value)])


def reuses_results(conf: Mapping[str, Any]) -> bool:
    """Whether the tasks that have finished in this step are spared another run."""
    return bool(_loop(conf)._reapplies_pending_writes)


def is_rewound(conf: Mapping[str, Any]) -> bool:
    """Whether they run again, at a checkpoint from which a later run may still resume."""
    return not (reuses_results(conf) or _loop(conf)._addressed_checkpoint_superseded)


def saves_as_it_goes(conf: Mapping[str, Any]) -> bool:
    loop = _loop(conf)
    return loop.checkpointer is not None and loop.durability != "exit"


def leaves_graph(node: Any, result: object) -> bool:
    """Whether a node's result goes to a parent graph. Raises what writing it would raise."""
    try:
        for entry in node.writers[0].writes:
            entry.mapper(result)
    except ParentCommand:
        return True
    return False


def wrap_router(writer: Any, wrap: Callable[[Any], Any]) -> Any:
    """Wrap one of a node's writers, if it is a router."""
    if isinstance(writer, ChannelWrite):
        return writer
    return ChannelWrite.register_writer(wrap(writer), writer._is_channel_writer)


def tool_node_methods(node: Any) -> tuple[Any, Any, Any, Any]:
    """Those that run all calls and one call, sync and async."""
    return node._func, node._afunc, node._run_one, node._arun_one


def set_tool_node_methods(node: Any, *methods: Any) -> None:
    node.func, node.afunc, node._run_one, node._arun_one = methods
