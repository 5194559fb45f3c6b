import json
import subprocess
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

import anabranch
from anabranch.langgraph import AnabranchStore
from support import lending
from support.server import Server, command

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) "


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text


@pytest.fixture
def db(path):
    with anabranch.open(path) as opened:
        opened.main.executescript("""
            create table leads (id integer primary key, score integer not null, ssn);
            insert into leads values (1, 5, 'secret'), (2, 7, 'secret');
        """)
        yield opened


@pytest.fixture(params=["stdio", "http"])
def connect(request, path, db):
    @asynccontextmanager
    async def over_stdio(allow=(), role=None, mode="auto"):
        program, *start = command()
        flags = [f"--allow-{it}" for it in allow] + (["--role", role] if role else [])
        server = StdioServerParameters(command=program, args=[*start, "mcp", str(path), *flags])
        async with Client(server, mode=mode) as client:
            yield Tools(client)

    @asynccontextmanager
    async def over_http(allow=(), role=None, mode="auto"):
        headers = {"Authorization": f"Bearer {db.create_token(role or 'admin')}"}
        with Server(path, *(f"--mcp-allow-{it}" for it in allow)) as server:
            async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
                transport = streamable_http_client(f"{server.url}/mcp", http_client=http)
                async with Client(transport, mode=mode) as client:
                    yield Tools(client)

    return {"stdio": over_stdio, "http": over_http}[request.param]


def scores(branch):
    return [score for (score,) in branch.execute("select score from leads").rows]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_fork_write_diff_and_merge(connect, db, mode):
    async with connect(allow=["merge"], mode=mode) as call:
        assert await call("list_tables") == {"tables": [{"name": "leads", "type": "table"}]}
        columns = (await call("describe_table", table="leads"))["columns"]
        assert [it["name"] for it in columns if it["not_null"]] == ["score"]
        fork = (await call("fork", name="rescore"))["branch"]
        update = "update leads set score = ? where id = 1"
        assert await call("write", branch="rescore", sql=update, params=[9]) == {
            "branch": fork,
            "changed": 1,
        }
        diff = await call("diff", branch=fork)
        assert [(it["before"]["score"], it["after"]["score"]) for it in diff["rows"]] == [(5, 9)]
        assert scores(db.main) == [5, 7]

        await call("write", branch=fork, sql="delete from leads where id = 2")
        assert "has moved" in await call.refused("merge", branch=fork, revision=diff["revision"])
        merged = await call("merge", branch=fork, message="rescore")
        assert merged["counts"] == [{"table": "leads", "inserted": 0, "updated": 1, "deleted": 1}]
        assert scores(db.main) == [9]

        newest, before, *_ = (await call("log"))["commits"]
        assert (newest["id"], newest["message"]) == (merged["commit"], "rescore")
        past = (await call("fork", at=before["id"]))["branch"]
        nested = (await call("fork", branch=past))["branch"]
        assert (await call("query", branch=nested, sql="select score from leads"))["rows"] == [
            [5],
            [7],
        ]
        await call("discard", branch=fork)
        listed = (await call("list_branches"))["branches"]
        assert [it["branch"] for it in listed] == ["main", nested, past]
        await call("restore", branch=fork)
        assert fork in [it["branch"] for it in (await call("list_branches"))["branches"]]


