"""The package and the demo, as a new user gets them."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import anabranch

ROOT = Path(__file__).parent.parent


def run(*command, cwd, env=None):
    return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, text=True)


def wheel(tmp_path):
    build = [sys.executable, "-m", "maturin", "build", "--out", tmp_path / "dist"]
    run(*build, "--interpreter", sys.executable, cwd=ROOT)
    [built] = (tmp_path / "dist").glob("*-abi3-*.whl")
    return built


def git_url(tmp_path):
    """A repository of the files as they are now, committed or not."""
    copy = tmp_path / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "copy"]):
        run(*git, *step, cwd=copy)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_pip_install_gives_the_package_and_the_command(tmp_path, source):
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    # So that it builds on the dependencies that `make test` has compiled.
    build = {"CARGO_TARGET_DIR": str(ROOT / "target"), "MATURIN_PEP517_ARGS": "--profile dev"}
    env = {**os.environ, **build}
    run(programs / "pip", "install", "--quiet", source(tmp_path), cwd=tmp_path, env=env)

    write = """if True:
        import importlib.resources, anabranch
        assert importlib.resources.files(anabranch).joinpath("py.typed").is_file()
        anabranch.open("a.db").main.thread("t").save({"answer": 42})
        try:
            import anabranch.langgraph
        except ImportError as error:
            print(error)
    """
    assert "[langgraph] extra" in run(programs / "python", "-c", write, cwd=tmp_path).stdout
    query = "select state ->> 'answer' as answer from agent.checkpoints"
    shown = run(programs / "anabranch", "sql", "a.db", query, cwd=tmp_path).stdout
    assert shown.split() == ["answer", "------", "42"]
    assert subprocess.run([programs / "anabranch", "nonsense"], capture_output=True).returncode == 2
    run(programs / "python", "-m", "support.installed", cwd=ROOT)


def test_the_demo_charges_once_keeps_one_history_and_stops_a_stale_offer(tmp_path):
    told = run(sys.executable, ROOT / "examples/mortgage/demo.py", tmp_path, cwd=tmp_path).stdout
    assert (tmp_path / "bureau-ledger.txt").read_text() == "bureau:loan-17\nbureau:loan-18\n"
    scenes = re.split(r"^\d\. ", told, flags=re.MULTILINE)
    intro, killed, resumed, _, tried, _, histories, _, stopped, redone = scenes
    assert "scripted" in intro
    assert "died of SIGKILL" in killed
    assert "Bureau charges: 1. Findings: 3 in the thread, 0 on main." in killed
    assert "Bureau charges: 1. Findings: 5 in the thread, 0 on main." in resumed
    offers = [("cautious", "360000"), ("growth", "400000")]
    assert re.findall(r"insert offers: .* policy (\w+), amount (\d+)", tried) == offers
    assert re.findall(r"(\w+) +Offers .* insert offers +1", histories) == ["cautious", "growth"]
    assert "gave 742, and gives 655 now" in stopped
    assert re.findall(r"^   ([a-z_]+) +[A-Z]", redone, flags=re.MULTILINE) == ["make_offer"]
    with anabranch.open(tmp_path / "loans.db") as db:
        offers = db.main.execute("select policy, amount, rate from offers order by application")
        assert offers.rows == [("growth", 400_000, 6.6), ("growth", 400_000, 8.1)]
        assert db.main.execute("select status from applications").rows == [("offered",)] * 2
        assert db.main.execute("select count(*) from findings").rows == [(10,)]
        assert db.main.thread("loan-17").history()[0].state["policy"] == "growth"


def test_the_command_loads_none_of_the_package_s_python(tmp_path):
    code = "import sys, anabranch.__main__; print(*(m for m in sys.modules if 'anabranch.' in m))"
    loaded = run(sys.executable, "-c", code, cwd=tmp_path).stdout.split()
    assert sorted(loaded) == ["anabranch.__main__", "anabranch._native"]
