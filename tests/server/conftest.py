from contextlib import ExitStack

import pytest

from support.server import Server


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
