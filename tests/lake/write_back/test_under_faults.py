"""Merges into a busy PostgreSQL, while both sides are killed and replies are lost.

`ANABRANCH_MERGES=500` makes it longer.
"""

import os
import random
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from psycopg.types.json import Json, Jsonb

import anabranch
from support.postgres import Postgres
from support.proxy import Proxy
from support.server import Server

MERGES = int(os.environ.get("ANABRANCH_MERGES", 48))
MERGES_PER_KILL = 6
#: The rows of `everything` that agents copy. Production leaves them as they are.
ORIGINALS = 20

TEXTS = [
    "",
    "NULL",
    "it's",
    'a "b"',
    "back\\slash",
    "{1,2}",
    "tab\tline\n",
    "Überweisung 🏦",
    " x ",
]


def moment(pick):
    return datetime(1900, 1, 1) + timedelta(microseconds=pick.randrange(6 * 10**15))


def document(pick):
    return {"text": pick.choice(TEXTS), "list": [pick.randint(-9, 9), None, 1.5, True]}


def some(pick, make):
    return [None if pick.random() < 0.2 else make(pick) for _ in range(pick.randint(0, 3))]


VALUES = {
    "smallint": lambda it: it.randint(-(2**15), 2**15 - 1),
    "integer": lambda it: it.randint(-(2**31), 2**31 - 1),
    "bigint": lambda it: it.randint(-(2**63), 2**63 - 1),
    "boolean": lambda it: it.random() < 0.5,
    "real": lambda it: it.uniform(-1e6, 1e6),
    "double precision": lambda it: it.choice([it.random(), it.uniform(-1e300, 1e300), -1e-300]),
    "numeric(12, 2)": lambda it: Decimal(it.randint(-(10**11), 10**11)).scaleb(-2),
    "numeric(38, 12)": lambda it: Decimal(f"{it.randint(-(10**37), 10**37)}e-12"),
    "numeric": lambda it: Decimal(it.choice(["1.50", "0.000", f"{it.getrandbits(90)}e-7"])),
    # The last is stored out of line, so an update of another column leaves it out of the stream.
    "text": lambda it: it.choice([*TEXTS, it.randbytes(6000).hex()]),
    "varchar(20)": lambda it: it.choice(TEXTS),
    "char(14)": lambda it: it.choice(TEXTS),
    "bytea": lambda it: it.randbytes(it.randint(0, 20)),
    "uuid": lambda it: uuid.UUID(int=it.getrandbits(128)),
    "json": lambda it: Json(document(it)),
    "jsonb": lambda it: Jsonb(document(it)),
    "date": lambda it: it.choice([moment(it).date(), date.max]),
    "time": lambda it: moment(it).time(),
    "timestamp": moment,
    "timestamptz": lambda it: moment(it).replace(tzinfo=UTC),
    "interval": lambda it: f"{it.randint(-30, 30)} months {it.randint(-9, 9)} days 4.25 seconds",
    "mood": lambda it: it.choice(["sad", "so so", "glad"]),
    "inet": lambda it: f"10.0.{it.randrange(256)}.0/24",
    "text[]": lambda it: some(it, lambda it: it.choice(TEXTS)),
    "integer[]": lambda it: it.choice([some(it, VALUES["integer"]), [[1, 2], [3, 4]]]),
    "numeric(12, 2)[]": lambda it: some(it, VALUES["numeric(12, 2)"]),
    "timestamptz[]": lambda it: some(it, VALUES["timestamptz"]),
    "mood[]": lambda it: some(it, VALUES["mood"]),
}
NAMES = [f"c{number}" for number in range(len(VALUES))]
COLUMNS = ", ".join(NAMES)
SCHEMA = f"""
alter table pgbench_history add id bigserial primary key;
create type mood as enum ('sad', 'so so', 'glad');
create table everything (id serial primary key, copy_of int references everything,
    {", ".join(f"{name} {kind}" for name, kind in zip(NAMES, VALUES, strict=True))});
create table ledger (id int generated always as identity primary key, amount int, author text);
create table receipts (id serial primary key, fork text);
insert into ledger (amount, author) values (100, 'production')
"""
KEYS = {
    "pgbench_accounts": "aid",
    "pgbench_branches": "bid",
    "pgbench_tellers": "tid",
    **dict.fromkeys(["pgbench_history", "everything", "ledger", "receipts"], "id"),
}


