import pytest

import anabranch


@pytest.fixture
def local(path):
    """For what does not depend on where the database is."""
    with anabranch.open(path, durability="relaxed") as db:
        yield db
        db.check()


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"
