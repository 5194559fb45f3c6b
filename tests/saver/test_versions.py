"""A LangGraph that has dropped or renamed the private names that we use."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

from anabranch.langgraph import AnabranchSaver, _versions

from .graphs import TranscriptState, config, echo

ROOT = Path(__file__).parents[2]

# LangGraph's own modules keep what they have imported, as they would after a rename.
WITHOUT_PRIVATE_NAMES = """
import sys
import pytest
import langgraph.prebuilt
from langgraph.checkpoint.serde import types
from tests.saver.graphs import *

for name in [name for name in vars(types) if name.startswith(("_Delta", "_Transcript"))]:
    delattr(types, name)
for module in ("_internal._config", "pregel._loop", "pregel._write"):
    sys.modules[f"langgraph.{module}"] = None

from anabranch.langgraph import AnabranchSaver, AnabranchStore, Workspace

path = sys.argv[1]
saver = AnabranchSaver(path)

def refused(name):
    return pytest.raises(ImportError, match=rf"{name}\\b.*pip install 'langgraph>=1\\.")
"""


def run_without_private_names(path, code):
    line = [sys.executable, "-c", WITHOUT_PRIVATE_NAMES + textwrap.dedent(code), path]
    subprocess.run(line, check=True, cwd=ROOT)


def test_the_supported_versions_are_those_of_the_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    supported = [package + versions for package, versions in _versions.SUPPORTED.items()]
    assert project["optional-dependencies"]["langgraph"] == supported
    assert _versions.missing == []


def test_the_saver_and_the_store_work_without_private_names(path):
    code = """
        for text in "ab":
            state = echo(saver).invoke({"messages": [text]}, config())
        assert contents(state) == ["a", "re: a", "b", "re: b"]
        store = AnabranchStore(path)
        store.put(("users",), "ada", {"likes": "tea"})
        assert store.get(("users",), "ada").value == {"likes": "tea"}
    """
    run_without_private_names(path, code)


def test_what_needs_a_missing_name_says_so(path):
    with AnabranchSaver(path) as saver:
        echo(saver, TranscriptState).invoke({"messages": ["a"]}, config("earlier"))
    code = """
        with refused("langgraph.pregel._write.ChannelWrite"):
            Workspace(path)
        with refused("_TranscriptRef"):
            saver.get_tuple(config("earlier"))
        with refused("_TranscriptWrite"):
            echo(saver, TranscriptState).invoke({"messages": ["a"]}, config())
        graph = one_node(DeltaState, lambda _: {"items": [1]}, saver)
        with refused("_DeltaSnapshot"):
            for _ in range(8):
                graph.invoke({"items": [0]}, config("delta"))
    """
    run_without_private_names(path, code)
