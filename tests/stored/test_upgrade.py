"""The step from format 1 to format 2. `ANABRANCH_CRASH_STRIDE=1` kills it at every write."""

import itertools
import os
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing

import psycopg
import pytest

import anabranch
from support.proxy import Proxy

from .conftest import read
from .old_release import HEADER_BYTES, OLD_PYTHON, OnS3, Real, replay
from .places import File, Prefix, Schema

STRIDE = int(os.environ.get("ANABRANCH_CRASH_STRIDE", "4"))
FILE, POSTGRES, S3 = (f"format-1-{back_end}" for back_end in ["file", "postgres", "s3"])
OPEN = "import sys, anabranch; db = anabranch.open(sys.argv[1])"


def on(*names):
    return pytest.mark.parametrize("stored", names, indirect=True)


def contents(place):
    """Every stored byte that an upgrade must leave alone, in either format."""
    if isinstance(place, Prefix):
        passing = ("nodes/", "records/lease/", "records/collector.r")
        keys = [key for key in place.names() if not key.startswith(passing)]
        start = {key: HEADER_BYTES + 2 if key.startswith("records/") else 0 for key in keys}
        return {key: place.request("GET", key).body[start[key] :] for key in keys}
    with replay(place) as old:
        ending = "_v2" if old.version() == 2 else ""
    is_file = isinstance(place, File)
    start = "" if is_file else f"{place.name}."
    with closing(sqlite3.connect(place.url) if is_file else psycopg.connect(place.server)) as db:
        packs = db.execute(f"select * from {start}packs{ending} order by 1").fetchall()
        lasting = "name not like 'lease/%' and name not like '~%'"
        select = f"select name, data from {start}records{ending} where {lasting} order by 1"
        return packs, db.execute(select).fetchall()


def require_upgrade(place, old):
    with anabranch.open(place.url) as db:
        assert (old.version(), old.can_do()) == (2, [])
        db.main.execute("update notes set n = n + 1 where id = 1")
        assert db.main.execute("select n from notes where id = 1").rows == [(102,)]


@on(FILE, POSTGRES, S3)
def test_the_old_release_is_shut_out(stored):
    with replay(stored.place) as old:
        assert old.version() == 1
        assert len(old.can_do()) >= 5
        require_upgrade(stored.place, old)


if OLD_PYTHON:

    @on(FILE, POSTGRES, S3)
    @pytest.mark.parametrize("is_paused", [False, True])
    def test_the_real_old_release_is_shut_out(stored, is_paused):
        with closing(Real(stored.url)) as old:
            if is_paused:
                old.pause()
            with anabranch.open(stored.url) as db:
                errors = old.errors()
                assert "format version 2" in errors["open"]
                # On S3, a node that wakes may add a record before it next looks at the mark.
                racing = {"make a token", "act once"} if is_paused and stored.name == S3 else set()
                assert {action for action, error in errors.items() if not error} <= racing
                assert db.main.execute("select * from by_the_old_release").rows == []
                db.branch("waiting").execute("delete from notes")
                db.gc()
                db.check()


@on(FILE, POSTGRES, S3)
def test_several_processes_open_it_at_once(stored):
    code = "import sys, anabranch; print(flush=True); sys.stdin.read(); " + OPEN
    code += "; db.main.execute('update notes set n = n + 1 where id = 1'); db.close()"
    line, pipe = [sys.executable, "-c", code, stored.url], subprocess.PIPE
    openers = [subprocess.Popen(line, stdin=pipe, stdout=pipe) for _ in range(4)]
    assert all(opener.stdout.readline() for opener in openers)
    for opener in openers:
        opener.stdin.close()
    for opener in openers:
        with opener:
            assert opener.wait() == 0
    with anabranch.open(stored.url) as db:
        assert db.main.execute("select n from notes where id = 1").rows == [(105,)]
        db.check()


def test_a_kill_loses_nothing_of_a_file(tmp_path):
    """A limit on the size of files ends the process at a write to the log, or in mid-write."""
    limits = "import resource, signal, sys, anabranch; "
    limits += "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); "
    limits += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    limits += "resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2); "
    half_frame = (24 + 4096) // 2
    for size in itertools.chain([0], itertools.count(32, half_frame)):
        place = File(tmp_path / f"{size}.db")
        place.restore(read("format-1", "db"))
        with replay(place) as old:
            # This also makes the log's index, which is larger than the limit.
            assert old.version() == 1
            before = contents(place)
            line = [sys.executable, "-c", limits + OPEN, place.url, str(size)]
            assert subprocess.run(line).returncode == -signal.SIGXFSZ
            assert contents(place) == before
            was_done = old.version() == 2
            require_upgrade(place, old)
        if was_done:
            break
    assert 2 * half_frame < size < 20 * half_frame


