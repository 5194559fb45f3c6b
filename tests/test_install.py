"""The package and the demo, as a new user gets them."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd, env=None):
    return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE, text=True)


def wheel(tmp_path):
    build = [sys.executable, "-m", "maturin", "build", "--release", "--out", tmp_path / "dist"]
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
    # Kept between runs, so that the dependencies are compiled only once.
    env = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target" / "install-test")}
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


def test_the_demo_resumes_without_a_second_pull_and_shows_both_decisions(tmp_path):
    told = run(sys.executable, ROOT / "examples/mortgage/demo.py", tmp_path, cwd=tmp_path).stdout
    assert len((tmp_path / "bureau-ledger.jsonl").read_text().splitlines()) == 1
    assert "scripted" in told
    assert "died of SIGKILL" in told
    on_main, on_fork = told.split("On main:")[1].split("On low-appraisal:")
    assert ("approved" in on_main, "declined" in on_main) == (True, False)
    assert ("approved" in on_fork, "declined" in on_fork) == (False, True)
