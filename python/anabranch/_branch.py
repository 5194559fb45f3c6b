"""Branches, and read-only snapshots of their past."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack

from . import _native as core
from ._diff import Diff, table_names
from ._errors import InvalidInput, NotFound, PermissionDenied
from ._feed import FeedEntry, entries
from ._files import FileOptions, Format, ImportReport, Progress, names, require_lake, run_import
from ._history import Blame, Commit, checked_limit
from ._merge import MergeOptions, MergeResult, MergeRule, OnConflict, Stale, request
from ._postgres import connection_in
from ._sql import Dialect, SqlRunner, SqlWriter, Transaction, checked_dialect, in_dialect
from ._sync import SyncOptions, SyncReport, define
from ._thread import Thread, thread_name
from ._time import Duration, to_micros
from ._tracing import span
from ._workers import in_thread
from .dbapi import Connection

if TYPE_CHECKING:
    from ._database import Database

Point: TypeAlias = "str | datetime | Branch | Commit | Snapshot"
"""A branch name, a tag, a commit id or a time."""


def adapt_point(point: Point) -> str | int:
    """The native module calls this for a point that is not text."""
    match point:
        case datetime():
            return to_micros(point)
        case Branch():
            return point.head
        case Commit():
            return point.id
        case Snapshot():
            return point.commit.id
    raise InvalidInput(f"{point!r} is not a point; give a branch, a tag, a commit id or a datetime")


class DataSource(SqlRunner):
    """What branches and snapshots have in common."""

    _native: core.Branch | core.Snapshot

    def __init__(self, db: Database, native: core.Branch | core.Snapshot) -> None:
        self._db = db
        self._native = native

    def connect(self, *, watch: bool = True, dialect: Dialect = "sqlite") -> Connection:
        """A PEP 249 connection, for pandas, SQLAlchemy and code written for `sqlite3`.

        `watch` is as in `execute`, for all its queries. With `dialect="postgres"` it is for code
        written for psycopg.
        """
        native = in_dialect(self._native, checked_dialect(dialect)).connect()
        if not watch:
            native.stop_watching()
        return connection_in(dialect, self._db, native)

    def export(
        self,
        path: str | os.PathLike[str],
        table: str | None = None,
        *,
        query: str | None = None,
        format: Format | None = None,
        raw: bool = False,
    ) -> int | None:
        """Write a table or a query to a new file, and return the number of rows.

        A SQLite file takes every table. In CSV, text that a spreadsheet would run or convert gets
        an apostrophe in front, unless `raw`.
        """
        require_lake()
        return core.export(self._native, path, (table, query, format), raw)


class Snapshot(DataSource):
    """The data of one commit, read-only. It is safe from collection while you hold it."""

    _native: core.Snapshot

    @property
    def commit(self) -> Commit:
        return self._native.commit()

    def diff(self, against: Point, *, tables: Iterable[str] | None = None) -> Diff:
        """What has changed from `against` to this snapshot."""
        return Diff(self._native.diff(against, table_names(tables)))

    def __repr__(self) -> str:
        return f"<anabranch.Snapshot {self.commit.id}>"


class Branch(DataSource, SqlWriter):
    """A line of history, with its tables and its checkpoints. Each write is a commit."""

    _native: core.Branch

    @property
    def name(self) -> str:
        return self._native.name()

    @property
    def head(self) -> str:
        """The id of the newest commit."""
        return self._native.head()

    @property
    def parent(self) -> Branch | None:
        """The branch that this one was forked from, while that exists."""
        name = self._native.info()[0]
        return None if name is None else self._db.branch(name)

    @property
    def created_at(self) -> datetime:
        return self._native.info()[1]

    @property
    def expires_at(self) -> datetime | None:
        return self._native.info()[2]

    @contextmanager
    def transaction(self, message: str | None = None) -> Iterator[Transaction]:
        """Make one commit of a block. Other writers of this branch wait for it."""
        native = self._native.transaction(message)
        try:
            yield Transaction(native)
            native.commit(None)
        finally:
            native.close()

    def import_sqlite(self, path: str | os.PathLike[str]) -> dict[str, int]:
        """Copy in everything from a SQLite file, in one commit. Returns the rows of each table."""
        return dict(self._native.import_sqlite(path))

    def import_file(
        self,
        path: str | os.PathLike[str],
        table: str | None = None,
        *,
        progress: Progress | None = None,
        **options: Unpack[FileOptions],
    ) -> ImportReport:
        """Make a table of a CSV, TSV, JSON Lines or Parquet file, or add to one, in one commit.

        The options are `format`, `key`, `types`, `encoding`, `delimiter`, `decimal`, `header` and
        `raw`. `progress` is called with how much is done, and of how much.
        """
        return run_import(self._native, path, names(table), options, progress)

    def import_postgres(
        self, url: str, tables: Iterable[str] | None = None, *, progress: Progress | None = None
    ) -> ImportReport:
        """Copy tables from one snapshot of a live database, with keys, indexes and constraints."""
        if not url.startswith(("postgres://", "postgresql://")):
            raise InvalidInput("give a URL that starts with postgresql://")
        return run_import(self._native, url, names(tables), {}, progress)

    def changes(
        self,
        since: Point | None = None,
        *,
        cursor: str | None = None,
        tables: Iterable[str] | None = None,
        follow: bool = False,
    ) -> Iterator[FeedEntry]:
        """The changes after `since`, in the order of their commits. With `follow` it waits on.

        A `cursor` remembers the last commit that the loop has gone past, and keeps what comes after
        it from collection. `tables` are names or patterns, such as `"agent.*"`.
        """
        return entries(self._native.changes(since, cursor, table_names(tables)), follow)

    def drop_cursor(self, name: str) -> None:
        """Forget a cursor of the change feed, and let go of the history that it keeps."""
        self._native.drop_cursor(name)

    def sync_to_delta(
        self,
        location: str | os.PathLike[str],
        *,
        tables: Iterable[str] | None = None,
        **options: Unpack[SyncOptions],
    ) -> SyncReport:
        """Keep a mirror and a history of each table in a folder, or in S3, Azure or GCS.

        This stores a job, or changes the one for that place, and runs it once. The options are
        `name`, `mode`, `every`, `catalog`, `rebuild`, and `follow`, with which it never returns.
        """
        what = (os.fspath(location), None, table_names(tables), None)
        return define(self._db._native, self._native, what, options)

    def sync_from_delta(
        self,
        location: str | os.PathLike[str],
        *,
        table: str,
        key: str | Iterable[str],
        **options: Unpack[SyncOptions],
    ) -> SyncReport:
        """Keep a table equal to a Delta table. It is read-only here, and writable in forks.

        The job and its options are as for `sync_to_delta`.
        """
        what = (os.fspath(location), table, names(key), None)
        return define(self._db._native, self._native, what, options)

    def sync_from_postgres(
        self,
        url: str,
        tables: Iterable[str] | None = None,
        *,
        write_back: bool = False,
        **options: Unpack[SyncOptions],
    ) -> SyncReport:
        """Keep tables equal to those of a live PostgreSQL database, by logical replication.

        They are read-only here, and writable in forks. With `write_back`, a merge into this branch
        is written to PostgreSQL. The job and its options are as for `sync_to_delta`.
        """
        what = (url, None, None if tables is None else names(tables), write_back)
        return define(self._db._native, self._native, what, options)

    def log(self, limit: int | None = None) -> list[Commit]:
        """The head and its ancestors, newest first."""
        return self._native.log(checked_limit(limit))

    def at(self, point: Point) -> Snapshot:
        """The data at a point, read-only. A time refers to this branch."""
        return Snapshot(self._db, self._native.at(point))

    def blame(
        self, table: str, key: Mapping[str, object], *, column: str | None = None
    ) -> list[Blame]:
        """Who last wrote a row, or one cell of it, followed through merges.

        There are several, newest first, only if a merge combined cells from both of its sides.
        """
        return self._native.blame(table, key, column)

    def lineage(
        self, *, since: Commit | str | None = None, namespace: str = "anabranch"
    ) -> list[dict[str, Any]]:
        """An OpenLineage run event for each commit after `since`, oldest first."""
        commit = since.id if isinstance(since, Commit) else since
        return [json.loads(event) for event in self._native.lineage_events(commit, namespace)]

    def protect(self, *, merges_only: bool = False) -> None:
        """Keep everyone from resetting or discarding it, and perhaps from writing it directly."""
        self._native.protect(merges_only)

    def unprotect(self) -> None:
        self._native.unprotect()

    def create_token(self, *, ttl: Duration | None = None, note: str | None = None) -> str:
        """Make a token for the server that opens this branch alone, and ends with it."""
        return self._native.create_token(ttl, note)

    def tag(self, name: str, *, at: Point | None = None) -> str:
        """Name the head, or `at`, and keep its data for good. Returns the commit id."""
        return self._native.tag(name, at)

    def reset(self, point: Point) -> str:
        """Move the head to a point, and return its commit id. Checkpoints stay as they are.

        The old head can be read, forked and reset to while it is inside the history window.
        """
        return self._native.reset(point)

    def fork(
        self, name: str | None = None, *, at: Point | None = None, ttl: Duration | None = None
    ) -> Branch:
        """A new branch, with the data as of `at` and the checkpoints as they are now.

        It is discarded after `ttl`, if one is given.
        """
        with span("fork"):
            return Branch(self._db, self._native.fork(name, at, ttl))

    def diff(self, against: Point | None = None, *, tables: Iterable[str] | None = None) -> Diff:
        """What has changed since the merge base with the parent, or since `against`."""
        return Diff(self._native.diff(against, table_names(tables)))

    def merge(
        self, into: Branch | str | None = None, **options: Unpack[MergeOptions]
    ) -> MergeResult:
        """Merge this branch into its parent, or `into`, at once or not at all.

        The options are `message`, `dry_run`, `tables`, `agent`, `on_conflict`, `stale` and
        `check`. Raises `MergeConflict`. The branch stays, and can be changed and merged again.
        """
        target = Branch(self._db, self._native.parent()) if into is None else self._named(into)
        return target.merge_all([self], **options)

    async def amerge(
        self, into: Branch | str | None = None, **options: Unpack[MergeOptions]
    ) -> MergeResult:
        """`merge` on a worker thread."""
        return await in_thread(lambda: self.merge(into, **options))

    def merge_all(
        self,
        forks: Iterable[Branch | str],
        *,
        on_error: Literal["fail", "skip"] = "fail",
        **options: Unpack[MergeOptions],
    ) -> MergeResult:
        """Merge branches into this one, in order, as one commit.

        All go in or none does, unless `on_error="skip"` leaves out those that cannot.
        """
        if isinstance(forks, str):
            raise InvalidInput(f"give a list of branches, such as [{forks!r}], not one name")
        sources = [self._named(fork)._native for fork in forks]
        with span("merge"):
            return self._native.merge_all(sources, request(options, self._snapshot, on_error))

    def refresh(
        self, on_conflict: OnConflict | None = None, *, stale: Stale | None = None
    ) -> MergeResult:
        """Take in what the parent has gained. It raises `MergeConflict` where `merge` would.

        As there, this fork is the source. `stale="ignore"` accepts its stale reads for good.
        """
        return self._native.refresh(
            request({"on_conflict": on_conflict, "stale": stale}, self._snapshot)
        )

    async def arefresh(
        self, on_conflict: OnConflict | None = None, *, stale: Stale | None = None
    ) -> MergeResult:
        """`refresh` on a worker thread."""
        return await in_thread(lambda: self.refresh(on_conflict, stale=stale))

    def revert(self, commit: Point, **options: Unpack[MergeOptions]) -> MergeResult:
        """Undo one commit or merge with a new commit, and keep what came after it."""
        return self._native.revert(commit, request(options, self._snapshot))

    def revert_thread(self, thread_id: str, **options: Unpack[MergeOptions]) -> MergeResult:
        """Undo all that a thread has published here with one commit, and keep what others did.

        The result's `effects` are the keys of the thread's effects, which nothing undoes.
        """
        return self._native.revert_thread(thread_name(thread_id), request(options, self._snapshot))

    async def arevert_thread(self, thread_id: str, **options: Unpack[MergeOptions]) -> MergeResult:
        """`revert_thread` on a worker thread."""
        return await in_thread(lambda: self.revert_thread(thread_id, **options))

    def set_merge_rule(self, table: str, column: str, rule: MergeRule | None) -> None:
        """Set what merges do with a cell of this column that both sides have changed."""
        self._native.set_merge_rule(table, column, rule)

    @contextmanager
    def attempt(
        self, *, ttl: Duration | None = None, **options: Unpack[MergeOptions]
    ) -> Iterator[Branch]:
        """Give a fork that is merged if the block succeeds, and discarded either way.

        `on_conflict` is `"replay"` by default. The fork never expires while the block runs. If the
        process dies, it goes `ttl` after it was made, an hour by default.
        """
        if options.get("dry_run"):
            raise InvalidInput("an attempt cannot be a dry run: it would discard the work")
        asked = request(options, self._snapshot)
        fork, running = self._native.fork_for_attempt(ttl, asked)
        try:
            yield Branch(self._db, fork)
            with span("merge"):
                self._native.merge_attempt(fork, asked)
        finally:
            try:
                # A legal hold may keep it.
                with suppress(NotFound, PermissionDenied):
                    fork.discard(purge=True)
            finally:
                running.release()

    def _named(self, branch: Branch | str) -> Branch:
        if not isinstance(branch, Branch | str):
            raise InvalidInput(f"{branch!r} is not a branch or the name of one")
        return self._db.branch(branch) if isinstance(branch, str) else branch

    def _snapshot(self, native: core.Snapshot) -> Snapshot:
        return Snapshot(self._db, native)

    def discard(self, *, purge: bool = False) -> None:
        """Delete the branch. Its forks keep everything.

        `Database.restore` can bring it back, for a day by default. With `purge` it cannot, and the
        next collection frees its space.
        """
        self._native.discard(purge)

    def thread(self, thread_id: str) -> Thread:
        """A thread of checkpoints, for an agent without a framework."""
        return Thread(self, self._native.thread(thread_name(thread_id)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Branch) and (self._db, self.name) == (other._db, other.name)

    def __hash__(self) -> int:
        return hash((self._db, self.name))

    def __repr__(self) -> str:
        return f"<anabranch.Branch {self.name!r}>"
