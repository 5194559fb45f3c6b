"""Processes that are killed, and power that is cut. `ANABRANCH_KILLS=1000` tries more of them."""

import math
import os
import random
import shutil
import time
from pathlib import Path

import pytest

import anabranch
from support.preloading import compile_library

KILLS = int(os.environ.get("ANABRANCH_KILLS", 32))
WRITERS = 3

WRITER = """
    name, durability = args
    db = anabranch.open(path, durability=durability)
    thread, scratch, own = db.main.thread(name), db.main.fork(ttl="1h"), db.main.fork(name)
    for n in range(10**6):
        key = f"{name}:{n}"
        if n % 5 == 0:
            db.main.execute("insert into log (key, filler) values (?, randomblob(3000))", (key,))
        elif n % 5 == 1:
            with thread.step() as step:
                step.execute("insert into log (key, in_step) values (?, ?)", (key, name))
                step.state["steps"] = step.state.get("steps", 0) + 1
        elif n % 5 == 2:
            own.execute("insert into log (key) values (?)", (key,))
            key += " on its fork"
        elif n % 5 == 3:
            own.execute("insert into log (key) values (?)", (key,))
            own.merge()
        else:
            scratch.execute("update log set filler = randomblob(3000) where id % 50 = 0")
            scratch, old = scratch.fork(ttl="1h"), scratch
            old.discard(purge=n % 2 == 0)
            db.main.execute("insert into log (key) values (?)", (key,))
        print(key)
"""

# Alone on the branch's agent volume, so that its writes are deferred.
ITEM_WRITER = """
    from anabranch.langgraph import AnabranchStore

    store = AnabranchStore(anabranch.open(path))
    for n in range(10**6):
        store.put(("n",), key := f"{args[0]}:{n}", {"filler": os.urandom(300)})
        print(key)
"""

COLLECTOR = """
    db = anabranch.open(path)
    while True:
        db.gc()
        print("collected")
"""


def create(path):
    with anabranch.open(path) as db:
        db.set_retention(history=0)
        db.main.execute("create table log (id integer primary key, key unique, in_step, filler)")


def work_until_killed(spawn, turn, durability="full", collectors=1):
    """Gives the keys that were acknowledged."""
    pick = random.Random(turn)
    processes = [spawn(WRITER, f"writer-{turn}-{n}", durability) for n in range(WRITERS)]
    processes += [spawn(COLLECTOR) for _ in range(collectors)]
    lines = [process.stdout.readline() for process in processes]
    assert all(lines)
    for process in pick.sample(processes, len(processes)):
        time.sleep(pick.uniform(0, 0.2))
        assert process.poll() is None
        process.kill()
    for process in processes:
        with process:
            lines += process.stdout
    return {line[:-1] for line in lines if line.startswith("writer") and "\n" in line}


def keys_in(path):
    """It also checks that each checkpoint agrees with its data."""
    with anabranch.open(path) as db:
        db.gc()
        db.check()
        steps = "select in_step, count(*) from log where in_step not null group by 1"
        states = "select thread_id, max(state ->> 'steps') from agent.checkpoints group by 1"
        assert db.main.execute(steps).rows == db.main.execute(states).rows
        for (name,) in db.main.execute("select thread_id from agent.threads"):
            for checkpoint in db.main.thread(name).history()[::20]:
                past = db.main.at(checkpoint.data_commit)
                count = past.execute("select count(*) from log where in_step = ?", (name,))
                assert count.rows == [(checkpoint.state["steps"],)]
        keys = {key for (key,) in db.main.execute("select key from log")}
        for (name,) in db.main.execute(
            "select name from system.branches where name glob 'writer*'"
        ):
            own = db.branch(name).execute("select key from log where key glob ?", (f"{name}:*",))
            keys |= {f"{key} on its fork" for (key,) in own}
        return keys


@pytest.mark.parametrize("series", range(math.ceil(KILLS / 32)))
def test_killed_writers_and_collectors_lose_no_acknowledged_commit(path, spawn, series):
    create(path)
    turns = range(8 * series, 8 * series + 8)
    acknowledged = {key for turn in turns for key in work_until_killed(spawn, turn)}
    assert acknowledged <= keys_in(path)


@pytest.fixture
def cut_power(path, tmp_path_factory, monkeypatch):
    """Puts the database back to what processes started from now on have synced."""
    source, synced = Path(__file__).with_name("keep_synced.c"), tmp_path_factory.mktemp("synced")
    library = compile_library(source, tmp_path_factory.mktemp("library"))
    create(path)
    shutil.copy(path, synced)
    for name, value in {
        "LD_PRELOAD": library,
        "SYNCED_FROM": path.parent,
        "SYNCED_TO": synced,
    }.items():
        monkeypatch.setenv(name, str(value))

    def cut():
        for file in path.parent.iterdir():
            file.unlink()
        for file in synced.glob(f"{path.name}*"):
            shutil.copy(file, path.parent)

    return cut


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_power_cut_loses_no_acknowledged_commit(path, spawn, cut_power):
    acknowledged = set()
    for turn in range(max(4, KILLS // 32)):
        acknowledged |= work_until_killed(spawn, turn)
        cut_power()
    assert acknowledged <= keys_in(path)


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_power_cut_loses_no_deferred_write(path, spawn, cut_power):
    acknowledged = set()
    for turn in range(max(3, KILLS // 32)):
        writer, collector = spawn(ITEM_WRITER, turn), spawn(COLLECTOR)
        lines = [writer.stdout.readline() for _ in range(random.Random(turn).randrange(5, 150))]
        for process in (collector, writer):
            process.kill()
            process.wait()
        acknowledged |= {line[:-1] for line in [*lines, *writer.stdout] if "\n" in line}
        cut_power()
    with anabranch.open(path) as db:
        db.gc()
        db.check()
        assert {key for (key,) in db.main.execute("select key from agent.store")} >= acknowledged
    assert len(acknowledged) >= 15


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_power_cut_loses_relaxed_commits_but_damages_nothing(path, spawn, cut_power):
    acknowledged = set()
    for turn in range(3):
        acknowledged |= work_until_killed(spawn, turn, "relaxed", collectors=0)
        cut_power()
    assert acknowledged - keys_in(path)
