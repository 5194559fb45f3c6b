"""Against a mock, which checks each request and each reply with the official client's models."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from unitycatalog.client import models

import anabranch


def checked(model, body):
    """The models skip fields that they do not know, which this notices."""
    parsed = model.from_dict(body).to_dict()
    assert json.loads(json.dumps(parsed)) == body
    return body


class Catalog(BaseHTTPRequestHandler):
    def answer(self, body):
        state = self.server
        match self.command, *map(unquote, self.path.split("/")[4:]):
            case _ if self.headers["Authorization"] != "Bearer the-token":
                return 401, {"message": "no such token"}
            case ("GET" | "DELETE", "tables", name) if name not in state.tables:
                return 404, {"error_code": "NOT_FOUND", "message": f"Table not found: {name}"}
            case "GET", "tables", name:
                return 200, checked(models.TableInfo, state.tables[name])
            case "DELETE", "tables", name:
                del state.tables[name]
                state.grants.pop(("table", name), None)
                return 200, {}
            case "POST", "tables":
                name = "{catalog_name}.{schema_name}.{name}".format(**body)
                assert name not in state.tables
                state.tables[name] = checked(models.CreateTable, body)
                return 200, body
            case "GET" | "PATCH", "permissions", kind, name:
                grants = state.grants[models.SecurableType(kind).value, name]
                for it in checked(models.UpdatePermissions, body)["changes"] if body else []:
                    grants |= {(it["principal"], right) for right in it["add"]}
                    grants -= {(it["principal"], right) for right in it["remove"]}
                held = [{"principal": who, "privileges": [right]} for who, right in grants]
                return 200, checked(models.PermissionsList, {"privilege_assignments": held})
            case "POST", "temporary-table-credentials":
                assert checked(models.GenerateTemporaryTableCredential, body)["table_id"] == "id-1"
                return 200, checked(
                    models.TemporaryCredentials, {"aws_temp_credentials": state.lent}
                )
        raise AssertionError(self.path)

    def do_GET(self):
        assert self.path.startswith("/api/2.1/unity-catalog/")
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, reply = self.answer(json.loads(sent or "null"))
        self.send_response(status)
        self.send_header("Content-Length", len(text := json.dumps(reply).encode()))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def catalog(monkeypatch):
    monkeypatch.setenv("UNITY_CATALOG_TOKEN", "the-token")
    with ThreadingHTTPServer(("127.0.0.1", 0), Catalog) as server:
        server.tables, server.grants = {}, defaultdict(set)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_tables_are_registered_with_matching_grants(local, lake, catalog):
    main = local.main
    main.execute("create table Loans (id integer primary key, amount numeric(10,2))")
    for role in ["analyst", "auditor", "clerk"]:
        local.create_role(role)
        local.grant(role, "read", table="loans", columns=["id"] if role == "clerk" else None)
    local.grant("auditor", "time_travel")
    people = {role: f"{role}s" for role in ["analyst", "auditor", "clerk"]}
    main.sync_to_delta(lake, catalog=anabranch.UnityCatalog(catalog.url, "bank.agents", people))

    def readers(table):
        return {who for who, right in catalog.grants["table", f"bank.agents.{table}"]}

    def assert_described():
        assert catalog.tables.keys() == {"bank.agents.loans", "bank.agents.loans_history"}
        for entry in catalog.tables.values():
            assert (entry["table_type"], entry["data_source_format"]) == ("EXTERNAL", "DELTA")
            stored = json.loads(DeltaTable(entry["storage_location"]).schema().to_json())["fields"]
            assert [json.loads(it["type_json"]) for it in entry["columns"]] == stored

    assert_described()
    assert (readers("loans"), readers("loans_history")) == ({"analysts", "auditors"}, {"auditors"})
    assert ("analysts", "USE SCHEMA") in catalog.grants["schema", "bank.agents"]

    catalog.grants["table", "bank.agents.loans"].add(("granted-there", "SELECT"))
    main.execute("alter table loans add due date")
    local.revoke("analyst", "read")
    local.sync()
    assert_described()
    assert readers("loans") == {"auditors", "granted-there"}

    catalog.tables["bank.agents.loans"]["storage_location"] = "s3://theirs/loans"
    with pytest.raises(anabranch.AlreadyExists, match="another table named"):
        local.sync()


def test_a_source_is_resolved_and_read_with_lent_credentials(local, catalog, s3_url, monkeypatch):
    write_deltalake(f"{s3_url}/rates", pa.table({"id": [1]}))
    entry = {"table_id": "id-1", "storage_location": f"{s3_url}/rates"}
    catalog.tables["bank.raw.rates"] = {**entry, "data_source_format": "DELTA"}
    catalog.tables["bank.raw.other"] = {**entry, "data_source_format": "CSV"}
    catalog.lent = {"access_key_id": "tester", "secret_access_key": "tester-password"}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    def pull(name, url=catalog.url):
        local.main.sync_from_delta(name, table="t", key="id", catalog=anabranch.UnityCatalog(url))

    with pytest.raises(anabranch.NotFound, match="Table not found"):
        pull("bank.raw.typo")
    with pytest.raises(anabranch.FormatError, match="not a Delta table"):
        pull("bank.raw.other")
    with pytest.raises(anabranch.InvalidInput, match="no password"):
        pull("bank.raw.rates", catalog.url.replace("//", "//user:secret@"))
    pull("bank.raw.rates")
    assert local.main.execute("select * from t").rows == [(1,)]
    monkeypatch.setenv("UNITY_CATALOG_TOKEN", "expired")
    with pytest.raises(anabranch.PermissionDenied, match="UNITY_CATALOG_TOKEN"):
        local.sync()
