"""Python's values as PostgreSQL's types and back, as psycopg converts them."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from ._errors import InvalidInput
from ._parameters import NO_PARAMETERS, adapt_parameters

Dumped: TypeAlias = tuple[int, object]
"""A type's OID, and a number, bytes or the text that PostgreSQL reads for that type."""
Loader: TypeAlias = Callable[[str], object]

UNKNOWN, BOOL, BYTEA, INT8, INT2, INT4, OID, JSON, FLOAT4, FLOAT8 = (
    0, 16, 17, 20, 21, 23, 26, 114, 700, 701,
)  # fmt: skip
DATE, TIME, TIMESTAMP, TIMESTAMPTZ, INTERVAL, NUMERIC, UUID_TYPE, JSONB = (
    1082, 1083, 1114, 1184, 1186, 1700, 2950, 3802,
)  # fmt: skip

_MAX_DIMENSIONS = 6
_NUMBERS = [INT2, INT4, INT8, NUMERIC]
"""Each holds all that those before it do."""

_INTERVAL = re.compile(
    r"(?:([-+]?\d+) years? ?)?(?:([-+]?\d+) mons? ?)?(?:([-+]?\d+) days? ?)?"
    r"(?:([-+]?)(\d+):(\d+):(\d+)(?:\.(\d+))?)?"
)
_ARRAY_PART = re.compile(r'[{}]|"(?:[^"\\]|\\.)*"|[^{},"]+', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def _load_interval(text: str) -> timedelta:
    parts = _INTERVAL.fullmatch(text)
    if parts is None:
        raise ValueError(text)
    years, months, days, sign, hours, minutes, seconds, fraction = parts.groups("0")
    clock = timedelta(
        hours=int(hours),
        minutes=int(minutes),
        seconds=int(seconds),
        microseconds=int(fraction.ljust(6, "0")),
    )
    whole_days = timedelta(365 * int(years) + 30 * int(months) + int(days))
    return whole_days - clock if sign == "-" else whole_days + clock


_TYPES: list[tuple[int, int, Loader]] = [
    # The OIDs of a type and of its array.
    (BOOL, 1000, "t".__eq__),
    (BYTEA, 1001, lambda text: bytes.fromhex(text[2:])),
    (INT2, 1005, int),
    (INT4, 1007, int),
    (INT8, 1016, int),
    (OID, 1028, int),
    (FLOAT4, 1021, float),
    (FLOAT8, 1022, float),
    (NUMERIC, 1231, Decimal),
    (DATE, 1182, date.fromisoformat),
    (TIME, 1183, time.fromisoformat),
    (TIMESTAMP, 1115, datetime.fromisoformat),
    (TIMESTAMPTZ, 1185, datetime.fromisoformat),
    (INTERVAL, 1187, _load_interval),
    (UUID_TYPE, 2951, UUID),
    (JSON, 199, json.loads),
    (JSONB, 3807, json.loads),
]
_ARRAYS_OF_TEXT = (1002, 1003, 1009, 1014, 1015, 2210, 2211)


def _array_loader(load: Loader) -> Loader:
    def load_array(text: str) -> object:
        lists: list[list[object]] = [[]]
        for part in _ARRAY_PART.findall(text, text.find("{")):
            if part == "{":
                lists.append([])
            elif part == "}":
                inner = lists.pop()
                lists[-1].append(inner)
            elif part == "NULL":
                lists[-1].append(None)
            else:
                lists[-1].append(load(_ESCAPE.sub(r"\1", part[1:-1]) if part[0] == '"' else part))
        return lists[0][0]

    return load_array


_ARRAY_OF = {oid: array for oid, array, _ in _TYPES}
_LOADERS = {
    **{oid: load for oid, _, load in _TYPES},
    **{array: _array_loader(load) for _, array, load in _TYPES},
    **dict.fromkeys(_ARRAYS_OF_TEXT, _array_loader(str)),
}


def load_rows(types: list[int], rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """A type that is not known here, such as an enum, stays text."""
    if not rows or _LOADERS.keys().isdisjoint(types):
        return rows
    columns = (
        [_load(load, it) if type(it) is str else it for it in column] if load else column
        for load, column in zip(map(_LOADERS.get, types), zip(*rows, strict=True), strict=True)
    )
    return list(zip(*columns, strict=True))


def _load(load: Loader, text: str) -> object:
    try:
        return load(text)
    except (ValueError, OverflowError, RecursionError):
        from ._postgres_errors import with_sqlstate

        message = f"Python has no value for {text[:60]!r}; cast it to text"
        raise with_sqlstate("SqlError", message, "22000") from None


def dump_parameters(parameters: object) -> list[tuple[str | None, int, object]] | None:
    """Each with its name, if it has one. `None` if the caller has given none at all."""
    if parameters is None or parameters is NO_PARAMETERS:
        return None
    given = adapt_parameters(parameters)
    if isinstance(given, dict):
        return [(name, *_dump(value)) for name, value in given.items()]
    return [(None, *_dump(value)) for value in given]


def _dump(value: Any) -> Dumped:
    match value:
        case Enum():
            return UNKNOWN, value.name
        case None | str():
            return UNKNOWN, value
        case bool():
            return BOOL, "t" if value else "f"
        case int():
            bits = (~value if value < 0 else value).bit_length()
            if bits > 63:
                return NUMERIC, str(Decimal(value))
            return INT2 if bits < 16 else INT4 if bits < 32 else INT8, value
        case float():
            return FLOAT8, value
        case Decimal():
            return NUMERIC, str(value)
        case bytes() | bytearray() | memoryview():
            return BYTEA, bytes(value)
        case datetime():
            return TIMESTAMP if value.utcoffset() is None else TIMESTAMPTZ, value.isoformat(" ")
        case date():
            return DATE, value.isoformat()
        case time() if value.tzinfo is None:
            return TIME, value.isoformat()
        case timedelta():
            return INTERVAL, f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
        case UUID():
            return UUID_TYPE, str(value)
        case list():
            return _dump_list(value)
        case dict():
            return JSONB, _json(value, json.dumps)
    wrappers = sys.modules.get("psycopg.types.json")
    if wrappers and isinstance(value, wrappers.Json | wrappers.Jsonb):
        oid = JSON if isinstance(value, wrappers.Json) else JSONB
        return oid, _json(value.obj, value.dumps or json.dumps)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return _dump(float(value) if value.dtype.kind == "f" else value.item())
    kind = "time with a zone" if isinstance(value, time) else type(value).__name__
    raise InvalidInput(f"PostgreSQL's dialect has no type for a {kind}")


def _json(value: object, dumps: Callable[[object], str | bytes]) -> str:
    try:
        text = dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"the parameter is not JSON: {error}") from None
    return text.decode() if isinstance(text, bytes) else text


def _dump_list(values: list[Any]) -> Dumped:
    types: set[int] = set()

    def items(values: list[Any], depth: int) -> Iterator[str]:
        if depth > _MAX_DIMENSIONS:
            raise InvalidInput(f"an array has at most {_MAX_DIMENSIONS} dimensions")
        for value in values:
            if value is None:
                yield "NULL"
            elif isinstance(value, list):
                yield "{" + ",".join(items(value, depth + 1)) + "}"
            else:
                oid, dumped = _dump(value)
                types.add(oid)
                text = "\\x" + dumped.hex() if isinstance(dumped, bytes) else str(dumped)
                yield '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    text = next(items([values], 0))
    if types and types.issubset(_NUMBERS):
        types = {max(types, key=_NUMBERS.index)}
    if len(types) > 1:
        raise InvalidInput("the items of a list must be of one type")
    return _ARRAY_OF.get(next(iter(types), UNKNOWN), UNKNOWN), text
