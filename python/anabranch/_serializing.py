"""What the native codec needs of a serializer."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._objects import map_scalars

_EXACT_PREFIX = "exact:"
_MSGPACK_INTEGERS = range(-(2**63), 2**64)
# Python refuses to print an integer of more than 4,300 decimal digits.
_MAX_DECIMAL_BITS = 14_000


@dataclass(frozen=True, slots=True)
class Serializer:
    dumps: Callable[[Any], tuple[str, bytes]]
    loads_typed: Callable[[tuple[str, bytes]], Any]
    snapshot_class: Callable[[Any], Any]
    transcript_class: Callable[[str, int], Any]
    splits_dicts: bool
    """Whether the keys of a dictionary may be stored apart from it, and so unencrypted."""
    is_stock: bool = False
    """Whether `dumps` is LangGraph's own, whose bytes the codec can write by itself."""
    templated_classes: tuple[type, ...] = ()
    """Messages that `loads_typed` treats alike if only their scalars differ, `type` and `status`
    aside."""

    def dumps_exactly(self, value: Any) -> tuple[str, bytes]:
        """Serialize a value with lone surrogates or huge integers, which msgpack cannot hold.

        Each is replaced by a stand-in of its own type, so that a model still validates, and a
        table of `[stand-in, text to show, exact form]` is stored in front of the value.
        """
        table: dict[str | int, list[str | int]] = {}

        def stand_in(scalar: str | int) -> str | int:
            row = _table_row(scalar)
            return scalar if row is None else table.setdefault(row[0], row)[0]

        replaced = map_scalars(value, stand_in)
        kind, data = self.dumps([list(table.values()), replaced])
        return _EXACT_PREFIX + kind, data

    def loads(self, kind: str, data: bytes) -> Any:
        if not kind.startswith(_EXACT_PREFIX):
            return self.loads_typed((kind, data))
        table, value = self.loads_typed((kind.removeprefix(_EXACT_PREFIX), data))
        originals = {stand_in: _original(stand_in, exact) for stand_in, _, exact in table}
        return map_scalars(value, lambda scalar: originals.get(scalar, scalar))


def _table_row(scalar: str | int) -> list[str | int] | None:
    if isinstance(scalar, int):
        if _MSGPACK_INTEGERS.start <= scalar < _MSGPACK_INTEGERS.stop:
            return None
        exact = hex(scalar)
        shown = str(scalar) if scalar.bit_length() <= _MAX_DECIMAL_BITS else exact
        magnitude = 2**62 + _digest(exact) // 4
        return [magnitude if scalar > 0 else -magnitude, shown, exact]
    shown = scalar.encode(errors="backslashreplace").decode()
    if shown == scalar:
        return None
    exact = scalar.encode(errors="surrogatepass").hex()
    return [f"{_digest(exact):016x}", shown, exact]


def _original(stand_in: str | int, exact: str) -> str | int:
    if isinstance(stand_in, int):
        return int(exact, 16)
    return bytes.fromhex(exact).decode(errors="surrogatepass")


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
