"""Files as the rows of a table, and the statements that watch what an agent has seen of them."""

from __future__ import annotations

import base64
from typing import Any, TypeAlias

from .._errors import InvalidInput
from ..langgraph import Workspace

Files: TypeAlias = dict[str, Any]
"""By path, as deepagents has them in a graph's state."""

_COLUMNS = ["path", "content", "created_at", "modified_at"]
# "0" is the character after "/".
_UNDER = "path >= :folder || '/' and path < :folder || '0'"
_WITHIN = f"(path = :folder or {_UNDER})"
_RELATIVE = "substr(path, length(:folder) + 2)"
_ENDS_WITH = "substr(path, length(path) - length(:ending) + 1) = :ending"
# A file that has the folder's name is searched in place of the folder, so it always counts.
_MAY_MATCH = f"path = :folder or {_UNDER} and {_ENDS_WITH}"
_HAS_TEXT = f"{_MAY_MATCH} and typeof(content) = 'text' and instr(content, :text)"
# Escaped backslashes are put out of the way first, or one before an "n" would end a line.
_LINES = r"""json_each(
    '[' || replace(replace(json_quote(content), '\\', '\u005c'), '\n', '","') || ']'
)"""


class Rows:
    """A `folder` has no slash at its end, and an `ending` is that of the paths that may match."""

    def __init__(self, workspace: Workspace, table: str, watch_searches: bool) -> None:
        self._branch, self._sql = workspace.branch, workspace._in_sqlite()
        self._name, self._watch_searches = table, watch_searches
        self._table = '"' + table.replace('"', '""') + '"'
        self._create = (
            f"create table if not exists {self._table} (path text primary key not null, "
            "content not null, created_at text, modified_at text)"
        )

    def set_up(self) -> None:
        """On the branch, since a thread could not watch what is absent from a missing table."""
        branch, select = self._branch, "select name from pragma_table_info(?)"
        columns = [name for (name,) in branch.execute(select, [self._name])]
        if not columns:
            branch.execute(self._create)
        elif not set(_COLUMNS) <= set(columns):
            raise InvalidInput(
                f"table {self._name!r} lacks the columns of files, which are "
                f"{', '.join(_COLUMNS)}; name another with table="
            )

    def _exists(self) -> bool:
        """A thread may have older data than the table, or that of another branch."""
        return bool(self._sql.execute("select 1 from pragma_table_info(?)", [self._name]).rows)

    def _files(
        self, where: str, values: dict[str, str], watched: str | None, content: str = "content"
    ) -> Files:
        """Only the query `watched` is checked at publication, so times make nothing stale."""
        if not self._exists():
            return {}
        if watched:
            self._sql.execute(watched, values)
        select = (
            f"select path, {content}, created_at, modified_at from {self._table} "
            f"where {where} order by created_at, path"
        )
        rows = self._sql.execute(select, values, watch=False)
        return {path: _file(*rest) for path, *rest in rows}

    def _search(self, query: str) -> str | None:
        return query if self._watch_searches else None

    def named(self, path: str) -> Files:
        watched = f"select content from {self._table} where path = :path"
        return self._files("path = :path", {"path": path}, watched)

    def listed(self, folder: str) -> Files:
        name = f"substr({_RELATIVE}, 1, instr({_RELATIVE} || '/', '/'))"
        watched = self._search(f"select distinct {name} from {self._table} where {_UNDER}")
        content = f"iif(instr({_RELATIVE}, '/'), '', content)"
        return self._files(_UNDER, {"folder": folder}, watched, content)

    def ending_in(self, folder: str, ending: str) -> Files:
        watched = self._search(f"select path from {self._table} where {_MAY_MATCH}")
        return self._files(_MAY_MATCH, {"folder": folder, "ending": ending}, watched)

    def containing(self, folder: str, ending: str, text: str) -> Files:
        watched = self._search(
            f"select file, key, value from (select path as file, content from {self._table} "
            f"where ({_HAS_TEXT}) and typeof(content) = 'text'), {_LINES} where instr(value, :text)"
        )
        return self._files(_HAS_TEXT, {"folder": folder, "ending": ending, "text": text}, watched)

    def put(self, path: str, file: dict[str, Any]) -> None:
        if not self._exists():
            self._sql.execute(self._create)
        content = file["content"]
        content = base64.b64decode(content) if file["encoding"] == "base64" else content
        self._sql.execute(
            f"insert into {self._table} ({', '.join(_COLUMNS)}) values (?, ?, ?, ?) on conflict "
            "(path) do update set content = excluded.content, modified_at = excluded.modified_at",
            [path, content, file["created_at"], file["modified_at"]],
        )

    def delete(self, folder: str) -> bool:
        """Whether there was anything at or under it."""
        delete = f"delete from {self._table} where {_WITHIN}"
        return self._exists() and self._sql.execute(delete, {"folder": folder}).rowcount > 0


def _file(content: object, created_at: object, modified_at: object) -> dict[str, str]:
    """Plain SQL may have left the times out."""
    is_binary = isinstance(content, bytes)
    return {
        "content": base64.b64encode(content).decode()
        if isinstance(content, bytes)
        else str(content),
        "encoding": "base64" if is_binary else "utf-8",
        "created_at": str(created_at or ""),
        "modified_at": str(modified_at or ""),
    }
