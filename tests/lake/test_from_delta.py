import json
import random
import struct
import time
import uuid
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import anabranch

from .reading import SEEDS, delta_rows

FEED = {"delta.enableChangeDataFeed": "true"}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def rows(branch):
    return branch.execute("select * from t order by 1").rows


def pull(branch, source, **options):
    return branch.sync_from_delta(source, table="t", key=["id"], **options)


def random_rows(pick, ids):
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "part": pa.array([pick.choice(["a", "b c", "d/e"]) for _ in ids], pa.string()),
            "x": pa.array([pick.choice([None, pick.random()]) for _ in ids], pa.float64()),
        }
    )


def random_write(pick, source):
    table, n = DeltaTable(source), pick.randrange(5)
    match pick.randrange(6):
        case 0:
            free = {*range(60)} - {id for (id,) in delta_rows(source, ["id"])}
            write_deltalake(table, random_rows(pick, sorted(free)[:5]), mode="append")
        case 1:
            table.update({"x": "x + 1", "part": "'a'"}, predicate=f"id % 5 = {n}")
        case 2:
            table.delete(f"id % 7 = {n}")
        case 3 | 4:
            new = random_rows(pick, pick.sample(range(60), 8))
            merge = table.merge(new, "t.id = s.id", source_alias="s", target_alias="t")
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
        case _:
            table.optimize.compact()
            DeltaTable(source).create_checkpoint()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("settings", [FEED, {}], ids=["feed", "keys"])
def test_seeded_writes_and_kills_leave_both_ends_equal(local, source, spawn, settings, seed):
    pick = random.Random(seed)
    first = random_rows(pick, range(30))
    write_deltalake(source, first, partition_by=["part"], configuration=settings)
    pull(local.main, source)
    for _ in range(8):
        syncer = spawn("""
            db = anabranch.open(path)
            print("ready")
            while True:
                db.sync()
        """)
        syncer.stdout.readline()
        for _ in range(pick.randint(1, 3)):
            random_write(pick, source)
        time.sleep(pick.random() / 10)
        syncer.kill()
        syncer.wait()
        if pick.random() < 0.7:
            local.sync()
            assert rows(local.main) == sorted(delta_rows(source))


def test_the_feed_spares_reading_the_table_and_a_vacuumed_one_stops_the_job(main, source):
    write_deltalake(source, pa.table({"id": [1, 2], "n": [1, 2]}), configuration=FEED)
    assert pull(main, source) == anabranch.SyncReport("t", "0", 2)
    [first] = source.glob("*.parquet")
    write_deltalake(source, pa.table({"id": [3], "n": [3]}), mode="append")
    first.rename(aside := source / "aside")
    assert pull(main, source).rows == 1
    with pytest.raises(anabranch.NotFound, match="a file of version 1 is gone"):
        pull(main, source, mode="snapshot")
    aside.rename(first)

    DeltaTable(source).update({"n": "9"}, predicate="id = 1")
    DeltaTable(source).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    with pytest.raises(anabranch.NotFound, match="changes after version 1 are gone"):
        pull(main, source)
    assert rows(main) == [(1, 1), (2, 2), (3, 3)]
    assert pull(main, source, rebuild=True).rows == 1
    assert rows(main) == [(1, 9), (2, 2), (3, 3)]


def test_types(local, source):
    columns = {
        "id": pa.array([1], pa.int32()),
        "price": pa.array([Decimal("19.9")], pa.decimal128(38, 18)),
        "wide": pa.array([Decimal("12345678901234567.89")], pa.decimal128(20, 2)),
        "day": [date(2026, 3, 4)],
        "at": [datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)],
        "local": [datetime(2026, 3, 4, 5, 6, 7, 500)],
        "ok": [True],
        "data": [b"\0"],
        "nested": [{"list": [1, 2], "name": "é"}],
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int64())),
    }
    write_deltalake(source, pa.table(columns), partition_by=["day"])
    pull(local.main, source)
    times = ("2026-03-04", "2026-03-04 05:06:07+00:00", "2026-03-04 05:06:07.000500")
    nested = ('{"list":[1,2],"name":"é"}', '{"k":1}')
    assert rows(local.main) == [(1, 19.9, "12345678901234567.89", *times, 1, b"\0", *nested)]

    DeltaTable(source).update({"price": "cast('0.123456789012345678' as decimal(38,18))"})
    with pytest.raises(anabranch.ConstraintError, match=r'"price": 0\.123456789012345678 has more'):
        local.sync()
    local.sync("t", rebuild=True)
    assert rows(local.main)[0][1] == "0.123456789012345678"


