"""Unmodified libraries and tools, each in an empty database.

`ANABRANCH_PEER=postgres` runs the same tests on a real PostgreSQL, to check what they expect.
"""

import os
import shutil

import pytest

from support.clients import NODE_CLIENT

from ..clients import new_branch
from ..twins import empty_database
from .running import output_of


@pytest.fixture
def url(request):
    if os.environ.get("ANABRANCH_PEER") == "postgres":
        with empty_database(request.getfixturevalue("postgres_url"), "application") as url:
            yield url
    else:
        # A server of its own, since all tables of one name draw their ids from one counter.
        server = request.getfixturevalue("server")
        yield server.postgres_url(new_branch(server))


@pytest.fixture
def node(url, tmp_path):
    """Run a script of the Node.js package in `tmp_path`, and give what it prints."""
    if not shutil.which("node") or not (NODE_CLIENT / "node_modules").exists():
        pytest.skip("the Node.js clients are not installed: make node")

    def run(script, *arguments):
        return output_of("node", NODE_CLIENT / script, *arguments, url=url, cwd=tmp_path)

    return run
