"""A patch takes a fork's changes back to the PostgreSQL database that was imported."""

import psycopg
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TYPES = """
    create type mood as enum ('calm', 'very cross');
    create type pair as (n int, word text);
    create domain feeling as mood;
    create domain words as text[];
    create domain document as json;
"""

#: Each type with two values.
VALUES = [
    ("bool", "t", "f"),
    ("int2", "-32768", "7"),
    ("int8", "-9223372036854775808", "9223372036854775807"),
    ("float4", "0.1", "3.4028235e38"),
    ("float8", "NaN", "-Infinity"),
    ("float8", "5e-324", "0.30000000000000004"),
    ("numeric(12,2)", "19.90", "-0.01"),
    ("numeric", "0.0000001", "123456789.123456"),
    ("numeric", "NaN", "1e30"),
    ("numeric(30,10)", "12345678901234567890.0123456789", "1.5"),
    ("text", "it's \\ $$ \n é", "(1,2)"),
    ("varchar(9)", "007", "(a "),
    ("char(5)", "a", " b"),
    ('"char"', "x", ""),
    ("name", "a b", "1"),
    ("oid", "4294967295", "0"),
    ("regclass", "pg_class", "pg_type"),
    ("regtype", "integer", "text"),
    ("bytea", "\\x00ff", ""),
    ("uuid", "12345678-1234-1234-1234-123456789012", "00000000-0000-0000-0000-00000000000e"),
    ("json", '{"a":  1, "a": 2}', '"\\u0000"'),
    ("jsonb", '{"n": 12345678901234567890.10}', "null"),
    ("date", "0001-01-01", "2026-03-04"),
    ("date", "infinity", "0044-03-15 BC"),
    ("time", "23:59:59.000001", "00:00"),
    ("timetz", "12:00+05:30", "24:00+00"),
    ("timestamp", "2026-03-04 05:06:07.25", "9999-12-31"),
    ("timestamptz", "2026-03-04 05:06:07+02", "1800-01-01 00:00+00"),
    ("interval", "-1 year 2 days -03:04:05.6", "100000 hours"),
    ("mood", "calm", "very cross"),
    ("feeling", "calm", "very cross"),
    ("words", '{a,"b c"}', "{}"),
    ("document", "[1,  2]", "{}"),
    ("pair", '(1,"a b")', "(,)"),
    ("inet", "10.0.0.1", "::1/64"),
    ("money", "12.34", "-1"),
    ("bit(3)", "001", "110"),
    ("point", "(1,2)", "(0.1,3)"),
    ("box", "(1,1),(0,0)", "(2,2),(1,1)"),
    ("polygon", "((0,0),(1,1),(1,0))", "((0,0),(2,2),(1,0))"),
    ("tsvector", "a:1 b:2", ""),
    ("tstzrange", "[2026-01-01 00:00+02,)", "empty"),
    ("text[]", '{x,"y z","",NULL,"NULL","a\\"b\\\\c","{,}"}', "{}"),
    ("varchar(3)[]", "{{a,b},{c,d}}", "{1}"),
    ("char(3)[]", "{a}", '{" b"}'),
    ("int4[]", "{{1,2},{3,NULL}}", "{-1}"),
    ("int4[]", "[0:1]={1,2}", "{3}"),
    ("bool[]", "{t,f,NULL}", "{f}"),
    ("float4[]", "{0.1,NaN,-Infinity}", "{1e30}"),
    ("numeric[]", "{1.50,12345678901234567890.0123456789}", "{2}"),
    ("bytea[]", '{"\\\\x00ff"}', '{""}'),
    ("json[]", '{"{\\"a\\":  1}","[1]","null",NULL}', '{"[1]","[2]"}'),
    ("jsonb[]", '{"\\"a\\""}', "{1,true}"),
    ("timestamptz[]", '{"2026-03-04 05:06:07+02"}', "{}"),
    ("interval[]", '{"-1 days +02:00:00","1 mon -1 day"}', "{}"),
    ("mood[]", '{calm,"very cross"}', "{calm}"),
    ("pair[]", '{"(1,a)"}', "{}"),
    ("point[]", '{"(1,2)"}', "{}"),
]


