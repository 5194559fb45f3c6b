"""Roles, audit, retention and erasure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, TypeAlias, TypedDict, Unpack

from . import _native
from ._errors import InvalidInput
from ._records import GrantRecord
from ._thread import thread_name
from ._time import Duration

Privilege: TypeAlias = Literal["read", "write", "schema", "fork", "merge", "time_travel", "admin"]


class Narrowing(TypedDict, total=False):
    branch: str
    """A pattern with `*` and `?`, as are `table` and `threads`."""
    table: str
    columns: Iterable[str]
    threads: str
    namespace: Sequence[str]


@dataclass(frozen=True, slots=True)
class AuditReport:
    entries: int
    anchor: str
    """Names the last entry and all before it. Keep it outside the database."""


@dataclass(frozen=True, slots=True)
class RetentionReport:
    """What retention would delete now."""

    history_before: datetime | None
    threads: list[tuple[str, str]]
    """Each as its branch and its id."""
    items: int
    forks: list[str]
    audit_entries: int
    kept: dict[str, str]
    """What is old enough and stays, with the reason."""
    discarded: list[str] = field(repr=False)
    """The discarded branches that could no longer be restored."""


@dataclass(frozen=True, slots=True)
class ErasureReport:
    versions: int
    """How many stored versions had it."""
    unreached: list[str]
    """Where copies may be left."""


def _names(names: Iterable[str] | None, what: str) -> list[str] | None:
    if isinstance(names, str):
        raise InvalidInput(f"{what} is a list or a tuple, such as ({names!r},), not one text")
    return None if names is None else [*names]


def _grant(privilege: str, it: Narrowing) -> GrantRecord:
    if unknown := it.keys() - Narrowing.__annotations__.keys():
        raise TypeError(f"a grant has no option {min(unknown)!r}")
    columns = _names(it.get("columns"), "columns")
    namespace = _names(it.get("namespace"), "namespace")
    return privilege, it.get("branch"), it.get("table"), columns, it.get("threads"), namespace


class Governed:
    """The part of a `Database` that is for its admins."""

    _governance: _native.Governance

    def create_role(self, name: str) -> None:
        """Make a role, which has no rights until it is granted some."""
        self._governance.create_role(name)

    def drop_role(self, name: str) -> None:
        """Remove a role, and end its tokens and its open connections."""
        self._governance.drop_role(name)

    def grant(self, role: str, privilege: Privilege, **narrowing: Unpack[Narrowing]) -> None:
        """Give a role a right on everything, or on less.

        The options are `branch`, `table`, `columns`, `threads` and `namespace`. With either of the
        last two, the grant covers only those rows of the agent tables.
        """
        self._governance.grant(role, _grant(privilege, narrowing))

    def revoke(self, role: str, privilege: Privilege, **narrowing: Unpack[Narrowing]) -> None:
        """Remove the grants that this includes, on open connections too.

        It fails if the role has none, or would keep some of the right through a wider grant.
        """
        self._governance.revoke(role, _grant(privilege, narrowing))

    def set_quota(self, role: str, *, forks: int | None = None, bytes: int | None = None) -> None:
        """Limit how many forks a role has, and what they hold together. `None` is no limit."""
        if min(forks or 0, bytes or 0) < 0:
            raise InvalidInput("a quota cannot be negative; use None for no limit")
        self._governance.set_quota(role, forks, bytes)

    def audit_reads(self, tables: bool | Iterable[str] = True) -> None:
        """Put reads into the audit trail: of all tables, of none, or of those that match."""
        patterns = (["*"] if tables else []) if isinstance(tables, bool) else tables
        self._governance.audit_reads(_names(patterns, "tables") or [])

    def verify_audit(self, anchor: str | None = None) -> AuditReport:
        """Follow the audit trail's hash chain, through an earlier report's `anchor` if given.

        Raises `Corrupt` if an entry has been changed or removed.
        """
        return self._governance.verify_audit(anchor)

    def retention(self) -> dict[str, timedelta | None]:
        """The settings of `set_retention`. `None` is for ever."""
        most = timedelta.max.days * 86_400
        return {
            name: None if seconds is None else timedelta(seconds=min(seconds, most))
            for name, seconds in self._governance.retention()
        }

    def set_retention(
        self,
        *,
        history: Duration | None = None,
        threads: Duration | None = None,
        items: Duration | None = None,
        forks: Duration | None = None,
        audit: Duration | None = None,
        discarded: Duration | None = None,
        dry_run: bool = False,
    ) -> RetentionReport | None:
        """Set how long things are kept. What is not given stays as it is; `math.inf` is for ever.

        Args:
            history: How far back every branch can be read. It starts at 7 days.
            threads: After a finished thread's last checkpoint.
            items: After a store item's last update.
            forks: After a fork's last write.
            audit: After an entry is made.
            discarded: How long a discarded branch can be restored. It starts at one day.
            dry_run: Change nothing, and return what would be deleted now.
        """
        windows = [history, threads, items, forks, audit, discarded]
        if dry_run:
            return self._governance.preview_retention(windows)
        self._governance.set_retention(windows)
        return None

    def hold(
        self, name: str, *, threads: str | None = None, namespace: Sequence[str] | None = None
    ) -> None:
        """Place a legal hold on some threads or items or, with neither, on the whole database.

        Until it is released, retention, deletion and erasure leave those alone.
        """
        self._governance.hold(name, threads, _names(namespace, "namespace"))

    def release_hold(self, name: str) -> None:
        self._governance.release_hold(name)

    def erase(
        self,
        *,
        thread: str | None = None,
        namespace: Sequence[str] | None = None,
        table: str | None = None,
        key: Mapping[str, object] | None = None,
        cascade: bool = False,
    ) -> ErasureReport:
        """Remove a thread, a store namespace or a row from every version and every stored byte.

        A row is a `table` and its primary `key`. With `cascade`, the rows that refer to it go too,
        whatever their foreign keys say. It cannot be undone.
        """
        match thread, _names(namespace, "namespace"), table, key, cascade:
            case id, None, None, None, False if id is not None:
                return self._governance.erase_thread(thread_name(id))
            case None, list(path), None, None, False:
                return self._governance.erase_namespace(path)
            case None, None, str(name), cells, _ if cells is not None:
                return self._governance.erase_row(name, cells, cascade)
            case _:
                raise InvalidInput("give one of: thread; namespace; table with key")
