"""Times and durations, as the native module takes and gives them."""

from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from ._errors import InvalidInput
from ._native import parse_duration

Duration: TypeAlias = str | float | timedelta
"""Text such as `"90s"`, `"12h"` or `"7d"`, a number of seconds, or a `timedelta`."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LAST_MICROS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND


def to_micros(time: datetime) -> int:
    """A time without a zone is local time, as everywhere in Python."""
    return ((time if time.tzinfo else time.astimezone()) - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + min(micros, _LAST_MICROS) * _MICROSECOND


def to_seconds(duration: Duration) -> float:
    if isinstance(duration, str):
        return parse_duration(duration)
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, int | float) and not isinstance(duration, bool):
        return duration
    raise InvalidInput(f"{duration!r} is not a duration; give text such as '12h', or seconds")
