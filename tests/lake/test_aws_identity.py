"""Which AWS identity a process has. Delta tables and databases in S3 share this."""

import hashlib
import json
from urllib.parse import parse_qsl

import pytest

import anabranch

from .mocks import Mock

RATES = "s3://bucket/rates"
PAST, FUTURE = "2001-01-01T00:00:00Z", "2100-01-01T00:00:00Z"
ROLE = "arn:aws:iam::123456789012:role"


def static(key_id, secret="secret"):
    return f"aws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n"


def temporary(key_id, token_field="SessionToken", expires=FUTURE):
    keys = {"AccessKeyId": key_id, "SecretAccessKey": "secret", token_field: "session"}
    return keys | {"Expiration": expires}


@pytest.fixture
def aws(home):
    """Writes a file under `~/.aws`."""

    def write(name, text):
        (path := home / ".aws" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


@pytest.fixture
def caller(buckets, pull, setenv):
    """Who reads the table, once these variables are set."""

    def caller(**variables):
        setenv(**variables)
        assert pull(RATES) == [(1,)]
        [only] = buckets.callers()
        return only

    return caller


@pytest.fixture
def service(home, setenv):
    with Mock() as mock:
        setenv(**{f"AWS_ENDPOINT_URL_{it}": mock.url for it in ["STS", "SSO", "SSO_OIDC"]})
        yield mock


def test_variables_come_before_profiles_and_those_before_the_machine(aws, caller, elsewhere):
    aws("credentials", f"[default]\n{static('usual')}# [prod]\n[work]\n{static('work')}")
    aws("config", f"[profile work]\n{static('old')}aws_session_token = old\n")
    other = aws("other", f"[profile  lab] ; a comment\ns3 =\n  region = x\n{static('lab')}")
    assert caller(AWS_ACCESS_KEY_ID="", AWS_PROFILE="") == "usual"
    assert caller(AWS_PROFILE="work") == "work"
    assert caller(AWS_PROFILE="lab", AWS_CONFIG_FILE=other) == "lab"
    assert caller(AWS_ACCESS_KEY_ID="set", AWS_SECRET_ACCESS_KEY="secret") == "set"
    assert elsewhere.requests == []


def test_a_profile_gives_the_region_and_the_endpoint(aws, buckets, pull, setenv):
    services = f"[services own]\ns3 =\n  endpoint_url = {buckets.url}\n"
    aws("config", f"[default]\nregion = eu-west-3\nservices = own\n{static('a')}{services}")
    setenv(AWS_ENDPOINT_URL=None)
    assert pull(RATES) == [(1,)]
    assert "/eu-west-3/s3/" in buckets.requests[0].headers["Authorization"]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        (None, 'no AWS profile "work"'),
        ("aws_access_key_id = half", "needs the setting aws_secret_access_key"),
        ("credential_process = sh -c 'echo locked >&2; false'", '"sh" failed: locked'),
        ("credential_process = echo {}", "Version 1"),
        (f"role_arn = {ROLE}/a\nsource_profile = work", "in a circle"),
        (f"role_arn = {ROLE}/a\nsource_profile = default\nmfa_serial = 1", "export-credentials"),
        (f"role_arn = {ROLE}/a\ncredential_source = EcsContainer", "no credentials here"),
        ("sso_account_id = 1\nsso_role_name = r", "needs the setting sso_region"),
    ],
)
def test_a_broken_profile_never_gives_way_to_another_identity(
    aws, buckets, pull, setenv, elsewhere, settings, says
):
    aws("config", f"[default]\n{static('usual')}" + f"[profile work]\n{settings}" * bool(settings))
    setenv(AWS_PROFILE="work")
    for use in [pull, anabranch.open]:
        with pytest.raises((anabranch.InvalidInput, anabranch.PermissionDenied), match=says):
            use(RATES)
    assert buckets.requests == elsewhere.requests == []


def test_the_machine_is_not_asked_if_that_is_turned_off(buckets, pull, setenv, elsewhere):
    setenv(AWS_EC2_METADATA_DISABLED="true")
    with pytest.raises(anabranch.PermissionDenied, match="no AWS credentials"):
        pull(RATES)
    assert elsewhere.requests == []


def test_a_program_is_run_again_when_its_keys_expire(aws, buckets, pull):
    first = aws("first keys", json.dumps(temporary("first", expires=PAST) | {"Version": 1}))
    second = aws("second", json.dumps(temporary("second") | {"Version": 1}))
    script = aws("keys.sh", 'cat "$1" && mv "$2" "$1" || rm "$1"')
    aws("config", f'[default]\ncredential_process = sh {script} "{first}" {second}')
    assert pull(RATES) == [(1,)]
    assert buckets.callers() == {"first+session", "second+session"}


