import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import Server

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def python_of(page):
    return "".join(blocks(page, "python"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    with Server(tmp_path / "served.db") as started:
        monkeypatch.setenv("ANABRANCH_URL", started.url)
        monkeypatch.setenv("ANABRANCH_TOKEN", started.token)
        yield started


@pytest.mark.parametrize("page", list(filter(python_of, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request, monkeypatch):
    if "ANABRANCH_URL" in python_of(page):
        request.getfixturevalue("server")
    if '["DATABASE"]' in python_of(page):
        monkeypatch.setenv("DATABASE", request.getfixturevalue("schema_url"))
    assert subprocess.run([sys.executable, "-c", python_of(page)], cwd=tmp_path).returncode == 0


def test_the_http_example_runs(server):
    subprocess.run(["bash", "-ec", blocks(ROOT / "docs/http.md", "sh")[0]], check=True)
    with server.open() as db:
        assert db.main.execute("select * from leads").rows == [(4, 9)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (file or page.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
