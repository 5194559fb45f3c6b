import os

import pyarrow as pa
import pytest
from deltalake import write_deltalake

import anabranch

from .mocks import Buckets, Catalog, Mock

CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "DATABRICKS_", "UNITY_CATALOG_", "SERVICE_ACCOUNT")


@pytest.fixture
def local(path):
    """For what does not depend on where the database is."""
    with anabranch.open(path, durability="relaxed") as db:
        yield db
        db.check()


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def setenv(monkeypatch):
    """Sets variables, or unsets those that are None."""

    def set_all(**variables):
        for name, value in variables.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture
def elsewhere():
    """It stands for every metadata service and every https host."""
    with Mock() as mock:
        yield mock


@pytest.fixture
def home(tmp_path, setenv, elsewhere):
    """An empty home folder, in a process that has no identity in any cloud."""
    setenv(**{name: None for name in os.environ if name.startswith(CLOUD_VARIABLES)})
    (home := tmp_path / "home").mkdir()
    address = elsewhere.url.removeprefix("http://")
    setenv(HOME=home, HTTPS_PROXY=elsewhere.url, https_proxy=elsewhere.url)
    setenv(AWS_METADATA_ENDPOINT=elsewhere.url, GCE_METADATA_HOST=address, GCE_METADATA_IP=address)
    setenv(AZURE_MSI_ENDPOINT=elsewhere.url, IDENTITY_ENDPOINT=elsewhere.url)
    return home


@pytest.fixture
def buckets(tmp_path, home, setenv):
    """`s3://bucket/rates` and `gs://bucket/rates` are a Delta table with the one id 1."""
    write_deltalake(tmp_path / "buckets/bucket/rates", pa.table({"id": [1]}))
    with Buckets(tmp_path / "buckets") as mock:
        setenv(AWS_ENDPOINT_URL=mock.url, AWS_ALLOW_HTTP="true")
        setenv(GOOGLE_BASE_URL=mock.url, GOOGLE_ALLOW_HTTP="true", GOOGLE_BEARER_TOKEN="own")
        yield mock


@pytest.fixture
def catalog(home, setenv):
    setenv(UNITY_CATALOG_TOKEN="the-token")
    with Catalog() as mock:
        yield mock


@pytest.fixture
def pull(local):
    """Syncs a source, through a catalog if there is one, and gives its rows."""

    def pull(source, catalog=None):
        catalog = catalog and anabranch.UnityCatalog(catalog.url)
        local.main.sync_from_delta(source, table="t", key="id", catalog=catalog)
        return local.main.execute("select * from t").rows

    return pull
