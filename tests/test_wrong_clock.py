"""A process whose clock is days off."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import anabranch
from support.preloading import compile_library

pytestmark = pytest.mark.linux_only("LD_PRELOAD")


@pytest.fixture
def run_skewed(path, tmp_path_factory):
    source = Path(__file__).with_name("wrong_clock.c")
    library = compile_library(source, tmp_path_factory.mktemp("library"))

    def run(days, script):
        variables = {"LD_PRELOAD": str(library), "SECONDS_AHEAD": str(days * 86_400)}
        command = [sys.executable, "-c", f"import anabranch, os, sys\n{script}", path]
        subprocess.run(command, env=os.environ | variables, check=True)

    return run


@pytest.mark.parametrize("days", [9, -9])
def test_it_goes_by_the_file_system_s_clock(path, run_skewed, days):
    with anabranch.open(path) as db:
        db.main.executescript("create table t (a); insert into t values (1)")
        old = db.main.head
        db.main.execute("update t set a = 2")
        db.main.fork("oops").discard()
        db.main.fork("trial", ttl="2d")
    run_skewed(
        days,
        """with anabranch.open(sys.argv[1]) as db:
            db.main.execute("update t set a = 3")
            db.main.fork("theirs", ttl="2d")
            db.gc()""",
    )
    with anabranch.open(path) as db:
        assert db.main.at(old).execute("select a from t").rows == [(1,)]
        forks = [db.restore("oops"), db.branch("trial"), db.branch("theirs")]
        assert [it.execute("select a from t").rows for it in forks] == [[(2,)], [(2,)], [(3,)]]
        soon = datetime.now(UTC) + timedelta(minutes=1)
        assert db.main.at(soon).execute("select a from t").rows == [(3,)]


def test_a_read_by_time_refuses_to_guess_among_commits_of_the_future(path, run_skewed):
    # In memory there is no other clock to go by, as on a machine whose own clock is wrong.
    run_skewed(
        0,
        """with anabranch.open(":memory:") as db:
            db.main.execute("create table t (a)")
            db.main.execute("insert into t values (1)")
            os.environ["SECONDS_AHEAD"] = str(9 * 86_400)
            db.main.execute("update t set a = 2")
            os.environ["SECONDS_AHEAD"] = "0"
            db.backup(sys.argv[1])""",
    )
    with anabranch.open(path) as db:
        main = db.main
        main.execute("update t set a = 3")
        for days in (0, 1):
            with pytest.raises(anabranch.InvalidInput, match="dated in the future"):
                main.at(datetime.now(UTC) + timedelta(days))
        times = [it.time for it in main.log(3)]
        times += [times[-1] - timedelta(microseconds=1), times[0] + timedelta(1)]
        found = [main.at(time).execute("select a from t").rows for time in times]
        assert found == [[(3,)], [(2,)], [(1,)], [], [(3,)]]
