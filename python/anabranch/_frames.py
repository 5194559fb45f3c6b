"""A result as an Arrow table or a pandas frame."""

from collections.abc import Sequence
from typing import Any

from . import _native
from ._files import require_lake

_EXACT_IN_A_FLOAT = 2**53


def to_arrow(columns: list[str], rows: Sequence[Sequence[Any]]) -> Any:
    import pyarrow

    firsts = (
        next((row[at] for row in rows if row[at] is not None), 0) for at in range(len(columns))
    )
    if any(type(value) not in (int, float, str, bytes) for value in firsts):
        # A result in PostgreSQL's dialect, where each column has one type.
        return pyarrow.table([pyarrow.array(it) for it in zip(*rows, strict=True)], names=columns)
    require_lake()
    return pyarrow.ipc.open_stream(_native.arrow_stream(columns, rows)).read_all()


def to_pandas(columns: list[str], rows: Sequence[Sequence[Any]]) -> Any:
    import pandas

    def series(values: list[Any]) -> Any:
        kinds = {*map(type, values)}
        # Left to itself, pandas would make floats of them, and round a long id.
        if kinds == {int, type(None)}:
            return pandas.Series(values, dtype="Int64")
        if float in kinds and any(type(it) is int and abs(it) > _EXACT_IN_A_FLOAT for it in values):
            return pandas.Series(values, dtype=object)
        return pandas.Series(values)

    frame = pandas.DataFrame({at: series([row[at] for row in rows]) for at in range(len(columns))})
    return frame.set_axis(columns, axis="columns")
