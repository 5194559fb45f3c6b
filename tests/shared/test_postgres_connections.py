"""Connections to a PostgreSQL with a private certificate authority, beside psql's."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import psycopg
import pytest

import anabranch
from support import postgres
from support.machine import ReservedPort

RULES = """\
hostssl all by_certificate all cert
hostssl all by_password all scram-sha-256
hostssl all only_tls all trust
hostnossl all only_plain all trust
host all postgres,anyone all trust
"""
ROLES = ["anyone", "by_certificate", "by_password", "only_plain", "only_tls"]
TLS, PLAIN, REFUSED = True, False, None


def make_certificates(folder):
    """With the commands of PostgreSQL's manual. OpenSSL 3.0 makes `bare` in X.509 version 1."""

    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)

    def issue(name, host, extension="", days=2):
        openssl(f"req -new {key} -subj /CN={host} -keyout {name}.key -out {name}.csr")
        (folder / "extensions").write_text(extension)
        more = "-extfile extensions" if extension else ""
        signer = f"-CA ca.crt -CAkey ca.key -CAcreateserial -days {days}"
        openssl(f"x509 -req -in {name}.csr {signer} {more} -out {name}.crt")

    key = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for name, host in [("ca", "root"), ("other", "root"), ("self", "localhost")]:
        openssl(f"req -x509 {key} -days 2 -subj /CN={host} -keyout {name}.key -out {name}.crt")
    issue("issued", "db", "subjectAltName=DNS:localhost")
    issue("bare", "localhost")
    issue("expired", "localhost", days=-1)
    issue("client", "by_certificate")
    (folder / "index").touch()
    (folder / "number").write_text("01\n")
    settings = "database=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=2\n"
    (folder / "ca.conf").write_text(f"[ca]\ndefault_ca=own\n[own]\n{settings}")
    authority = "ca -config ca.conf -cert ca.crt -keyfile ca.key"
    openssl(f"{authority} -gencrl -out none.crl")
    openssl(f"{authority} -revoke issued.crt")
    openssl(f"{authority} -gencrl -out issued.crl")


class Site:
    def __init__(self, server, programs, files):
        self.server, self.psql, self.files, self.shown = server, programs / "psql", files, None

    def show(self, name):
        if name == self.shown:
            return
        self.shown, data = name, self.server.folder / "data"
        copies = {f"{name}.crt": "server.crt", f"{name}.key": "server.key", "ca.crt": "ca.crt"}
        for source, target in copies.items():
            shutil.copy(self.files / source, data / target)
            shutil.chown(data / target, data.stat().st_uid)
        self.server.crash()
        self.server.start()

    def url(self, login="anyone@localhost", options=""):
        return f"postgresql://{login}:{self.server.port}/postgres?{options}"

    def by_psql(self, url):
        line = [self.psql, "-XAtw", url, "-c", "table own_connection"]
        return {"t": TLS, "f": PLAIN, "": REFUSED}[
            subprocess.run(line, capture_output=True, text=True).stdout.strip()
        ]

    def by_import(self, url):
        with anabranch.open(":memory:") as db:
            db.main.import_postgres(url, ["own_connection"])
            return bool(db.main.execute("select * from own_connection").rows[0][0])

    def by_storage(self, url):
        name = os.urandom(8).hex()
        with anabranch.open(f"{url}&application_name={name}", create=True):
            admin = f"{self.server.url}?sslmode=disable&sslrootcert="
            with psycopg.connect(admin) as connection:
                join = "pg_stat_ssl join pg_stat_activity using (pid)"
                select = f"select distinct ssl from {join} where application_name = %s"
                [(is_encrypted,)] = connection.execute(select, [name])
                return is_encrypted

    def expect(self, url, outcome, *, psql=...):
        """`outcome` is a message if the connection is refused."""
        is_refused = isinstance(outcome, str)
        assert self.by_psql(url) == ((REFUSED if is_refused else outcome) if psql is ... else psql)
        for connect in [self.by_import, self.by_storage]:
            if is_refused:
                with pytest.raises(anabranch.Error, match=outcome):
                    connect(url)
            else:
                assert connect(url) == outcome


