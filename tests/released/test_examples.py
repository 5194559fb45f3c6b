"""The Python examples of each release's docs still run, and print what they printed then.

A folder holds them as they were released, page by page, and is never edited.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace
from support.server import Server

FOLDER = Path(__file__).parent
PROGRAMS = sorted(FOLDER.glob("*/*.py.txt"))
IDS_AND_TIMES = r"\b[0-9a-f]{16}\b|\d{4}-\d\d-\d\dT[\d:.]+Z|datetime\.datetime\([^)]*\)"


def test_the_first_release_is_there():
    assert len([it for it in PROGRAMS if it.parent.name == "0.1.0"]) == 18


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda it: f"{it.parent.name}-{it.name[:-7]}")
def test_an_example_does_what_it_did(program, tmp_path, request, monkeypatch):
    if "ANABRANCH_URL" in program.read_text():
        server = Server(tmp_path / "served.db")
        request.addfinalizer(server.__exit__)
        monkeypatch.setenv("ANABRANCH_URL", server.url)
        monkeypatch.setenv("ANABRANCH_TOKEN", server.token)
    if '["DATABASE"]' in program.read_text():
        monkeypatch.setenv("DATABASE", request.getfixturevalue("schema_url"))
    done = subprocess.run(
        [sys.executable, program], cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
    )
    printed = program.with_name(program.name.replace(".py.", ".printed."))
    expected = printed.read_text() if printed.exists() else ""
    assert re.sub(IDS_AND_TIMES, "…", done.stdout) == expected


def test_the_agent_fragment_of_the_first_release_builds_its_agent(path):
    with anabranch.open(path) as db:
        names = {"saver": AnabranchSaver(db), "ws": Workspace(db.main)}
        names |= {"create_agent": create_agent, "model": GenericFakeChatModel(messages=iter([]))}
        exec((FOLDER / "0.1.0/workspace.fragment.txt").read_text(), names)
        assert "tools" in names["agent"].nodes
