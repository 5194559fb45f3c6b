"""Spark on S3 writes the log without a condition, so its commit can replace one of a job's."""

import json

import pytest
from deltalake import DeltaTable

import anabranch
from support.server import Server

from .reading import assert_synced, delta_rows, eventually

STOPPED = "not as this job left it"


def overwrite(table, version):
    about = {"commitInfo": {"operation": "VACUUM START", "engineInfo": "Apache-Spark/4.0.0"}}
    (table / f"_delta_log/{version:020}.json").write_text(json.dumps(about) + "\n")


@pytest.fixture
def synced(local, lake):
    """Versions 1 to 3 of both Delta tables each add the row of that id."""
    local.main.execute("create table t (id integer primary key, n integer)")
    for number in range(4):
        local.main.execute("insert into t values (?, 0)", (number,))
        local.main.sync_to_delta(lake)
    return local


@pytest.mark.parametrize("table", ["t", "t_history"])
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("then", ["nothing", "checkpoint", "optimize", "erase"])
def test_an_overwritten_commit_stops_the_job_until_a_rebuild(synced, lake, table, version, then):
    overwrite(lake / table, version)
    if then == "checkpoint":
        DeltaTable(lake / table).create_checkpoint()
    elif then == "optimize":
        DeltaTable(lake / table).optimize.compact()
    elif then == "erase":
        synced.erase(table="t", key={"id": 0})
    with pytest.raises(anabranch.AlreadyExists, match=STOPPED):
        synced.sync()
    synced.sync("lake", rebuild=True)
    synced.main.execute("update t set n = 1")
    synced.sync()
    assert_synced(synced.main, lake, "t")


def test_another_program_s_upkeep_does_not_stop_it(synced, lake):
    for table in ["t", "t_history"]:
        DeltaTable(lake / table).optimize.compact()
        DeltaTable(lake / table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    for _ in range(2):
        synced.main.execute("update t set n = n + 1 where id = 1")
        synced.sync()
    assert_synced(synced.main, lake, "t")


def test_a_running_job_does_not_build_on_an_overwritten_commit(path, lake):
    with Server(path) as server, server.open() as db:
        db.main.execute("create table t (id integer primary key)")
        db.main.sync_to_delta(lake, mode="continuous")
        db.main.execute("insert into t values (1)")
        eventually(lambda: delta_rows(lake / "t") == [(1,)])
        overwrite(lake / "t", 1)
        db.main.execute("insert into t values (2)")
        error = "select last_error from system.syncs"
        eventually(lambda: STOPPED in str(db.main.execute(error).rows))
        assert DeltaTable(lake / "t").version() == 1
        db.sync("lake", rebuild=True)
        assert_synced(db.main, lake, "t")
