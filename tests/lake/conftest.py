import pytest

import anabranch
from support import s3


@pytest.fixture
def local(path):
    """For what does not depend on where the database is."""
    with anabranch.open(path, durability="relaxed") as db:
        yield db
        db.check()


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture(scope="session")
def s3_server():
    if not (program := s3.find_program()):
        pytest.skip("MinIO is not installed")
    with s3.server(program) as environment:
        yield environment


@pytest.fixture
def s3_url(s3_server, tmp_path, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{s3.BUCKET}/{tmp_path.name}"
