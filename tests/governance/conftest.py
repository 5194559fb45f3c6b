from contextlib import ExitStack

import pytest

import anabranch

from .loans import SCHEMA


@pytest.fixture
def loans(db):
    db.main.executescript(SCHEMA)
    return db.main


@pytest.fixture
def log_in(db, place):
    """Open the database as a role that exists."""
    with ExitStack() as stack:

        def log_in(role):
            how = {"token": db.create_token(role)} if isinstance(place, str) else {"role": role}
            return stack.enter_context(anabranch.open(place, **how))

        yield log_in


@pytest.fixture
def agent(db, loans, log_in):
    """It reads some columns of `loans`, reads and writes `notes`, and cannot see `secrets`."""
    db.create_role("agent")
    db.grant("agent", "read", branch="main", table="loans", columns=["id", "amount"])
    db.grant("agent", "read", branch="main", table="notes")
    db.grant("agent", "write", branch="main", table="notes")
    db.grant("agent", "fork", branch="main")
    return log_in("agent")
