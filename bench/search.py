"""Many forks at once, beside DoltLite, which needs a process that has loaded no SQLite."""

import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .harness import Resident, comparison, print_table

NUMBERS = "with recursive n(i) as (values (1) union all select i + 1 from n where i < {})"
ITEMS, CUSTOMERS = 10_000, 3000
SCHEMA = (
    "create table customers (id integer primary key, name text, balance integer)",
    "create table stock (item integer primary key, quantity integer, price integer)",
    "create table orders (id integer primary key, customer integer, note text)",
    "create table lines (id integer primary key, order_id integer, item integer, note text)",
    NUMBERS.format(CUSTOMERS) + " insert into customers select i, 'name ' || i, 0 from n",
    NUMBERS.format(ITEMS) + " insert into stock select i, 100, i % 90 from n",
    NUMBERS + " insert into lines select i, i / 10, i % 10000, hex(randomblob(36)) from n",
)
MAX_DEPTH = 25
FORKS_IN_A_ROW = 10


class Ours:
    def __init__(self, path: Path) -> None:
        import anabranch

        self.db = anabranch.open(path, timeout=120)

    def fork(self, parent: str, name: str) -> None:
        self.db.branch(parent).fork(name)

    def read(self, branch: str, sql: str) -> Any:
        return self.db.branch(branch).connect().execute(sql).fetchall()

    def write(self, branch: str, statements: list[str]) -> None:
        with self.db.branch(branch).transaction() as transaction:
            for sql in statements:
                transaction.execute(sql)

    def discard(self, name: str) -> None:
        self.db.branch(name).discard(purge=True)

    def collect(self) -> None:
        self.db.gc()


class DoltLite:
    """One connection, which moves between the branches. A write is a Dolt commit, as ours is."""

    def __init__(self, path: Path) -> None:
        import doltlite  # noqa: F401

        # isort: split
        import sqlite3

        self.connection = sqlite3.connect(path, isolation_level=None, timeout=120)
        self.busy, self.branch = sqlite3.OperationalError, "main"
        self._run("pragma synchronous = full")

    def _run(self, sql: str, *parameters: str) -> Any:
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.connection.execute(sql, parameters).fetchall()
            except self.busy as error:
                is_passing = any(word in str(error) for word in ("locked", "busy", "retry"))
                if not is_passing or time.monotonic() > deadline:
                    raise
                time.sleep(0.0005)

    def _move_to(self, branch: str) -> None:
        if branch != self.branch:
            self._run("select dolt_checkout(?)", branch)
            self.branch = branch

    def fork(self, parent: str, name: str) -> None:
        self._run("select dolt_branch(?, ?)", name, parent)

    def read(self, branch: str, sql: str) -> Any:
        self._move_to(branch)
        return self._run(sql)

    def write(self, branch: str, statements: list[str]) -> None:
        self._move_to(branch)
        for sql in ["begin immediate", *statements, "select dolt_commit('-A', '-m', 'change')"]:
            self._run(sql)
        if self.connection.in_transaction:
            self._run("commit")

    def discard(self, name: str) -> None:
        if name == self.branch:
            self._move_to("main")
        self._run("select dolt_branch('-D', ?)", name)

    def collect(self) -> None:
        self._run("select dolt_gc()")


