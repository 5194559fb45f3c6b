import uuid

import psycopg
import pytest

import anabranch
from support import postgres

from ..lake.reading import eventually
from .source import Source


@pytest.fixture
def source(logical_postgres_url):
    """A database of its own, on a server that the tests share."""
    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(logical_postgres_url, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        with Source(f"{logical_postgres_url.rsplit('/', 1)[0]}/{name}") as made:
            yield made
        readers = "select from pg_replication_slots where active and database = %s"
        eventually(lambda: not admin.execute(readers, [name]).fetchall())
        admin.execute(f"drop database {name} with (force)")


@pytest.fixture
def own_server(postgres_programs):
    """For a test that stops the server or changes its settings."""
    with postgres.Postgres(postgres_programs, logical=True) as server:
        yield server


@pytest.fixture
def local(path):
    with anabranch.open(path) as db:
        yield db
        db.check()
