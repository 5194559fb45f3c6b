"""Opening a database."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self, Unpack
from weakref import WeakSet

from . import _native
from ._branch import Branch
from ._delivery import Delivery, DeliveryOptions, DeliveryReport, Handler
from ._effects import NotDoneTypes, Once
from ._errors import InvalidInput
from ._governance import Governed
from ._plain import PLAIN
from ._sync import SyncReport
from ._time import Duration, to_seconds
from .dbapi import Connection

_MIN_CACHE_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class GcReport:
    objects_removed: int
    bytes_before: int
    bytes_after: int


@dataclass(frozen=True, slots=True)
class CheckReport:
    objects: int
    bytes: int


@dataclass(frozen=True, slots=True)
class TokenInfo:
    """What is known of a token, which is not the token itself."""

    id: str
    role: str
    note: str | None
    created_at: datetime
    expires_at: datetime | None
    branch: str | None
    """The only branch that it opens."""


@dataclass(frozen=True, slots=True)
class DiscardedBranch:
    """A branch that `Database.restore` can bring back."""

    name: str
    id: str
    """Tells it from others of the same name."""
    parent: str | None
    head: str
    discarded_at: datetime
    discarded_by: str
    expires_at: datetime | None
    """`None` if it is kept for ever, or by a hold."""


def _canonical(path: str) -> str | None:
    if "://" in path:
        return path.rstrip("/")
    return None if path == ":memory:" else os.path.realpath(path)


class Database(Governed):
    """An open database. Share it freely between threads, and across `os.fork()`."""

    def __init__(
        self, native: _native.Database, path: str, cache_bytes: int, timeout: float
    ) -> None:
        self._native = native
        self._governance = _native.Governance(native)
        self._path = path
        self._place = _canonical(path)
        self._is_remote = "://" in path
        self._cache_bytes = cache_bytes
        self._timeout = timeout
        self._plain_codec = _native.Codec(PLAIN, cache_bytes)
        self._connections: WeakSet[Connection] = WeakSet()
        _OPEN.add(self)

    @property
    def main(self) -> Branch:
        return Branch(self, self._native.main())

    def branch(self, name: str) -> Branch:
        return Branch(self, self._native.branch(name))

    def branches(self) -> list[Branch]:
        """Every branch, in order of name."""
        return [Branch(self, native) for native in self._native.branches()]

    def discarded(self) -> list[DiscardedBranch]:
        """The branches that can be restored, by name, and the last to be discarded first."""
        return self._native.discarded()

    def restore(self, name: str, *, new_name: str | None = None, id: str | None = None) -> Branch:
        """Bring a discarded branch back, with its history, threads and store items.

        Args:
            name: The name that it had.
            new_name: The name to give it, for when the old one has been taken.
            id: Which of several in `discarded()`. By default, the last to be discarded.
        """
        return Branch(self, self._native.restore(name, id, new_name))

    def tags(self) -> dict[str, str]:
        """Every tag, with its commit id."""
        return dict(self._native.tags())

    def delete_tag(self, name: str) -> None:
        self._native.delete_tag(name)

    def once(
        self,
        key: str,
        act: Callable[[str], Any],
        *,
        not_done: NotDoneTypes = (),
        retry: bool = False,
        ttl: Duration | None = None,
        thread: str | None = None,
    ) -> Any:
        """Call `act(key)` once, across threads and processes, and give every caller its result.

        `NotDone` frees the key. After any other exception, or a crash, the next call raises
        `UnknownOutcome`, until `resolve` or `forget`.

        Args:
            key: Names the effect in the whole database.
            act: Returns plain data.
            not_done: More exceptions that mean that the effect certainly did not happen.
            retry: Call again after an unknown outcome, because the receiver honours the key.
            ttl: Forget the result after this long.
            thread: Forget it when this thread is deleted.
        """
        return Once(self, key, not_done, retry, ttl, thread).call(act)

    async def aonce(
        self,
        key: str,
        act: Callable[[str], Any],
        *,
        not_done: NotDoneTypes = (),
        retry: bool = False,
        ttl: Duration | None = None,
        thread: str | None = None,
    ) -> Any:
        """`once` for an async function. A plain one runs on a worker thread."""
        return await Once(self, key, not_done, retry, ttl, thread).acall(act)

    def deliver(
        self, queue: str, handler: Handler, **options: Unpack[DeliveryOptions]
    ) -> DeliveryReport:
        """Call `handler(key, payload)` for each deferred effect that has reached `main`.

        Each is made once, and in order. At the first that fails this returns, unless `follow`.
        """
        return Delivery(self._native, queue, handler, options).call()

    async def adeliver(
        self, queue: str, handler: Handler, **options: Unpack[DeliveryOptions]
    ) -> DeliveryReport:
        """`deliver` for an async function. A plain one runs on a worker thread."""
        return await Delivery(self._native, queue, handler, options).acall()

    def resolve(self, key: str, result: object) -> None:
        """Record the result of an effect whose outcome was unknown."""
        self._native.resolve_effect(key, self._plain_codec.encode_once(result))

    def forget(self, key: str) -> bool:
        """Free a key, so that its effect can happen again. False if it had no record."""
        return self._native.forget_effect(key)

    def create_token(
        self, role: str, *, ttl: Duration | None = None, note: str | None = None
    ) -> str:
        """Make a token for the server. Only its hashes are stored, so it cannot be shown again."""
        return self._native.create_token(role, ttl, note)

    def tokens(self) -> list[TokenInfo]:
        """The tokens that still work, oldest first."""
        return self._native.tokens()

    def revoke_token(self, token: str) -> None:
        """End a token, given itself or its id. Open connections lose it too."""
        self._native.revoke_token(token)

    def _is_same_as(self, other: "Database") -> bool:
        return self is other or (self._place is not None and self._place == other._place)

    def sync(self, name: str | None = None, *, rebuild: bool = False) -> list[SyncReport]:
        """Run a stored sync job once, or else each of them. `system.syncs` lists them."""
        if rebuild and name is None:
            raise InvalidInput("name the job to rebuild")
        jobs = _native.Syncs(self._native)
        names = jobs.names() if name is None else [name]
        return [jobs.run(it, rebuild) for it in names]

    def drop_sync(self, name: str, *, force: bool = False) -> None:
        """Forget a job. What it has written stays, and a table that it filled becomes writable.

        A job that follows PostgreSQL drops its slot there. If it cannot, it stays, unless `force`.
        """
        _native.Syncs(self._native).remove(name, force)

    def gc(self) -> GcReport:
        """Remove what nothing refers to, and give the space back. This also runs by itself."""
        return self._native.gc()

    def check(self) -> CheckReport:
        """Verify every checksum, and the structure of every branch. Raises `Corrupt`."""
        return self._native.check()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the database, with its branches and history, to a new file or storage URL."""
        self._native.backup(path)

    def close(self) -> None:
        """Close it, and roll back what its connections have not committed."""
        for connection in list(self._connections):
            connection._native.close()
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<anabranch.Database {self._path!r}>"