def test_a_container_s_endpoint(caller, service):
    service.answer = lambda it: (200, temporary(it.headers["Authorization"], "Token"))
    variables = {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "task"}
    assert caller(AWS_CONTAINER_CREDENTIALS_FULL_URI=service.url, **variables) == "task+session"


def test_roles_are_assumed_in_a_chain(aws, caller, service, elsewhere):
    def assume(request):
        form = dict(parse_qsl(request.body.decode()))
        signer = (request.headers["Authorization"] or "=").split("=")[1].split("/")[0]
        steps = [form.get("WebIdentityToken", signer), form["RoleArn"][-1], form.get("ExternalId")]
        keys = temporary("-".join(filter(None, steps)))
        return 200, "".join(f"<{name}>{it}</{name}>" for name, it in keys.items()).encode()

    def metadata(request):
        is_role = request.path.endswith("/machine")
        return 200, temporary("machine", "Token") if is_role else b"machine"

    service.answer, elsewhere.answer = assume, metadata
    config = f"""
[profile a]\nrole_arn = {ROLE}/a\nsource_profile = a\n{static("own")}
[profile b]\nrole_arn = {ROLE}/b\nweb_identity_token_file = {aws("jwt", "jwt")}
[profile c]\nrole_arn = {ROLE}/c\nsource_profile = b\nexternal_id = x
[profile d]\nrole_arn = {ROLE}/d\ncredential_source = Ec2InstanceMetadata
"""
    aws("config", config)
    assert caller(AWS_PROFILE="a") == "own-a+session"
    assert caller(AWS_PROFILE="c") == "jwt-b-c-x+session"
    assert caller(AWS_PROFILE="d") == "machine-d+session"
    assert caller(AWS_PROFILE=None) == "machine+session"


def test_a_database_opens_with_a_role_from_a_real_token_service(aws, s3_url, setenv):
    keys = static("tester", "tester-password")
    role = f"role_arn = {ROLE}/a\nsource_profile = base\nduration_seconds = 900"
    aws("config", f"[profile base]\n{keys}[profile work]\n{role}")
    setenv(AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None, AWS_PROFILE="work")
    with anabranch.open(s3_url, create=True) as db:
        db.main.execute("create table t (id integer)")
    aws("config", f"[profile base]\n{static('tester')}[profile work]\n{role}")
    with pytest.raises(anabranch.PermissionDenied, match=r'profile "work".*403'):
        anabranch.open(s3_url)


@pytest.mark.parametrize("session", ["corp", None])
def test_single_sign_on(aws, caller, service, session):
    def answer(request):
        if request.path == "/token":
            grant = {"grantType": "refresh_token", "refreshToken": "once"}
            if json.loads(request.body) != grant | client:
                return 400, {"error": "invalid_grant"}
            return 200, {"accessToken": "renewed", "expiresIn": 3600, "refreshToken": "next"}
        assert request.path == "/federation/credentials"
        assert request.query == {"account_id": "42", "role_name": "Reader"}
        keys = {"accessKeyId": request.headers["x-amz-sso_bearer_token"], "secretAccessKey": "s"}
        return 200, {"roleCredentials": keys | {"sessionToken": "sso", "expiration": 4102444800000}}

    def log_in(**token):
        name = hashlib.sha1((session or start).encode()).hexdigest()
        return aws(f"sso/cache/{name}.json", json.dumps({"accessToken": "cached", **token}))

    service.answer, start = answer, f"{service.url}/start"
    client = {"clientId": "id", "clientSecret": "secret"}
    link = f"sso_session = {session}\n[sso-session {session}]\n" if session else ""
    portal = f"{link}sso_region = eu-west-1\nsso_start_url = {start}"
    aws("config", f"[profile work]\nsso_account_id = 42\nsso_role_name = Reader\n{portal}")
    advice = "sso login --profile work"
    with pytest.raises(anabranch.PermissionDenied, match=advice):
        caller(AWS_PROFILE="work")
    log_in(expiresAt=FUTURE.replace("Z", "UTC"))
    assert caller() == "cached+sso"
    for more in [{}, {"refreshToken": "used", **client}]:
        log_in(expiresAt=PAST, **more)
        with pytest.raises(anabranch.PermissionDenied, match=advice):
            caller()
    cache = log_in(expiresAt=PAST, refreshToken="once", **client)
    assert caller() == caller() == "renewed+sso"
    assert json.loads(cache.read_text())["refreshToken"] == "next"
    assert cache.stat().st_mode & 0o077 == 0


def test_a_reply_that_repeats_a_secret_is_not_shown(buckets, pull, setenv):
    setenv(AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="b", AWS_SESSION_TOKEN="SECRET")
    buckets.answer = lambda _: (400, b"<Error><Code>ExpiredToken</Code><Token-0>SECRET</Token-0>")
    with pytest.raises(anabranch.StorageError, match="ExpiredToken") as raised:
        pull(RATES)
    assert "SECRET" not in str(raised.value)
