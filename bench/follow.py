"""Following PostgreSQL and merging back into it, beside the same work done in PostgreSQL alone."""

import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psycopg

import anabranch
from support import postgres
from support.server import Server

from .harness import comparison, duration, in_new_process, megabytes, peak_bytes, print_table, timed

ROWS_PER_SCALE = 100_000
TABLES = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"]
DEPOSIT = "update pgbench_accounts set abalance = abalance + 1 where aid = {}"


class Source:
    """A PostgreSQL server with pgbench's tables."""

    def __init__(self, programs: Path, url: str, rows: int) -> None:
        self._programs, self.url, self.rows = programs, url, rows
        line = self.command("pgbench", "--initialize", "--scale", rows // ROWS_PER_SCALE)
        subprocess.run(line, check=True, capture_output=True)
        self.execute("alter table pgbench_history add id bigserial primary key")

    def command(self, program: str, *arguments: object) -> list[str]:
        return [str(it) for it in (self._programs / program, *arguments, self.url)]

    def execute(self, sql: str) -> None:
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql.encode())

    def copy_seconds(self) -> float:
        """`COPY` out, piped into `COPY` in, and then the key, as `pg_dump` would restore it."""
        self.execute("create table copied (like pgbench_accounts)")
        started = time.perf_counter()
        out = self.command("psql", "-Xc", "copy pgbench_accounts to stdout")
        with subprocess.Popen(out, stdout=subprocess.PIPE) as reader:
            into = self.command("psql", "-Xqc", "copy copied from stdin")
            subprocess.run(into, stdin=reader.stdout, check=True)
        self.execute("alter table copied add primary key (aid)")
        seconds = time.perf_counter() - started
        self.execute("drop table copied")
        return seconds


def snapshot_seconds(path: Path, url: str) -> float:
    with anabranch.open(path) as db:
        seconds = timed(db.main.sync_from_postgres, url, ["pgbench_accounts"])
        db.drop_sync(db.sync()[0].name)
        return seconds


def snapshot(folder: Path, source: Source, repeats: int) -> None:
    pairs = [
        [in_new_process(snapshot_seconds, folder / f"{it}.db", source.url), source.copy_seconds()]
        for it in range(repeats)
    ]
    ours, theirs = map(median, zip(*pairs, strict=True))
    print_table(
        f"A snapshot of {source.rows:,} rows",
        ["Anabranch", "COPY out and in", "ratio"],
        [[duration(ours), duration(theirs), f"{theirs / ours:.2f}x"]],
    )


def lag(db: anabranch.Database, source: Source, seconds: int) -> None:
    """From a commit in PostgreSQL until its row can be read here, while pgbench runs flat out."""
    line = source.command("pgbench", "-n", "-b", "simple-update", "-c", 16, "-T", seconds)
    insert, lags = "insert into pgbench_history (delta) values (0) returning id", []
    with (
        psycopg.connect(source.url, autocommit=True) as connection,
        subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as pgbench,
    ):
        while pgbench.poll() is None:
            [row] = connection.execute(insert).fetchall()
            started = time.perf_counter()
            while not db.main.execute("select 1 from pgbench_history where id = ?", row).rows:
                time.sleep(0.005)
            lags.append(time.perf_counter() - started)
            time.sleep(0.1)
        [rate] = re.findall(r"tps = (\d+)", pgbench.communicate()[0])
    print_table(
        f"Lag behind pgbench's simple-update with 16 clients, over {seconds} s",
        ["transactions a second", "median", "longest"],
        [[f"{int(rate):,}", duration(median(lags)), duration(max(lags))]],
    )


def merges(db: anabranch.Database, source: Source, repeats: int) -> None:
    pick = random.Random(0)

    def statements() -> list[str]:
        return [DEPOSIT.format(it) for it in pick.sample(range(1, source.rows + 1), 10)]

    def directly(updates: list[str]) -> None:
        with connection.transaction():
            for update in updates:
                connection.execute(update.encode())

    def pair(is_closed: bool) -> list[float]:
        if is_closed:
            # A run of the job takes the stream from the server, and closes it.
            db.sync()
        fork = db.main.fork()
        fork.executescript(";".join(statements()))
        seconds = [timed(fork.merge), timed(directly, statements())]
        fork.discard()
        return seconds

    cases = {"the stream is open": False, "the merge has to open it": True}
    with psycopg.connect(source.url, autocommit=True) as connection:
        rows = [comparison(it, [pair(cases[it]) for _ in range(repeats)]) for it in cases]
    header = ["", "merge", "p99", "run directly", "p99", "ratio"]
    print_table("Writing back 10 updates by key", header, rows)


def peak_of_following(path: Path, url: str) -> list[int]:
    with anabranch.open(path) as db:
        job = db.main.sync_from_postgres(url, ["pgbench_accounts"]).name
        after_snapshot = peak_bytes()
        with psycopg.connect(url) as connection:
            connection.execute("update pgbench_accounts set abalance = 1 where aid % 2 = 0")
        db.sync()
        db.drop_sync(job)
        return [after_snapshot, peak_bytes()]


def run(quick: bool) -> None:
    if not (programs := postgres.find_programs()):
        print("PostgreSQL is not installed, so following it is skipped")
        return
    rows = 200_000 if quick else 1_000_000
    with (
        tempfile.TemporaryDirectory(prefix="anabranch-bench-") as name,
        postgres.Postgres(programs, logical=True) as server,
    ):
        folder, source = Path(name), Source(programs, server.url, rows)
        snapshot(folder, source, 1 if quick else 3)
        with Server(folder / "served.db") as served, served.open() as db:
            job = db.main.sync_from_postgres(source.url, TABLES, write_back=True, mode="continuous")
            merges(db, source, 20 if quick else 200)
            lag(db, source, 5 if quick else 20)
            db.drop_sync(job.name)
        sizes, peaks = [rows] if quick else [rows, 10 * rows], []
        for size in sizes:
            url = Source(programs, server.url, size).url
            peaks.append(map(megabytes, in_new_process(peak_of_following, folder / f"{size}", url)))
        works = ["the snapshot", "one transaction that updates half of the rows"]
        header = ["", *(f"{size:,} rows" for size in sizes)]
        print_table("Peak resident memory", header, [*zip(works, *peaks, strict=True)])
