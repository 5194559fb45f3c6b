"""Nodes and storage that fail."""

import itertools
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager

import psycopg
import pytest

import anabranch

from ..lake.reading import eventually
from . import bank

UNBALANCED = """select id from accounts where balance != ?
    + (select total(amount) from transfers where payee = accounts.id)
    - (select total(amount) from transfers where payer = accounts.id)"""


class Nodes:
    def __init__(self, url, folder):
        self.url, self.folder, self.names = url, folder, itertools.count()
        self.running = [self.start() for _ in range(3)]

    def start(self):
        name = f"n{next(self.names)}"
        with (self.folder / f"{name}.log").open("w") as log:
            return subprocess.Popen([sys.executable, bank.__file__, self.url, name], stdout=log)

    def replace(self, at):
        assert self.running[at].poll() is None, "a node has ended by itself"
        self.running[at].kill()
        self.running[at].wait()
        self.running[at] = self.start()

    def pause(self, at, seconds):
        self.running[at].send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.running[at].send_signal(signal.SIGCONT)

    def endings(self):
        """The last that is known of each operation."""
        lines = [
            line for log in self.folder.glob("*.log") for line in log.read_text().split("\n")[:-1]
        ]
        return dict(line.split(" ", 1) for line in lines)

    def wait_for(self, count):
        def done():
            return sum(ending == "done" for ending in self.endings().values())

        goal, deadline = done() + count, time.monotonic() + 120
        while done() < goal:
            assert time.monotonic() < deadline, "the nodes have stopped making progress"
            time.sleep(0.1)

    def kill_all(self):
        for process in self.running:
            process.kill()
            process.wait()


def assert_books_agree(db, stored):
    """The threads and the balances match the operations that are `stored`."""
    states = [db.main.thread(f"teller-{at}").load() for at in range(2)]
    steps = sorted(op for state in states for op in state["ops"])
    assert steps == sorted(op for op in stored if op.startswith("step"))
    assert db.main.execute(UNBALANCED, [bank.OPENING_BALANCE]).rows == []
    db.gc()
    db.check()


def test_three_nodes_lose_nothing_and_repeat_nothing(storage, tmp_path, fault_seconds):
    with storage.open() as db:
        db.main.executescript(bank.SCHEMA)
        db.main.set_merge_rule("accounts", "balance", "sum")
    pick, nodes = random.Random(1), Nodes(storage.url_with("lease=2s"), tmp_path)
    faults = [
        lambda: nodes.replace(pick.randrange(3)),
        lambda: nodes.pause(pick.randrange(3), 3.5),
        lambda: (storage.server.crash(), storage.server.start()),
        lambda: nodes.replace(pick.randrange(3)),
        storage.proxy.cut,
    ]
    storage.proxy.loses = lambda direction, _: direction == "reply" and pick.random() < 0.005
    try:
        deadline = time.monotonic() + fault_seconds
        while time.monotonic() < deadline:
            for fault in faults:
                nodes.wait_for(15)
                fault()
        nodes.wait_for(30)
    finally:
        nodes.kill_all()
        storage.proxy.loses = lambda *_: False

    endings = nodes.endings()
    kinds = Counter((op.split("-")[0], ending.split()[0]) for op, ending in endings.items())
    print(sorted(kinds.items()), storage.proxy.losses, "replies lost")
    assert storage.proxy.losses > 0
    assert all(kinds[kind, "done"] for kind in ["transfer", "step", "merge", "fork"])
    expected = ("done", "started", "Busy", "StorageError", "UnknownOutcome")
    assert [it for it in endings.items() if not it[1].startswith(expected)] == []
    with storage.open() as db:
        stored = Counter(op for (op,) in db.main.execute("select op from transfers"))
        assert max(stored.values()) == 1
        for op, ending in endings.items():
            if op.startswith("fork") and ending == "done":
                assert db.branch(op).execute("select op from mine").rows[0][0] == op
            elif op.startswith(("transfer", "step", "merge")):
                is_in_doubt = ending.startswith(("started", "UnknownOutcome"))
                assert is_in_doubt or stored[op] == (ending == "done"), (op, ending)
        assert_books_agree(db, stored)


@contextmanager
def losing_the_reply_to_a_commit(storage, *, for_good=False):
    was_sent, before = threading.Event(), storage.proxy.losses

    def loses(direction, piece):
        if was_sent.is_set():
            return for_good or (direction == "reply" and storage.proxy.losses == before)
        if direction == "request" and storage.is_a_swap(piece):
            was_sent.set()
        return False

    storage.proxy.loses = loses
    try:
        yield
    finally:
        storage.proxy.loses = lambda *_: False
    assert storage.proxy.losses > before


