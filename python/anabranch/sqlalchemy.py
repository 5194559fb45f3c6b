"""SQLAlchemy engines on a workspace. Make one at start-up, and use it in any node, tool or step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ._frameworks import require

require("sqlalchemy", "sqlalchemy", "2.1", "2.2")

import sqlalchemy  # noqa: E402
from sqlalchemy.dialects import registry  # noqa: E402
from sqlalchemy.dialects.sqlite.base import SQLiteExecutionContext  # noqa: E402
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite  # noqa: E402
from sqlalchemy.util import await_  # noqa: E402

from . import dbapi  # noqa: E402
from ._errors import InvalidInput  # noqa: E402
from ._workers import in_thread  # noqa: E402
from ._workspace import Workspace  # noqa: E402

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["create_async_engine", "create_engine"]

T = TypeVar("T")


def create_engine(workspace: Workspace, *, watch: bool = True, **options: Any) -> sqlalchemy.Engine:
    """An engine whose statements run on the data of the node, tool or step that makes them.

    `watch` is as in `execute`, for all its queries. The options are those of SQLAlchemy's function.
    """
    connect, options = _creator(workspace, watch), _with_pool(sqlalchemy.QueuePool, options)
    return sqlalchemy.create_engine("sqlite://", creator=connect, **options)


def create_async_engine(workspace: Workspace, *, watch: bool = True, **options: Any) -> AsyncEngine:
    """`create_engine` for async code. Its statements run on worker threads."""
    # It needs greenlet, which a sync engine does not.
    from sqlalchemy.ext import asyncio

    connect = partial(_beside_loop, _creator(workspace, watch))
    options = _with_pool(sqlalchemy.AsyncAdaptedQueuePool, options)
    return asyncio.create_async_engine("sqlite+anabranch_async://", creator=connect, **options)


def _creator(workspace: Workspace, watch: bool) -> Callable[[], dbapi.Connection]:
    if not isinstance(workspace, Workspace):
        raise InvalidInput(f"this engine needs a workspace, not a {type(workspace).__name__}")
    if workspace._dialect != "sqlite":
        raise InvalidInput(
            "this engine writes SQLite's dialect, and the workspace has PostgreSQL's"
        )
    return partial(workspace._connect, watch, is_pooled=True, dialect=None)


def _with_pool(pool: type[sqlalchemy.Pool], options: dict[str, Any]) -> dict[str, Any]:
    """SQLAlchemy's pool for a database in a file. A connection is cheap, so none is waited for."""
    if options.keys() & {"pool", "poolclass"}:
        return options
    return {"poolclass": pool, "max_overflow": -1, **options}


def _beside_loop(call: Callable[..., T], *args: Any) -> T:
    return await_(in_thread(lambda: call(*args)))


class _AsyncCursor(dbapi.Cursor):
    async def _async_soft_close(self) -> None:
        """SQLAlchemy has it release what it holds in the database, which is nothing."""


class _AsyncContext(SQLiteExecutionContext):
    def create_default_cursor(self) -> Any:
        return self._dbapi_connection.cursor(_AsyncCursor)

    create_server_side_cursor = create_default_cursor


class _AsyncDialect(SQLiteDialect_pysqlite):
    """A result is read whole, so only running a statement or ending a transaction can block."""

    driver = "anabranch_async"
    is_async = supports_statement_cache = supports_server_side_cursors = True
    execution_ctx_cls = _AsyncContext

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        _beside_loop(cursor.execute, statement, parameters)

    def do_execute_no_params(self, cursor: Any, statement: str, context: Any = None) -> None:
        _beside_loop(cursor.execute, statement)

    def do_executemany(
        self, cursor: Any, statement: str, parameters: Any, context: Any = None
    ) -> None:
        _beside_loop(cursor.executemany, statement, parameters)

    def do_commit(self, dbapi_connection: Any) -> None:
        _beside_loop(dbapi_connection.commit)

    def do_rollback(self, dbapi_connection: Any) -> None:
        _beside_loop(dbapi_connection.rollback)


registry.register("sqlite.anabranch_async", __name__, _AsyncDialect.__name__)
