"""Parquet as other programs write it, in an import and in a Delta table."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from .reading import delta_rows

TIMES = [datetime(*it, tzinfo=UTC) for it in [(9999, 12, 31, 23, 59, 59, 999999), (1, 1, 1)]]
TEXTS = ["9999-12-31 23:59:59.999999", "0001-01-01 00:00:00"]


def write_as_spark(rows, file, **options):
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, **options)


def write_with_no_count(rows, file):
    pq.write_table(rows, file)
    content = file.read_bytes()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # In Thrift's compact form, the count comes just before the list of row groups.
    count = bytes([0x16, 2 * len(rows), 0x19])
    file.write_bytes(content[:footer] + content[footer:].replace(count, b"\x16\0\x19", 1))
    assert pq.read_metadata(file).num_rows == 0


def rewrite(table, write):
    """The Parquet files of its last commit, with their sizes in the log."""
    commit = max(table.glob("_delta_log/*.json"))
    actions = [json.loads(line) for line in commit.read_text().splitlines()]
    for added in [it["add"] for it in actions if "add" in it]:
        file = table / added["path"]
        write(pq.read_table(file), file)
        added["size"] = file.stat().st_size
    commit.write_text("\n".join(map(json.dumps, actions)))


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_keeps_its_date(local, tmp_path, store_schema):
    plain = [it.replace(tzinfo=None) for it in TIMES]
    near = pa.array([1, None], pa.timestamp("ns"))
    rows = pa.table({"nested": [{"n": 1, "at": [it]} for it in plain], "near": near, "at": plain})
    write_as_spark(rows, file := tmp_path / "t.parquet", store_schema=store_schema)
    assert local.main.import_file(file).notes == []
    assert local.main.execute(
        "select at, near, substr(nested ->> '$.at[0]', 1, 10) from t"
    ).rows == [
        (TEXTS[0], "1970-01-01 00:00:00.000000001", "9999-12-31"),
        (TEXTS[1], None, "0001-01-01"),
    ]


def test_rows_that_the_footer_does_not_count_are_imported(local, tmp_path):
    write_with_no_count(pa.table({"n": [1, 2, 3]}), file := tmp_path / "t.parquet")
    assert local.main.import_file(file).tables == {"t": 3}


@pytest.mark.parametrize("write", [write_as_spark, write_with_no_count])
def test_a_delta_table_and_its_feed_are_read_alike(local, lake, write):
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(lake, pa.table({"id": [1, 2], "at": TIMES}), configuration=feed)
    rewrite(lake, write)
    local.main.sync_from_delta(lake, table="t", key=["id"])
    write_deltalake(lake, pa.table({"id": [3, 4], "at": TIMES}), mode="append")
    rewrite(lake, write)
    local.sync()
    found = local.main.execute("select at from t order by id").rows
    assert found == [(f"{it}+00:00",) for it in TEXTS] * 2


def test_a_sync_keeps_the_rows_of_a_file_that_another_program_rewrote(local, lake):
    local.main.executescript("""create table t (id integer primary key, n);
        insert into t values (1, 1), (2, 2), (3, 3)""")
    local.main.sync_to_delta(lake)
    rewrite(lake / "t", write_with_no_count)
    local.main.execute("update t set n = 9 where id = 2")
    local.sync()
    assert sorted(delta_rows(lake / "t")) == [(1, 1), (2, 9), (3, 3)]
