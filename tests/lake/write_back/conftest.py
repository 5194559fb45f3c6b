import uuid
import warnings

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import anabranch
from support.proxy import Proxy

BANK = """
    create table accounts (
        id serial primary key, owner text not null unique,
        balance int not null default 100 check (balance >= 0), note text
    );
    create table ledger (
        id serial primary key, account int not null references accounts, amount int not null
    );
    insert into accounts (owner) values ('ann'), ('bob');
    insert into ledger (account, amount) values (1, 100);
"""


class Production:
    """A database of its own, which is followed through a proxy."""

    def __init__(self, url, path, proxy):
        self.url, self.path, self.proxy = url, path, proxy
        self.connection = psycopg.connect(url, autocommit=True)
        self.db = anabranch.open(path)

    def __call__(self, sql, params=None):
        cursor = self.connection.execute(sql, params)
        return cursor.fetchall() if cursor.description else None

    def follow(self, schema=BANK, user="postgres", **options):
        self(schema)
        url = f"postgresql://{user}@127.0.0.1:{self.proxy.port}/{self.connection.info.dbname}"
        with warnings.catch_warnings(action="ignore"):
            self.db.main.sync_from_postgres(url, **{"write_back": True, **options})
        return self.db.main

    def both(self, sql):
        """The rows, which must be the same on both sides without a run of the job."""
        rows = self(sql)
        assert self.db.main.execute(sql).rows == rows
        return rows

    def can(self, sql):
        """Whether another writer gets its locks at once. It changes nothing."""
        with psycopg.connect(self.url, options="-c lock_timeout=1") as other:
            try:
                other.execute(sql)
            except psycopg.errors.LockNotAvailable:
                return False
            other.rollback()
        return True


@pytest.fixture
def server_url(logical_postgres_url):
    return logical_postgres_url


@pytest.fixture
def production(server_url, path):
    name = f"t{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"create database {name}")
    with Proxy(int(conninfo_to_dict(server_url)["port"])) as proxy:
        production = Production(f"{server_url.rpartition('/')[0]}/{name}", path, proxy)
        with production.db as db, production.connection:
            yield production
            db.check()
            for (job,) in db.main.execute("select name from system.syncs").rows:
                db.drop_sync(job)


def forked(branch, *statements):
    fork = branch.fork()
    for sql in statements:
        fork.execute(sql)
    return fork