class Work:
    def __init__(self, path: Path, name: str) -> None:
        self.db = Ours(path) if path.stem == "ours" else DoltLite(path)
        self.name, self.pick, self.forks = name, random.Random(name), 0
        self.leftovers: list[str] = []

    def _fork(self, parent: str = "main") -> str:
        self.forks += 1
        self.db.fork(parent, name := f"{self.name}-{self.forks}")
        return name

    def fill(self, rows: int) -> None:
        self.db.write("main", [sql.format(rows) for sql in SCHEMA])

    def crowd(self, branches: int) -> None:
        for _ in range(branches):
            self._fork()

    def discard_leftovers(self) -> None:
        while self.leftovers:
            self.db.discard(self.leftovers.pop())

    def start_afresh(self) -> None:
        """Each branch makes DoltLite slower, and so does all that it has not collected."""
        self.discard_leftovers()
        self.db.collect()

    def fork_and_read(self, rows: int) -> float:
        key, started = self.pick.randint(1, rows), time.perf_counter()
        self.leftovers.append(branch := self._fork())
        assert self.db.read(branch, f"select id from lines where id = {key}") == [(key,)]
        return time.perf_counter() - started

    def commit(self, count: int) -> None:
        self.leftovers.append(branch := self._fork())
        for _ in range(count):
            item = self.pick.randint(1, ITEMS)
            self.db.write(branch, [f"update stock set quantity = quantity - 1 where item = {item}"])

    def search(self, steps: int) -> None:
        """Each step tries an order. It goes deeper from half of them, and discards the others."""
        path: list[str] = []
        for step in range(steps):
            branch, customer = (
                self._fork(path[-1] if path else "main"),
                self.pick.randint(1, CUSTOMERS),
            )
            order = [f"insert into orders values ({step}, {customer}, 'trial')"]
            for line, item in enumerate(self.pick.sample(range(1, ITEMS), 5)):
                order.append(
                    f"insert into lines values ({-5 * step - line - 1}, {step}, {item}, '')"
                )
                order.append(f"update stock set quantity = quantity - 1 where item = {item}")
            order.append(f"update customers set balance = balance + 1 where id = {customer}")
            self.db.write(branch, order)
            total = "select count(*), sum(price) from lines join stock using (item) where id < 0"
            assert self.db.read(branch, total)[0][0] == 5 * (len(path) + 1)
            path.append(branch)
            undone = MAX_DEPTH if len(path) == MAX_DEPTH else self.pick.randrange(2)
            for _ in range(undone):
                self.db.discard(path.pop())
        while path:
            self.db.discard(path.pop())


def together(path: Path, name: str, workers: int, method: str, count: int) -> float:
    with ExitStack() as stack, ThreadPoolExecutor(workers) as pool:
        all = [stack.enter_context(Resident(Work, path, f"{name}-{at}")) for at in range(workers)]
        started = time.perf_counter()
        list(pool.map(lambda worker: worker.call(method, count), all))
        seconds = time.perf_counter() - started
        for worker in all:
            worker.call("discard_leftovers")
        return seconds


def forks_and_reads(label: str, both: list[Resident], rows: int, rounds: int) -> list[str]:
    pairs = []
    for _ in range(rounds):
        for it in both:
            it.call("start_afresh")
        pairs += [
            [it.take_turn("fork_and_read", rows) for it in both] for _ in range(FORKS_IN_A_ROW)
        ]
    return comparison(label, pairs)


def run(quick: bool) -> None:
    rows, crowd, repeats = (100_000, 1000, 1) if quick else (1_000_000, 10_000, 3)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        paths = [Path(folder, f"{name}.db") for name in ("ours", "doltlite")]
        both = [stack.enter_context(Resident(Work, path, "a")) for path in paths]
        for it in both:
            it.call("fill", rows)
        lines = [forks_and_reads("fork, connect and read", both, rows, 4 * repeats)]
        for label, workers, method in [
            ("8 processes, 100 commits each on its fork", 8, "commit"),
            ("tree search: 10 workers, 1,000 steps", 10, "search"),
        ]:
            runs = []
            for name in (f"{method}{repeat}" for repeat in range(repeats)):
                for it in both:
                    it.call("start_afresh")
                runs.append([together(path, name, workers, method, 100) for path in paths])
            lines.append(comparison(label, runs))
        # DoltLite is spared the crowd: 6,000 branches take it over four minutes.
        both[0].call("crowd", crowd)
        label = f"fork, connect and read, with {crowd:,} branches on our side"
        lines.append(forks_and_reads(label, both, rows, 4 * repeats))
    print_table(f"Forks of {rows:,} rows", ["", "ours", "p99", "DoltLite", "p99", "speed"], lines)
