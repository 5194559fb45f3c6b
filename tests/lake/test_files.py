"""JSON Lines, Parquet, SQLite files, Arrow and pandas."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import anabranch
from support.server import run


def test_json_lines_keep_every_digit(main, tmp_path):
    (file := tmp_path / "t.jsonl").write_text(
        '\ufeff{"id": 9007199254740993, "zip": "007", "ok": true, "tags": [1, {"é": 0.10}]}\r\n\n'
        '{"id": 2, "later": 1.5, "huge": 123456789012345678901234567890, "mixed": 1}\n'
        '{"mixed": "one", "later": 2, "zip": null}'
    )
    with pytest.warns(UserWarning, match='"huge", .* on line 3 .* kept as text'):
        assert main.import_file(file).tables == {"t": 3}
    assert main.execute("select * from t").rows == [
        (9007199254740993, "007", 1, '[1,{"é":0.10}]', None, None, None),
        (2, None, None, None, 1.5, "123456789012345678901234567890", 1),
        (None, None, None, None, 2.0, None, "one"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"n": 1}\n{"n": 1,\n', "line 2: .*each line must be one JSON object"),
        ('{"n": 1}\r\n\r\n[1]', "line 3: .*expected an object"),
        ('// export\n{"n": 1}', 'line 1: expected an object, and found "// export"'),
        ("[]", "it is empty"),
        ('[{"n": 1}, 2]', "item 2: .*expected an object"),
        ('[{"n": 1}, {"n": 2}', "its array is never closed"),
        ('[{"n": 1}]\n[{"n": 2}]', "more follows its array"),
        ('{"n": 1, "n": 2}', 'line 1: "n" is given twice'),
        ('{"n": 1}\n{"n": "007"}', 'line 2: column "n" is INTEGER, which would not keep "007"'),
    ],
)
def test_bad_json_lines_change_nothing(local, tmp_path, content, message):
    local.main.execute("create table t (n integer)")
    (file := tmp_path / "t.jsonl").write_text(content)
    with pytest.raises(anabranch.Error, match=message):
        local.main.import_file(file)
    assert local.main.execute("select * from t").rows == []


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda rows: "\n" + json.dumps(rows, indent=2),
        lambda rows: "\r".join(map(json.dumps, rows)),
    ],
    ids=["array", "indented", "lines"],
)
def test_json_as_python_writes_it(local, tmp_path, write):
    nan, inf = float("nan"), float("inf")
    rows = [{"x": nan, "s": 'NaN"],\\', "in": [nan, -inf]}, {"x": -inf, "s": "Infinity"}, {"x": 1}]
    (file := tmp_path / "t.json").write_text(write(rows))
    assert local.main.import_file(file).notes == []
    assert repr(local.main.execute("select * from t").rows) == repr(
        [("NaN", 'NaN"],\\', '["NaN","-Infinity"]'), (-inf, "Infinity", None), (1.0, None, None)]
    )


def test_keys_that_differ_in_case_share_a_column_unless_an_object_has_both(local, tmp_path):
    (file := tmp_path / "t.jsonl").write_text('{"Name":"a","id":1}\n{"name":"b","id":2,"ID":3}')
    with pytest.warns(UserWarning, match='"name" is read as "Name"|"ID" is the column "ID_2"'):
        assert len(local.main.import_file(file).notes) == 2
    result = local.main.execute("select * from t")
    assert (result.columns, result.rows) == (["Name", "id", "ID_2"], [("a", 1, None), ("b", 2, 3)])


def test_parquet_s_types_arrive_and_no_decimal_is_rounded(local, tmp_path):
    exact = Decimal("12345678901234567890.12")
    columns = {
        "price": pa.array([Decimal("19.90"), None], pa.decimal128(38, 2)),
        "wide": pa.array([Decimal(1), exact], pa.decimal128(38, 2)),
        "day": [date(2026, 3, 4), None],
        "at": [datetime(2026, 3, 4, 5, 6, 7, 8, UTC), None],
        "nanos": pa.array([1, 10**9], pa.timestamp("ns")),
        "x": [float("nan"), 0.5],
        "kind": pa.array(["a", "a"]).dictionary_encode(),
        "nested": [{"list": [1, None]}, None],
        "map": pa.array([[(1, "a")], []], pa.map_(pa.int32(), pa.string())),
    }
    pq.write_table(pa.table(columns), file := tmp_path / "no-ending", compression="zstd")
    with pytest.warns(UserWarning, match=f'"wide": {exact} has more digits.*kept as text'):
        local.main.import_file(file, "t")
    assert [*zip(*local.main.execute("select * from t").rows, strict=True)] == [
        (19.9, None),
        ("1.00", str(exact)),
        ("2026-03-04", None),
        ("2026-03-04 05:06:07.000008+00:00", None),
        ("1970-01-01 00:00:00.000000001", "1970-01-01 00:00:01"),
        ("NaN", 0.5),
        ("a", "a"),
        ('{"list":[1,null]}', None),
        ('{"1":"a"}', "{}"),
    ]
    local.main.export(tmp_path / "out.parquet", "t")
    kept = ["price", "wide", "day", "at"]
    assert pq.read_table(tmp_path / "out.parquet").select(kept) == pa.table(columns).select(kept)

    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(anabranch.FormatError, match="cannot be read as Parquet"):
        local.main.import_file(file, "cut")


def test_a_query_is_exported_at_any_point_and_overwrites_nothing(place, main, tmp_path):
    main.executescript("create table t (n); insert into t values (1), (2.5)")
    then = main.head
    main.execute("delete from t")
    file = tmp_path / "then.jsonl"
    assert main.at(then).export(file, query="select n * 2 as twice from t") == 2
    assert [*map(json.loads, file.read_text().splitlines())] == [{"twice": 2}, {"twice": 5.0}]
    assert run("export", place, "-", "--table", "t", "--at", then) == "n\n1\n2.5"
    with pytest.raises(anabranch.AlreadyExists):
        main.export(file, "t")
    for query in ["select abs(-9223372036854775808)", "insert into t values (3) returning n"]:
        with pytest.raises(anabranch.Error):
            main.export(tmp_path / "failed.csv", query=query)
    assert not [*tmp_path.glob("failed*"), *tmp_path.glob(".anabranch*")]


def test_a_branch_becomes_a_plain_sqlite_file(main, tmp_path):
    main.executescript("""
        create table t (id integer primary key, s text);
        create index by_s on t (s);
        create virtual table words using fts5 (s);
        insert into t (s) values ('kept'), ('deleted-marker');
        insert into words values ('hello world');
        delete from t where id = 2;
    """)
    main.thread("chat").save({"secret": "thread-marker"})
    main.export(file := tmp_path / "plain.sqlite")
    with closing(sqlite3.connect(file)) as plain:
        assert plain.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert plain.execute("select * from t indexed by by_s").fetchall() == [(1, "kept")]
        assert plain.execute("select * from words('world')").fetchall() == [("hello world",)]
        plain.execute("insert into t (s) values ('writable')")
    assert b"-marker" not in file.read_bytes()


def test_a_result_becomes_arrow_and_pandas_with_no_id_rounded(local):
    big = 2**53 + 1
    result = local.main.execute(
        f"values ({big}, 1, {big}, 'a', x'00', null), (null, 0.5, 0.5, 7, null, null)"
    )
    assert [it.to_pylist() for it in result.to_arrow().columns] == [
        [big, None],
        [1.0, 0.5],
        [str(big), "0.5"],
        ["a", "7"],
        [b"\0", None],
        [None, None],
    ]
    frame = result.to_pandas()
    assert (int(frame.iloc[0, 0]), frame.iloc[0, 2], [*frame.columns]) == (big, big, result.columns)
    empty = local.main.execute("select 1 as a, 2 as a where 0")
    assert empty.to_arrow().column_names == [*empty.to_pandas().columns] == ["a", "a"]


def test_nested_floats_and_text_like_dates_survive(local, tmp_path):
    rows = pa.table({"floats": [[1.0, None, float("nan"), -float("inf")]], "gene": ["SEPT2"]})
    pq.write_table(rows, tmp_path / "t.parquet")
    local.main.import_file(tmp_path / "t.parquet")
    assert local.main.execute("select floats from t").rows == [('[1.0,null,"NaN","-Infinity"]',)]
    local.main.export(tmp_path / "t.csv", query="select gene, 'Mayor 2' as b, '#N/A' as c from t")
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'SEPT2,Mayor 2,'#N/A"
