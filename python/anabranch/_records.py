"""The tuples in which data crosses to and from the native module."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypedDict

from ._native import Stored

Key: TypeAlias = tuple[str, str, str]
"""Thread, namespace and id."""

WriteRecord: TypeAlias = tuple[str, str, int, str, Stored, str | None]
"""Task, path, index, channel, value, and the value again if it is a workspace's."""

NewItem: TypeAlias = tuple[
    Sequence[str], str, Stored | None, float | None, list[list[float]], tuple[int, int] | None
]
"""Namespace, key, value, seconds to live, vectors, and the times of an imported item."""

ItemRecord: TypeAlias = tuple[list[str], str, Stored, int, int, float | None, float | None, bool]
"""Namespace, key, value, creation, update, score, seconds to live, and whether to refresh it."""

RowsRecord: TypeAlias = tuple[list[str], list[tuple[Any, ...]], int, int | None]

GrantRecord: TypeAlias = tuple[
    str, str | None, str | None, list[str] | None, str | None, list[str] | None
]
"""Privilege, branch, table, columns, threads and namespace."""

StateRecord: TypeAlias = tuple[
    list[tuple[str, Stored]], Stored, str | None, Stored | None, str | None
]
"""Channels, metadata, status, interrupts, and the data in a workspace."""


class TranscriptRecord(NamedTuple):
    channel: str
    changed: bool
    id: str
    base: int
    head: int
    entries: list[tuple[int, str, Stored]]
    fork: tuple[str, int] | None


class NewCheckpoint(NamedTuple):
    key: Key
    parent: str | None
    enclosing: list[str]
    time: int
    step: int | None
    run: str | None
    has_next: bool
    head: Stored
    metadata: Stored
    channels: list[tuple[str, Stored | None, str | None]]
    transcripts: list[TranscriptRecord]
    data: str | None
    follows_newest: bool


class CheckpointRecord(TypedDict):
    key: Key
    parent: str | None
    time: int
    data_commit: str | None
    data: str | None
    head: Stored | None
    metadata: Stored
    channels: list[tuple[str, Stored]]
    writes: list[tuple[str, str, Stored]]
