"""Import and export."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypedDict

from . import _native
from ._errors import InvalidInput

Format: TypeAlias = Literal["csv", "tsv", "jsonl", "parquet", "sqlite"]
Progress: TypeAlias = Callable[[int, int], object]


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


def require_lake() -> None:
    if not hasattr(_native, "import_from"):
        raise InvalidInput("this build has no import or export; install the default one")


def run_import(
    branch: _native.Branch,
    source: str | os.PathLike[str],
    tables: list[str],
    options: FileOptions,
    progress: Progress | None,
) -> ImportReport:
    require_lake()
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
    report = _native.import_from(branch, source, target, dialect, progress)
    for note in report.notes:
        warnings.warn(note, stacklevel=3)
    return report
