"""A client that loses its access loses its running statement, its transaction and its lock."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import anabranch
from anabranch import Busy, PermissionDenied
from support.server import Server

from ..server.clients import PATIENCE_SECONDS, api, endings, eventually, failure
from .loans import SCHEMA, column

INSERT = "insert into notes (body) values ('undone')"
RUNAWAY = """
    insert into notes (body) select cast(count(*) as text)
    from (with recursive c(x) as (select 1 union all select x + 1 from c) select x from c) q
"""
# Only a revocation can end a client's work.
PATIENT = ("--statement-timeout", "1h", "--idle-transaction-timeout", "1h")


@pytest.fixture
def server(path):
    with Server(path, *PATIENT, "--reconnect-timeout", "1h", "--mcp-allow-write") as server:
        with server.open() as db:
            db.main.executescript(SCHEMA)
            for role in ("writer", "other"):
                db.create_role(role)
                db.grant(role, "write", table="notes")
        yield server


@pytest.fixture
def admin(server):
    with server.open(timeout=PATIENCE_SECONDS) as db:
        yield db


def busy(server, token):
    """Why the token's holder cannot write now, if it cannot."""
    with anabranch.open(server.url, token=token, timeout=0.01) as db:
        try:
            with db.main.transaction():
                return ""
        except Busy as error:
            return str(error)


def connect(server, token, **options):
    url = f"postgresql://writer:{token}@127.0.0.1:{server.postgres_port}/main"
    return psycopg.connect(url, **options)


def run_over_postgres(server, token):
    with (
        connect(server, token, autocommit=True) as connection,
        pytest.raises(psycopg.errors.InvalidAuthorizationSpecification, match="revoked"),
    ):
        connection.execute(RUNAWAY)


def run_over_http(server, token):
    with api(server) as client:
        client.headers["Authorization"] = f"Bearer {token}"
        response = client.post("/v1/branches/main/sql", json={"sql": RUNAWAY})
        assert failure(response) == (401, "unauthenticated")


def run_over_mcp(server, token):
    call = {"name": "write", "arguments": {"sql": RUNAWAY, "branch": "main"}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    headers = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}"}
    with api(server) as client:
        assert "revoked" in client.post("/mcp", json=request, headers=headers).text


def run_in_the_library(server, token):
    with (
        anabranch.open(server.url, token=token) as db,
        pytest.raises(PermissionDenied, match="revoked"),
    ):
        db.main.execute(RUNAWAY)


def require_undone(admin):
    # This takes the whole branch, and so waits until the other writer has been ended.
    with admin.main.transaction() as transaction:
        transaction.execute("insert into notes (body) values ('later')")
    assert column(admin.main, "select body from notes") == ["open", "later"]


@pytest.mark.parametrize(
    "run", [run_over_postgres, run_over_http, run_over_mcp, run_in_the_library]
)
@pytest.mark.parametrize("drops_role", [False, True])
def test_a_running_statement_ends(server, admin, run, drops_role):
    token = admin.create_token("writer")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, server, token)
        try:
            eventually(lambda: 'held by "writer' in busy(server, server.token))
            admin.drop_role("writer") if drops_role else admin.revoke_token(token)
            running.result(PATIENCE_SECONDS)
            require_undone(admin)
        finally:
            server.process.kill()


def test_an_idle_postgres_transaction_ends_and_another_of_the_role_does_not(server, admin, path):
    token = admin.create_token("writer")
    with connect(server, admin.create_token("writer")) as colleague:
        colleague.execute("select 1")
        connection = connect(server, token)
        connection.execute(INSERT)
        with anabranch.open(path) as in_another_process:
            in_another_process.revoke_token(token)
        require_undone(admin)
        with pytest.raises(psycopg.OperationalError):
            connection.commit()
        assert colleague.execute("select 2").fetchall() == [(2,)]
    assert endings(server) == ["revoked"]


def test_an_idle_transaction_of_the_library_ends(server, admin):
    token = admin.create_token("writer")
    with anabranch.open(server.url, token=token) as db:
        connection = db.main.connect()
        connection.execute(INSERT)
        admin.revoke_token(token)
        require_undone(admin)
        with pytest.raises(PermissionDenied, match="revoked"):
            connection.commit()


def test_a_transaction_ends_when_its_token_expires(server, admin):
    def begin():
        try:
            connection = connect(server, admin.create_token("writer", ttl=1))
            connection.execute(INSERT)
        except psycopg.Error:
            return None
        return connection

    connection = eventually(begin)
    require_undone(admin)
    with pytest.raises(psycopg.OperationalError):
        connection.commit()


def test_busy_names_the_holder_to_those_who_may_know(server, admin):
    token = admin.create_token("writer")
    [id] = [it.id for it in admin.tokens() if it.role == "writer"]
    with anabranch.open(server.url, token=token, actor="job-7") as db, db.main.transaction():
        assert busy(server, server.token).endswith(f'held by "writer:job-7", with token {id}')
        assert busy(server, admin.create_token("writer")).endswith('held by "writer:job-7"')
        assert busy(server, admin.create_token("other")).endswith("work on a fork")


def test_busy_names_the_oldest_writer_of_rows(server, admin):
    with connect(server, admin.create_token("writer")) as idle:
        idle.execute(INSERT)
        with psycopg.connect(server.postgres_url()) as later:
            later.execute(INSERT)
        assert 'held by "writer' in busy(server, server.token)


def test_a_writer_of_rows_cannot_commit_once_its_branch_is_protected(server, admin):
    with connect(server, admin.create_token("writer")) as connection:
        connection.execute(INSERT)
        admin.main.protect(merges_only=True)
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="merges only"):
            connection.commit()
    assert column(admin.main, "select body from notes") == ["open"]