def commit(source, version, *actions):
    (source / "_delta_log").mkdir(parents=True, exist_ok=True)
    (source / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def metadata(fields, settings):
    schema = json.dumps({"type": "struct", "fields": fields})
    rest = {"format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    return {"metaData": {"id": "t", "schemaString": schema, "configuration": settings, **rest}}


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": {**versions, "readerFeatures": features, "writerFeatures": features}}


def deletion_vector(source, deleted):
    """As Delta's protocol lays one out: a roaring bitmap with one array container."""
    count = len(deleted)
    bitmap = struct.pack(
        f"<IQIIIHHI{count}H", 1681511377, 1, 0, 12346, 1, 0, count - 1, 16, *deleted
    )
    file = source / f"deletion_vector_{uuid.uuid4()}.bin"
    file.write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + zlib.crc32(bitmap).to_bytes(4))
    place = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    return {**place, "sizeInBytes": len(bitmap), "cardinality": count}


@pytest.mark.parametrize("settings", [FEED, {}], ids=["feed", "keys"])
def test_deletion_vectors_and_column_mapping(local, source, settings):
    """`deltalake` reads these but does not write them, so the log is written here."""

    def field(number, name):
        mapping = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"c{number}",
        }
        return {"name": name, "type": "long", "nullable": True, "metadata": mapping}

    source.mkdir()
    pq.write_table(pa.table({"c1": [1, 2, 3], "c2": [10, 20, 30]}), data := source / "a.parquet")
    add = {
        "path": data.name,
        "size": data.stat().st_size,
        "partitionValues": {},
        "dataChange": True,
    }
    add |= {"modificationTime": 0, "stats": '{"numRecords": 3}'}
    settings = {
        "delta.columnMapping.mode": "name",
        "delta.columnMapping.maxColumnId": "2",
        **settings,
    }
    features = protocol("columnMapping", "deletionVectors")
    features["protocol"]["writerFeatures"] += ("changeDataFeed",)
    fields = [field(1, "id"), field(2, "loan amount")]
    commit(source, 0, features, metadata(fields, settings), {"add": add})
    pull(local.main, source)
    assert local.main.execute('select "loan amount" from t').rows == [(10,), (20,), (30,)]
    commit(
        source, 1, {"remove": add}, {"add": {**add, "deletionVector": deletion_vector(source, [1])}}
    )
    assert local.sync()[0].rows == 1
    assert rows(local.main) == [(1, 10), (3, 30)]

    commit(source, 2, protocol("columnMapping", "deletionVectors", "fromTheFuture"))
    with pytest.raises(anabranch.FormatError, match="fromTheFuture"):
        local.sync()
    assert rows(local.main) == [(1, 10), (3, 30)]


@pytest.mark.parametrize("settings", [FEED, {}], ids=["feed", "keys"])
@pytest.mark.parametrize(("key", "message"), [(None, '"id" is null'), (1, "id = 1: UNIQUE")])
def test_a_null_or_doubled_key_stops_the_job(local, source, settings, key, message):
    write_deltalake(source, pa.table({"id": [1], "n": [1]}), configuration=settings)
    pull(local.main, source)
    bad = pa.table({"id": pa.array([5, key], pa.int64()), "n": [5, 2]})
    write_deltalake(source, bad, mode="append")
    with pytest.raises(anabranch.ConstraintError, match=message):
        local.sync()
    with pytest.raises(anabranch.ConstraintError, match=message):
        local.main.sync_from_delta(source, table="other", key="id")
    assert rows(local.main) == [(1, 1)]
    assert local.main.execute("select name, position from system.syncs").rows == [("t", "0")]
    DeltaTable(source).delete("n = 2")
    local.sync()
    assert rows(local.main) == [(1, 1), (5, 5)]


def test_added_columns_follow_and_other_changes_stop_the_job(local, source):
    write_deltalake(source, pa.table({"id": [1], "n": [1]}), configuration=FEED)
    pull(local.main, source)
    wider = pa.table({"id": [2], "n": [2], "city": ["Oslo"]})
    write_deltalake(source, wider, mode="append", schema_mode="merge")
    local.sync()
    assert rows(local.main) == [(1, 1, None), (2, 2, "Oslo")]
    other = pa.table({"id": [3], "n": ["007"], "city": ["Rome"]})
    write_deltalake(source, other, mode="overwrite", schema_mode="overwrite")
    with pytest.raises(anabranch.ConstraintError, match='"n" is INTEGER, but TEXT in the source'):
        local.sync()
    local.sync("t", rebuild=True)
    assert rows(local.main) == [(3, "007", "Rome")]


def test_the_table_is_read_only_but_its_forks_are_not(db, main, source):
    write_deltalake(source, pa.table({"id": [1], "n": [1]}), configuration=FEED)
    main.executescript("create table mine (id); insert into mine values (1)")
    with pytest.raises(anabranch.AlreadyExists, match="rows of its own"):
        main.sync_from_delta(source, table="mine", key="id")
    pull(main, source)
    first = main.head
    main.execute("create index by_n on t (n)")
    main.execute("create trigger sneak after insert on mine begin delete from t; end")
    fork = main.fork()
    fork.execute("update t set n = 5")
    for sql in [
        "delete from t",
        "replace into T values (1, 2)",
        "drop table t",
        "alter table t rename to u",
        "insert into mine values (2)",
    ]:
        with pytest.raises(anabranch.PermissionDenied, match='sync job "t" fills it'):
            main.execute(sql)
    with pytest.raises(anabranch.PermissionDenied, match="read-only"):
        fork.merge()

    main.protect(merges_only=True)
    write_deltalake(source, pa.table({"id": [2], "n": [2]}), mode="append")
    db.sync()
    assert main.log(1)[0].actor == "sync:t"
    main.unprotect()
    main.reset(first)
    db.sync()
    assert rows(main) == [(1, 1), (2, 2)]
    db.drop_sync("t")
    main.execute("delete from t")


def test_a_missing_source_leaves_no_job(local, source):
    with pytest.raises(anabranch.NotFound, match="no Delta table"):
        pull(local.main, source)
    write_deltalake(source, pa.table({"n": [1]}))
    with pytest.raises(anabranch.NotFound, match='"id" is none of "n"'):
        pull(local.main, source)
    with pytest.raises(anabranch.InvalidInput) as refusal:
        pull(local.main, "s3://user:hunter2@bucket/t")
    assert "hunter2" not in str(refusal.value)
    assert local.main.execute("select * from system.syncs").rows == []
