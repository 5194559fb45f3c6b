"""What the tests of the two protocols share."""

import base64
import hashlib
import hmac
import itertools
import shutil
import socket
import struct
import subprocess
import time

import httpx
import pytest

from support import postgres
from support.server import Server

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) "
RUNAWAY = ENDLESS + "select count(*) from n"
PATIENCE_SECONDS = 60
_numbers = itertools.count()


def shared_server(tmp_path_factory, *flags):
    """The body of a fixture."""
    with Server(tmp_path_factory.mktemp("server") / "shared.db", *flags) as server:
        yield server
    assert "panicked" not in server.log()
    assert server.token not in server.log()


def api(server, **options):
    headers = {"Authorization": f"Bearer {server.token}"}
    # Loading the system's certificates would take longer than most tests.
    options = {"verify": False, "timeout": PATIENCE_SECONDS, "trust_env": False, **options}
    return httpx.Client(base_url=server.url, headers=headers, **options)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def failure(response):
    body = response.json()
    assert body["message"]
    assert set(body) - {"conflicts"} == {"kind", "message"}
    return response.status_code, body["kind"]


def new_branch(server):
    with api(server) as client:
        name = f"test{next(_numbers)}"
        return ok(client.post("/v1/branches/main/fork", json={"name": name}))["name"]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def endings(server):
    return [event["reason"] for event in server.events("connection ended")]


def psql(url, *arguments, **options):
    programs = postgres.find_programs()
    program = shutil.which("psql", path=programs) or shutil.which("psql")
    if program is None:
        pytest.skip("psql is not installed")
    command = [program, "--no-psqlrc", "--no-password", "-At", url, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def dial(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)


def message(tag, *fields):
    """Text gets its terminator, and a number takes two bytes."""

    def encode(field):
        if isinstance(field, int):
            return struct.pack("!h", field)
        return field.encode() + b"\0" if isinstance(field, str) else field

    body = b"".join(map(encode, fields))
    return tag.encode() + struct.pack("!i", len(body) + 4) + body


def parse(sql, name=""):
    return message("P", name, sql, 0)


def bind(statement="", portal=""):
    return message("B", portal, statement, 0, 0, 0)


def execute(portal="", limit=0):
    return message("E", portal, struct.pack("!i", limit))


SYNC = message("S")


class Wire:
    """A Postgres client that sends whatever it is told to."""

    def __init__(self, server):
        self.server, self.socket = server, dial(server.postgres_port)
        self.input = self.socket.makefile("rb")
        self.errors, self.rows, self.tags = [], [], []

    def send(self, *messages):
        self.socket.sendall(b"".join(messages))
        return self

    def receive(self):
        head = self.input.read(5)
        if not head:
            return "", b""
        return chr(head[0]), self.input.read(struct.unpack("!i", head[1:])[0] - 4)

    def until(self, last="Z"):
        """The types of the messages up to `last` or the end, with each error's code."""
        types = []
        while True:
            kind, self.body = self.receive()
            if kind == "E":
                fields = {chr(it[0]): it[1:].decode() for it in self.body.split(b"\0") if it}
                self.errors.append(fields["M"])
                types.append(f"{fields['S']}:{fields['C']}")
            elif kind not in "SN":
                types.append(kind)
            if kind == "D":
                self.rows.append(self.body[6:].decode(errors="replace"))
            elif kind == "C":
                self.tags.append(self.body[:-1].decode())
            elif kind == "K":
                self.key = self.body
            if kind in (last, ""):
                return " ".join(types)

    def query(self, sql):
        return self.send(message("Q", sql)).until()

    def start(self, database="main", minor=0, *more):
        return self.send(message("", 3, minor, "user", "admin", "database", database, *more, ""))

    def prove(self):
        first = b"n=,r=abc"
        self.send(message("p", "SCRAM-SHA-256", struct.pack("!i", len(first) + 3), b"n,," + first))
        challenge = self.receive()[1][4:]
        nonce, salt, rounds = (part[2:] for part in challenge.split(b","))
        token = self.server.token.encode()
        salted = hashlib.pbkdf2_hmac("sha256", token, base64.b64decode(salt), int(rounds))
        key, last = hmac.digest(salted, b"Client Key", "sha256"), b"c=biws,r=" + nonce
        signed = b",".join([first, challenge, last])
        signature = hmac.digest(hashlib.sha256(key).digest(), signed, "sha256")
        proof = bytes(a ^ b for a, b in zip(key, signature, strict=True))
        return self.send(message("p", last, b",p=", base64.b64encode(proof))).until()

    def log_in(self, database="main"):
        assert self.start(database).until("R") == "R"
        assert self.prove() == "R R K Z"
        return self

    def close(self):
        self.input.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
