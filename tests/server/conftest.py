from contextlib import ExitStack

import psycopg
import pytest

from support.server import Server

from .clients import new_branch, shared_server
from .twins import empty_database


@pytest.fixture
def serve(path):
    """Start a server on the test's database, with some flags."""
    with ExitStack() as stack:
        started = []

        def start(*flags):
            started.append(stack.enter_context(Server(path, *flags)))
            return started[-1]

        yield start
    for server in started:
        assert "panicked" not in server.log()
        assert server.token not in server.log()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One server for a module, whose tests each take a branch."""
    yield from shared_server(tmp_path_factory)


@pytest.fixture
def branch_name(shared):
    return new_branch(shared)


@pytest.fixture
def url(shared, branch_name):
    return shared.postgres_url(branch_name)


@pytest.fixture
def conn(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="session")
def twin_url(postgres_url):
    with empty_database(postgres_url, "twin") as url:
        yield url
