"""The functions that replace SQLite's own give what Python's `sqlite3` gives."""

import random
import sqlite3

import pytest

import anabranch

TEXT = ["a", "b", "A", "é", "É", "😀", " ", "]", "-", "^", "%", "_", "\\", "0", "f"]
PATTERN = [*TEXT, "%", "%", "_", "*", "*", "?", "[", "[", "]", "[^", "a-f"]
CALLS = [
    ("like(?, ?)", [PATTERN, TEXT]),
    ("like(?, ?, '\\')", [PATTERN, TEXT]),
    ("like(?, ?, '%')", [PATTERN, TEXT]),
    ("like(?, ?, '_')", [PATTERN, TEXT]),
    ("like(?, ?, 'é')", [PATTERN, TEXT]),
    ("glob(?, ?)", [PATTERN, TEXT]),
    ("instr(?, ?)", [TEXT, TEXT]),
    ("hex(replace(?, ?, ?))", [TEXT, TEXT, TEXT]),
    ("hex(trim(?, ?))", [TEXT, TEXT]),
    ("hex(ltrim(?, ?))", [TEXT, TEXT]),
    ("hex(rtrim(?, ?))", [TEXT, TEXT]),
]


@pytest.fixture
def main():
    with anabranch.open(":memory:") as db:
        yield db.main


def arguments(chance, alphabets):
    """Of few letters, so that they often match."""
    letters = chance.sample(TEXT, 2)

    def text(alphabet):
        choices = letters + chance.sample(alphabet, 3 if alphabet is PATTERN else 1)
        return "".join(chance.choices(choices, k=chance.randrange(6)))

    odd = [None, 10, 0.5, "a\0b"]
    return [chance.choice(odd) if chance.random() < 0.04 else text(it) for it in alphabets]


@pytest.mark.parametrize(("call", "alphabets"), CALLS, ids=[call for call, _ in CALLS])
def test_a_function_gives_what_sqlites_own_does(main, call, alphabets):
    chance, stock, sql = random.Random(call), sqlite3.connect(":memory:"), f"select {call}"
    for _ in range(4000):
        given = arguments(chance, alphabets)
        assert main.execute(sql, given).rows == stock.execute(sql, given).fetchall(), given


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("instr(x'c3a90041', x'41')", 4),
        ("instr(x'c3a941', 'A')", 2),
        ("instr('é', cast(x'a9' as text))", 0),
        ("instr(x'', x'')", 1),
        ("typeof(replace(x'41', 'A', 'b'))", "text"),
        ("unhex('0a-fF é', 'é -')", b"\x0a\xff"),
        ("unhex('0-a', '-')", None),
        ("unhex('0a+', '-')", None),
        ("unhex('', '-')", b""),
        ("zeroblob(-1)", b""),
        ("zeroblob(100000) = unhex(printf('%.200000c', '0'))", 1),
        ("""json_array(json_patch('{"a":1,"b":2}', '{"a":null,"c":3}'))""", '[{"b":2,"c":3}]'),
        ("""json(jsonb_patch(jsonb('{"a":1}'), '{"b":2}'))""", '{"a":1,"b":2}'),
        ("json_patch(null, '{}')", None),
    ],
)
def test_blobs_and_edges(main, call, expected):
    assert main.execute(f"select {call}").rows == [(expected,)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("'a' like 'a' escape 'xy'", "single character"),
        ("'a' like printf('%.50001c', 'a')", "too complex"),
        ("json_patch('{', '{}')", "malformed JSON"),
    ],
)
def test_their_errors(main, call, message):
    with pytest.raises(anabranch.SqlError, match=message):
        main.execute(f"select {call}")


def test_a_prefix_is_searched_in_an_index(main):
    main.executescript("""
        create table t (folded text collate nocase unique, exact text unique);
        insert into t values ('Abc', 'Abc'), ('abd', 'abd'), ('x', 'x');
    """)
    connection = main.connect()

    def search(condition):
        [plan] = connection.execute(f"explain query plan select 1 from t where {condition}")
        [(count,)] = connection.execute(f"select count(*) from t where {condition}")
        return plan[3].split()[0], count

    assert search("folded like 'ab%'") == ("SEARCH", 2)
    assert search("folded like 'ab%' escape '!'") == ("SEARCH", 2)
    assert search("exact glob 'ab*'") == ("SEARCH", 1)
    assert search("exact like 'ab%'") == ("SCAN", 2)
    connection.execute("pragma case_sensitive_like = on")
    assert search("exact like 'ab%'") == ("SEARCH", 1)
    connection.create_function("like", 2, lambda pattern, text: True)
    assert search("exact like 'ab%'") == ("SCAN", 3)
