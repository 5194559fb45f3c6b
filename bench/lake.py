"""CSV import beside the `sqlite3` shell, and Delta sync beside the `deltalake` package."""

import random
import shutil
import sqlite3
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import anabranch
from support.server import Server, command

from .harness import in_new_process, megabytes, peak_bytes, print_table, timed

COLUMNS = ["id", "name", "zip", "amount", "score", "day"]
TABLE = (
    "create table loans (id integer {}, name text, zip text, amount real, score integer, day text)"
)
UPDATE = "update loans set score = score + 1 where id % 10 = 0"
FEED = {"delta.enableChangeDataFeed": "true"}


def write_csv(path: Path, rows: int) -> None:
    pick = random.Random(0)
    with path.open("w") as file:
        file.write(",".join(COLUMNS) + "\n")
        for n in range(1, rows + 1):
            bits = pick.getrandbits(60)
            amount, day = f"{bits % 10**7 / 100:.2f}", f"2026-{bits % 12 + 1:02}-{bits % 28 + 1:02}"
            file.write(f"{n},customer {bits:x},{bits % 99991:05},{amount},{bits % 851},{day}\n")


def import_seconds(folder: Path, csv: Path, has_key: bool) -> tuple[float, float]:
    """Both are commands that make a new file. The shell is given the types, and we find them."""
    ours = [*command(), "import", folder / "ours.db", csv, *(["--key", "id"] * has_key)]
    table = TABLE.format("primary key" * has_key)
    theirs = ["sqlite3", folder / "theirs.db", table, f".import --csv --skip 1 '{csv}' loans"]
    for old in folder.glob("*.db*"):
        old.unlink()
    run_ours, run_theirs = (
        lambda line=line: subprocess.run(line, check=True, capture_output=True)
        for line in (ours, theirs)
    )
    return timed(run_ours), timed(run_theirs)


def ours_to_delta(folder: Path) -> tuple[float, float]:
    with anabranch.open(folder / "ours.db") as db:
        snapshot = timed(lambda: db.main.sync_to_delta(folder / "lake/ours"))
        db.main.execute(UPDATE)
        changes = timed(db.sync)
        db.drop_sync("ours")
        return snapshot, changes


def theirs_to_delta(folder: Path) -> tuple[float, float]:
    """It is told which rows have changed, where we have to find them."""
    import pyarrow as pa
    from deltalake import DeltaTable, write_deltalake

    def read(sql: str) -> Any:
        return pa.table([*zip(*db.execute(sql), strict=True)], names=COLUMNS)

    def record(*images: tuple[str, Any]) -> None:
        parts = []
        for op, rows in images:
            own = {"_op": op, "_commit": "0" * 16, "_time": pa.scalar(0, pa.timestamp("us", "UTC"))}
            for name, value in own.items():
                rows = rows.append_column(name, pa.repeat(value, len(rows)))
            parts.append(rows.append_column("_seq", pa.arange(0, len(rows))))
        write_deltalake(folder / "lake/their_history", pa.concat_tables(parts), mode="append")

    def snapshot() -> None:
        rows = read("select * from loans")
        write_deltalake(folder / "lake/theirs", rows)
        record(("insert", rows))

    def changes() -> None:
        new = read("select * from loans where id % 10 = 0")
        aliases = {"source_alias": "s", "target_alias": "t"}
        merge = DeltaTable(folder / "lake/theirs").merge(new, "t.id = s.id", **aliases)
        merge.when_matched_update_all().when_not_matched_insert_all().execute()
        record(("update_preimage", old), ("update_postimage", new))

    with closing(sqlite3.connect(folder / "theirs.db")) as db:
        first, old = timed(snapshot), read("select * from loans where id % 10 = 0")
        db.execute(UPDATE)
        return first, timed(changes)


def change_source(source: Path, rows_from: Path | None) -> None:
    from deltalake import DeltaTable, write_deltalake

    if rows_from:
        rows = DeltaTable(rows_from).to_pyarrow_dataset().scanner().to_reader()
        write_deltalake(source, rows, configuration=FEED)
    else:
        DeltaTable(source).update({"score": "score + 1"}, predicate="id % 10 = 0")


def ours_from_delta(folder: Path, source: Path) -> float:
    with anabranch.open(folder / "ours-copy.db") as db:
        return timed(lambda: db.main.sync_from_delta(source, table="loans", key="id"))


def theirs_from_delta(folder: Path, source: Path) -> float:
    import pyarrow as pa
    from deltalake import DeltaTable

    def pull() -> None:
        table = DeltaTable(source)
        if table.version() == 0:
            db.execute(TABLE.format("primary key"))
            rows = table.to_pyarrow_dataset().to_table()
        else:
            rows = pa.table(table.load_cdf(starting_version=1).read_all())
            # pyarrow cannot filter string views.
            plain = [
                it.with_type(pa.string()) if it.type == pa.string_view() else it
                for it in rows.schema
            ]
            rows = rows.cast(pa.schema(plain))
            kinds = rows["_change_type"].to_pylist()
            rows = rows.filter([it != "update_preimage" for it in kinds]).select(COLUMNS)
        with db:
            each = zip(*(column.to_pylist() for column in rows.columns), strict=True)
            db.executemany("replace into loans values (?, ?, ?, ?, ?, ?)", each)

    with closing(sqlite3.connect(folder / "theirs-copy.db")) as db:
        return timed(pull)


