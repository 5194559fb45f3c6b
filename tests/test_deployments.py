"""The examples that are servers, each under the real program that people deploy it with."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

import anabranch

EXAMPLES = Path(__file__).parent.parent / "examples"
PATIENCE_SECONDS = 120
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}


@contextmanager
def serving(example, folder, command, ready):
    """Run a copy of an example on a port that the system picks, and give its URL."""
    ignored = shutil.ignore_patterns("*.db*", ".langgraph_api")
    shutil.copytree(EXAMPLES / example, folder, ignore=ignored, dirs_exist_ok=True)
    program, *arguments = command.split()
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=folder,
            # Nothing else is inherited, so that a developer's keys cannot turn reporting on.
            env={"PATH": os.environ["PATH"], "HOME": str(folder), **OFFLINE},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := re.search(ready, log.read_text(), re.DOTALL)):
            assert server.poll() is None, "the server has ended"
            assert time.monotonic() < deadline, "the server has not started"
            time.sleep(0.05)
        yield f"http://127.0.0.1:{found[1]}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        print(log.read_text())


def client_of(url):
    return httpx.AsyncClient(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False)


async def call(client, method, path, **body):
    response = await client.request(method, path, json=body or None)
    assert response.is_success, response.text
    return response.json()


@pytest.fixture
async def chat_service(tmp_path):
    command = """gunicorn app:app --workers 4 --preload --bind 127.0.0.1:0 --no-control-socket
        --worker-class uvicorn_worker.UvicornWorker"""
    ready = r"Listening at: http://127.0.0.1:(\d+)(?:.*?Application startup complete){4}"
    with serving("chat_service", tmp_path, command, ready) as url:
        async with client_of(url) as client:
            yield client


@pytest.fixture
async def langgraph_dev(tmp_path):
    command = """langgraph dev --host 127.0.0.1 --port 0 --no-browser --no-reload
        --server-log-level info"""
    ready = r"Uvicorn running on http://127.0.0.1:(\d+)"
    with serving("langgraph_project", tmp_path, command, ready) as url:
        async with client_of(url) as client:
            yield client


async def test_forked_workers_share_threads_and_land_each_row_once(chat_service, tmp_path):
    users, tickets, workers = [f"user-{n}" for n in range(8)], [], set()

    async def report(user, problem):
        reply = await call(chat_service, "POST", f"/threads/{user}", user=user, text=problem)
        workers.add(reply["worker"])
        tickets.append((int(re.search(r"\d+", reply["text"])[0]), user, problem))

    # The kernel chooses the worker, and may give a whole burst to one.
    for burst in range(20):
        await asyncio.gather(*(report(user, f"{burst}.{n}") for user in users for n in range(4)))
        if len(workers) > 1:
            break
    assert len(workers) > 1

    with anabranch.open(tmp_path / "chat.db") as db:
        assert db.main.execute("select * from tickets order by id").rows == sorted(tickets)
        threads = db.main.execute("select thread_id, status from agent.threads order by 1")
        assert threads.rows == [(user, "done") for user in users]
        splits = """select thread_id from agent.checkpoints
            group by thread_id, checkpoint_ns, parent_id having count(*) > 1"""
        assert db.main.execute(splits).rows == []
        db.check()
    for user in users:
        facts = await call(chat_service, "GET", f"/users/{user}/facts")
        assert sorted(facts) == sorted(f"Reported: {it[2]}" for it in tickets if it[1] == user)


async def test_langgraph_dev_keeps_checkpoints_memory_and_rows_in_our_file(langgraph_dev, tmp_path):
    thread_id = (await call(langgraph_dev, "POST", "/threads", metadata={}))["thread_id"]

    async def post(path, **body):
        return await call(langgraph_dev, "POST", f"/threads/{thread_id}/{path}", **body)

    async def run(**body):
        state = await post("runs/wait", assistant_id="expenses", **body)
        assert "__error__" not in state
        return state

    def claim(text):
        return {"employee": "ann", "messages": [{"role": "user", "content": text}]}

    with anabranch.open(tmp_path / "expenses.db") as db:

        def rows(query):
            return db.main.execute(query).rows

        await run(input=claim("$400 for a limousine"))
        assert rows("select thread_id, status from agent.threads") == [(thread_id, "interrupted")]
        assert rows("select * from expenses") == []

        # The server's own time travel, which must drop the row that is drafted already.
        [earlier] = [it for it in await post("history", limit=10) if it["next"] == ["draft"]]
        edited = await post(
            "state", values=claim("$40 for a taxi"), checkpoint=earlier["checkpoint"]
        )
        await run(checkpoint=edited["checkpoint"])
        state = await run(command={"resume": True})
        assert state["messages"][-1]["content"] == "Booked a taxi."

        assert rows("select employee, item, dollars from expenses") == [("ann", "a taxi", 40)]
        assert rows("select status from agent.threads") == [("done",)]
        served = {it["checkpoint"]["checkpoint_id"] for it in await post("history", limit=100)}
        assert served == {id for (id,) in rows("select checkpoint_id from agent.checkpoints")}
        assert rows("select key, value ->> 'item' from agent.store") == [("last_claim", "a taxi")]
        found = await call(
            langgraph_dev, "POST", "/store/items/search", namespace_prefix=["employees"]
        )
        assert [item["value"] for item in found["items"]] == [{"item": "a taxi"}]
        db.check()
