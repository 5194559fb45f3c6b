"""How a tool's SQL travels to the store: as a mark in the metadata of the tool's result.

The mark holds the SQL, so dropping the messages frees it. A serialized mark is only its text. That
finds the SQL for as long as the original lives, and afterwards tells a save that SQL is missing.
"""

from __future__ import annotations

import copy
import itertools
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

from pydantic_ai.messages import ModelMessage, ToolReturn, ToolReturnPart

from .. import _native
from .._errors import WorkspaceError

_KEY = "anabranch_unsaved_sql"
_UI_MODULES = ("ag_ui.", "pydantic_ai.ui.")
_CALLS = itertools.count()


class Staged(NamedTuple):
    """What one tool call did to its conversation's data."""

    thread: str
    before: str | None
    after: _native.Ref


class Mark(str):
    staged: Staged
    order: int
    metadata: Any
    """The tool's own."""

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


LIVE: WeakValueDictionary[str, Mark] = WeakValueDictionary()


def marked(value: Any, staged: Staged) -> ToolReturn[Any]:
    result = copy.copy(value) if isinstance(value, ToolReturn) else ToolReturn(value)
    mark = Mark(uuid.uuid4().hex)
    mark.staged, mark.order, mark.metadata = staged, next(_CALLS), result.metadata
    LIVE[str(mark)] = mark
    # A UI adapter sends the events in the metadata, and those in the value only if there is none.
    own: Any = result.metadata or _ui_events(result.return_value) or {}
    if isinstance(own, dict):
        result.metadata = {**own, _KEY: mark}
    else:
        result.metadata = [*_items(own), {_KEY: mark}]
    return result


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _ui_events(value: Any) -> list[Any]:
    return [it for it in _items(value) if type(it).__module__.startswith(_UI_MODULES)]


def _marked_parts(message: ModelMessage) -> Iterable[tuple[ToolReturnPart, Mark]]:
    for part in message.parts:
        if not isinstance(part, ToolReturnPart):
            continue
        for item in _items(part.metadata):
            if not (isinstance(item, dict) and _KEY in item):
                continue
            if (mark := LIVE.get(str(item[_KEY]))) is None:
                raise WorkspaceError(
                    f"the SQL of tool call {part.tool_call_id!r} is gone, because its result was "
                    "serialized before it was saved; save a run's result in the process that ran it"
                )
            yield part, mark


def staged_in(message: ModelMessage) -> list[Staged]:
    """In the order in which the calls ran."""
    marks = sorted((mark for _, mark in _marked_parts(message)), key=lambda it: it.order)
    return [mark.staged for mark in marks]


def unmark(message: ModelMessage) -> None:
    """Gives its tool results their own metadata back."""
    for part, mark in list(_marked_parts(message)):
        rest = dict(part.metadata) if isinstance(part.metadata, dict) else {}
        rest.pop(_KEY, None)
        part.metadata = rest or mark.metadata


def unmarked(message: ModelMessage) -> ModelMessage:
    message = copy.copy(message)
    parts: Any = [copy.copy(part) for part in message.parts]
    message.parts = parts
    unmark(message)
    return message
