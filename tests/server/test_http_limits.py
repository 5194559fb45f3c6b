"""Tokens, bad requests, limits and idempotency keys."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from .clients import ENDLESS, RUNAWAY, api, dial, endings, eventually, failure, ok

SQL = "/v1/branches/main/sql"
BATCH = "/v1/branches/main/batch"
INSERT = "insert into t values (1) returning random()"


def sql(client, statement, key=None):
    return client.post(
        SQL, json={"sql": statement}, headers={"Idempotency-Key": key} if key else {}
    )


def count(client):
    return ok(sql(client, "select count(*) from t"))["rows"][0][0]


def send(server, path, body, *headers, length=None):
    head = [f"POST {path} HTTP/1.1", f"Authorization: Bearer {server.token}", *headers]
    head.append(f"Content-Length: {len(body) if length is None else length}")
    connection = dial(server.http_port)
    connection.sendall(("\r\n".join(head) + "\r\n\r\n" + body).encode())
    return connection


def answer(connection):
    with connection, connection.makefile("rb") as reader:
        head, _, body = reader.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


def stuck_write(server, client, *headers):
    """A request that holds the write lock for good. The server needs a short lock timeout."""
    body = json.dumps({"statements": [{"sql": INSERT}, {"sql": RUNAWAY}]})
    ok(sql(client, "create table t (a)"))
    connection = send(server, BATCH, body, *headers)
    eventually(lambda: sql(client, "delete from t").status_code == 409)
    return connection, body


def test_only_health_and_login_need_no_token(serve):
    server = serve("--log", "debug")
    with api(server) as client:
        paths = ok(client.get("/openapi.json"))["paths"]
        ok(sql(client, "select 'private'"))
        assert 'anabranch_request_seconds_count{protocol="http"' in client.get("/metrics").text
        del client.headers["Authorization"]
        assert ok(client.get("/health")) == {}
        for path, methods in [*paths.items(), ("/private", ["get"])]:
            for method in methods if path not in ("/health", "/console/login") else ():
                refused = client.request(method, re.sub("{.*?}", "main", path))
                assert failure(refused) == (401, "unauthenticated")
        for header in (f"Bearer {server.token}x", f"Basic {server.token}", server.token):
            refused = client.get("/v1/branches", headers={"Authorization": header})
            assert (refused.status_code, refused.headers["connection"]) == (401, "close")
            assert server.token not in refused.text
    assert "/v1/branches/{branch}/sql" in [event["route"] for event in server.events("request")]
    assert "private" not in server.log()


def test_every_failure_has_one_shape(server):
    with api(server) as client:
        assert failure(client.get("/v1/nope")) == (404, "not_found")
        assert failure(client.get(SQL)) == (405, "invalid_input")
        assert client.get(SQL).headers["allow"] == "POST"
        for path in ("/v1/branches/%ff", "/v1/branches?limit=x", "/v1/branches?limit=0"):
            assert failure(client.get(path)) == (400, "invalid_input")
        deep = b'{"sql": "select ?", "params": ' + b"[" * 100_000
        for body in (b"{", b"\xff", b"", b'["select 1"]', b'{"sql": 1}', b'{"sql": ""} x', deep):
            assert failure(client.post(SQL, content=body)) == (400, "invalid_input")
        assert failure(sql(client, "select 1", key="k" * 256)) == (400, "invalid_input")
        garbage = dial(server.http_port)
        garbage.sendall(b"\0\1\2 nonsense\r\n\r\n")
        assert answer(garbage)[0] == 400
        ok(sql(client, "select 1"))


def test_bodies_and_results_are_bounded(serve):
    server = serve("--max-message", "64KiB")
    status, body = answer(send(server, SQL, "", length=2**62))
    assert (status, b"--max-message" in body) == (413, True)
    with api(server) as client:
        for content in (b" " * 5_000_000, iter([b" " * 40_000] * 2)):
            assert failure(client.post(SQL, content=content)) == (413, "limit_exceeded")
        statements = [{"sql": "create table t (a)"}, {"sql": ENDLESS + "select i from n"}]
        assert failure(client.post(BATCH, json={"statements": statements}))[0] == 422
        ok(sql(client, "create table t (a)"))


def test_too_many_connections(serve):
    server = serve("--max-connections", 1)
    with api(server) as first, api(server) as second:
        ok(sql(first, "select 1"))
        assert failure(sql(second, "select 1")) == (503, "unavailable")
        ok(sql(first, "select 1"))
        first.close()
        eventually(lambda: sql(second, "select 1").status_code == 200)


def test_a_runaway_statement_is_stopped_and_frees_its_key(serve):
    with api(serve("--statement-timeout", "2s")) as client:
        ok(sql(client, "create table t (a)"))
        stopped = sql(client, ENDLESS + "insert into t select i from n where i < 5", key="k")
        assert failure(stopped) == (422, "interrupted")
        assert "statement timeout" in stopped.text
        ok(sql(client, INSERT, key="k"))
        assert count(client) == 1


def test_a_client_that_vanishes_loses_its_transaction(serve):
    server = serve("--lock-timeout", "2s")
    with api(server) as client:
        stuck_write(server, client)[0].close()
        eventually(lambda: sql(client, INSERT).status_code == 200)
        assert count(client) == 1


def test_a_request_cannot_trickle(serve):
    server = serve("--login-timeout", "2s")
    connection = send(server, SQL, "{", length=100_000)
    with suppress(OSError):
        eventually(lambda: connection.sendall(b" ") or endings(server))
    assert endings(server) == ["login-timeout"]
    connection.close()
    status, body = answer(send(server, SQL, "{", length=2))
    assert (status, b"--login-timeout" in body) == (408, True)


def test_a_slow_reader_is_dropped(serve):
    server = serve("--write-timeout", "200ms")
    large = json.dumps({"sql": "select printf('%.*c', 12000000, 'x')"})
    with send(server, SQL, large), api(server) as client:
        assert eventually(lambda: endings(server)) == ["write-timeout"]
        ok(sql(client, "select 1"))


def test_a_key_makes_a_write_happen_once(server):
    with api(server) as client, ThreadPoolExecutor(4) as pool:
        assert failure(sql(client, INSERT, key="early")) == (400, "sql")
        ok(sql(client, "create table t (a)"))
        answers = [*pool.map(lambda _: sql(client, INSERT, key="k"), range(4))]
        assert sum("idempotent-replayed" in it.headers for it in answers) == 3
    server.stop()
    server.start()
    with api(server) as client:
        assert {it.text for it in answers} == {sql(client, INSERT, key="k").text}
        assert failure(sql(client, INSERT, key="early")) == (400, "sql")
        assert failure(sql(client, "delete from t", key="k")) == (422, "invalid_input")
        assert count(client) == 1


def test_every_write_takes_a_key(server):
    with api(server) as client:
        for path, methods in ok(client.get("/openapi.json"))["paths"].items():
            for method, operation in methods.items():
                names = [it["name"] for it in operation.get("parameters", [])]
                schema = operation.get("requestBody", {}).get("content", {}).values()
                body = next((BODIES[it["schema"]["$ref"].split("/")[-1]] for it in schema), None)
                request = client.build_request(
                    method,
                    re.sub("{.*?}", "nope", path),
                    json=body,
                    headers={"Idempotency-Key": method + path},
                )
                replayed = [client.send(request).headers.get("idempotent-replayed") for _ in "12"]
                assert replayed == [None, "true" if "Idempotency-Key" in names else None], path


ITEM = {"namespace": ["a"], "key": "k"}
BODIES = {
    **{name: {} for name in ("Fork", "Merge", "Refresh", "Restore", "Search", "Namespaces")},
    "Login": {"code": "none"},
    "Execute": {"sql": ""},
    "Batch": {"statements": []},
    "Reset": {"point": "main"},
    "NewTag": {"name": "v1"},
    "CursorName": {"name": "reader"},
    "MergeAll": {"forks": []},
    "Revert": {"commit": "main"},
    "RevertThread": {"thread": "t"},
    "Answer": {"value": 1},
    "Save": {"state": {}},
    "Address": ITEM,
    "Put": {**ITEM, "value": {}},
}


def test_a_crash_leaves_the_outcome_unknown(serve):
    server = serve("--lock-timeout", "2s")
    with api(server) as client:
        connection, body = stuck_write(server, client, "Idempotency-Key: k")
        assert failure(sql(client, INSERT, key="waits")) == (409, "busy")
        server.process.kill()
        server.stop()
        connection.close()
        with pytest.raises(httpx.TransportError):
            client.get("/health")
        server.start()
        again = client.post(BATCH, content=body, headers={"Idempotency-Key": "k"})
        assert failure(again) == (409, "unknown_outcome")
        ok(sql(client, INSERT, key="waits"))
        assert count(client) == 1


def test_nothing_in_a_request_is_ignored_or_rounded(serve):
    with api(serve()) as client:
        ok(client.post("/v1/branches/main/fork", json={"name": "f"}))
        for response in [
            client.post("/v1/branches/f/merge?dry_run=true"),
            client.get("/v1/branches/f/log?limt=1"),
            client.post(SQL, json={"sql": "select ?", "params": [-(2**63) - 1]}),
        ]:
            assert failure(response) == (400, "invalid_input")
        params = ['"\\' + "9" * 30, -(2**63), 1e30]
        found = ok(client.post(SQL, json={"sql": "select ?, ?, ?", "params": params}))
        assert found["rows"] == [params]
