"""URLs, credentials, and storage that is unfit."""

import http.client
import http.server
import shutil
import subprocess
import threading
import uuid
from contextlib import contextmanager

import psycopg
import pytest

import anabranch
from support import postgres, s3
from support.machine import ReservedPort
from support.server import command, run

SECRET = "hunter2secret"


@pytest.fixture
def port():
    reserved = ReservedPort()
    yield reserved.number
    reserved.release()


def works(url, **options):
    with anabranch.open(url, create=True, **options) as db:
        db.main.executescript("create table if not exists t (n); insert into t values (1)")
        db.main.fork().discard()
        db.gc()
        db.check()
        return db.main.execute("select count(*) from t").rows[0][0]


def test_nothing_is_made_unless_asked_for(url):
    for _ in range(2):
        with pytest.raises(anabranch.NotFound, match="holds no Anabranch database"):
            anabranch.open(url)
        for line in [["sql", url, "select 1"], ["serve", url]]:
            ended = subprocess.run([*command(), *line], capture_output=True, text=True, timeout=60)
            assert "holds no Anabranch database" in ended.stderr
    run("init", url)
    assert [works(url), works(url)] == [1, 2]


def test_a_schema_with_other_tables_is_left_alone(empty_postgres_url):
    with psycopg.connect(empty_postgres_url, autocommit=True) as admin:
        admin.execute("create table loans (id int)")
    with pytest.raises(anabranch.AlreadyExists, match='has the table "loans"'):
        anabranch.open(f"{empty_postgres_url}?schema=public", create=True)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"postgres://u:{SECRET}@127.0.0.1:PORT/d?patience=1s", "cannot connect"),
        (f"postgres://127.0.0.1:PORT/d?user=u&password={SECRET}&patience=1s", "cannot connect"),
        (f"postgres://u:{SECRET}@127.0.0.1:PORT/d?nonsense=1", "looks like"),
        (f"postgres://u:{SECRET}@127.0.0.1:PORT/d?schema=a;b", "schema's name"),
        (f"postgres://u:{SECRET}@127.0.0.1:PORT/d?lease=1ms", "at least 2s"),
        (f"postgres://u:{SECRET}@127.0.0.1:PORT/d?disk_cache=lots", "no size"),
        (f"host=127.0.0.1 port=PORT password={SECRET}", "connection string"),
        (f"postgres:/u:{SECRET}@127.0.0.1:PORT/d", "one slash"),
        (f"postgresql+psycopg://u:{SECRET}@127.0.0.1:PORT/d", "postgres://"),
        (f"s3://key:{SECRET}@bucket/prefix", "AWS_"),
        (f"s3://bucket/prefix?secret={SECRET}", "AWS_"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, cause, port):
    with pytest.raises(anabranch.Error, match=cause) as raised:
        anabranch.open(url.replace("PORT", str(port)))
    assert SECRET not in str(raised.value)


def test_a_mistyped_command_shows_no_password():
    line = [*command(), f"postgres://u:{SECRET}@127.0.0.1/d"]
    said = subprocess.run(line, capture_output=True, text=True).stderr
    assert "postgres://u@127.0.0.1/d" in said
    assert SECRET not in said


def test_a_prefix_that_is_in_use_is_left_alone(s3_url):
    anabranch.open(f"{s3_url}/app", create=True).close()
    for place, cause in [(s3_url, "not empty"), (f"{s3_url}/app/records/ref2", "inside another")]:
        with pytest.raises(anabranch.AlreadyExists, match=cause):
            anabranch.open(place, create=True)
    assert works(f"{s3_url}/records") == 1


@pytest.fixture(scope="module")
def guarded(postgres_programs, certificate):
    """A server that asks `agent` for TLS and a password. That role only owns its schema."""
    with postgres.Postgres(postgres_programs) as server:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute(f"create role agent login password '{SECRET}'")
            admin.execute("create schema anabranch authorization agent")
            admin.execute("alter system set ssl = on")
        data = server.folder / "data"
        for file in [certificate, certificate.with_suffix(".key")]:
            shutil.copy(file, data)
            (data / file.name).chmod(0o600)
            shutil.chown(data / file.name, data.stat().st_uid)
        rules = "host all postgres all trust\nhostssl all agent all scram-sha-256\n"
        (data / "pg_hba.conf").write_text(rules)
        server.crash()
        server.start()
        yield server, f"127.0.0.1:{server.port}/postgres?sslmode=require&sslrootcert={certificate}"


