import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import anabranch
from anabranch.langgraph import AnabranchSaver, Workspace
from bench import chart
from support.server import Server

from .pages import FRAMEWORK_PAGES, PAGES, ROOT, blocks, python_of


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


def test_the_agent_example_runs(path):
    with anabranch.open(path) as db:
        names = {
            "saver": AnabranchSaver(db),
            "ws": Workspace(db.main),
            "create_agent": create_agent,
        }
        names["model"] = GenericFakeChatModel(messages=iter([]))
        exec(blocks(ROOT / "docs/workspace.md", "py")[0], names)
        assert "tools" in names["agent"].nodes


def test_the_http_example_runs(server):
    subprocess.run(["bash", "-ec", blocks(ROOT / "docs/http.md", "sh")[0]], check=True)
    with server.open() as db:
        assert db.main.execute("select * from leads").rows == [(4, 9)]


async def test_the_mcp_entries_connect(server, tmp_path):
    [text] = blocks(ROOT / "docs/mcp.md", "json")
    ours = {"/srv/shop.db": tmp_path / "served.db", "https://db.example.com": server.url}
    for theirs, own in (ours | {"TOKEN": server.token}).items():
        text = text.replace(theirs, str(own))
    local, remote = json.loads(text)["mcpServers"].values()
    assert remote["url"].startswith(server.url)
    local["command"] = shutil.which(local["command"], path=Path(sys.executable).parent)
    async with httpx2.AsyncClient(headers=remote["headers"], trust_env=False, timeout=60) as http:
        over_http = streamable_http_client(remote["url"], http_client=http)
        for transport in (StdioServerParameters(**local), over_http):
            async with Client(transport) as client:
                assert not (await client.call_tool("list_tables", {})).is_error


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    command = ["bash", "-exc", script]
    subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, check=True)


def commands(page, number=0):
    return blocks(ROOT / "docs" / page, "sh")[number].replace("\\\n", "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_flags_that_exist(page, tmp_path):
    """Also those that cannot run here, because they never end or need another machine."""
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    for command in re.findall(r'^anabranch (?:"[^"\n]*"|[^#&\n])*', script, re.MULTILINE):
        shell(f"{command} --help", tmp_path, DATABASE="a.db", NEW="b.db")


def test_the_command_line_s_examples_run(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as old:
        old.executescript(
            "create table leads (id primary key, score); insert into leads values (1, 5)"
        )
    shell(commands("cli.md"), tmp_path)
    with anabranch.open(tmp_path / "shop.db") as db:
        assert db.main.execute("select score from leads").rows == [(9,)]
        db.main.execute("update leads set score = 1")
        db.branch("try-1").execute("update leads set score = 2")
        stopping, *resolving = commands("cli.md", 1).splitlines()
        with pytest.raises(subprocess.CalledProcessError):
            shell(stopping, tmp_path)
        choose = 'sed -i s/"resolution":.null/"resolution":"source"/'
        shell("\n".join(resolving), tmp_path, EDITOR=choose)
        assert db.main.execute("select score from leads").rows == [(2,)]
    shell(commands("changes.md").replace("--follow", ""), tmp_path)


def test_the_import_and_delta_examples_run(tmp_path, empty_postgres_url):
    with psycopg.connect(empty_postgres_url) as source:
        source.execute("create table orders (id int); create table customers (id int)")
    (tmp_path / "leads.csv").write_text("id,score\n1,5\n")
    script = re.sub(r"postgresql://\S+", empty_postgres_url, commands("import.md"))
    first, second, export = script.splitlines()
    tag = "anabranch tag shop.db before-launch; rm leads.csv"
    shell("\n".join([first, second, tag, export]), tmp_path)
    assert (tmp_path / "leads.csv").read_text(encoding="utf-8-sig").split() == ["id,score", "1,5"]

    write_deltalake(tmp_path / "customers", pa.table({"id": [7]}))
    script = commands("delta.md").replace("s3://bucket/", "").replace("--mode continuous", "")
    shell(f"anabranch sql shop.db 'drop table customers'\n{script}", tmp_path)
    with anabranch.open(tmp_path / "shop.db") as db:
        assert db.main.execute("select * from customers").rows == [(7,)]
    assert (tmp_path / "lake/leads_history").is_dir()


def test_the_deployment_example_runs(tmp_path, schema_url):
    init, _, backup = commands("deployment.md").splitlines()
    anabranch.open(tmp_path / "shop.db").close()
    shell(f"{init}\n{backup}", tmp_path, DATABASE=schema_url, NEW=f"{schema_url}_new")
    anabranch.open(f"{schema_url}_new").close()


def test_the_sql_examples_run(server, postgres_programs, tmp_path):
    with server.open() as db:
        db.main.execute("create table loans (id, amount)")
        db.main.execute("create virtual table notes using vec0(embedding float[2], +text text)")
        db.main.fork("trial")
        db.main.executescript(blocks(ROOT / "docs/roles.md", "sql")[0])
    script = tmp_path / "script.sql"
    script.write_text(blocks(ROOT / "docs/postgres.md", "sql")[0])
    psql = commands("wire.md").replace("5433", str(server.postgres_port)).strip()
    program = shutil.which("psql", path=postgres_programs) or "psql"
    shell(f"{psql.replace('psql ', f'{program} ')} -v ON_ERROR_STOP=1 -f {script}", tmp_path)


def test_the_chart_shows_the_figures_of_its_page():
    page = (ROOT / "docs/benchmarks.md").read_text()
    assert (ROOT / "docs/benchmarks.svg").read_text() == chart.draw(page), "python -m bench.chart"


@pytest.mark.parametrize("page", PAGES + FRAMEWORK_PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (file or page.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        slugs = (re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings)
        assert anchor in ["", *slugs]
