"""The file back end."""

from __future__ import annotations

import re
from typing import Any

from deepagents.backends import StateBackend
from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)

from .._errors import InvalidInput
from ..langgraph import Workspace
from ._rows import Files, Rows

if not all(hasattr(StateBackend, it) for it in ("_read_files", "_send_files_update")):
    raise ImportError("anabranch.deepagents does not know this version's StateBackend")

_PARTS_OF_CONVERSATION = ("/conversation_history/", "/large_tool_results/")
"""Where deepagents moves what outgrows the model's context. Other threads must not see that."""

_SURROGATE = re.compile(r"[\ud800-\udfff]")
"""A model that cuts the JSON escape of an emoji in half gives one, and SQL text cannot hold it."""
_NOT_UNICODE = "Error: the text has half of a surrogate pair, so nothing was written"


class WorkspaceBackend(StateBackend):
    """Keeps an agent's files as rows in the workspace, where they rewind and merge with the rest.

    What deepagents moves out of a conversation stays in the thread's state.

    Args:
        workspace: The one whose middleware the agent has.
        table: It is created on the workspace's branch if it is missing.
        watch_searches: Whether work is stale once a listing or a search would find something else.
    """

    def __init__(
        self, workspace: Workspace, *, table: str = "files", watch_searches: bool = True
    ) -> None:
        if not isinstance(workspace, Workspace):
            raise InvalidInput("a WorkspaceBackend needs an anabranch.langgraph.Workspace")
        super().__init__()
        self._rows = Rows(workspace, table, watch_searches)
        self._rows.set_up()

    def _read_files(self) -> Files:
        """The state's other files belong to another back end, if this one is a route."""
        return {path: it for path, it in super()._read_files().items() if _is_in_state(path)}

    def _with(self, rows: Files) -> _Selection:
        return _Selection(self, {**rows, **self._read_files()})

    def _named(self, *paths: str) -> _Selection:
        found = (self._rows.named(it) for it in paths if not _is_in_state(it))
        return self._with({path: file for files in found for path, file in files.items()})

    def _store(self, files: Files) -> None:
        for path, file in files.items():
            if _is_in_state(path):
                self._send_files_update({path: file})
            else:
                self._rows.put(path, file)

    def ls(self, path: str) -> LsResult:
        return self._with(self._rows.listed(path.removesuffix("/"))).ls(path)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return self._named(file_path).read(file_path, offset, limit)

    def write(self, file_path: str, content: str) -> WriteResult:
        if _SURROGATE.search(content) and not _is_in_state(file_path):
            return WriteResult(error=_NOT_UNICODE)
        return self._with({}).write(file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        if _SURROGATE.search(new_string) and not _is_in_state(file_path):
            return EditResult(error=_NOT_UNICODE)
        return self._named(file_path).edit(file_path, old_string, new_string, replace_all)

    def delete(self, file_path: str) -> DeleteResult:
        in_state = super().delete(file_path)
        if _is_in_state(file_path):
            return in_state
        return (
            DeleteResult(path=file_path) if self._rows.delete(file_path.rstrip("/")) else in_state
        )

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        rows = self._rows.containing(_folder(path), _ending(glob), pattern)
        return self._with(rows).grep(pattern, path, glob, max_count=max_count)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return self._with(self._rows.ending_in(_folder(path), _ending(pattern))).glob(pattern, path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return self._with({}).upload_files(files)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return self._named(*paths).download_files(paths)


class _Selection(StateBackend):
    """The framework's own rules, applied to the files that one operation needs."""

    def __init__(self, backend: WorkspaceBackend, files: Files) -> None:
        self._backend, self._files = backend, files

    def _read_files(self) -> Files:
        return self._files

    def _send_files_update(self, update: dict[str, Any]) -> None:
        self._backend._store(update)


def _is_in_state(path: str) -> bool:
    return path.startswith(_PARTS_OF_CONVERSATION)


def _folder(path: str | None) -> str:
    return ("/" + (path or "").removeprefix("/")).rstrip("/")


def _ending(pattern: str | None) -> str:
    """What every path that matches ends in."""
    return re.split(r"[^\w.-]", pattern or "")[-1]