def test_tls_and_a_password_and_no_superuser(guarded):
    _, place = guarded
    assert works(f"postgres://agent:{SECRET}@{place}")
    with anabranch.open(f"postgres://agent:{SECRET}@{place}") as db:
        assert SECRET not in repr(db)
    with pytest.raises(anabranch.PermissionDenied, match="password authentication") as raised:
        anabranch.open(f"postgres://agent:{SECRET}2@{place}")
    assert SECRET not in str(raised.value)
    with pytest.raises(anabranch.PermissionDenied, match="certificate"):
        anabranch.open(f"postgres://agent:{SECRET}@{place.split('&')[0]}")


def test_a_rotating_password_is_asked_for_again(guarded, monkeypatch):
    server, place = guarded
    url, passwords = f"postgres://agent@{place}", [SECRET]

    def rotate(password):
        passwords.append(password)
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute(f"alter role agent password '{password}'")
            admin.execute(
                "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'agent'"
            )

    with anabranch.open(url, create=True, password=lambda: passwords[-1]) as db:
        for password in ["second", SECRET]:
            rotate(password)
            db.main.fork().discard()
    with pytest.raises(anabranch.Error, match="the vault is sealed"):
        anabranch.open(url, password=lambda: int("the vault is sealed"))
    monkeypatch.setenv("ANABRANCH_PASSWORD_COMMAND", f"echo {SECRET}")
    assert "42" in run("sql", url, "select 6 * 7")


def test_behind_a_pooler_in_transaction_mode(postgres_programs, port):
    program = postgres.find_pooler() or pytest.skip("no PgBouncer")
    with postgres.Postgres(postgres_programs) as server:
        (server.folder / "pooler.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
        )
        line = [program, "--quiet", server.folder / "pooler.ini"]
        with subprocess.Popen(line, user=postgres.USER) as pooler:
            try:
                url = f"postgres://anyone@127.0.0.1:{port}/postgres"
                assert works(url) == 1
                workers = [threading.Thread(target=works, args=[url]) for _ in range(4)]
                [worker.start() for worker in workers]
                [worker.join() for worker in workers]
                assert works(url) == 6
            finally:
                pooler.kill()


def test_wrong_s3_settings_are_named(s3_url, monkeypatch):
    with pytest.raises(anabranch.NotFound, match="no such bucket"):
        anabranch.open("s3://absent/prefix", create=True)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with pytest.raises(anabranch.PermissionDenied, match="check the AWS_") as raised:
        anabranch.open(s3_url)
    assert SECRET not in str(raised.value)


@contextmanager
def store_in_front_of(server, monkeypatch, answer):
    """`answer(request, pass_on)` gives a status, headers and a body, as `pass_on()` does."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self, self.pass_on)
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("transfer-encoding", "content-length"):
                    self.send_header(name, value)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def pass_on(self):
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            connection.request(self.command, self.path, self.body, self.headers)
            with connection.getresponse() as reply:
                found = reply.status, reply.getheaders(), reply.read()
            connection.close()
            return found

        do_GET = do_PUT = do_POST = do_DELETE = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        for name, value in server.environment(front.server_port).items():
            monkeypatch.setenv(name, value)
        try:
            yield f"s3://{s3.BUCKET}/{uuid.uuid4().hex}"
        finally:
            front.shutdown()


@pytest.mark.parametrize("ignored", ["If-Match", "If-None-Match"])
def test_a_store_that_ignores_conditions_is_refused(s3_server, monkeypatch, ignored):
    def answer(request, pass_on):
        status, *rest = pass_on()
        is_ignored = status == 412 and ignored in request.headers
        return (200, [("ETag", '"new"')], b"") if is_ignored else (status, *rest)

    with store_in_front_of(s3_server, monkeypatch, answer) as url:
        with pytest.raises(anabranch.FormatError, match="does not honour"):
            anabranch.open(url, create=True)
        with pytest.raises(anabranch.NotFound):
            anabranch.open(url)


def test_a_store_that_throttles_is_waited_for_but_not_for_ever(s3_server, monkeypatch):
    requests, every = [], [5]

    def answer(_, pass_on):
        requests.append(None)
        slow_down = 503, [], b"<Error><Code>SlowDown</Code></Error>"
        return pass_on() if len(requests) % every[0] else slow_down

    with store_in_front_of(s3_server, monkeypatch, answer) as url:
        assert works(url) == 1
        every[0], before = 1, len(requests)
        with pytest.raises(anabranch.StorageError, match="SlowDown"):
            anabranch.open(f"{url}?patience=1s")
        assert len(requests) - before < 12
