"""Kysely's migrator and introspection."""

import pytest


@pytest.mark.parametrize("scenario", ["upAndDown", "twoAtOnce", "failure", "introspection"])
def test_kysely(node, scenario):
    assert node("kysely.js", scenario) == "done\n"
