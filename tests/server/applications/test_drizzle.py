"""Drizzle's migrations, and the commands of drizzle-kit that read the catalog."""

import json

import pytest

from support.clients import NODE_CLIENT

from .running import rows


@pytest.fixture
def kit(node, url, tmp_path):
    """Run a command of drizzle-kit for one version of the schema."""

    def run(command, version):
        config = {
            "dialect": "postgresql",
            "schema": str(NODE_CLIENT / f"drizzle/{version}.js"),
            "schemaFilter": ["public", "lending"],
            "dbCredentials": {"url": url},
            "verbose": True,
        }
        (tmp_path / "drizzle.config.json").write_text(json.dumps(config))
        return node("node_modules/drizzle-kit/bin.cjs", command, "--config=drizzle.config.json")

    return run


def test_generated_migrations_apply(kit, node, url):
    kit("generate", "first")
    kit("migrate", "first")
    assert rows(url, "insert into borrowers (name) values ('Ann') returning id") == [(1,)]
    loans = "insert into lending.loans (borrower, amount, status) values (1, 9.5, 'paid'), "
    assert rows(url, loans + "(1, 20, default) returning id") == [(1000,), (1010,)]

    kit("generate", "second")
    assert json.loads(node("drizzle/application.js")) == [
        [1010, "Ann", "20.00", "open", None],
        [1015, "Bob", "7.00", "late", {"years": 2}],
        [1000, "Ann", "9.50", "paid", None],
    ]
    assert rows(url, "select id from drizzle.__drizzle_migrations order by id") == [(1,), (2,)]
    pushed = kit("push", "second")
    assert "No changes detected" in pushed, pushed


def test_what_is_pushed_is_pulled(kit, tmp_path):
    pushed = kit("push", "second")
    assert "Changes applied" in pushed, pushed
    kit("pull", "second")
    pulled = json.loads((tmp_path / "drizzle/meta/0000_snapshot.json").read_text())
    assert set(pulled["tables"]) == {"public.borrowers", "lending.loans"}
    assert pulled["enums"]["public.status"]["values"] == ["open", "late", "paid"]
    assert pulled["tables"]["public.borrowers"]["columns"]["id"]["type"] == "serial"

    loans = pulled["tables"]["lending.loans"]
    assert {name: (it["type"], it["notNull"]) for name, it in loans["columns"].items()} == {
        "id": ("integer", True),
        "borrower": ("integer", False),
        "amount": ("numeric(12, 2)", True),
        "status": ("status", True),
        "terms": ("jsonb", False),
    }
    assert loans["columns"]["status"]["default"] == "'open'"
    identity = loans["columns"]["id"]["identity"]
    assert [identity[it] for it in ("type", "startWith", "increment")] == ["always", "1000", "5"]
    assert [it["expression"] for it in loans["indexes"]["by_borrower"]["columns"]] == ["borrower"]
    [key] = loans["foreignKeys"].values()
    assert (key["tableTo"], key["columnsTo"], key["onDelete"]) == ("borrowers", ["id"], "cascade")
