"""Logging in to a catalog, and reading a source with the credentials that it lends."""

import base64
import itertools
import json
import time
from types import SimpleNamespace

import pytest

import anabranch

RATES = "bank.raw.rates"


@pytest.fixture
def source(catalog, buckets, setenv):
    setenv(AWS_ACCESS_KEY_ID="own", AWS_SECRET_ACCESS_KEY="secret", AWS_SESSION_TOKEN="session")
    return catalog.add_source(RATES, "s3://bucket/rates")


def keys(key_id):
    return {"aws_temp_credentials": {"access_key_id": key_id, "secret_access_key": "secret"}}


def token(text):
    return {"gcp_oauth_token": {"oauth_token": text}}


def test_a_source_is_resolved_and_read_with_lent_credentials(local, catalog, s3_url, pull, setenv):
    local.main.executescript("create table rates (id integer); insert into rates values (1)")
    local.main.sync_to_delta(s3_url, name="out")
    local.drop_sync("out")
    catalog.add_source(RATES, f"{s3_url}/rates")
    catalog.add_source("bank.raw.other", s3_url)["data_source_format"] = "CSV"
    lent = {"access_key_id": "tester", "secret_access_key": "tester-password"}
    catalog.lend = lambda: (200, {"aws_temp_credentials": lent})
    setenv(AWS_SECRET_ACCESS_KEY="wrong", AWS_SESSION_TOKEN="stale")

    with pytest.raises(anabranch.NotFound, match="Table not found"):
        pull("bank.raw.typo", catalog)
    with pytest.raises(anabranch.FormatError, match="not a Delta table"):
        pull("bank.raw.other", catalog)
    with pytest.raises(anabranch.InvalidInput, match="no password"):
        pull(RATES, SimpleNamespace(url=catalog.url.replace("//", "//user:secret@")))
    assert pull(RATES, catalog) == [(1,)]
    setenv(UNITY_CATALOG_TOKEN="expired")
    with pytest.raises(anabranch.PermissionDenied, match="UNITY_CATALOG_TOKEN"):
        local.sync()


@pytest.mark.parametrize(("scheme", "loan"), [("s3", keys), ("gs", token)])
def test_lent_credentials_are_renewed_when_they_expire(
    catalog, buckets, source, pull, scheme, loan
):
    source["storage_location"] = f"{scheme}://bucket/rates"
    ends, count = iter([1, 1, int(time.time() + 3600) * 1000]), itertools.count(1)
    catalog.lend = lambda: (200, loan(f"lent-{next(count)}") | {"expiration_time": next(ends)})
    assert pull(RATES, catalog) == [(1,)]
    assert buckets.callers() == {"lent-2", "lent-3"}


@pytest.mark.parametrize("reply", [(400, {}), (404, {}), (501, {}), (200, {})])
def test_a_catalog_with_nothing_to_lend_leaves_it_to_the_process(
    catalog, buckets, source, pull, home, setenv, reply
):
    setenv(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text(
        "[default]\naws_access_key_id = in-file\naws_secret_access_key = secret"
    )
    catalog.lend = lambda: reply
    assert pull(RATES, catalog) == [(1,)]
    assert buckets.callers() == {"in-file"}


@pytest.mark.parametrize(
    ("status", "more", "error", "says"),
    [
        (403, {}, anabranch.PermissionDenied, "403"),
        (500, {}, anabranch.StorageError, "500"),
        (400, {"row_filter": {"function_name": "f"}}, anabranch.PermissionDenied, "a row filter"),
    ],
)
def test_a_refusal_is_not_got_around(catalog, buckets, source, pull, status, more, error, says):
    source |= more
    catalog.lend = lambda: (status, {})
    with pytest.raises(error, match=says):
        pull(RATES, catalog)
    assert buckets.callers() == set()


@pytest.fixture
def oauth(catalog, source, setenv):
    """Only the newest token is good. It says that it lasts for `life` seconds."""
    setenv(UNITY_CATALOG_TOKEN=None)
    state = SimpleNamespace(issued=0, life=3600, revokes_on=None)

    def answer(request):
        if request.path == "/oidc/.well-known/oauth-authorization-server":
            return 200, {"token_endpoint": f"{catalog.url}/oidc/v1/token"}
        if request.path == "/oidc/v1/token":
            if request.headers["Authorization"][6:] != base64.b64encode(b"app:secret").decode():
                return 401, {"error": "invalid_client"}
            assert request.body == b"grant_type=client_credentials&scope=all-apis"
            state.issued += 1
            catalog.tokens = {f"oauth-{state.issued}"}
            return 200, {"access_token": f"oauth-{state.issued}", "expires_in": state.life}
        if request.method == state.revokes_on:
            catalog.tokens, state.revokes_on = set(), None

    catalog.intercept = answer
    return state


@pytest.mark.parametrize(
    ("life", "revokes_on", "issued"), [(3600, None, 1), (0, None, 2), (3600, "POST", 2)]
)
def test_a_service_principal_s_token_is_renewed(
    catalog, oauth, pull, setenv, life, revokes_on, issued
):
    setenv(DATABRICKS_HOST=catalog.url, DATABRICKS_CLIENT_ID="app")
    setenv(DATABRICKS_CLIENT_SECRET="secret")
    oauth.life, oauth.revokes_on = life, revokes_on
    assert pull(RATES, catalog) == [(1,)]
    assert oauth.issued == issued


def test_databricks_profiles(catalog, oauth, pull, home, setenv):
    expiry = "2100-01-01T00:00:00.123456789+01:00"
    printed = json.dumps({"access_token": "the-token", "token_type": "Bearer", "expiry": expiry})
    (program := home / "databricks").write_text(
        f"#!/bin/sh\ntest \"$*\" = 'auth token --profile person' && echo '{printed}'"
    )
    program.chmod(0o700)
    (home / ".databrickscfg").write_text(f"""
[DEFAULT]
host = {catalog.url}/
token = the-token
[person]
host = {catalog.url}
auth_type = databricks-cli
[app]
host = {catalog.url}
client_id = app
client_secret = secret
""")
    for profile in [None, "person", "app"]:
        setenv(DATABRICKS_CONFIG_PROFILE=profile, DATABRICKS_CLI_PATH=program)
        assert pull(RATES, catalog) == [(1,)]
    assert oauth.issued == 1

    setenv(DATABRICKS_CLIENT_SECRET="wrong")
    with pytest.raises(anabranch.PermissionDenied, match=r'profile "app".*invalid_client'):
        pull(RATES, catalog)
    setenv(DATABRICKS_TOKEN="the-token")
    with pytest.raises(anabranch.InvalidInput, match="both a token and"):
        pull(RATES, catalog)
    setenv(DATABRICKS_CONFIG_PROFILE="typo")
    with pytest.raises(anabranch.InvalidInput, match='no Databricks profile "typo"'):
        pull(RATES, catalog)


def test_a_workspace_s_token_goes_to_no_other_server(catalog, oauth, pull, setenv, elsewhere):
    setenv(DATABRICKS_TOKEN="the-token")
    for host in [None, elsewhere.url]:
        setenv(DATABRICKS_HOST=host)
        with pytest.raises(anabranch.PermissionDenied, match="no token was sent"):
            pull(RATES, catalog)
    assert {it.headers["Authorization"] for it in catalog.requests} == {None}
    setenv(DATABRICKS_HOST=catalog.url)
    assert pull(RATES, catalog) == [(1,)]
