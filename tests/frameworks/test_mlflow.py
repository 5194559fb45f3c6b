"""The MLflow example, logged and served as its users would."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import psycopg
import pytest

import anabranch
from support.machine import ReservedPort
from support.postgres import Postgres

EXAMPLE = Path(__file__).parents[2] / "examples/mlflow_agent"


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    environment = os.environ | {
        # MLflow starts uvicorn by its name.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "DATABASE": str(folder / "untouched.db"),
    }
    log = [sys.executable, EXAMPLE / "log.py"]
    uri = subprocess.check_output(log, cwd=folder, env=environment, text=True).strip()
    assert not (folder / "untouched.db").exists()

    @contextmanager
    def serve(**variables):
        port = ReservedPort()
        command = ["mlflow", "models", "serve", "--env-manager", "local", "--model-uri", uri]
        command += ["--host", "127.0.0.1", "--port", str(port.number)]
        with subprocess.Popen(
            command, cwd=folder, env=environment | variables, start_new_session=True
        ) as server:
            try:
                wait_for(server, port.number)
                yield lambda text, at=None: say(port.number, text, at)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(server.pid, signal.SIGKILL)
                port.release()

    return serve


def request(port, method, path, body=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def wait_for(server, port):
    deadline = time.monotonic() + 300
    while True:
        with suppress(ConnectionError):
            return request(port, "GET", "/ping")
        assert server.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.1)


def say(port, text, at):
    """The reply, and what to send to go on from it."""
    body = {"input": [{"role": "user", "content": text}], "custom_inputs": at or {}}
    status, reply = request(port, "POST", "/invocations", json.dumps(body))
    if status != 200:
        raise RuntimeError(reply)
    reply = json.loads(reply)
    return reply["output"][0]["content"][0]["text"], reply["custom_outputs"]


def ordered(db):
    return [item for (item,) in db.main.execute("select item from orders order by id")]


def test_it_forks_and_resumes_by_checkpoint_id_across_a_restart(serve, path):
    with serve(DATABASE=str(path)) as say:
        _, after_tea = say("tea")
        reply, after_cake = say("cake", after_tea)
        assert reply == "So far: tea, cake"
        reply, after_jam = say("jam", after_tea)
        assert reply == "So far: tea, jam"
        reply, asked = say("checkout", after_cake)
        assert reply == "Order tea, cake?"
        with pytest.raises(RuntimeError, match="has no checkpoint"):
            say("yes", asked | {"checkpoint_id": "unknown"})

    with anabranch.open(path) as db, serve(DATABASE=str(path)) as say:
        assert ordered(db) == []
        for _ in range(2):
            assert (say("yes", asked)[0], ordered(db)) == ("Ordered", ["tea", "cake"])
        # The other history of the thread cannot order the tea again.
        with pytest.raises(RuntimeError, match="published"):
            say("yes", say("checkout", after_jam)[1])
        assert ordered(db) == ["tea", "cake"]


def test_it_outlives_its_postgres_password(serve, postgres_programs, tmp_path):
    secret = tmp_path / "password"
    with Postgres(postgres_programs) as server, psycopg.connect(server.url, autocommit=True) as pg:

        def rotate(password):
            secret.write_text(password)
            pg.execute(f"alter role agent password '{password}'")
            pg.execute(
                "select pg_terminate_backend(pid, 10000) from pg_stat_activity"
                " where usename = 'agent'"
            )

        rules = server.folder / "data/pg_hba.conf"
        rules.write_text("host all agent 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        pg.execute("create role agent login; grant create on database postgres to agent")
        pg.execute("select pg_reload_conf()")
        rotate("first")
        url = server.url.replace("postgres@", "agent@")
        with serve(DATABASE=url, ANABRANCH_PASSWORD_COMMAND=f"cat '{secret}'") as say:
            _, asked = say("checkout", say("tea")[1])
            rotate("second")
            with pytest.raises(anabranch.PermissionDenied):
                anabranch.open(url, password=lambda: "first")
            assert say("yes", asked)[0] == "Ordered"
        with anabranch.open(url, password=secret.read_text) as db:
            assert ordered(db) == ["tea"]