def insert_everything(conn, pick):
    marks = ", ".join(f"%s::{kind}" for kind in VALUES)
    values = [None if pick.random() < 0.1 else make(pick) for make in VALUES.values()]
    conn.execute(f"insert into everything ({COLUMNS}) values ({marks})", values)


def write_everything(conn, pick):
    insert_everything(conn, pick)
    own = f"(select id from everything where id > {ORIGINALS} and copy_of is null"
    own += f" order by id desc offset {pick.randint(0, 5)} limit 1)"
    name, (kind, make) = pick.choice(list(zip(NAMES, VALUES.items(), strict=True)))
    conn.execute(f"update everything set {name} = %s::{kind} where id = {own}", [make(pick)])
    if pick.random() < 0.5:
        conn.execute(f"delete from everything where id = {own}")


def keep_ledger(conn, pick):
    with conn.transaction():
        conn.execute("lock table ledger in share row exclusive mode")
        [total] = conn.execute("select sum(amount) from ledger").fetchone()
        assert total >= 0
        amount = -total if pick.random() < 0.4 else pick.randint(1, 100)
        conn.execute("insert into ledger (amount, author) values (%s, 'production')", [amount])


def keep_running(url, step, stop):
    """Only a lost connection is forgiven."""
    pick = random.Random(step.__name__)
    while not stop.wait(0.05):
        try:
            with psycopg.connect(url, autocommit=True) as conn:
                while not stop.wait(pick.random() / 2):
                    step(conn, pick)
        except psycopg.OperationalError as error:
            if (error.sqlstate or "57")[:2] != "57":
                raise


def run_pgbench(programs, url, stop):
    while not stop.wait(0.05):
        line = [programs / "pgbench", "-n", "--client=2", "--rate=50", "--time=2", url]
        output = subprocess.run(line, capture_output=True, text=True)
        assert "ERROR" not in output.stderr, output.stderr
        assert "failed transactions: 0 " in output.stdout or output.returncode, output.stdout


class Agents:
    """They report through one pipe, which outlasts their kills."""

    def __init__(self, path, count):
        self._path, self._started = path, 0
        reading, self._writing = os.pipe()
        self.outcomes = os.fdopen(reading)
        self.processes = [self._start(number) for number in range(count)]

    def _start(self, number):
        self._started += 1
        script = Path(__file__).with_name("merging_agent.py")
        line = [sys.executable, script, self._path, f"agent{number}", str(self._started), COLUMNS]
        process = subprocess.Popen(line, stdout=self._writing)

        def report_end():
            if process.wait() >= 0:
                os.write(self._writing, f"failed agent{number}\n".encode())

        threading.Thread(target=report_end, daemon=True).start()
        return process

    def restart(self, number):
        self.processes[number].kill()
        self.processes[number].wait()
        self.processes[number] = self._start(number)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        os.close(self._writing)
        self.outcomes.close()


def require_equal(ours, theirs, table):
    """A value that has no type here is kept as PostgreSQL's text."""
    select = f"select * from {table} order by {KEYS[table]}"
    found, wanted = ours.execute(select).fetchall(), theirs.execute(select)
    texts = wanted.pgresult
    assert len(found) == texts.ntuples, table
    for number, (own, row) in enumerate(zip(found, wanted.fetchall(), strict=True)):
        for column, value in enumerate(own if own != row else ()):
            assert value == row[column] or value == texts.get_value(number, column).decode()