async def test_main_and_others_forks_are_safe_by_default(connect, db):
    db.main.fork("staging")
    db.main.fork("rejected").discard()
    db.create_role("other")
    head = db.main.head
    async with connect() as call:
        assert "only a fork that `fork` made" in await call.refused("restore", branch="rejected")
        fork = (await call("write", sql="update leads set score = 0"))["branch"]
        assert scores(db.branch(fork)) == [0, 0]
        for branch in ("main", "staging"):
            assert "writes go to a fork" in await call.refused(
                "write", branch=branch, sql="delete from leads"
            )
            assert "a person merges" in await call.refused("merge", branch=fork, into=branch)
            await call.refused("discard", branch=branch)
        for sql in [
            f"select anabranch_merge('{fork}')",
            "select anabranch_discard('staging')",
            "select anabranch_restore('rejected')",
            f"insert into leads (score) select anabranch_merge('{fork}')",
            "grant admin to other",
            "select 1; delete from leads",
            "pragma foreign_keys = off",
        ]:
            await call.refused("query", sql=sql)
            await call.refused("write", sql=sql)
        await call.refused("query", sql="delete from leads")
        assert (await call("merge", branch=fork, dry_run=True))["conflicts"] == []
        tools = (await call.client.list_tools()).tools
    assert (db.main.head, db.branch("staging").head) == (head, head)
    assert {it.name for it in db.branches()} == {"main", "staging", fork}
    assert {it.name for it in tools if not it.annotations.read_only_hint} == {
        "write",
        "fork",
        "merge",
        "refresh",
        "discard",
        "restore",
    }
    assert {it.name for it in tools if it.annotations.destructive_hint} == {
        "write",
        "merge",
        "refresh",
        "discard",
    }
    assert all(it.description for it in tools)


async def test_a_flag_allows_writing_to_main(connect, db):
    async with connect(allow=["write"]) as call:
        await call("write", branch="main", sql="delete from leads where id = 1")
    assert scores(db.main) == [7]


async def test_a_role_merges_by_its_right_and_reads_no_more_than_it_may(connect, db):
    db.create_role("scorer")
    db.grant("scorer", "read", table="leads", columns=["id", "score"])
    for privilege in ("fork", "write"):
        db.grant("scorer", privilege)
    async with connect(role="scorer") as call:
        assert "lacks read" in await call.refused("query", sql="select ssn from leads")
        await call.refused("write", branch="main", sql="delete from leads")
        fork = (await call("write", sql="update leads set score = 1"))["branch"]
        assert "secret" not in json.dumps(await call("diff", branch=fork))
        assert "lacks merge" in await call.refused("merge", branch=fork)
        db.grant("scorer", "merge", branch="main")
        await call("merge", branch=fork)
    assert scores(db.main) == [1, 1]


async def test_results_are_bounded_and_say_so(connect, db):
    thread = db.main.thread("chat")
    first = thread.save({"step": 1})
    messages = [{"role": "user", "content": f"{n} " + "é" * 3000} for n in range(100)]
    thread.save({"step": 2, "messages": messages, "wide": list(range(50_000))})
    async with connect() as call:
        assert "cut" not in await call("query", sql=ENDLESS + "select i from n limit 100")
        endless = await call("query", sql=ENDLESS + "select i from n")
        assert (len(endless["rows"]), "Only 100 rows" in endless["cut"]) == (100, True)
        fork = await call("write", sql=f"create table big as {ENDLESS} select i from n limit 5000")
        diff = await call("diff", branch=fork["branch"], limit=3)
        assert (len(diff["rows"]), diff["counts"][0]["inserted"]) == (3, 5000)
        checkpoint = await call("read_checkpoint", thread="chat")
        assert checkpoint["messages"][-1]["content"].startswith("99 é")
        long = await call("query", sql=ENDLESS + "select zeroblob(1e6) from n", limit=1000)
        for result in (diff, checkpoint, long):
            assert result["cut"]
            assert len(json.dumps(result, ensure_ascii=False).encode()) < 70_000

        assert checkpoint["parent"] == first
        assert (await call("read_checkpoint", thread="chat", checkpoint=first))["state"] == {
            "step": 1
        }
        [listed] = (await call("list_threads", status="done"))["threads"]
        assert (listed["thread_id"], listed["checkpoints"]) == ("chat", 2)
        assert "unknown field `dryrun`" in await call.refused("merge", branch="main", dryrun=True)