@pytest.fixture
def source(empty_postgres_url):
    with psycopg.connect(empty_postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def fork_of(local, source, empty_postgres_url):
    def fork_of(script=None):
        if script:
            source.execute(script)
        local.main.import_postgres(empty_postgres_url)
        return local.main.fork()

    return fork_of


def apply(fork, source):
    source.execute(fork.diff().patch("postgres"))


def test_every_type_goes_back_as_it_came(source, fork_of):
    names = [f"c{at}" for at in range(len(VALUES))]
    columns = ", ".join(f"{name} {kind}" for name, (kind, *_) in zip(names, VALUES, strict=True))
    source.execute(f"{TYPES}; create table t (id int primary key, {columns})")
    for key, which in [(1, 1), (2, 2), (3, 1), (4, 2)]:
        values = [case[which] for case in VALUES]
        source.execute(f"insert into t values ({key}{', %s' * len(values)})", values)
    fork, listed = fork_of(), ", ".join(names)
    source.execute("set timezone = 'Asia/Kolkata'; set datestyle = 'SQL, DMY'")
    source.execute("set intervalstyle = sql_standard")

    def rows():
        texts = ", ".join(f"{name}::text" for name in names)
        return {row[0]: row[1:] for row in source.execute(f"select id, {texts} from t")}

    before = rows()
    fork.executescript(f"""
        insert into t select id + 10, {listed} from t where id < 3;
        update t set ({listed}) = (select {listed} from t o where o.id = 13 - t.id) where id < 3;
        delete from t where id in (3, 4)""")
    apply(fork, source)
    assert rows() == {1: before[2], 2: before[1], 11: before[1], 12: before[2]}


def test_a_change_that_equality_would_miss_stops_the_patch(source, fork_of):
    fork = fork_of(f"""{TYPES}; create table t (id pair primary key, area box);
        insert into t values ('(1,a)', '(1,1),(0,0)')""")
    fork.execute("delete from t")
    source.execute("update t set area = '(2,2),(1,1)'")
    with pytest.raises(psycopg.errors.CheckViolation, match="old values"):
        apply(fork, source)
    source.execute("rollback; update t set area = '(1,1),(0,0)'")
    apply(fork, source)
    assert source.execute("select * from t").fetchall() == []


def test_a_time_without_a_zone_is_utc(source, fork_of):
    fork = fork_of("create table t (at timestamptz)")
    fork.execute("insert into t values (datetime(0, 'unixepoch'))")
    source.execute("set timezone = 'Asia/Kolkata'")
    apply(fork, source)
    assert source.execute("select at = 'epoch' from t").fetchall() == [(True,)]


@pytest.mark.parametrize(
    ("column", "values", "following"),
    [
        ("serial primary key", "(null), (null)", 3),
        ("bigint generated always as identity primary key", "(null), (7)", 8),
        ("int generated by default as identity (increment 5) unique", "(8)", 16),
        ("int generated by default as identity (increment -2) unique", "(-6), (4)", -9),
        ("int default nextval('\"it''s $sequences0$\"') unique", "(500000)", 500001),
        ("serial unique", "(-5)", 1),
    ],
)
def test_the_source_s_next_insert_goes_on_after_the_patch_s(
    source, fork_of, column, values, following
):
    table, key = '"a\'s $sequences0$"', '"The {id}"'
    fork = fork_of(f"""create sequence "it's $sequences0$";
        create table {table} ({key} {column}, other int default 900)""")
    fork.execute(f"insert into {table} ({key}) values {values}")
    apply(fork, source)
    added = source.execute(f"insert into {table} default values returning {key}")
    assert added.fetchone() == (following,)


def test_a_sequence_is_never_set_back_or_used_up(source, fork_of):
    fork = fork_of("create table t (id serial primary key)")
    source.execute("select setval('t_id_seq', 50)")
    fork.execute("insert into t values (2000000000)")
    with pytest.raises(psycopg.errors.SequenceGeneratorLimitExceeded, match="t_id_seq"):
        apply(fork, source)
    source.execute("rollback")
    fork.execute("update t set id = 5")
    apply(fork, source)
    assert source.execute("select id, nextval('t_id_seq') from t").fetchall() == [(5, 51)]


def test_a_sequence_inside_a_default_is_advanced_too(source, fork_of):
    fork = fork_of("""create sequence s start 7;
        create table t (code text unique default 'INV-' || nextval('s'))""")
    assert fork.execute("insert into t default values returning code").rows == [("INV-7",)]
    apply(fork, source)
    assert source.execute("insert into t default values returning code").fetchone() == ("INV-8",)
