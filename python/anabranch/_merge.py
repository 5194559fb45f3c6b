"""What a merge is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypedDict

from . import _native
from ._diff import Counts, table_names
from ._errors import Error, InvalidInput

if TYPE_CHECKING:
    from ._branch import Snapshot


@dataclass(frozen=True, slots=True)
class Conflict:
    """`base`, `source` and `target` are cells, or whole rows (`None` where there is none).

    In a `stale` conflict, `base` is what the statement gave and `target` what it would give now.
    """

    table: str
    key: dict[str, Any] | None
    column: str | None
    kind: str
    base: Any
    source: Any
    target: Any
    fork: str
    other: dict[str, Any] | None
    """The key of the second row, where two rows clash."""
    hint: str
    brief: str
    """One line for whoever did the work, such as a model."""
    sql: str | None
    """The statement that is stale."""
    parameters: list[Any]
    thread_id: str | None
    """With the next two, the step that ran the statement."""
    checkpoint_id: str | None
    node: str | None


@dataclass(frozen=True, slots=True)
class MergeResult:
    commit: str | None
    """The merge's commit. `None` after a dry run, or if the merge needed none."""
    counts: dict[str, Counts]
    """How the target's rows changed, by table."""
    conflicts: list[Conflict]
    """What would stop the merge. Only a dry run returns any."""
    resolved: list[Conflict]
    """What `on_conflict` decided."""
    skipped: dict[str, Error]
    """The forks that `on_error="skip"` left out, each with the reason."""
    threads: int
    """How many threads were copied or deleted."""
    note: str | None
    """Why nothing changed, where that could surprise: the commit had been reverted already."""
    effects: list[str]
    """After `revert_thread`, the keys of the effects that the thread has made."""


OnConflict: TypeAlias = Literal["fail", "replay", "source", "target"] | Callable[[Conflict], Any]
Stale: TypeAlias = Literal["fail", "ignore"]
MergeRule: TypeAlias = Literal["sum", "max", "min", "source", "target", "same"]


class MergeOptions(TypedDict, total=False):
    message: str | None
    dry_run: bool
    """Report what would happen, conflicts included, and change nothing."""
    tables: Iterable[str] | None
    """Merge only these. A later merge brings the rest."""
    agent: bool | None
    """Whether to merge threads. By default yes, unless `tables` is given."""
    on_conflict: OnConflict | None
    """A side, the replayed value, or a function that returns the value to keep."""
    stale: Stale | None
    """Whether to stop if one of the source's statements would now have another outcome."""
    check: Callable[[Snapshot], object] | None
    """Reads the merged data before the commit, and raises to stop it."""


class Request(NamedTuple):
    message: str | None
    dry_run: bool
    tables: list[str] | None
    agent: bool | None
    policy: str | None
    stale: str | None
    resolve: Callable[[Conflict], Any] | None
    check: Callable[[_native.Snapshot], object] | None
    skip_failures: bool


def request(
    options: MergeOptions,
    as_snapshot: Callable[[_native.Snapshot], Snapshot],
    on_error: str = "fail",
) -> Request:
    if unknown := options.keys() - MergeOptions.__annotations__.keys():
        raise TypeError(f"a merge has no option {min(unknown)!r}")
    if on_error not in ("fail", "skip"):
        raise InvalidInput(f"on_error is 'fail' or 'skip', not {on_error!r}")
    on_conflict, check = options.get("on_conflict"), options.get("check")
    stale = options.get("stale")

    def checked(merged: _native.Snapshot) -> None:
        verdict = check(as_snapshot(merged)) if check else None
        if isinstance(verdict, Coroutine):
            verdict.close()
            raise InvalidInput("a check cannot be an async function; nothing was merged")
        # `lambda data: total(data) <= limit` must not pass in silence, nor SQL's 0.
        if verdict is not None and not verdict:
            raise InvalidInput(f"the check returned {verdict!r}, so nothing was merged")

    return Request(
        message=options.get("message"),
        dry_run=options.get("dry_run", False),
        tables=table_names(options.get("tables")),
        agent=options.get("agent"),
        policy=None if on_conflict is None or callable(on_conflict) else str(on_conflict),
        stale=None if stale is None else str(stale),
        resolve=on_conflict if callable(on_conflict) else None,
        check=checked if check else None,
        skip_failures=on_error == "skip",
    )
