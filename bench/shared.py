"""Nodes on PostgreSQL and S3: a cold start, throughput, and what each operation asks for."""

import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median

import psycopg
from langchain_core.messages import HumanMessage

import anabranch
from anabranch.langgraph import AnabranchSaver
from support import postgres, s3
from support.proxy import Direction, Proxy

from .chat import agent, script
from .harness import Resident, in_new_process, print_table

ROW_BYTES, ROWS_PER_LOAD = 1000, 250_000
LOAD = f"""with recursive n(i) as (select 1 union all select i + 1 from n limit ?)
    insert into big (v) select randomblob({ROW_BYTES}) from n"""
ACCOUNTS = 1000
NODES = (1, 2, 4)

Server = postgres.Postgres | s3.Minio


def place(server: Server, name: str, port: int | None = None) -> str:
    if isinstance(server, s3.Minio):
        os.environ.update(server.environment(port))
        return f"s3://{s3.BUCKET}/{name}"
    return f"postgres://postgres@127.0.0.1:{port or server.port}/postgres?schema={name}"


def first_answer(url: str, key: int) -> float:
    started = time.perf_counter()
    with anabranch.open(url) as db:
        [(length,)] = db.main.execute("select length(v) from big where id = ?", [key])
        assert length == ROW_BYTES
        return time.perf_counter() - started


def cold_start(server: Server, rows: int) -> list[str]:
    with anabranch.open(place(server, "cold"), create=True) as db:
        db.main.execute("create table big (id integer primary key, v blob)")
        for _ in range(rows // ROWS_PER_LOAD):
            db.main.execute(LOAD, [ROWS_PER_LOAD])
    times, fetched = [], []
    for key in random.Random(1).sample(range(1, rows), 7):
        with Proxy(server.port) as proxy:
            times.append(in_new_process(first_answer, place(server, "cold", proxy.port), key))
            fetched.append(proxy.bytes["reply"])
    return [*(f"{it(times) * 1e3:.0f} ms" for it in (median, max)), f"{max(fetched) / 1e3:.0f} KB"]


class Writer:
    """A node that updates one row in each commit. Without a branch, it is PostgreSQL's client."""

    def __init__(self, url: str, branch: str | None) -> None:
        update = "update accounts set balance = balance + 1 where id = "
        if branch is None:
            client = psycopg.connect(url, autocommit=True)
            self._write: Callable[[int], object] = lambda id: client.execute(update + "%s", [id])
        else:
            self._db = anabranch.open(url, timeout=60)
            on = self._db.branch(branch)
            self._write = lambda id: on.execute(update + "?", [id])
        self._write(1)

    def run(self, seconds: float) -> int:
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            self._write(random.randint(1, ACCOUNTS))
            count += 1
        return count


def commits_per_second(url: str, branches: list[str | None], seconds: float) -> float:
    with ExitStack() as stack, ThreadPoolExecutor(len(branches)) as pool:
        writers = [stack.enter_context(Resident(Writer, url, branch)) for branch in branches]
        started = time.perf_counter()
        count: int = sum(pool.map(lambda writer: writer.call("run", seconds), writers))
        return count / (time.perf_counter() - started)


ACCOUNTS_TABLE = f"""create table accounts (id integer primary key, balance integer);
    with recursive n(i) as (select 1 union all select i + 1 from n where i < {ACCOUNTS})
    insert into accounts select i, 0 from n"""


def throughput(name: str, server: Server, seconds: float) -> Iterator[list[str]]:
    def row(label: str, url: str, branch: Callable[[int], str | None]) -> list[str]:
        rates = [commits_per_second(url, [*map(branch, range(it))], seconds) for it in NODES]
        return [label, *(f"{rate:.0f}" for rate in rates)]

    with anabranch.open(url := place(server, "busy"), create=True) as db:
        db.main.executescript(ACCOUNTS_TABLE)
        for node in range(max(NODES)):
            db.main.fork(f"node-{node}")
    yield row(f"on {name}, one branch", url, lambda _: "main")
    yield row(f"on {name}, a branch each", url, "node-{}".format)
    if isinstance(server, postgres.Postgres):
        with psycopg.connect(server.url, autocommit=True) as client:
            client.execute(ACCOUNTS_TABLE)
        yield row("PostgreSQL's own table", server.url, lambda _: None)


@contextmanager
def counted(proxy: Proxy) -> Iterator[Counter[str]]:
    """The requests that pass, by whether they change something."""
    counts: Counter[str] = Counter()

    def count(direction: Direction, piece: bytes) -> bool:
        if direction == "request" and piece.startswith((b"P\0", b"GET ", b"PUT ", b"POST ")):
            is_write = piece.startswith((b"PUT", b"POST")) or b".write_v2(" in piece[:200]
            counts["writes" if is_write else "reads"] += 1
        return False

    proxy.loses = count
    yield counts
    proxy.loses = lambda *_: False


def requests(server: Server) -> dict[str, str]:
    repeats, found = 30, {}
    with (
        Proxy(server.port) as proxy,
        anabranch.open(place(server, "counted", proxy.port), create=True) as db,
    ):
        main, texts = db.main, script(repeats + 1, seed=1)
        main.executescript(ACCOUNTS_TABLE)
        graph, chat = agent(AnabranchSaver(main), texts), {"configurable": {"thread_id": "chat"}}
        operations: dict[str, Callable[[], object]] = {
            "a query of cached pages": lambda: main.execute("select * from accounts where id = 1"),
            "a commit": lambda: main.execute("update accounts set balance = random() where id = 1"),
            "a fork": main.fork,
            "a chat turn": lambda: graph.invoke({"messages": [HumanMessage(next(texts))]}, chat),
            "an idle second": lambda: time.sleep(1),
        }
        for name, operation in operations.items():
            operation()
            times = 6 if "idle" in name else repeats
            with counted(proxy) as counts:
                for _ in range(times):
                    operation()
            found[name] = f"{counts['reads'] / times:.1f} + {counts['writes'] / times:.1f}"
    return found


def run(quick: bool) -> None:
    rows, seconds = (ROWS_PER_LOAD, 1) if quick else (5_000_000, 4)
    programs, program = postgres.find_programs(), s3.find_program()
    if not (programs and program):
        print("PostgreSQL or MinIO is not installed, so shared storage is skipped")
        return
    starts: dict[str, Callable[[], Server]] = {
        "PostgreSQL": lambda: postgres.Postgres(programs),
        "S3": lambda: s3.Minio(program),
    }
    rates, asked, cold = [], {}, []
    for name, start in starts.items():
        with start() as server:
            rates += throughput(name, server, seconds)
            asked[name] = requests(server)
            cold.append([name, *cold_start(server, rows)])
    print_table("Commits a second", ["", *(f"{it} node(s)" for it in NODES)], rates)
    print_table(
        "Requests: reads + writes",
        ["", *asked],
        [[name, *(it[name] for it in asked.values())] for name in asked["S3"]],
    )
    print_table(
        f"A new node's first point query, on {rows * ROW_BYTES / 1e9:.2f} GB",
        ["", "median", "slowest", "most fetched"],
        cold,
    )