def one_run(folder: Path, csv: Path) -> dict[str, tuple[float, float]]:
    """For each piece of work, our seconds and the peer's."""
    folder.mkdir()
    found = {"import": import_seconds(folder, csv, False)}
    found["import, with a key"] = import_seconds(folder, csv, True)
    both = zip(
        *(in_new_process(it, folder) for it in (ours_to_delta, theirs_to_delta)), strict=True
    )
    found["to Delta, snapshot"], found["to Delta, changes"] = both
    source = folder / "lake/source"
    for work, rows_from in [("snapshot", folder / "lake/ours/loans"), ("changes", None)]:
        in_new_process(change_source, source, rows_from)
        ours, theirs = (
            in_new_process(it, folder, source) for it in (ours_from_delta, theirs_from_delta)
        )
        found[f"from Delta, {work}"] = ours, theirs
    return found


def lags(folder: Path, count: int) -> list[list[str]]:
    """From the end of a write until the other side shows it, under `anabranch serve`."""
    import pyarrow as pa
    from deltalake import DeltaTable, write_deltalake

    def wait_until(is_there: Callable[[], object]) -> float:
        start = time.perf_counter()
        while not is_there():
            time.sleep(0.005)
        return time.perf_counter() - start

    pick, lake, source = random.Random(0), folder / "lake/served", folder / "lake/source"
    outbound, inbound = [], []
    with Server(folder / "ours.db") as server, server.open() as db:
        db.main.sync_to_delta(lake, mode="continuous")
        position = "select 1 from system.syncs where position = ?"
        for _ in range(count):
            time.sleep(pick.random() / 2)
            db.main.execute(
                "update loans set score = score + 1 where id = ?", (pick.randint(1, 10**5),)
            )
            head = db.main.head
            outbound.append(wait_until(lambda it=head: db.main.execute(position, (it,)).rows))
    with Server(folder / "ours-copy.db") as server, server.open() as db:
        db.main.sync_from_delta(source, table="loans", key="id", mode="continuous")
        schema = pa.schema(DeltaTable(source).schema().to_arrow())
        select = "select 1 from loans where id = ?"
        for n in range(-count, 0):
            time.sleep(pick.random() / 2)
            write_deltalake(source, pa.Table.from_pylist([{"id": n}], schema), mode="append")
            inbound.append(wait_until(lambda it=n: db.main.execute(select, (it,)).rows))
    return [
        [name, f"{statistics.median(all):.2f} s", f"{max(all):.2f} s"]
        for name, all in [("to Delta", outbound), ("from Delta", inbound)]
    ]


def peak_of(work: str, folder: Path) -> int:
    with anabranch.open(folder / ("copy.db" if work == "from Delta" else "memory.db")) as db:
        match work:
            case "import":
                db.main.import_file(folder / "loans.csv", key="id")
            case "export to Parquet":
                db.main.export(folder / "loans.parquet", "loans")
            case "to Delta":
                db.main.sync_to_delta(folder / "lake")
                db.main.execute(UPDATE)
                db.sync()
            case _:
                db.main.sync_from_delta(folder / "lake/loans", table="loans", key="id")
    return peak_bytes()


def memory(folder: Path, sizes: list[int]) -> None:
    works, peaks = ["import", "export to Parquet", "to Delta", "from Delta"], []
    for rows in sizes:
        (own := folder / f"memory-{rows}").mkdir()
        write_csv(own / "loans.csv", rows)
        peaks.append([megabytes(in_new_process(peak_of, work, own)) for work in works])
        shutil.rmtree(own)
    header = ["", *(f"{rows:,} rows" for rows in sizes)]
    print_table(
        "Peak resident memory, with the default cache", header, [*zip(works, *peaks, strict=True)]
    )


def run(quick: bool) -> None:
    rows, repeats = (200_000, 1) if quick else (1_000_000, 3)
    with tempfile.TemporaryDirectory(prefix="anabranch-bench-") as name:
        folder = Path(name)
        write_csv(csv := folder / "loans.csv", rows)
        runs = [one_run(folder / str(number), csv) for number in range(repeats)]
        table = []
        for work in runs[0]:
            count = rows // 10 if "changes" in work else rows
            ours, theirs = (statistics.median(it[work][side] for it in runs) for side in (0, 1))
            peer = "sqlite3" if "import" in work else "deltalake"
            rates = [f"{count / seconds:,.0f}" for seconds in (ours, theirs)]
            table.append([work, peer, *rates, f"{theirs / ours:.2f}x"])
        header = ["", "peer", "Anabranch", "the peer", "ratio"]
        print_table(f"Rows a second, on {rows:,} rows", header, table)
        lag = lags(folder / "0", 5 if quick else 40)
        print_table("Lag of a continuous job", ["", "median", "longest"], lag)
        memory(folder, [rows] if quick else [rows, 10 * rows])