def test_a_commit_whose_reply_is_lost_is_applied_once(storage):
    with storage.open("lease=1h") as db:
        db.main.executescript("create table t (n); insert into t values (0)")
        for _ in range(5):
            with losing_the_reply_to_a_commit(storage):
                db.main.execute("update t set n = n + 1")
        assert db.main.execute("select n from t").rows[0][0] == 5
        assert len(db.main.log()) == 7


def test_storage_that_goes_away_after_a_write_leaves_its_outcome_unknown(storage):
    with storage.open("patience=4s") as db:
        db.main.executescript("create table t (n); insert into t values (0)")
        with (
            losing_the_reply_to_a_commit(storage, for_good=True),
            pytest.raises(anabranch.UnknownOutcome, match="look before you retry"),
        ):
            db.main.execute("update t set n = n + 1")
        assert db.main.execute("select n from t").rows[0][0] in (0, 1)
        db.main.execute("update t set n = 7")
        db.check()


def test_storage_that_is_down_or_silent_gives_an_error_and_is_used_again_when_back(storage):
    with storage.open("patience=4s") as db:
        db.main.execute("create table t (n)")
        storage.server.crash()
        try:
            with pytest.raises(anabranch.StorageError, match="it has not worked for"):
                db.main.execute("select * from t")
        finally:
            storage.server.start()
        db.main.execute("insert into t values (1)")
        answers = threading.Event()
        storage.proxy.loses = lambda *_: not answers.wait()
        with pytest.raises(anabranch.StorageError, match="it has not worked for"):
            db.main.execute("select * from t")
        answers.set()
        assert db.main.execute("select n from t").rows == [(1,)]


def test_a_node_paused_past_its_lease_overwrites_nothing(storage, spawn):
    with storage.open() as db:
        db.main.executescript("create table t (n); insert into t values (0)")
        sleeper = spawn(
            """
            db = anabranch.open(args[0])
            try:
                with db.main.transaction() as sql:
                    sql.execute("update t set n = n + 1")
                    print("inside")
                    input()
            except anabranch.Busy:
                print("refused")
            db.main.execute("update t set n = n + 100")
            print("done")
            """,
            storage.url_with("lease=2s"),
        )
        assert sleeper.stdout.readline() == "inside\n"
        sleeper.send_signal(signal.SIGSTOP)
        db.main.execute("update t set n = n + 10")
        time.sleep(3)
        db.gc()
        sleeper.send_signal(signal.SIGCONT)
        assert sleeper.communicate("\n")[0] == "refused\ndone\n"
        assert db.main.execute("select n from t").rows[0][0] == 110
        db.check()


def test_closing_does_not_wait_for_storage_that_is_away(storage):
    db = storage.open("patience=1h")
    db.main.execute("create table t (n)")
    storage.proxy.loses = lambda *_: True
    db.close()
    storage.proxy.loses = lambda *_: False


def test_a_node_stays_out_of_a_new_database_at_its_url(storage):
    with storage.open() as old:
        old.main.execute("create table old (n)")
        # S3 gives whole seconds.
        time.sleep(1.1)
        if storage.kind == "s3":
            folder = storage.server.folder / "data/lake" / storage.url.rsplit("/", 1)[1]
            shutil.rmtree(folder.rename(storage.server.folder / "deleted"))
        else:
            with psycopg.connect(storage.server.url, autocommit=True) as admin:
                admin.execute(f"drop schema {storage.url.split('=')[1]} cascade")
            storage.open(create=True).close()

        def has_noticed():
            try:
                old.tags()
            except anabranch.Error as error:
                return "deleted or replaced" in str(error)

        eventually(has_noticed)
        with pytest.raises(anabranch.NotFound, match="deleted or replaced"):
            old.main.execute("create table more (n)")


def test_an_erasure_beside_a_dump_fails_and_lets_the_others_work(postgres_url, schema_url):
    with anabranch.open(f"{schema_url}&patience=4s", create=True) as db:
        db.main.executescript("create table t (id primary key); insert into t values (1)")
        with psycopg.connect(postgres_url) as dump:
            dump.execute(f"lock table {schema_url.split('=')[1]}.packs_v2 in access share mode")
            with pytest.raises(anabranch.StorageError, match=r"will be resumed.*no dump"):
                db.erase(table="t", key={"id": 1})
            db.main.execute("insert into t values (2)")
        db.gc()
        assert db.main.execute("select id from t").rows == [(2,)]
