import subprocess
import sys
import tomllib
from importlib import import_module, metadata

import pytest

from ..pages import FRAMEWORK_PAGES, ROOT, python_of
from .parts import DRIVERS


@pytest.mark.parametrize("page", FRAMEWORK_PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    assert "anabranch" in python_of(page)
    assert subprocess.run([sys.executable, "-c", python_of(page)], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("extra", DRIVERS)
def test_another_version_is_refused_with_the_range_of_its_extra(extra, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    monkeypatch.setattr(metadata, "version", lambda _: "99.0")
    monkeypatch.delitem(sys.modules, f"anabranch.{extra}", raising=False)
    with pytest.raises(ImportError, match=r"does not support \S+ 99\.0") as refused:
        import_module(f"anabranch.{extra}")
    assert project["optional-dependencies"][extra][-1] in str(refused.value)
