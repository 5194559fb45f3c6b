import itertools
import signal

import psycopg
import pytest

import anabranch
from support.postgres import Postgres
from support.write_back_stages import STAGES, at_stage

from .conftest import forked

DRAW = ["insert into ledger (account, amount) values (1, -1)", "insert into reviews values (1)"]
MERGE = """
    import ctypes
    db = anabranch.open(path)
    if args[1:]:
        ctypes.CDLL(None).kill_at_edge(int(args[1]))
    db.branch(args[0]).merge()
    os._exit(0)
"""


@pytest.fixture
def main(production):
    main = production.follow()
    main.execute("create table reviews (n)")
    return main


def draws(production):
    """How many there are. Each must be whole."""
    [(count,)] = production.both("select count(*) from ledger where amount < 0")
    assert production.db.main.execute("select count(*) from reviews").rows == [(count,)]
    return count


def kill_at(production, stage, process):
    at_stage(production.proxy, stage, lambda: (process.kill(), process.wait()))
    process.stdin.close()
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_merge_is_whole_or_absent(production, main, spawn, stage):
    fork = forked(main, *DRAW)
    fork.thread("chat").save({})
    kill_at(production, stage, spawn("    sys.stdin.read()" + MERGE, fork.name))
    production.db.gc()
    production.db.sync()
    is_there = stage in ("committed", "streamed")
    assert draws(production) == is_there
    assert len(main.execute("select * from agent.threads").rows) == is_there
    main.execute("delete from reviews where n = 0")
    assert (fork.merge().commit is None) == is_there
    assert draws(production) == 1


@pytest.mark.parametrize("stage", ["prepared", "committed"])
def test_a_killed_publication_is_made_once(production, main, spawn, stage):
    ws = anabranch.Workspace(main)
    with ws.step("t") as step:
        step.executescript(";".join(DRAW))
    kill_at(production, stage, spawn("sys.stdin.read(); anabranch.Workspace(path).publish('t')"))
    ws.publish("t")
    assert draws(production) == 1
    main.revert_thread("t")
    assert draws(production) == 0


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_merge_that_is_killed_at_any_write_here_lands_once(production, main, spawn, killer):
    preloaded = ["env", f"LD_PRELOAD={killer}"]
    for edge in itertools.count(1):
        fork = forked(main, *DRAW)
        has_ended = spawn(MERGE, fork.name, edge, within=preloaded).wait() == 0
        fork.merge()
        assert draws(production) == edge
        production.db.sync()
        if has_ended:
            break
    assert edge > 4


@pytest.mark.parametrize("stage", STAGES)
def test_a_lost_message_never_applies_a_merge_twice(production, main, stage):
    fork = forked(main, *DRAW)
    at_stage(production.proxy, stage, lambda: None)
    assert fork.merge().commit == main.head
    assert (draws(production), production.proxy.losses) == (1, 1)


def test_a_merge_whose_outcome_cannot_be_found_out_says_so(production, main):
    name = forked(main, *DRAW).name

    def cut_off():
        production.proxy.loses = lambda *_: True

    at_stage(production.proxy, "prepared", cut_off)
    with (
        anabranch.open(production.path, timeout=0.3) as db,
        pytest.raises(anabranch.UnknownOutcome, match="same fork again is safe"),
    ):
        db.branch(name).merge()
    with pytest.raises(anabranch.Busy, match="being committed in PostgreSQL"):
        main.execute("insert into reviews values (2)")
    production.proxy.loses = lambda *_: False
    production.db.branch(name).merge()
    assert draws(production) == 1


@pytest.mark.parametrize("stage", ["prepared", "streamed"])
@pytest.mark.parametrize("ending", ["rebuild", "drop"])
def test_a_job_that_starts_over_or_ends_settles_a_merge(production, main, spawn, stage, ending):
    fork = forked(main, *DRAW)
    process = spawn("    sys.stdin.read()" + MERGE, fork.name)
    kill_at(production, stage, process)
    [(job,)] = main.execute("select name from system.syncs").rows
    if ending == "rebuild":
        production.db.sync(job, rebuild=True)
    else:
        production.db.drop_sync(job)
    assert draws(production) == (stage == "streamed")
    main.execute("insert into reviews values (2)")


class TestWithItsOwnServer:
    @pytest.fixture
    def server(self, postgres_programs):
        with Postgres(postgres_programs, logical=True) as server:
            yield server

    @pytest.fixture
    def server_url(self, server):
        return server.url

    def test_a_merge_lands_once_when_postgres_crashes(self, production, main, server):
        def restart():
            server.crash()
            server.start()
            # These take the numbers of any transactions that the crash has lost.
            with psycopg.connect(production.url, autocommit=True) as connection:
                for _ in range(5):
                    connection.execute("update accounts set note = 'x' where id = 2")

        for stage in ["written", "prepared", "committed"]:
            fork = forked(main, *DRAW)
            at_stage(production.proxy, stage, restart)
            assert fork.merge().commit
        with psycopg.connect(production.url) as production.connection:
            assert draws(production) == 3
