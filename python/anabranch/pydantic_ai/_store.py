"""Pydantic AI's conversation store."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TypeVar

from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from .._branch import Branch
from .._database import Database
from .._errors import Busy, PermissionDenied
from .._workers import in_loading_thread, in_storage_thread, in_thread
from .._workspace import Workspace
from ._capability import WorkspaceCapability
from ._log import Log, read_record
from ._marks import unmark

T = TypeVar("T")

_LAST_READ: ContextVar[str | None] = ContextVar("anabranch_conversation", default=None)
"""The framework asks for entries without naming their conversation, just after it has read that."""

_LOCK_WAIT_SECONDS = 30


class AnabranchConversationStore(ConversationStore):
    """Keeps each conversation as the thread of the same id, with the SQL of its tools.

    Args:
        workspace: The one that the tools run their SQL through. If they run none, a branch, a
            database or a path will do.
    """

    def __init__(self, workspace: Workspace | Branch | Database | str | os.PathLike[str]) -> None:
        self.workspace = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
        self._branch = self.workspace.branch

    def capability(self) -> WorkspaceCapability:
        """For `Agent(capabilities=[...])`. It lets the agent's tools use the workspace."""
        return WorkspaceCapability(self.workspace)

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        _LAST_READ.set(conversation_id)
        return await in_loading_thread(lambda: read_record(self._branch.thread(conversation_id)))

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        records = await in_thread(self._records, may_wait=False)
        records = [it for it in records if scope is None or it.scope == scope]
        return sorted(records, key=lambda it: it.updated_at, reverse=True)[:limit]

    def _records(self) -> list[ConversationRecord]:
        threads = self._branch.execute("select thread_id from agent.threads")
        return [it for (id,) in threads if (it := read_record(self._branch.thread(id)))]

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        if head_id is None:
            return []
        return await in_loading_thread(lambda: self._log_with(head_id).history(head_id, limit))

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        [entry] = await self.read_history(entry_id, limit=1)
        return entry

    def _log_with(self, entry: str) -> Log:
        likely = _LAST_READ.get()
        if likely is not None and read_record(self._branch.thread(likely)):
            log = Log(self.workspace, likely)
            if entry in log.entries:
                return log
        for record in self._records():
            log = Log(self.workspace, record.conversation_id)
            if entry in log.entries:
                return log
        raise KeyError(entry)

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        if expected_revision is None:
            await in_thread(lambda: self._create(record, new_entries))
        else:
            await in_storage_thread(
                self._change,
                record.conversation_id,
                expected_revision,
                lambda log: log.write(record, new_entries),
            )
        for entry in new_entries:
            unmark(entry.message)

    def _change(self, conversation_id: str, revision: str, change: Callable[[Log], T]) -> T:
        """A new title moves the thread and not the revision, so a lost race may be no conflict."""
        threads = self._branch._native.checkpoints()
        while True:
            log = self._log_at(conversation_id, revision)
            try:
                return change(log)
            except Busy:
                if threads.reader().latest(conversation_id, "") == log.loaded:
                    raise

    def _log_at(self, conversation_id: str, revision: str) -> Log:
        log = Log(self.workspace, conversation_id)
        if log.record is None or log.record.revision != revision:
            raise ConversationConflict(conversation_id)
        return log

    @contextmanager
    def _existence(self, conversation_id: str) -> Iterator[None]:
        """Creating and deleting take several steps. The thread's own lock is left to the user."""
        beside = self._branch.thread(f"{conversation_id}/existence")
        with ExitStack() as held:
            try:
                held.enter_context(beside.lock(_LOCK_WAIT_SECONDS))
            except PermissionDenied:
                # A role may have been granted this one thread.
                held.enter_context(self._branch.thread(conversation_id).lock(_LOCK_WAIT_SECONDS))
            yield

    def _create(self, record: ConversationRecord, new: Sequence[ConversationEntry]) -> None:
        id, threads = record.conversation_id, self._branch._native.checkpoints()
        with self._existence(id):
            log = Log(self.workspace, id)
            if log.is_foreign:
                message = f"Thread {id!r} holds something else than a conversation. Use another id."
                raise ConversationConflict(id, message=message)
            if log.record:
                raise ConversationConflict(id)
            if log.is_copy:
                # A fork has died half way.
                threads.delete_threads([id])
            if record.forked_from is not None and record.head_id is not None:
                # Only a copy may have another thread's unpublished data.
                threads.copy_thread(record.forked_from, id)
            try:
                Log(self.workspace, id).write(record, new)
            except BaseException:
                if Log(self.workspace, id).is_copy:
                    threads.delete_threads([id])
                raise

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        def write(log: Log) -> ConversationRecord:
            assert log.record is not None
            if any(getattr(log.record, key) != it for key, it in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            record = replace(log.record, **details)
            log.write_details(record)
            return record

        return await in_storage_thread(self._change, conversation_id, expected_revision, write)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        def delete() -> None:
            with self._existence(conversation_id):
                self._log_at(conversation_id, expected_revision)
                self._branch._native.checkpoints().delete_threads([conversation_id])

        await in_thread(delete)
