"""A client and a server of different protocols refuse each other, and name both versions.

`ANABRANCH_OLD_PYTHON` names a Python that has release 0.1.0, to try the real one too.
"""

import os
import subprocess
import threading
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

import anabranch

OURS = f"Anabranch {anabranch.__version__} (protocol 2)"
FIRST = "Anabranch 0.1.0 (protocol 1)"
#: Release 0.1.0's first message, and the start of its `Closing` with the kind `InvalidInput`.
FIRST_HELLO, FIRST_REFUSAL = bytes([0, 7, 0, 10, 0]), bytes([4, 3])


def answer_to(server, first_message):
    url = f"{server.url.replace('http', 'ws')}/v1/session"
    headers = {"Authorization": f"Bearer {server.token}"}
    with connect(url, subprotocols=["anabranch.1"], additional_headers=headers, proxy=None) as link:
        link.send(first_message)
        return link.recv()


@contextmanager
def server_that_answers(answer):
    def greet(link):
        link.recv()
        link.send(answer)

    with serve(greet, "127.0.0.1", 0, subprotocols=["anabranch.1"]) as mock:
        threading.Thread(target=mock.serve_forever).start()
        yield f"http://127.0.0.1:{mock.socket.getsockname()[1]}"


def test_a_client_of_the_first_release_is_told_in_its_own_protocol(server):
    text = f"the client is {FIRST} and the server is {OURS}; upgrade the client"
    assert answer_to(server, FIRST_HELLO) == FIRST_REFUSAL + bytes([len(text), *text.encode(), 0])
    if python := os.environ.get("ANABRANCH_OLD_PYTHON"):
        code = f"import anabranch; anabranch.open({server.url!r}, token={server.token!r})"
        assert text in subprocess.run([python, "-c", code], capture_output=True, text=True).stderr


def test_a_later_client_learns_the_server_s_version(server):
    line = f"anabranch {anabranch.__version__} protocol 2\n"
    assert answer_to(server, b"anabranch 9.0.0 protocol 7\nwhatever follows") == line.encode()


@pytest.mark.parametrize(
    ("answer", "theirs", "older"),
    [
        (FIRST_REFUSAL + b"\x09malformed\x00", FIRST, "server"),
        (b"anabranch 9.0.0 protocol 7\n", "Anabranch 9.0.0 (protocol 7)", "client"),
    ],
)
def test_a_client_names_both_versions(answer, theirs, older):
    with server_that_answers(answer) as url, pytest.raises(anabranch.InvalidInput) as refusal:
        anabranch.open(url, token="any")
    assert str(refusal.value) == (
        f"the client is {OURS} and the server is {theirs}; upgrade the {older}"
    )
