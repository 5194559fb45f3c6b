"""PostgreSQL's own `pgbench`, against both servers."""

import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from support import postgres
from support.server import Server

from .harness import print_table

SCALE = 10
# Each client keeps a transaction open on a row of its own, as an agent does while a model answers.
HELD = """BEGIN;
UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :client_id + 1;
\\sleep 100 ms
END;
"""


def run(quick: bool) -> None:
    seconds, repeats = (2, 1) if quick else (4, 3)
    if not (programs := postgres.find_programs()):
        print("PostgreSQL is not installed, so pgbench is skipped")
        return

    def pgbench(url: str, *arguments: object) -> str:
        line = [programs / "pgbench", *map(str, arguments), url]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rate(url: str, script: str, mode: str, clients: int) -> float:
        chosen = ["-f", held] if script == "held for 100 ms" else ["-b", script]
        output = pgbench(url, "-n", *chosen, "-M", mode, "-c", clients, "-T", seconds)
        assert "number of failed transactions: 0 " in output, output
        return float(re.search(r"tps = ([\d.]+)", output)[1])

    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(f"{folder}/pgbench.db") as server,
        postgres.Postgres(programs) as peer,
    ):
        urls, held = (server.postgres_url(), peer.url), Path(folder, "held.sql")
        held.write_text(HELD)
        for url in urls:
            pgbench(url, "--initialize", "--scale", SCALE)
        scripts, modes = ["select-only", "simple-update"], ["simple", "prepared"]
        for case in [*itertools.product(scripts, modes, [1, 16]), ("held for 100 ms", "simple", 8)]:
            runs = [[rate(url, *case) for url in urls] for _ in range(repeats)]
            ours, theirs = map(median, zip(*runs, strict=True))
            rows.append(
                [*map(str, case), f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x"]
            )
    print_table(
        f"pgbench at scale {SCALE}, transactions a second (median of {repeats} x {seconds} s)",
        ["script", "protocol", "clients", "Anabranch", "PostgreSQL", "ratio"],
        rows,
    )
