"""The serializer of threads without a framework: msgpack, and a fixed list of other types.

It uses the layout of LangGraph, and so can read its threads too. It never imports a class by
name: an object of any other class comes back as the data that it was stored as.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from ._errors import InvalidInput
from ._native import pack, unpack
from ._serializing import Serializer

_LAST_OBJECT_EXTENSION = 5

# For each class, how to turn it into data and back.
_CLASSES: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    bytearray: (bytes, bytearray),
    Decimal: (str, Decimal),
    UUID: (lambda value: value.hex, UUID),
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda n: timedelta(*n)),
}
_BY_NAME = {(cls.__module__, cls.__name__): rebuild for cls, (_, rebuild) in _CLASSES.items()}


def to_extension(value: object) -> list[object]:
    for cls, (to_data, _) in _CLASSES.items():
        if isinstance(value, cls):
            return [cls.__module__, cls.__name__, to_data(value)]
    raise InvalidInput(
        f"a value of type {type(value).__name__} cannot be stored; "
        "convert it to dictionaries, lists, text and numbers"
    )


def from_extension(code: int, fields: Any) -> Any:
    if code > _LAST_OBJECT_EXTENSION:
        return fields
    module, name, data, *method = fields
    rebuild = _BY_NAME.get((module, name)) if code == 0 or method == ["fromisoformat"] else None
    return data if rebuild is None else rebuild(data)


def _loads(typed: tuple[str, bytes]) -> Any:
    match typed:
        case "msgpack", data:
            return unpack(data)
        case "null", _:
            return None
        case "bytes" | "bytearray", data:
            return data
    raise InvalidInput(
        f"this thread holds a value in the format {typed[0]!r}; "
        "read it with the saver and serializer that wrote it"
    )


PLAIN = Serializer(
    dumps=lambda value: ("msgpack", pack(value)),
    loads_typed=_loads,
    snapshot_class=lambda value: value,
    transcript_class=lambda transcript_id, head: {"transcript_id": transcript_id, "head": head},
    splits_dicts=True,
)