def killed_at(step, proxy, url, counts, environment=os.environ):
    """Opens `url`, and is killed in place of the `step`th piece on the wire that `counts`."""
    opener = subprocess.Popen([sys.executable, "-c", OPEN, url], env=environment)
    pieces = itertools.count(1)

    def loses(direction, piece):
        is_due = counts(direction, piece) and next(pieces) >= step
        if is_due:
            opener.kill()
        return is_due

    proxy.loses = loses
    assert opener.wait() == -signal.SIGKILL


@pytest.mark.usefixtures("s3_url")  # for the lake of its sync jobs
def test_a_kill_loses_nothing_in_postgres(postgres_url):
    port = postgres_url.split(":")[-1].split("/")[0]
    for step in itertools.count(1):
        place = Schema(f"{postgres_url}?schema=t{uuid.uuid4().hex}")
        place.restore(read(POSTGRES, "postgres"))
        before = contents(place)
        with replay(place) as old, Proxy(int(port)) as proxy:
            url = place.url.replace(f":{port}/", f":{proxy.port}/")
            killed_at(step, proxy, url, lambda _, piece: b"records" in piece or b"LOCK" in piece)
            # The lock waits for a script that is still running.
            old.session.execute(f"begin; lock {place.name}.writers; commit")
            assert contents(place) == before
            was_done = old.version() == 2
            require_upgrade(place, old)
        if was_done:
            break
    assert step > 3


def test_a_kill_loses_nothing_in_s3(s3_server, s3_url):
    place, dump = Prefix(s3_url), read(S3, "s3")
    for step in itertools.count(1, STRIDE):
        place.restore(dump)
        # As if the killed node had been dead for long, so that no upgrade waits for it.
        for key in place.names():
            if key.startswith("nodes/live/"):
                place.request("DELETE", key)
        before = contents(place)
        with replay(place) as old, Proxy(s3_server.port) as proxy:
            environment = os.environ | s3_server.environment(proxy.port)
            # The mark is rewritten until its time changes, which is one step however often.
            seen = set()

            def counts(_, piece, seen=seen):
                line = piece.split(b"\r\n")[0]
                is_repeat = b"format" in line and line in seen
                seen.add(line)
                return line.startswith(b"PUT") and not is_repeat

            killed_at(step, proxy, place.url, counts, environment)
            assert contents(place) == before
            was_done = place.request("GET", OnS3.MARK).body[HEADER_BYTES:] == b"v:\x02\x01"
            require_upgrade(place, old)
        if was_done:
            break
    assert step > 10


@on(S3)
def test_a_bucket_that_nobody_has_open_takes_three_writes(stored, s3_server, monkeypatch):
    for key in stored.place.names():
        if key.startswith("records/lease/"):
            stored.place.request("DELETE", key)
    requests = []
    with Proxy(s3_server.port) as proxy:
        proxy.loses = lambda _, piece: requests.append(piece.split(b" HTTP/")[0])
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.port}")
        anabranch.open(stored.url).close()
    lines = [it for it in requests if it.startswith((b"GET", b"PUT"))]
    upgrade = list(itertools.takewhile(lambda it: b"/live/" not in it, lines))
    written = [it.split(b"/")[-1] for it in upgrade if it.startswith(b"PUT")]
    assert written == [b"format.r", b"collector.r", b"format.r"]
    assert len(upgrade) < 10


@on(POSTGRES)
def test_in_postgres_it_takes_the_owner_and_keeps_the_grants(stored):
    role = schema = stored.place.name
    with psycopg.connect(stored.place.server) as admin:
        admin.execute(f"""
            create role {role} login; grant usage on schema {schema} to {role};
            grant select, insert, update, delete on all tables in schema {schema} to {role};
            revoke all on all functions in schema {schema} from public;
            grant execute on all functions in schema {schema} to {role}
        """)
    url = stored.url.replace("//postgres@", f"//{role}@")
    with pytest.raises(anabranch.PermissionDenied, match="the role that owns its tables"):
        anabranch.open(url)
    anabranch.open(stored.url).close()
    with anabranch.open(url) as db:
        db.main.execute("delete from notes")


def test_a_newer_format_is_refused_with_both_versions(schema_url, s3_url):
    schema, prefix = Schema(schema_url), Prefix(s3_url)
    for place in [schema, prefix]:
        anabranch.open(place.url, create=True).close()
        with replay(place) as old:
            assert old.version() == 2
    with psycopg.connect(schema.server) as admin:
        admin.execute(f"""
            update {schema.name}.records set data = '\\x0301';
            alter table {schema.name}.records_v2 rename to records_v3
        """)
    prefix.request("PUT", OnS3.MARK, bytes(HEADER_BYTES) + b"v:\x03\x01")
    for place, create in itertools.product([schema, prefix], [False, True]):
        with pytest.raises(anabranch.FormatError, match=r"version 3, .* reads up to 2"):
            anabranch.open(place.url, create=create)