def open(
    path: str | os.PathLike[str],
    *,
    create: bool | None = None,
    durability: Literal["full", "relaxed"] = "full",
    timeout: Duration = 10.0,
    cache_bytes: int = 128 << 20,
    statement_memory_bytes: int | None = None,
    statement_disk_bytes: int | None = None,
    actor: str | None = None,
    role: str | None = None,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    password: Callable[[], str] | None = None,
) -> Database:
    """Open a file, `":memory:"`, `postgres://` or `s3://` storage, or a server's `http(s)://`.

    Args:
        path: The file or the URL.
        create: Whether to create the database if it is not there. By default a file is created,
            and a database at a URL is not.
        durability: Under `"full"` a write returns once it is on the disk. Under `"relaxed"` it
            survives a crash of the process, but a power cut may undo the last few.
        timeout: How long a write waits for another transaction on its branch before `Busy`,
            and a call for a server that is away.
        cache_bytes: The size of the cache that all branches share.
        statement_memory_bytes: The most memory for one statement, its result included. By default,
            half of what the process may use.
        statement_disk_bytes: The most temporary disk space for one statement. By default, half of
            what is free.
        actor: The name recorded in each commit. By default, the operating system's user. A server
            records the token's role, and this after it.
        role: Confine this handle to a role's rights. Without one it is the database's admin.
        token: For a server. By default, the environment's `ANABRANCH_TOKEN`.
        ca_file: PEM certificates to trust for `https://`. By default, the file that
            `ANABRANCH_CA_FILE` names, or else the system's.
        password: For `postgres://`. It is called for each new connection, on another thread.
    """
    if durability not in ("full", "relaxed"):
        raise InvalidInput(f"durability is 'full' or 'relaxed', not {durability!r}")
    if cache_bytes < _MIN_CACHE_BYTES:
        raise InvalidInput(f"cache_bytes must be at least {_MIN_CACHE_BYTES}, not {cache_bytes}")
    budget = (statement_memory_bytes, statement_disk_bytes)
    if any(it is not None and it <= 0 for it in budget):
        raise InvalidInput("statement_memory_bytes and statement_disk_bytes must be above 0")
    place, relaxed = os.fspath(path), durability == "relaxed"
    if password is not None and not (callable(password) and place.startswith("postgres")):
        raise InvalidInput("password is a function, and is for postgres:// storage")
    if _native.is_url(place):
        if relaxed:
            raise InvalidInput("durability is the server's to choose; see `anabranch serve --help`")
        if budget != (None, None):
            raise InvalidInput("a statement's limits are the server's to choose, by its flags")
        if role is not None:
            raise InvalidInput("on a server the token decides the role; leave role out")
        native = _native.Database.on_server(place, token, ca_file, cache_bytes, timeout, actor)
    elif token is not None or ca_file is not None:
        raise InvalidInput("token and ca_file are for a server's URL, which starts with http")
    else:
        access, sizes = (create, password), (cache_bytes, *budget)
        native = _native.Database(path, access, relaxed, sizes, timeout, (actor, role))
    shown = _native.Database.shown(place) if "://" in place else place
    return Database(native, shown, cache_bytes, to_seconds(timeout))


_OPEN: WeakSet[Database] = WeakSet()


@atexit.register
def _close_all() -> None:
    # Not `close`, which would wait for connections that daemon threads are using.
    for db in list(_OPEN):
        db._native.close()
