"""Registering a job's tables in a catalog, and keeping their grants."""

import json

import pytest
from deltalake import DeltaTable

import anabranch

from .reading import assert_synced, delta_rows

LOANS = "bank.agents.loans"
PEOPLE = {role: f"{role}s" for role in ["analyst", "auditor", "clerk"]}


@pytest.fixture
def define(local, lake, catalog):
    local.main.execute("create table Loans (id integer primary key, amount numeric(10,2))")
    for role in PEOPLE:
        local.create_role(role)
        local.grant(role, "read", table="loans", columns=["id"] if role == "clerk" else None)
    local.grant("auditor", "time_travel")

    def define(people=PEOPLE, **options):
        listed = anabranch.UnityCatalog(catalog.url, "bank.agents", people)
        local.main.sync_to_delta(lake, catalog=listed, **options)

    return define


def assert_described(catalog):
    assert catalog.tables.keys() == {LOANS, f"{LOANS}_history"}
    for entry in catalog.tables.values():
        assert (entry["table_type"], entry["data_source_format"]) == ("EXTERNAL", "DELTA")
        stored = json.loads(DeltaTable(entry["storage_location"]).schema().to_json())["fields"]
        assert [json.loads(it["type_json"]) for it in entry["columns"]] == stored


def test_tables_are_registered_with_matching_grants(local, catalog, define):
    define()
    assert_described(catalog)
    assert catalog.readers("loans") == {"analysts", "auditors"}
    assert catalog.readers("loans_history") == {"auditors"}
    assert ("analysts", "USE SCHEMA") in catalog.grants["schema", "bank.agents"]
    assert ("analysts", "USE CATALOG") in catalog.grants["catalog", "bank"]

    catalog.tables[LOANS]["storage_location"] = "s3://theirs/loans"
    with pytest.raises(anabranch.AlreadyExists, match="another table named"):
        local.sync()


def test_a_new_entry_keeps_grants_owner_and_comments(local, catalog, define):
    define()
    catalog.lists = {}
    catalog.grants["table", LOANS].add(("granted-there", "SELECT"))
    catalog.tables[LOANS] |= {"owner": "stewards", "comment": "All loans"}
    catalog.tables[LOANS]["columns"][1]["comment"] = "In euros"
    local.main.execute("alter table loans add due date")
    local.revoke("analyst", "read")
    ever = set()
    catalog.intercept = lambda _: ever.update(
        catalog.readers("loans") if "due" in str(catalog.tables.get(LOANS)) else ()
    )
    local.sync()
    assert_described(catalog)
    assert catalog.readers("loans") == ever == {"auditors", "granted-there"}
    entry = catalog.tables[LOANS]
    assert (entry["owner"], entry["comment"]) == ("stewards", "All loans")
    assert [it.get("comment") for it in entry["columns"]] == [None, "In euros", None]


