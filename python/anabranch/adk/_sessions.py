"""The session service. A session is a thread, and each append is a checkpoint."""

from __future__ import annotations

import asyncio
import os
from typing import Any, TypeVar
from urllib.parse import unquote

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event
from google.adk.platform import time, uuid
from google.adk.sessions import BaseSessionService, Session, State
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from .._branch import Branch
from .._database import Database
from .._errors import AlreadyExists, Busy
from .._opening import OnBranch
from .._workers import in_loading_thread, in_storage_thread
from .._workspace import Workspace
from ._decoded import DecodedEvents
from ._log import Log
from ._shared_state import SharedState

T = TypeVar("T")


def thread_id(app_name: str, user_id: str, session_id: str) -> str:
    """A session's thread, for `ws.publish` and the `agent.*` tables: `app/user/session`."""
    return _path(app_name, user_id, session_id.strip())


def _path(*names: str) -> str:
    return "/".join(name.replace("%", "%25").replace("/", "%2F") for name in names)


class AnabranchSessionService(OnBranch, BaseSessionService):
    """Stores each event together with the SQL of the tool calls that it reports.

    Args:
        workspace: The one through which tools run SQL. If none does, a branch, a database, or a
            path or URL to open will do.
    """

    def __init__(self, workspace: Workspace | Branch | Database | str | os.PathLike[str]) -> None:
        place = workspace.branch if isinstance(workspace, Workspace) else workspace
        self._open(place, "a session service")
        self.workspace = workspace if isinstance(workspace, Workspace) else Workspace(self.branch)
        self._decoded = DecodedEvents()

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        name, now = (session_id or "").strip() or uuid.new_uuid(), time.get_time()

        def create() -> Session:
            log = self._log(app_name, user_id, name)
            try:
                if log.load() is None:
                    log.create(state or {}, now)
                    return _session(log, [])
            except Busy:
                if not self._exists(log.thread.id):
                    raise
            raise AlreadyExistsError(f"session {log.thread.id!r} exists already")

        return await in_storage_thread(create)

    async def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        def get() -> Session | None:
            log = self._log(app_name, user_id, session_id)
            if not log.open():
                return None
            wanted = config or GetSessionConfig()
            last, since = wanted.num_recent_events, wanted.after_timestamp
            entries = _last(log.record.entries, last if since is None else None)
            events = self._decoded.get(log.thread.id, entries)
            if since is not None:
                events = _last([it for it in events if it.timestamp >= since], last)
            return _session(log, events)

        return await in_loading_thread(get)

    async def list_sessions(
        self, *, app_name: str, user_id: str | None = None
    ) -> ListSessionsResponse:
        path = _path(app_name) if user_id is None else _path(app_name, user_id)

        def find() -> list[Session]:
            # "0" is the character after "/".
            select = "select thread_id from agent.threads where thread_id > ? and thread_id < ?"
            threads = self.branch.execute(select, [f"{path}/", f"{path}0"])
            names = [_names(thread) for (thread,) in threads]
            logs = (self._log(*it) for it in names if len(it) == 3)
            # Not attached, so that the list does not keep every session's events in memory.
            return [_detached(log, []) for log in logs if log.open()]

        found = await in_loading_thread(find)
        found.sort(key=lambda it: (it.last_update_time, it.user_id, it.id))
        return ListSessionsResponse(sessions=found)

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        """Its unpublished SQL goes with it."""
        threads = [thread_id(app_name, user_id, session_id)]
        await in_storage_thread(self.branch._native.checkpoints().delete_threads, threads)
        self._decoded.clear()

    async def copy_session(
        self, *, app_name: str, user_id: str, session_id: str, new_session_id: str | None = None
    ) -> Session:
        """Start another session of the user from this one's events, state and rows.

        What is unpublished now reaches the branch once, with whichever of the two publishes first.
        """
        name = (new_session_id or "").strip() or uuid.new_uuid()

        def copy() -> Session:
            source, log = (
                thread_id(app_name, user_id, session_id),
                self._log(app_name, user_id, name),
            )
            if not self._exists(source):
                raise _missing(source)
            try:
                self.branch._native.checkpoints().copy_thread(source, log.thread.id)
            except AlreadyExists:
                raise AlreadyExistsError(f"session {log.thread.id!r} exists already") from None
            if not log.open():
                raise _missing(source)
            return _session(log, log.record.events())

        return await in_storage_thread(copy)

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        shared = SharedState(self.branch, app_name, user_id)
        state = await in_loading_thread(shared.read, [State.USER_PREFIX])
        return {key.removeprefix(State.USER_PREFIX): value for key, value in state.items()}

    async def append_event(self, session: Session, event: Event) -> Event:
        await self._append_whole(session, [event])
        return event

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        await self._append_whole(session, events)
        return list(events)

    async def _append_whole(self, session: Session, events: list[Event]) -> None:
        if not (events := [it for it in events if not it.partial]):
            return
        appending = asyncio.ensure_future(self._append(session, events))
        try:
            await asyncio.shield(appending)
        except asyncio.CancelledError:
            # The write cannot be stopped, and ADK goes on to close what `session` shows as open.
            await asyncio.gather(appending, return_exceptions=True)
            raise

    async def _append(self, session: Session, events: list[Event]) -> None:
        log = Log.of(session)
        if log is None or log.workspace is not self.workspace:
            log = await in_loading_thread(self._adopt, session)
        async with log.appending:
            reported = [log.reported_by(session, event) for event in events]
            try:
                stamps = await in_storage_thread(log.append, events, reported)
            except Busy as error:
                if not await in_loading_thread(log.has_moved):
                    raise
                exists = await in_loading_thread(self._exists, log.thread.id)
                raise (_stale if exists else _missing)(log.thread.id) from error
            log.forget([batch for batches in reported for batch, _ in batches])
            for event, stamp in zip(events, stamps, strict=True):
                event.actions.state_delta.update(stamp)
                await super().append_event(session, event)
            session.last_update_time = events[-1].timestamp

    def _adopt(self, session: Session) -> Log:
        """For a session that was listed, or copied from the one that was loaded."""
        log = self._log(session.app_name, session.user_id, session.id)
        if not log.open():
            raise _missing(log.thread.id)
        if log.record.updated > session.last_update_time:
            raise _stale(log.thread.id)
        log.attach(session)
        return log

    def _log(self, app_name: str, user_id: str, session_id: str) -> Log:
        thread = thread_id(app_name, user_id, session_id)
        return Log(self.workspace, thread, SharedState(self.branch, app_name, user_id))

    def _exists(self, thread: str) -> bool:
        return self.branch._native.checkpoints().reader().latest(thread, "") is not None


def _last(items: list[T], count: int | None) -> list[T]:
    return items if count is None else items[max(len(items) - count, 0) :]


def _names(thread: str) -> list[str]:
    return [unquote(name) for name in thread.split("/")]


def _detached(log: Log, events: list[Event]) -> Session:
    app_name, user_id, session_id = _names(log.thread.id)
    return Session(
        app_name=app_name,
        user_id=user_id,
        id=session_id,
        state=log.record.state() | log.shared.read(),
        events=events,
        last_update_time=log.record.updated,
    )


def _session(log: Log, events: list[Event]) -> Session:
    log.attach(session := _detached(log, events))
    return session


def _missing(thread: str) -> Exception:
    return SessionNotFoundError(f"there is no session {thread!r}")


def _stale(thread: str) -> Exception:
    return StaleSessionError(
        f"another run or writer has changed session {thread!r} since it was loaded, so this event "
        "and its SQL were not stored; use a session in one run at a time"
    )