def merge_under_faults(production, proxy, server, agents):
    pick, outcomes = random.Random(22), {}
    is_wanted = random.Random(1).random
    proxy.loses = lambda way, piece: (
        way == "reply" and is_wanted() < (0.1 if b"COMMIT\0" in piece else 0.001)
    )

    def crash_production():
        production.crash()
        production.start()

    def crash_server():
        server.process.kill()
        server.stop()
        server.start()

    faults = [crash_production, lambda: agents.restart(0), crash_server, lambda: agents.restart(1)]
    merged = 0
    while merged < MERGES:
        outcome, fork = agents.outcomes.readline().split()
        assert outcome != "failed"
        is_new = fork not in outcomes
        outcomes.setdefault(fork, []).append(outcome)
        merged += is_new and outcome == "merged"
        if is_new and outcome == "merged" and merged % MERGES_PER_KILL == 0:
            time.sleep(pick.random() / 5)
            faults[merged // MERGES_PER_KILL % len(faults)]()
    proxy.loses = lambda *_: False
    return outcomes


@pytest.mark.filterwarnings("ignore:.*is kept as text")
def test_merges_go_back_once_whatever_fails(postgres_programs, path):
    with ExitStack() as stack:
        production = stack.enter_context(Postgres(postgres_programs, logical=True))
        line = [postgres_programs / "pgbench", "--initialize", "--quiet", production.url]
        subprocess.run(line, check=True, capture_output=True)
        with psycopg.connect(production.url, autocommit=True) as conn:
            conn.execute(SCHEMA)
            for seed in range(ORIGINALS):
                insert_everything(conn, random.Random(seed))
        proxy = stack.enter_context(Proxy(production.port))
        url = production.url.replace(str(production.port), str(proxy.port))

        with ThreadPoolExecutor(3) as pool, ExitStack() as running:
            running.callback((stop := threading.Event()).set)
            writers = [
                pool.submit(run_pgbench, postgres_programs, production.url, stop),
                pool.submit(keep_running, production.url, write_everything, stop),
                pool.submit(keep_running, production.url, keep_ledger, stop),
            ]
            with anabranch.open(path) as db:
                db.main.sync_from_postgres(url, write_back=True, mode="continuous")
            server = stack.enter_context(Server(path))
            running.callback((agents := Agents(path, 2)).close)
            outcomes = merge_under_faults(production, proxy, server, agents)
        for writer in writers:
            writer.result()

        theirs = stack.enter_context(psycopg.connect(production.url, autocommit=True))
        ours = stack.enter_context(psycopg.connect(server.postgres_url(), autocommit=True))
        db = stack.enter_context(server.open())
        # A killed agent's last commit may still be under way there.
        with theirs.transaction():
            theirs.execute("lock table receipts")
        db.sync()
        for table in KEYS:
            require_equal(ours, theirs, table)

        def one(sql):
            return theirs.execute(sql).fetchone()[0]

        unbalanced = one(
            "select count(*) from pgbench_accounts left join (select aid, sum(delta) "
            "from pgbench_history group by aid) h using (aid) where abalance <> coalesce(sum, 0)"
        )
        assert unbalanced == 0
        counts = dict(theirs.execute("select fork, count(*) from receipts group by fork"))
        assert set(counts.values()) == {1}
        for fork, told in outcomes.items():
            # A fork that is merged again after a kill may get further than it first did.
            assert told == sorted(told, reverse=True), fork
            assert "merged" not in told or fork in counts, fork
        refused = {fork for fork, told in outcomes.items() if "merged" not in told}
        assert not (refused - {it.name for it in db.branches()}) & counts.keys()

        def text_of(alias):
            return f"row({', '.join(f'{alias}.{it}' for it in NAMES)})::text"

        copies = "select count(*) from everything a join everything b on b.id = a.copy_of"
        assert one(copies) == one(f"{copies} and {text_of('a')} = {text_of('b')}") == len(counts)
        assert one("select sum(amount) from ledger") >= 0
        print(f"{len(counts)} merged, {len(refused)} refused, {proxy.losses} replies lost")
        print(one("select count(*) from ledger where author = 'agent'"), "withdrawals by agents")
        db.check()
