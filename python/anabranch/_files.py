"""Import and export, Arrow and pandas."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict

from . import _native
from ._errors import InvalidInput

Format: TypeAlias = Literal["csv", "tsv", "jsonl", "parquet", "sqlite"]
Progress: TypeAlias = Callable[[int, int], object]

_EXACT_IN_A_FLOAT = 2**53


@dataclass(frozen=True, slots=True)
class ImportReport:
    tables: dict[str, int]
    """The number of rows that each got."""
    notes: list[str]
    """Whatever was skipped, or did not map exactly. Each is also a warning."""


class FileOptions(TypedDict, total=False):
    format: Format
    key: str | Iterable[str]
    types: Mapping[str, str]
    encoding: str
    delimiter: str
    decimal: Literal[".", ","]
    header: int
    raw: bool


def names(given: str | Iterable[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _require_lake() -> None:
    if not hasattr(_native, "import_from"):
        raise InvalidInput("this build has no import or export; install the default one")


def run_import(
    branch: _native.Branch,
    source: str | os.PathLike[str],
    tables: list[str],
    options: FileOptions,
    progress: Progress | None,
) -> ImportReport:
    _require_lake()
    if unknown := options.keys() - FileOptions.__optional_keys__:
        raise TypeError(f"{min(unknown)!r} is not an option of an import")
    for mark in (options.get("delimiter"), options.get("decimal")):
        if mark is not None and len(mark) != 1:
            raise InvalidInput(f"a delimiter or a decimal mark is one character, not {mark!r}")
    if (header := options.get("header")) is not None and header < 0:
        raise InvalidInput("header is the number of a line, or 0 if there is none")
    target = (
        tables,
        options.get("format"),
        names(options.get("key")),
        dict(options.get("types") or {}),
    )
    dialect = (
        options.get("encoding"),
        options.get("delimiter"),
        options.get("decimal"),
        header,
        bool(options.get("raw")),
    )
    counts, notes = _native.import_from(branch, source, target, dialect, progress)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return ImportReport(dict(counts), notes)


def run_export(
    snapshot: _native.Snapshot,
    path: str | os.PathLike[str],
    what: tuple[str | None, str | None, Format | None],
    raw: bool,
) -> int | None:
    _require_lake()
    return _native.export(snapshot, path, what, raw)


def to_arrow(columns: list[str], rows: Sequence[Sequence[Any]]) -> Any:
    import pyarrow

    _require_lake()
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