TAGS = {"tag_assignments": [{"tag_key": "pii"}]}
GUARDS = {
    'a mask on column "amount"': lambda it, _: it["columns"][1].update(mask={"function_name": "f"}),
    "a row filter": lambda it, _: it.update(row_filter={"function_name": "f"}),
    "a policy": lambda _, it: it.update({f"policies/TABLE/{LOANS}": {"policies": [{"name": "p"}]}}),
    "a tag,": lambda _, it: it.update({f"entity-tag-assignments/tables/{LOANS}/tags": TAGS}),
    'a tag on column "amount"': lambda _, it: it.update(
        {f"entity-tag-assignments/columns/{LOANS}.amount/tags": TAGS}
    ),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_an_entry_that_restricts_its_readers_is_never_made_anew(
    local, lake, catalog, define, guard
):
    define()
    entry, catalog.lists = catalog.tables[LOANS], {}
    GUARDS[guard](entry, catalog.lists)
    local.main.executescript("alter table loans add due date; insert into loans (id) values (1)")
    local.revoke("analyst", "read")
    with pytest.raises(anabranch.ConstraintError, match=f"has {guard}.*MSCK REPAIR TABLE {LOANS}"):
        local.sync()
    assert catalog.tables[LOANS] is entry
    assert catalog.readers("loans") == {"auditors"}
    assert delta_rows(lake / "Loans") == [(1, None, None)]

    entry["columns"].append({"name": "due", "type_name": "DATE"})
    local.sync()
    assert catalog.tables[LOANS] is entry


@pytest.mark.parametrize(
    ("reply", "is_remade"),
    [
        ((403, {}), False),
        ((500, {}), False),
        ((200, b"<html>Log in</html>"), False),
        ((500, {"message": "Couldn't unwrap service."}), True),
    ],
)
def test_an_entry_stays_while_its_policies_are_unknown(local, catalog, define, reply, is_remade):
    define()
    entry = catalog.tables[LOANS]
    catalog.intercept = lambda it: reply if "/policies/" in it.path else None
    local.main.execute("alter table loans add due date")
    if is_remade:
        local.sync()
    else:
        with pytest.raises(anabranch.Error):
            local.sync()
    assert (catalog.tables[LOANS] is not entry) == is_remade


@pytest.mark.parametrize("takes_effect", [False, True])
def test_no_grant_is_lost_whichever_request_fails(local, lake, catalog, define, takes_effect):
    define()
    catalog.grants["table", LOANS] |= {("granted-there", "SELECT"), ("writers", "MODIFY")}
    catalog.tables[LOANS]["owner"] = "stewards"
    before = set(catalog.grants["table", LOANS])
    # The mirror's changes are a revocation, the deletion, the creation, its grants and its owner.
    for failing in range(1, 6):
        local.main.execute(f"alter table loans add c{failing} text")
        catalog.requests.clear()

        def fail_from_there(request, failing=failing):
            changes = [it for it in catalog.requests if it.method != "GET"]
            if takes_effect and changes[failing - 1 :] == [request]:
                catalog.serve(request)
            return (500, {}) if len(changes) >= failing else None

        catalog.intercept = fail_from_there
        with pytest.raises(anabranch.StorageError, match="500"):
            local.sync()
        catalog.intercept = lambda _: None
        local.sync()
        assert catalog.grants["table", LOANS] == before
        assert catalog.tables[LOANS]["owner"] == "stewards"
    assert_described(catalog)
    assert {it.name for it in lake.iterdir()} == {"Loans", "Loans_history"}


def test_no_grant_is_lost_to_a_crash(local, catalog, define, spawn):
    define()
    catalog.grants["table", LOANS].add(("granted-there", "SELECT"))
    local.main.execute("alter table loans add due date")
    job = spawn("input(); anabranch.open(path).sync()")

    def kill_before_it_creates(request):
        if request.method == "POST":
            job.kill()
            return 500, {}

    catalog.intercept = kill_before_it_creates
    job.communicate("\n")
    assert LOANS not in catalog.tables
    catalog.intercept = lambda _: None
    local.revoke("analyst", "read")
    local.sync()
    assert catalog.readers("loans") == {"auditors", "granted-there"}


@pytest.mark.parametrize("foreign", [["catalog"], ["catalog", "schema"]])
def test_a_token_that_does_not_own_the_catalog_keeps_the_tables_grants(
    local, catalog, define, foreign
):
    paths = tuple(f"/api/2.1/unity-catalog/permissions/{it}/" for it in foreign)
    catalog.intercept = lambda it: (403, {}) if it.path.startswith(paths) else None
    define()
    assert catalog.readers("loans") == {"analysts", "auditors"}
    assert bool(catalog.grants["schema", "bank.agents"]) == ("schema" not in foreign)
    local.revoke("analyst", "read")
    local.sync()
    assert catalog.readers("loans") == {"auditors"}


def test_an_unknown_principal_holds_up_no_other(local, catalog, define):
    with pytest.raises(anabranch.NotFound, match="nobody"):
        define(PEOPLE | {"analyst": "nobody"})
    assert catalog.readers("loans") == catalog.readers("loans_history") == {"auditors"}
    local.revoke("auditor", "time_travel")
    with pytest.raises(anabranch.NotFound):
        local.sync()
    assert catalog.readers("loans_history") == set()


def test_a_revocation_arrives_while_the_job_is_stopped(local, catalog, define):
    define()
    local.main.executescript("insert into loans values (1, 1)")
    local.sync()
    local.main.execute("alter table loans drop amount")
    local.revoke("analyst", "read")
    with pytest.raises(anabranch.ConstraintError, match="rebuild"):
        local.sync()
    assert catalog.readers("loans") == {"auditors"}


def test_a_revocation_reaches_a_table_that_has_left_the_job(local, lake, catalog, define):
    define()
    local.main.execute("create table other (id integer primary key)")
    define(tables=["other"])
    local.revoke("analyst", "read")
    local.sync()
    assert catalog.readers("loans") == {"auditors"}
    assert_synced(local.main, lake, "other")


def test_a_busy_catalog_is_asked_again(catalog, define):
    catalog.intercept = lambda _: (429, {}) if len(catalog.requests) == 1 else None
    define()
    assert_described(catalog)
