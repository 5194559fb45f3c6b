"""Logins with the access tokens of an issuer on loopback."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import psycopg
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

import anabranch
from support.server import Server

from ..server.clients import api, eventually
from .loans import SCHEMA, column, refused


def new_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def public_jwk(key):
    kinds = {
        rsa.RSAPrivateKey: "RS256",
        ec.EllipticCurvePrivateKey: "ES256",
        ed25519.Ed25519PrivateKey: "EdDSA",
    }
    [name] = [name for kind, name in kinds.items() if isinstance(key, kind)]
    return jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True)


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
        issuer = self.server
        keys = [{**public_jwk(key), "kid": id} for id, key in issuer.keys.copy().items()]
        about = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
        body = json.dumps({"keys": keys} if self.path == "/keys" else about).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        yield issuer
        issuer.shutdown()


def flags(issuer):
    roles = ["--oidc-role", "groups=staff:clerk"]
    return ["--oidc-issuer", issuer.url, "--oidc-audience", "db", *roles]


@pytest.fixture(scope="module")
def server(issuer, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("oidc") / "test.db", *flags(issuer)) as server:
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


def test_each_public_key_algorithm_is_accepted(server, issuer):
    keys = dict.fromkeys(["RS384", "RS512", "PS256", "PS384", "PS512"], new_key())
    keys["ES256"] = ec.generate_private_key(ec.SECP256R1())
    keys["ES384"] = ec.generate_private_key(ec.SECP384R1())
    keys["EdDSA"] = ed25519.Ed25519PrivateKey.generate()
    issuer.keys |= keys
    for name in keys:
        eventually(lambda it=name: status(server, issuer.token(it, algorithm=it)) == 200)


@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_issuer_s_certificate_is_checked(path, certificate, monkeypatch, is_trusted):
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with anabranch.open(path) as db:
        db.create_role("clerk")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with Issuer() as issuer:
        issuer.socket = tls.wrap_socket(issuer.socket, server_side=True)
        issuer.url = issuer.url.replace("http:", "https:")
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        with Server(path, *flags(issuer)) as server:
            assert (status(server, issuer.token()) == 200) == is_trusted
            assert ("invalid peer certificate" in server.log()) != is_trusted
        issuer.shutdown()


def test_dropping_its_role_ends_the_transaction_of_an_access_token(issuer, path):
    with Server(path, *flags(issuer), "--idle-transaction-timeout", "1h") as server:
        with server.open(timeout=30) as admin:
            admin.main.executescript(SCHEMA)
            admin.create_role("clerk")
            admin.grant("clerk", "write", table="notes")
            url = f"postgresql://oidc:{issuer.token()}@127.0.0.1:{server.postgres_port}/main"
            connection = psycopg.connect(url)
            connection.execute("insert into notes (body) values ('undone')")
            admin.drop_role("clerk")
            with admin.main.transaction() as whole_branch:
                whole_branch.execute("insert into notes (body) values ('later')")
            assert column(admin.main, "select body from notes") == ["open", "later"]
        with pytest.raises(psycopg.OperationalError):
            connection.commit()
