"""Scale to zero: the first answer from no process, and the memory that branches take."""

import random
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psycopg

import anabranch
from support.activation import Activator
from support.server import Server

from .harness import folder_bytes, megabytes, print_table

READ = "select note from items where id = %s"
FILL = """
    create table items (id integer primary key, note text);
    with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows})
    insert into items select i, hex(randomblob(45)) from n
"""


def create(folder: str, rows: int, branches: int = 0) -> tuple[Path, str]:
    """Its path and a token. Each branch has a change of its own."""
    path = Path(folder, "idle.db")
    with anabranch.open(path, durability="relaxed") as db:
        db.main.executescript(FILL.format(rows=rows))
        for number in range(branches):
            fork = db.main.fork(f"b{number}")
            fork.execute("update items set note = '' where id = ?", (number * 7919 % rows + 1,))
        db.gc()
        return path, db.create_token("admin")


def first_answer(rows: int, branches: int, starts: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path, token = create(folder, rows, branches)
        size, times = folder_bytes(path.parent), []
        with Activator(path, "--idle-exit", "50ms") as it:
            url = f"postgresql://admin:{token}@127.0.0.1:{it.postgres_port}/main"
            for _ in range(starts):
                started = time.perf_counter()
                with psycopg.connect(url, autocommit=True) as connection:
                    assert connection.execute(READ, [random.randint(1, rows)]).fetchone()
                    times.append(time.perf_counter() - started)
                while it.pid:
                    time.sleep(0.01)
        assert it.exit_codes == [0] * starts
    milliseconds = [f"{pick(times) * 1000:.0f} ms" for pick in (median, max)]
    return [f"{rows:,} rows, {branches:,} forks", megabytes(size), *milliseconds]


def memory(server: Server, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def idle_memory(branches: int) -> list[int]:
    """Of a server that has answered 10,000 reads on main, and then one on each other branch."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(create(folder, 100_000, branches)[0]) as server,
        server.open() as db,
    ):
        sizes = []
        for names in ["main"] * 10_000, [f"b{number}" for number in range(branches)]:
            for name in names:
                assert db.branch(name).execute("select note from items where id = 1").rows
            sizes.append(memory(server))
        return sizes


def active_memory(branches: int, rounds: int) -> int:
    """The peak, with a client on each branch and all of them in a transaction at once."""
    rows, chance = 1_000_000, random.Random(1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        server = stack.enter_context(Server(create(folder, rows, branches)[0]))
        urls = [server.postgres_url(f"b{number}") for number in range(branches)]
        clients = [stack.enter_context(psycopg.connect(url)) for url in urls]
        for _ in range(rounds):
            for client in clients:
                assert client.execute(READ, [chance.randint(1, rows)]).fetchone()
                client.execute(
                    "update items set note = '' where id = %s", [chance.randint(1, rows)]
                )
            for client in clients:
                client.commit()
        return memory(server, "VmHWM")


def run(quick: bool) -> None:
    large, many, starts = (1_000_000, 1_000, 5) if quick else (10_000_000, 10_000, 21)
    print_table(
        f"From no process to the first answer over the Postgres protocol ({starts} starts)",
        ["database", "size", "median", "slowest"],
        [first_answer(*size, starts) for size in [(1_000, 0), (large, 0), (100_000, many)]],
    )
    (alone, _), (with_idle, visited) = idle_memory(0), idle_memory(many)
    print_table(
        "The server's resident memory",
        ["", "memory", "added"],
        [
            ["one branch", megabytes(alone), ""],
            [f"{many:,} idle branches", megabytes(with_idle), megabytes(with_idle - alone)],
            ["after a read on each", megabytes(visited), megabytes(visited - alone)],
            ["1,000 active branches", megabytes(active_memory(1_000, 2 if quick else 20)), ""],
        ],
    )