@pytest.fixture(scope="module")
def started(postgres_programs, tmp_path_factory):
    make_certificates(files := tmp_path_factory.mktemp("certificates"))
    with postgres.Postgres(postgres_programs, logical=True) as server:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute("create table followed (id int primary key)")
            for role in ROLES:
                admin.execute(f"create role {role} superuser login password 'a:b'")
            admin.execute(
                "create view own_connection as"
                " select ssl from pg_stat_ssl where pid = pg_backend_pid()"
            )
            admin.execute("alter system set ssl = on")
            admin.execute("alter system set ssl_ca_file = 'ca.crt'")
        (server.folder / "data/pg_hba.conf").write_text(RULES)
        yield Site(server, postgres_programs, files)


@pytest.fixture
def site(started, tmp_path, monkeypatch):
    for name in [it for it in os.environ if it.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(started.files)
    return started


@pytest.fixture
def usual(site):
    """It shows a certificate for `localhost` from the private authority."""
    site.show("issued")
    return site


@pytest.mark.parametrize(
    ("login", "options", "outcome"),
    [
        ("anyone@localhost", "", TLS),
        ("anyone@localhost", "sslmode=disable", PLAIN),
        ("anyone@localhost", "sslmode=allow", PLAIN),
        ("only_tls@localhost", "sslmode=allow", TLS),
        ("only_tls@localhost", "sslmode=disable", "pg_hba.conf"),
        ("only_plain@localhost", "", PLAIN),
        ("only_plain@localhost", "sslmode=require&sslrootcert=ca.crt", "pg_hba.conf"),
        ("anyone@localhost", "sslmode=require&sslrootcert=ca.crt", TLS),
        ("anyone@localhost", "sslmode=require&sslrootcert=other.crt", "set sslrootcert"),
        ("anyone@127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.crt", TLS),
        ("anyone@127.0.0.1", "sslmode=verify-ca&sslrootcert=other.crt", "set sslrootcert"),
        ("anyone@localhost", "sslmode=verify-ca", "sslrootcert"),
        ("anyone@localhost", "sslmode=verify-full&sslrootcert=ca.crt", TLS),
        ("anyone@127.0.0.1", "sslmode=verify-full&sslrootcert=ca.crt", "connect by a name"),
        ("anyone@db", "hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=ca.crt", "by a name"),
        ("anyone@localhost", "sslmode=verify-full&sslrootcert=absent", "absent as sslrootcert"),
        ("anyone@localhost", "sslmode=verify-ca&sslrootcert=ca.crt&sslcrl=none.crl", TLS),
        ("anyone@localhost", "sslmode=verify-ca&sslrootcert=ca.crt&sslcrl=issued.crl", "Revoked"),
        ("anyone@localhost", "sslmode=verify", "sslmode can be"),
        ("anyone@localhost", "gssencmode=require", "gssencmode can be"),
        ("anyone@localhost", "keepalives_idle=5&keepalives_count=2&tcp_user_timeout=9000", TLS),
        ("by_certificate@localhost", "sslcert=client.crt&sslkey=client.key", TLS),
        ("by_certificate@localhost", "", "requires a valid client certificate"),
        ("by_password:a%3Ab@localhost", "channel_binding=require", TLS),
        ("by_password:wrong@localhost", "", "password authentication failed"),
    ],
)
def test_options_mean_what_they_mean_to_psql(usual, login, options, outcome):
    usual.expect(usual.url(login, options), outcome)


def test_it_is_stricter_than_psql_in_require_and_in_prefer(usual):
    usual.expect(usual.url(options="sslmode=require"), "sslrootcert", psql=TLS)
    by_address = usual.url("anyone@127.0.0.1", "sslmode=require&sslrootcert=ca.crt")
    usual.expect(by_address, "sslmode=verify-ca", psql=TLS)
    usual.expect(usual.url(options="sslrootcert=other.crt"), TLS, psql=PLAIN)


def test_variables_give_what_the_url_leaves_out(usual, monkeypatch):
    place = {"PGHOST": "localhost", "PGPORT": str(usual.server.port), "PGDATABASE": "postgres"}
    login = {"PGUSER": "by_password", "PGPASSWORD": "a:b", "PGSSLMODE": "verify-full"}
    for name, value in (place | login).items():
        monkeypatch.setenv(name, value)
    usual.expect("postgresql://?", "sslrootcert")
    usual.expect("postgresql://anyone@?sslmode=disable", PLAIN)
    monkeypatch.setenv("PGSSLROOTCERT", "ca.crt")
    usual.expect("postgresql://?", TLS)
    usual.expect("postgresql://127.0.0.1?", "connect by a name")


def test_the_files_in_the_home_folder(usual):
    (folder := Path.home() / ".postgresql").mkdir()
    shutil.copy("ca.crt", folder / "root.crt")
    shutil.copy("client.crt", folder / "postgresql.crt")
    key = Path(shutil.copy("client.key", folder / "postgresql.key"))
    url = usual.url("by_certificate@localhost", "sslmode=verify-full")
    usual.expect(url, TLS)
    key.chmod(0o644)
    usual.expect(url, "chmod 600")
    key.chmod(0o600)

    service = f"host=localhost\nport={usual.server.port}\ndbname=postgres\nuser=by_password"
    (Path.home() / ".pg_service.conf").write_text(f"[a]\nport=1\n[shop]\n# ours\n{service}\n")
    (passwords := Path.home() / ".pgpass").write_text("*:*:*:x:no\nlocalhost:*:*:*:a\\:b\n")
    passwords.chmod(0o644)
    usual.expect("postgresql://?service=shop", "password")
    passwords.chmod(0o600)
    usual.expect("postgresql://?service=shop", TLS)


@pytest.mark.parametrize(("name", "root"), [("self", "self"), ("bare", "ca")])
@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_the_certificates_of_postgresql_s_manual(site, name, root, version):
    site.show(name)
    limit = f"ssl_max_protocol_version={version}"
    verified = f"{limit}&sslmode=verify-full&sslrootcert="
    site.expect(site.url(options=limit), TLS)
    site.expect(site.url(options=f"{verified}{root}.crt"), TLS)
    site.expect(site.url(options=f"{verified}other.crt"), "set sslrootcert")
    site.expect(site.url("anyone@127.0.0.1", f"{verified}{root}.crt"), "connect by a name")


def test_an_expired_certificate_is_refused(site):
    site.show("expired")
    site.expect(site.url(options="sslmode=verify-ca&sslrootcert=ca.crt"), "certificate")


def test_hosts_that_are_down_or_silent_are_passed_over(usual):
    down = ReservedPort()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        others = f"127.0.0.1:{down.number},127.0.0.1:{silent.getsockname()[1]}"
        usual.expect(usual.url(f"anyone@{others},localhost", "connect_timeout=2"), TLS)
    down.release()
    with pytest.raises(anabranch.StorageError, match="no standby"):
        usual.by_import(usual.url(options="target_session_attrs=standby"))
    assert usual.by_import(usual.url(options="target_session_attrs=prefer-standby"))


@pytest.mark.parametrize(
    ("login", "options"),
    [
        ("by_password:a%3Ab", "sslmode=verify-full&sslrootcert=ca.crt&channel_binding=require"),
        ("by_certificate", "sslcert=client.crt&sslkey=client.key"),
        ("only_tls", "sslmode=allow"),
        ("only_plain", "target_session_attrs=primary"),
    ],
)
def test_a_replication_connection_logs_in_as_any_other(site, login, options):
    site.show("issued")
    with anabranch.open(":memory:") as db, psycopg.connect(site.server.url) as admin:
        job = db.main.sync_from_postgres(site.url(f"{login}@localhost", options), ["followed"])
        admin.execute("insert into followed select count(*) from followed")
        admin.commit()
        assert db.sync()[0].rows == 1
        db.drop_sync(job.name)
