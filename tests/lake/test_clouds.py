"""Delta tables on Azure, against Azurite, and on Google Cloud Storage, against a mock."""

import uuid

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import anabranch
from support import azure

from .reading import assert_synced, history

#: The erasure then writes a checkpoint.
COMMITS = 4


@pytest.fixture(scope="module")
def azurite():
    if not azure.is_installed():
        pytest.skip("Azurite is not installed")
    with azure.Azurite() as server:
        yield server


@pytest.fixture
def azure_url(azurite, home, setenv):
    setenv(**azurite.environment())
    return f"abfss://{azure.CONTAINER}@{azure.ACCOUNT}.dfs.core.windows.net/{uuid.uuid4().hex}"


def write_read_and_erase(db, url, readable_at):
    db.main.execute("create table notes (id integer primary key, text text)")
    for number in range(COMMITS):
        db.main.execute("insert into notes values (?, ?)", (number, f"note {number}."))
        db.main.sync_to_delta(url, tables=["notes"])
    db.main.sync_from_delta(f"{url}/notes", table="back", key="id")
    assert db.main.execute("select * from back").rows == db.main.execute("select * from notes").rows
    db.drop_sync("back")
    db.erase(table="notes", key={"id": 1})
    db.main.execute("update notes set text = 'new' where id = 2")
    db.sync()
    assert_synced(db.main, readable_at, "notes")
    assert "note 1." not in repr(history(f"{readable_at}/notes"))


def test_azure(local, azure_url):
    write_read_and_erase(local, azure_url, azure_url)


def test_google(local, buckets):
    write_read_and_erase(local, "gs://bucket/lake", buckets.folder / "bucket/lake")
    commits = [it for it in buckets.requests if it.method == "PUT" and it.path.endswith(".json")]
    assert {it.headers["x-goog-if-generation-match"] for it in commits} == {"0"}
    assert buckets.callers() == {"own"}


@pytest.fixture
def rates(azurite, azure_url, setenv):
    """A table on Azure, in a process that knows only the endpoint."""
    write_deltalake(azure_url, pa.table({"id": [1]}))
    setenv(**dict.fromkeys(azurite.environment()))
    setenv(AZURE_STORAGE_ENDPOINT=azurite.endpoint, AZURE_ALLOW_HTTP="true")
    return azure_url


def test_a_catalog_lends_a_signature_for_azure(rates, catalog, pull, setenv):
    def lend(signature):
        catalog.lend = lambda: (200, {"azure_user_delegation_sas": {"sas_token": signature}})

    catalog.add_source("bank.raw.rates", rates)
    setenv(AZURE_STORAGE_ACCOUNT_KEY=azure.KEY)
    lend(azure.signature("w"))
    with pytest.raises(anabranch.PermissionDenied) as raised:
        pull("bank.raw.rates", catalog)
    assert "sig=" not in str(raised.value)
    setenv(AZURE_STORAGE_ACCOUNT_KEY="d3Jvbmc=")
    lend(azure.signature("rl"))
    assert pull("bank.raw.rates", catalog) == [(1,)]


def test_the_variables_of_azure_s_command_line(azurite, rates, pull, setenv, elsewhere):
    short = f"az://{azure.CONTAINER}/{rates.rpartition('/')[2]}"
    with pytest.raises(anabranch.InvalidInput, match="abfss://container@account"):
        pull(short)
    setenv(AZURE_STORAGE_ACCOUNT=azure.ACCOUNT, AZURE_STORAGE_KEY=azure.KEY)
    assert pull(short) == pull(rates) == [(1,)]
    setenv(AZURE_STORAGE_ACCOUNT=None, AZURE_STORAGE_KEY=None, AZURE_STORAGE_ENDPOINT=None)
    account = f"AccountName={azure.ACCOUNT};BlobEndpoint={azurite.endpoint}/"
    for secret in [f"AccountKey={azure.KEY}", f"SharedAccessSignature={azure.signature('rl')}"]:
        setenv(AZURE_STORAGE_CONNECTION_STRING=f"{account};{secret};")
        assert pull(short) == pull(rates) == [(1,)]
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    "url",
    [
        "abfss://lake:SECRET@tester.dfs.core.windows.net/a",
        "abfss://lake@tester.dfs.core.windows.net/a?sig=SECRET",
        "gs://SECRET@bucket/a",
        "hdfs://bucket/a",
    ],
)
def test_a_location_holds_no_secret(local, home, url):
    with pytest.raises(anabranch.InvalidInput, match="abfss:// or gs://") as raised:
        local.main.sync_to_delta(url)
    assert "SECRET" not in str(raised.value)
