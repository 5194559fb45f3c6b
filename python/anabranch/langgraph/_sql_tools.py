"""SQL tools for a model: bounded, and with errors that say what to try next."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from .._errors import ConstraintError, InvalidInput, LimitExceeded, PermissionDenied, SqlError
from .._sql import Result
from .._time import Duration, to_seconds

_SCHEMA_ROWS = 10_000
_SCHEMA_BYTES = 1 << 24
_TABLES = r"""
    select name, type from pragma_table_list
    where schema = 'main' and type != 'shadow' and name not like 'sqlite\_%' escape '\'
        and name != 'anabranch_deferred'
    order by name"""

Values = Annotated[
    list[str | int | float | None] | None, "The values of the statement's ? placeholders, in order"
]


class Limits(NamedTuple):
    access: str
    max_rows: int
    max_bytes: int
    max_changes: int
    seconds: float

    @classmethod
    def checked(
        cls, access: str, max_rows: int, max_bytes: int, max_changes: int, timeout: Duration
    ) -> Limits:
        limits = cls(access, max_rows, max_bytes, max_changes, to_seconds(timeout))
        if access not in ("read", "rows", "schema"):
            raise InvalidInput(f"access is 'read', 'rows' or 'schema', not {access!r}")
        if min(limits[1:]) <= 0:
            raise InvalidInput("every limit of the SQL tools must be above zero")
        return limits


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: object) -> object:
    return {"$hex": value.hex()} if isinstance(value, bytes) else str(value)


class SqlTools:
    dialect_name = "SQLite"
    syntax_hint = " The dialect is SQLite's."
    tables_query = _TABLES
    missing_table = re.compile(r"no such table: (.*)")

    def __init__(self, on_data: Callable[[Callable[[Any], Any]], Any], limits: Limits) -> None:
        self._on_data = on_data
        self._limits = limits

    def all(self) -> list[BaseTool]:
        limits, dialect = self._limits, self.dialect_name
        changes = "INSERT, UPDATE or DELETE"
        changes += ", or one CREATE, ALTER or DROP" if limits.access == "schema" else ""
        described: list[tuple[Callable[..., str], str]] = [
            (self.sql_list_tables, "List the database's tables and views."),
            (self.sql_describe, "Show a table's definition, with its indexes and triggers."),
            (self.sql_query, f"Run one {dialect} SELECT. It gives at most {limits.max_rows} rows."),
            (
                self.sql_write,
                f"Run one {dialect} {changes}. It may change at most {limits.max_changes} rows, "
                "and changes nothing if it fails.",
            ),
        ]
        return [
            StructuredTool.from_function(function, description=text, handle_tool_error=True)
            for function, text in described[: 3 if limits.access == "read" else 4]
        ]

    def sql_list_tables(self) -> str:
        return self._shown(self._about_schema(self.tables_query))

    def sql_describe(self, table: Annotated[str, "The name of a table or a view"]) -> str:
        definitions = self._definitions(table)
        if not definitions:
            raise ToolException(f"There is no table {table!r}.{self._tables_like(table)}")
        return self._cut(";\n".join(definitions) + ";", self._limits.max_bytes)

    def sql_query(self, sql: Annotated[str, "One SELECT"], parameters: Values = None) -> str:
        result = self._run(sql, parameters, self._limits._replace(access="read"))
        return self._shown(result, self._limits.max_rows)

    def sql_write(self, sql: Annotated[str, "One statement"], parameters: Values = None) -> str:
        result = self._run(sql, parameters, self._limits)
        if result.columns:
            return self._shown(result, self._limits.max_rows, changed=result.rowcount)
        last = {} if result.lastrowid is None else {"last_rowid": result.lastrowid}
        return _json({"changed": max(result.rowcount, 0), **last})

    def _definitions(self, table: str) -> list[str]:
        select = "select sql from sqlite_schema where tbl_name = ? collate nocase and sql not null"
        return [sql for (sql,) in self._about_schema(select, [table])]

    def _execute(self, data: Any, sql: str, parameters: list[Any] | None, limits: Limits) -> Result:
        return Result(*data.execute_confined(sql, parameters or (), limits))

    def _about_schema(self, sql: str, parameters: Values = None) -> Result:
        limits = Limits("read", _SCHEMA_ROWS, _SCHEMA_BYTES, 0, self._limits.seconds)
        return self._run(sql, parameters, limits)

    def _run(self, sql: str, parameters: Values, limits: Limits) -> Result:
        try:
            result: Result = self._on_data(
                lambda data: self._execute(data, sql, parameters, limits)
            )
            return result
        except (SqlError, ConstraintError, LimitExceeded, InvalidInput, PermissionDenied) as error:
            message = self._cut(str(error), self._limits.max_bytes)
            message = message.replace("run several as a script", "call it once for each")
            raise ToolException(f"Error: {message.removesuffix('.')}.{self._hint(error)}") from None
        except UnicodeEncodeError:
            raise ToolException("Error: the statement is not valid Unicode text.") from None

    def _hint(self, error: Exception) -> str:
        if missing := self.missing_table.match(str(error)):
            return self._tables_like(missing[1])
        if isinstance(error, LimitExceeded) and "statement" in str(error):
            return " Nothing was changed. Narrow it with WHERE, or do it in smaller steps."
        if isinstance(error, PermissionDenied):
            return " Nothing was changed. Name only the tables and columns that you may use."
        if isinstance(error, ConstraintError) or "column" in str(error):
            return " Nothing was changed. sql_describe shows a table's columns and constraints."
        return self.syntax_hint if "syntax" in str(error) else ""

    def _tables_like(self, name: str) -> str:
        names = [row[0] for row in self._about_schema(self.tables_query)]
        close = difflib.get_close_matches(name, names)
        return f" Did you mean {' or '.join(close)}?" if close else " sql_list_tables lists them."

    @staticmethod
    def _cut(text: str, size: int) -> str:
        encoded = text.encode()
        return text if len(encoded) <= size else encoded[:size].decode(errors="ignore") + " [cut]"

    def _shown(self, result: Result, max_rows: int | None = None, **extra: int) -> str:
        room, rows = self._limits.max_bytes, []
        for row in result.rows[:max_rows]:
            room -= len(_json(row).encode()) + 2
            if room < 0:
                break
            rows.append(row)
        shown: dict[str, object] = {**extra, "columns": result.columns, "rows": rows}
        if result.rows and not rows:
            share = self._limits.max_bytes // len(result.columns)
            texts = (it if isinstance(it, str) else _json(it) for it in result.rows[0])
            shown["rows"] = [[self._cut(text, share) for text in texts]]
            shown["cut"] = "Only part of the first row fits. Select fewer columns, or use substr()."
        elif len(rows) < len(result.rows):
            shown["cut"] = (
                f"Only the first {len(rows)} rows are shown. Narrow the query, aggregate, or go on "
                "with LIMIT and OFFSET."
            )
        return _json(shown)
