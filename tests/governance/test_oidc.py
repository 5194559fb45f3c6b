"""Logins with the access tokens of an issuer on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import psycopg
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import anabranch
from support.server import Server

from ..server.clients import api, eventually
from .loans import SCHEMA, column, refused


def new_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.url, self.keys = f"http://127.0.0.1:{self.server_port}", {"one": new_key()}

    def token(self, kid="one", key=None, algorithm="RS256", **claims):
        usual = {"iss": self.url, "aud": "db", "sub": "ada", "exp": time.time() + 600}
        claims = {**usual, "groups": ["staff"], **claims}
        return jwt.encode(claims, key or self.keys[kid], algorithm, {"kid": kid})


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer, to_jwk = self.server, jwt.algorithms.RSAAlgorithm.to_jwk
        keys = [{**to_jwk(key.public_key(), True), "kid": id} for id, key in issuer.keys.items()]
        about = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": keys} if self.path == "/keys" else about).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        yield issuer
        issuer.shutdown()


@pytest.fixture(scope="module")
def server(issuer, tmp_path_factory):
    flags = (
        "--oidc-issuer",
        issuer.url,
        "--oidc-audience",
        "db",
        "--oidc-role",
        "groups=staff:clerk",
    )
    with Server(tmp_path_factory.mktemp("oidc") / "test.db", *flags) as server:
        with server.open() as db:
            db.main.executescript(SCHEMA)
            db.create_role("clerk")
            db.grant("clerk", "read", table="notes")
            db.grant("clerk", "write", table="notes")
        yield server


def status(server, token):
    with api(server) as client:
        return client.get("/v1/branches", headers={"Authorization": f"Bearer {token}"}).status_code


def test_claims_give_a_role_on_every_front_end(server, issuer):
    token = issuer.token()
    assert status(server, token) == 200
    with anabranch.open(server.url, token=token) as db:
        db.main.execute("update notes set body = 'signed'")
        assert "ada" in db.main.log(1)[0].actor
        with refused("read"):
            db.main.execute("select * from secrets")
    where = {"host": "127.0.0.1", "port": server.postgres_port, "dbname": "main"}
    with psycopg.connect(**where, user="oidc", password=token) as connection:
        assert connection.execute("select body from notes").fetchall() == [("signed",)]
    with pytest.raises(psycopg.OperationalError, match="do not give that role"):
        psycopg.connect(**where, user="oidc.admin", password=token)
    with server.open() as db:
        logins = column(db.main, "select actor from system.audit where action = 'login'")
        assert any("ada" in actor for actor in logins)
        assert token not in str(db.main.execute("select * from system.audit").rows) + server.log()


@pytest.mark.parametrize(
    "fault",
    [
        {"exp": 1000},
        {"nbf": 2**33},
        {"aud": "other"},
        {"iss": "https://issuer.example"},
        {"groups": ["guests"]},
        {"key": new_key()},
        {"key": new_key(), "kid": "unknown"},
        {"key": "a shared secret of enough length!", "algorithm": "HS256"},
    ],
    ids=lambda fault: "-".join(fault),
)
def test_a_wrong_token_is_refused(server, issuer, fault):
    assert status(server, issuer.token(**fault)) == 401


def test_a_new_key_of_the_issuer_is_fetched(server, issuer):
    issuer.keys["two"] = new_key()
    eventually(lambda: status(server, issuer.token("two")) == 200)
