"""Sync jobs."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from . import _native
from ._time import Duration


@dataclass(frozen=True, slots=True)
class UnityCatalog:
    """Whoever runs the job logs in with `UNITY_CATALOG_TOKEN`, or with Databricks' settings."""

    url: str
    schema: str | None = None
    """`catalog.schema`, where the tables that a job writes are registered."""
    principals: Mapping[str, str] = field(default_factory=dict)
    """By role, who may read there what the role may read here."""


@dataclass(frozen=True, slots=True)
class SyncReport:
    name: str
    position: str
    """The commit, or the source's version, that has been synced."""
    rows: int
    notes: list[str] = field(default_factory=list, hash=False)
    """Whatever was left out of a table from PostgreSQL, or did not map exactly."""


class SyncOptions(TypedDict, total=False):
    name: str
    mode: Literal["snapshot", "triggered", "continuous"]
    every: Duration
    catalog: UnityCatalog
    rebuild: bool
    follow: bool


def define(
    db: _native.Database,
    branch: _native.Branch,
    what: tuple[str, str | None, list[str] | None, bool | None],
    options: SyncOptions,
) -> SyncReport:
    if unknown := options.keys() - SyncOptions.__optional_keys__:
        raise TypeError(f"{min(unknown)!r} is not an option of a sync")
    follow, catalog = options.get("follow"), options.get("catalog")
    mode = options.get("mode") or ("continuous" if follow else "triggered")
    schedule = (options.get("name"), mode, options.get("every"))
    listing = None if catalog is None else (catalog.url, catalog.schema, dict(catalog.principals))
    rebuild = bool(options.get("rebuild"))
    report = _native.Syncs.define(branch, what, schedule, listing, rebuild)
    for note in report.notes:
        warnings.warn(note, stacklevel=3)
    if follow:
        _native.Syncs(db).follow(report.name)
    return report
