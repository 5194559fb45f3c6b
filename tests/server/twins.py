"""Running the same script here and in a real PostgreSQL."""

from contextlib import contextmanager

import psycopg

from .clients import new_branch


@contextmanager
def empty_database(postgres_url, name):
    """Give the URL of a database of its own in the real PostgreSQL."""
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"create database {name}")
        yield postgres_url.rsplit("/", 1)[0] + f"/{name}"
        admin.execute(f"drop database {name} with (force)")


def emptied(url):
    with psycopg.connect(url, autocommit=True) as conn:
        conn.execute("drop schema public cascade; create schema public")
    return url


def outcome(conn, sql):
    """All that a client can tell from a statement, except the words of an error."""
    try:
        cursor = conn.execute(sql, prepare=False)
        result = cursor.statusmessage, cursor.description and cursor.fetchall()
    except psycopg.Error as error:
        result = error.sqlstate
    return result, conn.info.transaction_status.name


def assert_alike(server, twin_url, script):
    """Each line is one request. One that starts with a space goes on from the line before."""
    urls = server.postgres_url(new_branch(server)), emptied(twin_url)
    with (
        psycopg.connect(urls[0], autocommit=True) as ours,
        psycopg.connect(urls[1], autocommit=True) as real,
    ):
        for sql in script.strip().replace("\n ", " ").splitlines():
            found, wanted = outcome(ours, sql), outcome(real, sql)
            assert found == wanted, f"{sql}: {found}, not {wanted}"
