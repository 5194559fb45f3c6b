"""Looking inside objects that are not plain lists and dictionaries."""

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, Literal
from uuid import UUID

_IMMUTABLE = frozenset({date, datetime, time, timedelta, Decimal, UUID})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def _is_model(value: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(value, pydantic.BaseModel)


def copy_rule(value: Any) -> Literal["share", "model"] | None:
    """How the codec may keep a private copy of `value`, if it can."""
    if type(value) in _IMMUTABLE or isinstance(value, Enum):
        return "share"
    is_copied = _is_model(value) and _is_only_fields(type(value))  # type: ignore[arg-type]
    return "model" if is_copied else None


@lru_cache(maxsize=256)
def _is_only_fields(model: Any) -> bool:
    """Whether an instance has no slots but Pydantic's, and nothing notices when it is freed."""
    own = set(model.__mro__) - set(sys.modules["pydantic"].BaseModel.__mro__)
    has_slots = any(
        isinstance(member, MemberDescriptorType) for it in own for member in vars(it).values()
    )
    return not (has_slots or model.__pydantic_root_model__ or hasattr(model, "__del__"))


def _fields(value: Any) -> dict[str, Any]:
    """The attributes by which a serializer stores an object."""
    if _is_model(value):
        return value.__dict__ | (value.__pydantic_extra__ or {})  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__module__.startswith("langgraph."):
        names = getattr(value, "__slots__", ())
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {}


def children(value: object) -> list[object]:
    return list(value if isinstance(value, _COLLECTIONS) else _fields(value).values())


def map_scalars(value: Any, change: Callable[[str | int], object]) -> Any:
    """A copy of `value` in which `change` has replaced each string and integer."""
    if isinstance(value, bool | Enum):
        return value
    if isinstance(value, str | int):
        return change(value)
    if isinstance(value, dict):
        return {map_scalars(key, change): map_scalars(item, change) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        items = [map_scalars(item, change) for item in value]
        return getattr(value, "_make", type(value))(items)
    fields = {name: map_scalars(item, change) for name, item in _fields(value).items()}
    if not fields:
        return value
    if _is_model(value):
        return value.model_copy(update=fields)
    clone = copy.copy(value)
    for name, item in fields.items():
        object.__setattr__(clone, name, item)
    return clone