def test_http_takes_a_token_and_stdio_ends_with_its_input(db, path):
    with Server(path) as server:
        assert httpx2.post(f"{server.url}/mcp", trust_env=False).status_code == 401
    ended = subprocess.run([*command(), "mcp", path], input=b"", capture_output=True)
    assert (ended.returncode, ended.stdout) == (0, b"")
    missing = subprocess.run(
        [*command(), "mcp", path.with_name("typo.db")], input=b"", capture_output=True
    )
    assert (missing.returncode, path.with_name("typo.db").exists()) == (1, False)


async def test_a_workspaces_checkpoint_names_its_data_and_a_fork_takes_no_ones_name(tmp_path):
    lending.create(path := tmp_path / "loans.db")
    with anabranch.open(path) as db:
        db.main.fork("human")
    program, *start = command()
    server = StdioServerParameters(command=program, args=[*start, "mcp", str(path)])
    async with Client(server) as client:
        call = Tools(client)
        commit = (await call("read_checkpoint", thread="loan-17"))["data_commit"]
        assert commit is not None
        assert (await call("query", sql="select * from findings", at=commit))["rows"]
        assert "choose another name" in await call.refused("fork", name="human")


async def test_a_diff_has_threads_and_items(connect, db):
    fork = db.main.fork("learned")
    fork.thread("chat").save({})
    AnabranchStore(fork).put(("users",), "ann", {"pet": "dog"})
    db.create_role("reader")
    db.grant("reader", "read", table="leads")
    db.grant("reader", "read", threads="chat")
    async with connect() as call:
        diff = await call("diff", branch="learned")
        assert [(it["id"], it["op"]) for it in diff["threads"]] == [("chat", "insert")]
        assert [(it["key"], it["after"]) for it in diff["items"]] == [("ann", {"pet": "dog"})]
        assert diff["revision"]
    async with connect(role="reader") as call:
        diff = await call("diff", branch="learned")
        assert (len(diff["threads"]), diff["items"], diff["revision"]) == (1, [], None)
        assert [it["table"] for it in diff["agent_counts"]] == ["agent.threads"]
        assert "cannot read" in diff["cut"]


TOTAL = "select sum(score) from leads"


async def test_a_merge_checks_the_queries_of_earlier_calls(connect, db):
    async with connect(allow=["merge"]) as call:
        for name in ("a", "b"):
            await call("fork", name=name)
            assert (await call("query", branch=name, sql=TOTAL))["rows"] == [[12]]
            await call("write", branch=name, sql="insert into leads (score) values (-10)")
        await call("merge", branch="a")
        [stale] = (await call("merge", branch="b", dry_run=True))["conflicts"]
        assert [stale[it] for it in ("sql", "base", "target")] == [TOTAL, [[12]], [[2]]]
        for tool in ("merge", "refresh"):
            for policy in ("fail", "replay", "source", "target"):
                assert TOTAL in await call.refused(tool, branch="b", on_conflict=policy)
        assert "unknown field" in await call.refused("refresh", branch="b", stale="ignore")
        # The reads are stored, so a person who merges from another process is stopped too.
        with pytest.raises(anabranch.MergeConflict, match="stale"):
            db.branch("mcp/b").merge()
        assert sum(scores(db.main)) == 2
        await call("merge", branch="b", stale="ignore")
    assert sum(scores(db.main)) == -8


async def test_a_fork_is_refreshed_and_its_increment_replayed(connect, db):
    db.main.fork("staging")
    increment = "update leads set score = score + 1 where id = 1"
    async with connect(allow=["merge"]) as call:
        fork = (await call("write", sql=increment))["branch"]
        db.main.execute(increment)
        await call.refused("refresh", branch=fork)
        assert (await call("refresh", branch=fork, on_conflict="replay"))["into"] == fork
        assert scores(db.branch(fork)) == [7, 7]
        assert "writes go to a fork" in await call.refused("refresh", branch="staging")
        await call.refused("query", sql="select anabranch_refresh('staging')")
        db.main.execute(increment)
        await call("merge", branch=fork, on_conflict="replay")
    assert (scores(db.main), scores(db.branch("staging"))) == ([8, 7], [5, 7])
