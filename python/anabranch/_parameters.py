"""SQL parameters that are not already of a type that SQLite has."""

import sqlite3
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from ._errors import InvalidInput

Parameters: TypeAlias = Sequence[Any] | Mapping[str, Any]


class _NoParameters(tuple[()]):
    __slots__ = ()


NO_PARAMETERS: Parameters = _NoParameters()
"""In PostgreSQL's dialect, `%%` stands for `%` only if parameters are given, even if empty."""

_SQL_TYPES = (str, int, float, bytes, type(None))


def adapt_parameters(parameters: object) -> tuple[object, ...] | dict[str, object]:
    if parameters is None:
        return ()
    if isinstance(parameters, Mapping):
        return dict(parameters)
    if isinstance(parameters, Iterable) and not isinstance(parameters, str | bytes | Set):
        return tuple(parameters)
    kind = type(parameters).__name__
    raise InvalidInput(
        f"parameters are a sequence or a mapping, not {kind}; write (value,) for one"
    )


def adapt_value(value: object) -> object:
    adapter = sqlite3.adapters.get((type(value), sqlite3.PrepareProtocol))
    # The module's own adapters are deprecated, and give the same text as below.
    if adapter and getattr(adapter, "__module__", None) != "sqlite3.dbapi2":
        value = adapter(value)
    if isinstance(value, _SQL_TYPES):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime):
        # With a space, as SQLite's own date functions and `sqlite3` write it. In UTC, because
        # the text is what is compared.
        return (value if value.utcoffset() is None else value.astimezone(UTC)).isoformat(" ")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biuf":
        return float(value) if value.dtype.kind == "f" else int(value)
    kind = type(value).__name__
    raise InvalidInput(f"SQL has no type for a {kind}; pass text, a number, bytes or None")
