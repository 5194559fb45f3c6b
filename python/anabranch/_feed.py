"""The change feed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from . import _native
from ._diff import SchemaChange
from ._errors import Error
from ._time import from_micros


@dataclass(frozen=True, slots=True)
class FeedEntry:
    """A changed row, as in a diff, or with `op` at `"schema"` a change of the schema."""

    commit: str
    time: datetime
    table: str
    op: Literal["insert", "update", "delete", "schema"]
    key: dict[str, Any] | None = None
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    schema: SchemaChange | None = None


def entries(feed: _native.Feed, follow: bool) -> Iterator[FeedEntry]:
    done = 0
    try:
        while batch := feed.fetch(follow):
            for commit, micros, row, schema in batch:
                if row is not None:
                    yield FeedEntry(commit, from_micros(micros), *row)
                elif schema is not None:
                    yield FeedEntry(
                        commit, from_micros(micros), schema.table, "schema", schema=schema
                    )
                done += 1
            done = 0
    except GeneratorExit:
        # If this fails, the next reader only gets those entries again.
        with suppress(Error):
            feed.acknowledge(done)
