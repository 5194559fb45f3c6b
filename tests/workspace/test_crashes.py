"""`ANABRANCH_CRASH_STRIDE=1` kills at every edge of every commit, instead of a seeded sample."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
STRIDE = int(os.environ.get("ANABRANCH_CRASH_STRIDE", "10"))


@pytest.mark.linux_only("LD_PRELOAD")
@pytest.mark.parametrize("manner", ["sync", "async"])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("shape", ["workflow", "tool", "turn", "entrypoint", "tasks"])
def test_a_killed_run_resumes_and_writes_each_row_once(killer, tmp_path, shape, durability, manner):
    arguments = [tmp_path, shape, durability, manner, str(STRIDE)]
    kills = subprocess.run(
        [sys.executable, "-m", "tests.workspace.crashing", *arguments],
        cwd=HERE.parent.parent,
        env={**os.environ, "LD_PRELOAD": str(killer)},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    print(f"killed at {int(kills)} edges")
    assert int(kills) >= 30 // STRIDE
