"""Requests that hang, or are slow, on storage that is healthy."""

import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psycopg
import pytest

import anabranch
from support.proxy import Proxy

from ..lake.reading import delta_rows, eventually
from .test_opening import store_in_front_of

PATIENT = "lease=1h&patience=1h"


@contextmanager
def hanging(proxy, direction, is_chosen):
    """The first chosen request, or the next reply, is held back until the end of the block."""
    was_sent, held, released = threading.Event(), threading.Lock(), threading.Event()

    def loses(going, piece):
        if going == "request" and is_chosen(piece):
            was_sent.set()
        if going == direction and was_sent.is_set() and held.acquire(blocking=False):
            released.wait()
        return False

    proxy.loses = loses
    try:
        yield
        assert held.locked()
    finally:
        released.set()


@pytest.mark.parametrize("direction", ["request", "reply"])
def test_a_commit_that_hangs_is_sent_again_and_applied_once(storage, direction):
    with storage.open(PATIENT) as db:
        db.main.executescript("create table t (n); insert into t values (0)")
        with hanging(storage.proxy, direction, storage.is_a_swap):
            db.main.execute("update t set n = n + 1")
            db.main.execute("update t set n = n + 10")
        db.main.execute("update t set n = n + 100")
        assert db.main.execute("select n from t").rows == [(111,)]
        assert len(db.main.log()) == 5
        db.check()


def test_a_heartbeat_that_hangs_is_sent_again(storage):
    beats = []

    def is_a_beat(request):
        is_write = request.startswith(b"PUT") or b".write_v2(" in request
        beats.extend([request] * (is_write and (b"~live/" in request or b"/nodes/" in request)))
        return bool(beats)

    with storage.open("lease=2s&patience=1h"), hanging(storage.proxy, "request", is_a_beat):
        eventually(lambda: len(beats) > 2)


def test_a_process_that_ends_while_it_hands_a_lock_back_leaves_none(storage, spawn):
    has_committed, is_held, is_lost = threading.Event(), threading.Event(), threading.Event()

    def loses(direction, piece):
        if direction == "request" and storage.is_a_swap(piece):
            has_committed.set()
        elif has_committed.is_set() and storage.changes_a_lock(piece) and not is_held.is_set():
            is_held.set()
            return is_lost.wait()
        return False

    storage.proxy.loses = loses
    code = """
        with anabranch.open(args[0]) as db:
            db.main.execute("create table t (n)")
            input()
    """
    node = spawn(code, storage.url_with(PATIENT))
    eventually(is_held.is_set)
    # The time for a node that does not wait to be gone. One that waits sends its request again.
    with suppress(subprocess.TimeoutExpired):
        node.communicate("\n", timeout=0.5)
    is_lost.set()
    assert node.wait() == 0
    with storage.open(PATIENT, timeout=0) as db:
        db.main.execute("insert into t values (1)")


def test_a_write_that_postgresql_holds_up_is_applied_once(postgres_url, schema_url):
    with anabranch.open(f"{schema_url}&{PATIENT}", create=True) as db:
        db.main.executescript("create table t (n); insert into t values (0)")
        writer = threading.Thread(target=db.main.execute, args=["update t set n = n + 1"])
        with psycopg.connect(postgres_url) as other:
            other.execute(f"lock {schema_url.split('=')[1]}.packs_v2 in exclusive mode")
            writer.start()
            waiting = "select count(*) > 1 from pg_locks where not granted"
            eventually(lambda: other.execute(waiting).fetchone()[0])
        writer.join()
        assert db.main.execute("select n from t").rows == [(1,)]
        assert len(db.main.log()) == 3


def test_a_store_that_is_slow_for_every_copy_of_a_request_is_waited_for(s3_server, monkeypatch):
    delay = [0]

    def answer(request, pass_on):
        reply = pass_on()
        if request.command == "PUT" and "/records/ref/" in request.path:
            time.sleep(delay[0])
        return reply

    with (
        store_in_front_of(s3_server, monkeypatch, answer) as url,
        anabranch.open(f"{url}?{PATIENT}", create=True) as db,
    ):
        db.main.executescript("create table t (n); insert into t values (0)")
        delay[0] = 2.5
        db.main.execute("update t set n = n + 1")
        delay[0] = 0
        assert db.main.execute("select n from t").rows == [(1,)]


def test_a_listing_may_outlast_the_patience_and_lose_a_page(s3_server, monkeypatch):
    pages, whole = [], []

    def answer(request, pass_on):
        if "list-type" not in request.path or "ref" not in request.path or not pages:
            return pass_on()
        whole.extend([] if "continuation-token" in request.path else [pass_on()])
        time.sleep(0.5)
        token = "<NextContinuationToken>more</NextContinuationToken>"
        empty = 200, [], f"<ListBucketResult>{token}</ListBucketResult>".encode()
        return {"empty": empty, "lost": (500, [], b""), "last": whole[0]}[pages.pop(0)]

    with (
        store_in_front_of(s3_server, monkeypatch, answer) as url,
        anabranch.open(f"{url}?lease=1h&patience=4s", create=True) as db,
    ):
        db.main.fork("listed")
        pages += ["empty"] * 9 + ["lost", "last"]
        assert "listed" in repr(db.branches())
        assert (pages, len(whole)) == ([], 1)


@pytest.mark.parametrize("direction", ["request", "reply"])
def test_a_delta_commit_that_hangs_is_made_once(path, s3_server, s3_url, monkeypatch, direction):
    def is_a_commit(request):
        return request.startswith(b"PUT") and b"/t/_delta_log/" in request

    with anabranch.open(path) as db, Proxy(s3_server.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        db.main.executescript("create table t (id integer primary key); insert into t values (1)")
        with hanging(proxy, direction, is_a_commit):
            db.main.sync_to_delta(s3_url)
        assert delta_rows(f"{s3_url}/t") == [(1,)]
