"""COPY, byte for byte as a real PostgreSQL does it."""

import random

import psycopg
import pytest

from .clients import new_branch, shared_server

FORMATS = [
    "format text",
    "format text, delimiter '|', null 'nil'",
    "format csv",
    "format csv, header true, delimiter ';', null 'nil', quote '''', escape '\\'",
    "format binary",
]
PIECES = ["a", "é", " ", "\t", "\n", "\r", "\\", "\\N", "\\.", '"', "'", ",", ";", "|", "nil", "\b"]


@pytest.fixture(scope="module")
def both(tmp_path_factory, postgres_url):
    for server in shared_server(tmp_path_factory):
        with (
            psycopg.connect(server.postgres_url(new_branch(server)), autocommit=True) as ours,
            psycopg.connect(postgres_url, autocommit=True) as real,
        ):
            ours.execute("create table copied (n int, a text, b text)")
            real.execute("create temporary table copied (n int, a text, b text)")
            yield ours, real


def copy_in(conn, options, data):
    """The rows that arrive, or the error's code."""
    conn.execute("delete from copied")
    try:
        with conn.cursor().copy(f"copy copied from stdin ({options})") as copy:
            copy.write(data)
    except psycopg.Error as error:
        assert conn.execute("select count(*) from copied").fetchone() == (0,)
        return error.sqlstate
    return conn.execute("select * from copied order by n").fetchall()


def copy_out(conn, options):
    statement = f"copy (select * from copied order by n) to stdout ({options})"
    with conn.cursor().copy(statement) as copy:
        return [*map(bytes, copy)]


@pytest.mark.parametrize("options", FORMATS)
@pytest.mark.parametrize("count", [0, 400])
def test_awkward_text_goes_out_and_comes_back(both, options, count):
    rng = random.Random(0)

    def text():
        return None if rng.random() < 0.1 else "".join(rng.choices(PIECES, k=rng.randrange(4)))

    rows = [(n, text(), text()) for n in range(count)]
    for conn in both:
        conn.execute("delete from copied")
        with conn.cursor().copy("copy copied from stdin") as copy:
            for row in rows:
                copy.write_row(row)
    ours, theirs = (copy_out(conn, options) for conn in both)
    assert ours == theirs
    if options == FORMATS[1]:
        # This format cannot tell the text from its own word for NULL.
        rows = [tuple(None if it == "nil" else it for it in row) for row in rows]
    assert copy_in(both[0], options, b"".join(theirs)) == rows


BINARY = b"PGCOPY\n\xff\r\n\0" + bytes(8)
INPUTS = {
    "text": [
        b"1\ta\tb",
        b"1\ta\tb\r\n2\tc\td\r\n",
        b"1\ta\tb\r2\tc\td\r",
        b"1\t\\101\\x41\\x4g\\xg\\q\\1011\ta\\\nb\n\\.\n",
        b"1\t\\\\N\t\\N\n",
        b"1\ta\tb\n2\tc\td\r\n",
        b"1\ta\n",
        b"1\ta\tb\tc\n",
        b"1\ta\tb\nx\ta\tb\n",
        b"1\t\xff\tb\n",
        b"1\t\\0\tb\n",
    ],
    "csv": [b'1,"",\n', b'1,a"b,c"d,"e""f"\n', b'1,"a\n\\.\n",b\n\\.\n', b'1,a,"b\n', b"1,a\n"],
    "binary": [
        b"junk",
        BINARY,
        BINARY + b"\0\2",
        BINARY + b"\0\3\0\0\0\4\0",
        BINARY + b"\xff\xffx",
    ],
}


@pytest.mark.parametrize(
    ("name", "data"), [(name, data) for name, inputs in INPUTS.items() for data in inputs]
)
def test_odd_input_is_read_or_refused_alike(both, name, data):
    ours, theirs = (copy_in(conn, f"format {name}", data) for conn in both)
    assert ours == theirs


def test_a_file_in_utf_16_is_no_header(conn):
    conn.execute("create table t (k text, v int)")
    with (
        pytest.raises(psycopg.errors.CharacterNotInRepertoire),
        conn.cursor().copy("copy t from stdin (format csv, header)") as copy,
    ):
        copy.write("k,v".encode("utf-16"))
