"""Commits."""

from dataclasses import dataclass
from datetime import datetime

from ._errors import InvalidInput

_MAX_LIMIT = 2**32 - 1


@dataclass(frozen=True, slots=True)
class Commit:
    """One transaction in a branch's history."""

    id: str
    parents: list[str]
    time: datetime
    actor: str
    message: str | None
    branch: str
    """The branch that it was made on."""
    thread_id: str | None
    checkpoint_id: str | None
    node: str | None
    reads: dict[str, list[str]]
    """The tables that its transaction read, each with the columns."""
    writes: list[str]

    def __hash__(self) -> int:
        return hash(self.id)


@dataclass(frozen=True, slots=True)
class Blame:
    """The commit that last wrote some cells of a row."""

    commit: Commit
    columns: list[str]
    merge: str | None
    """The merge that brought it to the branch, if it was made elsewhere."""
    exact: bool
    """False if the history before it has expired, so that the writer is it or an earlier one."""


def checked_limit(limit: int | None) -> int | None:
    if limit is not None and limit < 0:
        raise InvalidInput(f"limit cannot be {limit}; use None for no limit")
    return None if limit is None else min(limit, _MAX_LIMIT)
