import json
import random
import shutil
import time
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import anabranch
from anabranch.langgraph import AnabranchSaver, AnabranchStore
from support.server import Server, run

from .reading import SEEDS, assert_synced, delta_rows, eventually, history

LEADS = "create table leads (id integer primary key, name text, score integer)"


def files(place):
    return {*DeltaTable(place).file_uris()}


def test_a_mirror_and_a_history_follow_each_commit(main, lake):
    main.executescript(f"{LEADS}; insert into leads values (1, 'Ann', 5), (2, 'Bo', 3)")
    commits = [main.head]
    assert main.sync_to_delta(lake).name == "lake"
    for sql in ["update leads set score = 9 where id = 1", "delete from leads where id = 2"]:
        main.execute(sql)
        commits.append(main.head)
    assert main.sync_to_delta(lake) == anabranch.SyncReport("lake", main.head, 2)
    assert delta_rows(lake / "leads") == [(1, "Ann", 9)]
    assert history(lake / "leads") == [
        ("insert", commits[0], 1, "Ann", 5),
        ("insert", commits[0], 2, "Bo", 3),
        ("update_preimage", commits[1], 1, "Ann", 5),
        ("update_postimage", commits[1], 1, "Ann", 9),
        ("delete", commits[2], 2, "Bo", 3),
    ]
    assert max(delta_rows(lake / "leads_history", ["_time"])) == (main.log(1)[0].time,)
    version = DeltaTable(lake / "leads").version()
    assert main.sync_to_delta(lake).rows == 0
    assert DeltaTable(lake / "leads").version() == version


def random_write(pick, main):
    n, key = pick.randrange(5), pick.randrange(40)
    sql = pick.choice(
        [
            f"replace into keyed values ({key}, {pick.random()}, 'é{n}')",
            f"update keyed set x = x + 1 where id % 5 = {n}",
            f"update or replace keyed set id = {key} where id = {pick.randrange(40)}",
            f"delete from keyed where id % 7 = {n}",
            f"replace into named values ('k{key}', {n}, {pick.randrange(99)})",
            f"insert into named values (null, {n}, 0)",
            f"delete from named where part = {n}",
            f"insert into bag values ({n}), ({n})",
            f"update bag set n = n + 1 where rowid % 5 = {n}",
            f"delete from bag where rowid % 9 = {n}",
        ]
    )
    if pick.random() < 0.2:
        with main.attempt() as fork:
            fork.execute(sql)
    elif pick.random() < 0.05:
        main.revert(main.head) if len(main.log(3)) == 3 else None
    else:
        main.execute(sql)


def assert_each_change_once(main, lake, start):
    for table in ["keyed", "named", "bag"]:
        assert_synced(main, lake, table)
        images = [
            (it.commit, *row.values())
            for it in main.changes(since=start, tables=[table])
            for row in (it.before, it.after)
            if row
        ]
        assert [row[1:] for row in history(f"{lake}/{table}")] == images


TABLES = """
    create table keyed (id integer primary key, x real, s text);
    create table named (name text, part integer, n integer, primary key (name, part));
    create table bag (n integer);
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_writes_and_kills_leave_each_change_once(local, lake, spawn, seed):
    pick, main = random.Random(seed), local.main
    main.executescript(TABLES)
    start = main.head
    main.sync_to_delta(lake)
    for _ in range(12):
        syncer = spawn("""
            db = anabranch.open(path)
            print("ready")
            while True:
                db.sync()
        """)
        syncer.stdout.readline()
        for _ in range(pick.randrange(5, 25)):
            random_write(pick, main)
            time.sleep(pick.random() / 25)
        syncer.kill()
        syncer.wait()
    local.sync()
    assert_each_change_once(main, lake, start)


@pytest.mark.parametrize("blocked", ["bag_history", "keyed", "named_history", "named"])
def test_a_round_that_stops_between_two_tables_is_finished_exactly(local, lake, blocked):
    pick, main = random.Random(1), local.main
    main.executescript(TABLES)
    start = main.head
    main.sync_to_delta(lake)
    for _ in range(40):
        random_write(pick, main)
    (obstacle := lake / blocked / f"_delta_log/{1:020}.json").mkdir()
    with pytest.raises(anabranch.Error):
        local.sync()
    obstacle.rmdir()
    for _ in range(10):
        random_write(pick, main)
    local.sync()
    assert_each_change_once(main, lake, start)


def test_s3(local, s3_url):
    pick, main = random.Random(0), local.main
    main.executescript(TABLES)
    start = main.head
    for _ in range(4):
        main.sync_to_delta(s3_url)
        for _ in range(15):
            random_write(pick, main)
    main.execute("replace into keyed values (1, 0, 'to be erased')")
    local.sync()
    assert_each_change_once(main, s3_url, start)
    main.sync_from_delta(f"{s3_url}/keyed", table="back", key="id")
    assert main.execute("select * from back").rows == main.execute("select * from keyed").rows
    local.drop_sync("back")
    local.erase(table="keyed", key={"id": 1})
    assert_synced(main, s3_url, "keyed")
    assert "to be erased" not in repr(history(f"{s3_url}/keyed"))


def test_an_update_rewrites_only_its_own_file(local, lake):
    main = local.main
    main.executescript(f"""{LEADS};
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 210000)
        insert into leads select i, 'lead', 0 from n""")
    main.sync_to_delta(lake)
    before = files(lake / "leads")
    main.execute("update leads set score = 1 where id = 150000")
    local.sync()
    after = files(lake / "leads")
    assert (len(before), len(before - after), len(after - before)) == (3, 1, 1)
    assert delta_rows(lake / "leads", filters=[("score", "=", 1)]) == [(150000, "lead", 1)]


def test_small_files_are_compacted_and_old_versions_go(local, lake):
    main = local.main
    main.execute(LEADS)
    main.sync_to_delta(lake)
    for n in range(22):
        main.execute("insert into leads values (?, 'x', 0)", (n,))
        local.sync()
    assert len(files(lake / "leads")) < 16
    assert [it.name[:20] for it in lake.glob("leads/_delta_log/*.checkpoint.parquet")] == [
        f"{20:020}"
    ]
    assert_synced(main, lake, "leads")

    theirs = DeltaTable(lake / "leads")
    theirs.optimize.compact()
    theirs.alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 0 seconds"})
    while theirs.version() < 198:
        theirs.alter.set_table_description(str(theirs.version()))
    for _ in range(3):
        main.execute("update leads set score = score + 1")
        local.sync()
    assert min(it.name for it in lake.glob("leads/_delta_log/0*")).startswith(f"{200:020}")
    assert len([*lake.glob("leads/*.parquet")]) == 3
    assert_synced(main, lake, "leads")


def test_declared_types_become_delta_s_and_others_follow_their_values(local, lake):
    main = local.main
    main.executescript("""
        create table typed (ok boolean, price numeric(10,2), day date, at timestamptz, data blob);
        insert into typed values (1, 19.9, '2026-03-04', '2026-03-04T05:06:07+01:00', x'00');
        create table loose (id integer primary key, value);
    """)
    main.sync_to_delta(lake)
    at = datetime(2026, 3, 4, 4, 6, 7, tzinfo=UTC)
    assert delta_rows(lake / "typed") == [(True, Decimal("19.90"), date(2026, 3, 4), at, b"\0")]
    for value, shown in [(1, [1]), (0.5, [1.0, 0.5]), ("x", ["1.0", "0.5", "x"])]:
        main.execute("insert into loose (value) values (?)", (value,))
        local.sync()
        assert repr([it for _, it in sorted(delta_rows(lake / "loose"))]) == repr(shown)
        assert [row[-1] for row in history(lake / "loose")] == shown


@pytest.mark.parametrize("is_there_at_first", [False, True])
def test_the_first_and_the_last_day_are_timestamps(local, lake, is_there_at_first):
    times = {
        "0001-01-01": datetime.min,
        "9999-12-31": datetime(9999, 12, 31),
        "9999-12-31T23:59:59+01:00": datetime(9999, 12, 31, 22, 59, 59),
        "9999-12-31 23:59:59Z": datetime(9999, 12, 31, 23, 59, 59),
        "9999-12-31 23:59:59.999999": datetime.max,
    }
    local.main.execute("create table t (at timestamp primary key)")
    local.main.execute("insert into t values ('2026-01-01')")
    if not is_there_at_first:
        local.main.sync_to_delta(lake)
    local.main.executemany("insert into t values (?)", [(it,) for it in times])
    local.main.execute("delete from t where at = '2026-01-01'")
    local.main.sync_to_delta(lake)
    assert sorted(delta_rows(lake / "t")) == [(it.replace(tzinfo=UTC),) for it in times.values()]
    local.main.sync_from_delta(lake / "t", table="back", key="at")
    last = local.main.execute("select max(at) from back").rows
    assert last == [("9999-12-31 23:59:59.999999+00:00",)]


def test_tables_and_columns_come_and_go(local, lake):
    main = local.main
    main.executescript(f"{LEADS}; insert into leads values (1, 'Ann', 5)")
    main.sync_to_delta(lake)
    before = files(lake / "leads")
    main.execute("alter table leads add city text")
    main.executescript('create table "../a b" (n integer); insert into "../a b" values (1)')
    local.sync()
    assert files(lake / "leads") == before
    assert_synced(main, lake, "leads")
    assert delta_rows(lake / "t___a_b") == [(1,)]
    main.execute("alter table leads add tier integer default 3")
    main.execute("insert into leads values (2, 'Bo', 1, 'Oslo', 1)")
    main.execute('drop table "../a b"')
    main.execute("alter table leads rename to prospects")
    local.sync()
    assert delta_rows(lake / "leads") == delta_rows(lake / "t___a_b") == []
    assert [row[0] for row in history(lake / "t___a_b")] == ["insert", "delete"]
    assert_synced(main, lake, "prospects")


@pytest.mark.parametrize(
    ("change", "message", "columns", "scores"),
    [
        ("alter table leads drop score", '"score" .* is gone', ["id", "name"], [5, 5, 6, None]),
        (
            "alter table leads rename score to points",
            '"score" .* is now "points"',
            ["id", "name", "points"],
            [5, 5, 6, None],
        ),
        (
            "update leads set score = 'high'",
            '"score" .* is INTEGER, .* has held "high"',
            ["id", "name", "score"],
            ["5", "5", "6", "6", "high", None],
        ),
    ],
)
def test_an_incompatible_change_stops_the_job_and_a_rebuild_loses_nothing(
    local, lake, change, message, columns, scores
):
    main = local.main
    main.executescript(f"{LEADS}; insert into leads values (1, 'Ann', 5)")
    main.sync_to_delta(lake)
    for sql in ["update leads set score = 6", change, "insert into leads (id) values (2)"]:
        main.execute(sql)
    for _ in range(2):
        with pytest.raises(anabranch.ConstraintError, match=message):
            local.sync()
    state = "select last_error like '%rebuild%', lag_seconds > 0 from system.syncs"
    assert main.execute(state).rows == [(1, 1)]
    local.sync("lake", rebuild=True)
    assert main.execute(state).rows == [(None, 0)]
    assert [it.name for it in DeltaTable(lake / "leads").schema().fields] == columns
    assert sorted(delta_rows(lake / "leads")) == main.execute("select * from leads").rows
    assert [row[4] for row in history(lake / "leads")] == scores


def test_a_column_that_one_commit_replaces_has_its_new_values_in_both_tables(local, lake):
    main = local.main
    main.executescript(f"{LEADS}; insert into leads values (1, 'Ann', 5)")
    main.sync_to_delta(lake)
    main.executescript("alter table leads drop score; alter table leads add score integer")
    local.sync()
    assert_synced(main, lake, "leads")
    assert [row[4] for row in history(lake / "leads")] == [5, 5, None]


def test_what_the_job_has_not_written_is_never_overwritten(local, lake, tmp_path):
    main = local.main
    main.executescript(f"{LEADS}; insert into leads values (1, 'Ann', 5)")
    write_deltalake(tmp_path / "theirs/leads", pa.table({"id": [7]}))
    with pytest.raises(anabranch.AlreadyExists, match="no sync has made"):
        main.sync_to_delta(tmp_path / "theirs", rebuild=True)
    assert delta_rows(tmp_path / "theirs/leads") == [(7,)]
    assert main.execute("select * from system.syncs").rows == []

    main.sync_to_delta(lake)
    local.backup(tmp_path / "copy.db")
    with anabranch.open(tmp_path / "copy.db") as copy:
        copy.main.execute("update leads set score = 1")
        copy.sync()
    main.execute("update leads set score = 2")
    with pytest.raises(anabranch.AlreadyExists, match="copy of the database"):
        local.sync()
    shutil.rmtree(lake)
    local.sync()
    assert_synced(main, lake, "leads")

    main.execute("create table leads_history (n)")
    with pytest.raises(anabranch.AlreadyExists, match="both be written to leads_history"):
        local.sync()
    main.sync_to_delta(lake, tables=["leads"])


def all_bytes(folder):
    found = [it.read_bytes() for it in folder.rglob("*") if it.is_file()]
    decoded = [pq.read_table(it).to_pylist() for it in folder.rglob("*.parquet")]
    return repr([found, decoded])


def test_conversations_sync_and_erasure_reaches_every_file(db, main, lake, tmp_path):
    main.executescript("""
        create table people (email text primary key, note text);
        create table loans (
            id integer primary key, person references people on delete cascade, why
        );
        create table calls (id integer primary key, loan references loans on delete set null);
        insert into people values ('marker-key', 'marker-old'), ('bo', 'stays');
        insert into loans values (1, 'marker-key', 'marker-child'), (2, 'bo', 'stays');
        insert into calls values (1, 1), (2, 2);
    """)
    for thread, said in [("gone", "marker-said"), ("kept", "hello")]:
        main.thread(thread).save({"messages": [{"role": "user", "content": said}]})
    AnabranchStore(main).put(("marker-ns", "a"), "k", {})
    AnabranchStore(main).put(("kept",), "k", {})
    main.sync_to_delta(lake, tables=["*", "agent.*", "system.audit"])
    main.execute("update people set note = 'marker-new' where email = 'marker-key'")
    db.sync()
    said = ["thread_id", "role", "content"]
    assert ("gone", "user", "marker-said") in delta_rows(lake / "agent_messages", said)
    assert ("sync",) in delta_rows(lake / "system_audit", ["action"])
    assert "marker" in all_bytes(lake)

    db.erase(thread="gone")
    db.erase(namespace=("marker-ns",))
    db.erase(table="people", key={"email": "marker-key"})
    assert "marker" not in all_bytes(lake)
    main.execute("update calls set loan = 2")
    db.sync()
    for table in ["people", "loans", "calls"]:
        assert_synced(main, lake, table)
    assert delta_rows(lake / "agent_messages", said) == [("kept", "user", "hello")]
    assert delta_rows(lake / "agent_store", ["namespace"]) == [('["kept"]',)]
    [(state,)] = delta_rows(lake / "agent_checkpoints", ["state"])
    assert json.loads(state)["messages"][0]["content"] == "hello"
    assert Counter(delta_rows(lake / "system_audit", ["seq"])).most_common(1)[0][1] == 1

    db.drop_sync("lake")
    assert any(str(lake) in it for it in db.erase(thread="kept").unreached)


def test_an_erasure_that_cannot_reach_the_lake_is_not_finished(local, lake):
    local.main.executescript(f"{LEADS}; insert into leads values (1, 'marker', 5)")
    local.main.sync_to_delta(lake)
    (obstacle := lake / f"leads/_delta_log/{1:020}.json").mkdir()
    with pytest.raises(anabranch.Error, match="not finished"):
        local.erase(table="leads", key={"id": 1})
    obstacle.rmdir()
    local.gc()
    assert "marker" not in all_bytes(lake)


FAMILY = """
    create table p (id integer primary key);
    create table c (id integer primary key, p references p on delete cascade);
    create table g (id integer primary key, c references c on delete cascade, note);
    insert into p values (1), (2);
    insert into c values (1, 1), (2, 2);
    insert into g values (1, 1, 'SECRET'), (2, 2, 'kept');
"""


@pytest.mark.parametrize(
    ("tables", "change"),
    [(["g"], "select 1"), (None, "alter table g rename to h"), (None, "drop table g")],
)
def test_a_cascade_reaches_tables_whose_parents_or_names_are_gone(local, lake, tables, change):
    local.main.executescript(FAMILY)
    local.main.sync_to_delta(lake, tables=tables)
    local.main.execute(change)
    local.sync()
    local.erase(table="p", key={"id": 1})
    assert "SECRET" not in all_bytes(lake)
    assert set(delta_rows(lake / "g_history", ["note"])) == {("kept",)}


def test_erasure_leaves_the_rest_of_a_history_whole(local, lake):
    local.main.executescript(FAMILY)
    local.main.sync_to_delta(lake, tables=["p", "c"])
    local.main.execute("update c set p = 2")
    local.sync()
    local.main.execute("alter table p rename id to pid")
    local.erase(table="p", key={"pid": 1})
    assert delta_rows(lake / "p_history", ["id"]) == [(2,)]
    assert sorted(delta_rows(lake / "c_history", ["_op", "id"])) == [("insert", 1), ("insert", 2)]


def test_an_erasure_waits_for_a_lake_that_is_away(local, lake, tmp_path):
    local.main.executescript(FAMILY)
    local.main.sync_to_delta(lake, tables=["g"])
    lake.rename(tmp_path / "away")
    with pytest.raises(anabranch.NotFound, match="not finished"):
        local.erase(table="p", key={"id": 1})
    (tmp_path / "away").rename(lake)
    local.gc()
    assert "SECRET" not in all_bytes(lake)


@pytest.mark.parametrize("edit", [lambda it: it.restore(0), lambda it: it.delete("id = 2")])
def test_a_mirror_that_another_program_has_changed_stops_the_job(local, lake, edit):
    local.main.executescript(FAMILY)
    local.main.sync_to_delta(lake, tables=["g"])
    local.main.execute("delete from g where id = 1")
    local.sync()
    edit(DeltaTable(lake / "g"))
    with pytest.raises(anabranch.AlreadyExists, match="not as this job left it"):
        local.sync()
    local.sync("lake", rebuild=True)
    local.sync()
    assert_synced(local.main, lake, "g")


@pytest.mark.parametrize("key", ["primary key", ""])
@pytest.mark.parametrize("mirror", ["kept", "deleted", "edited"])
@pytest.mark.parametrize("then", ["update t set n = 5 where id = 4", "alter table t add m"])
def test_a_history_adds_up_after_the_database_is_restored(local, lake, tmp_path, key, mirror, then):
    local.main.execute(f"create table t (id integer {key}, n integer)")
    local.main.execute("insert into t values (1, 1), (3, 3)")
    local.main.sync_to_delta(lake)
    local.backup(tmp_path / "copy.db")
    local.main.executescript("""
        insert into t values (2, 2); update t set n = 0 where id = 1; delete from t where id = 3;
        insert or ignore into t values (2, 2)
    """)
    local.sync()
    if mirror == "deleted":
        shutil.rmtree(lake / "t")
    elif mirror == "edited":
        DeltaTable(lake / "t").delete("id = 2")
    with anabranch.open(tmp_path / "copy.db") as restored:
        if then.startswith("update"):
            restored.main.execute("insert into t values (4, 4)")
        restored.main.execute(then)
        with pytest.raises(anabranch.AlreadyExists, match="restored"):
            restored.sync()
        restored.sync("lake", rebuild=True)
        assert_synced(restored.main, lake, "t")
        if then.startswith("update"):
            assert ("insert", restored.main.log(2)[1].id, 4, 4) in history(lake / "t")
        restored.main.execute("delete from t where id = 1")
        restored.sync()
        assert_synced(restored.main, lake, "t")


def test_a_history_that_starts_over_still_adds_up(local, lake):
    local.main.executescript(FAMILY)
    assert local.main.sync_to_delta(lake) == anabranch.SyncReport("lake", local.main.head, 6)
    local.main.sync_to_delta(lake, tables=["p"])
    local.main.execute("delete from g where id = 1")
    local.main.sync_to_delta(lake)
    assert_synced(local.main, lake, "g")


def test_the_server_runs_the_stored_jobs(path, lake, tmp_path):
    write_deltalake(source := tmp_path / "rates", pa.table({"id": [1]}))
    run("sync", path, "--from", source, "--table", "rates", "--key", "id", "--mode", "continuous")
    with Server(path) as server, server.open() as db:
        db.main.sync_to_delta(lake, mode="continuous")
        write_deltalake(source, pa.table({"id": [2]}), mode="append")
        eventually(lambda: sorted(delta_rows(lake / "rates")) == [(1,), (2,)])

        write_deltalake(source, pa.table({"id": [2]}), mode="append")
        error = "select last_error from system.syncs where name = 'rates'"
        eventually(lambda: "id = 2: UNIQUE" in str(db.main.execute(error).rows))
        db.drop_sync("rates")
        db.main.sync_to_delta(lake, every="1h")
        db.main.execute("insert into rates values (3)")
    assert len(delta_rows(lake / "rates")) == 3
    [job] = json.loads(run("sync", path, "--list", "--json"))
    assert (job["name"], job["location"], job["lag_seconds"]) == ("lake", str(lake), 0)
    assert json.loads(run("sync", path, "--json"))["rows"] == 0


def test_a_server_runs_old_jobs_as_it_starts_and_a_new_one_only_after_its_pause(path, tmp_path):
    def append(source, id):
        write_deltalake(tmp_path / source, pa.table({"id": [id]}), mode="append")

    def pull(db, source, every):
        return db.main.sync_from_delta(tmp_path / source, table=source, key="id", every=every).rows

    def wait_for(db, table, count):
        eventually(lambda: len(db.main.execute(f"select * from {table}").rows) == count)

    for source in ["old", "new", "often"]:
        append(source, 1)
    with anabranch.open(path) as db:
        pull(db, "old", "1h")
    append("old", 2)
    with Server(path) as server, server.open() as db:
        wait_for(db, "old", 2)
        assert pull(db, "new", "1h") == 1
        append("new", 2)
        # The server has taken up "new" by the time that it runs a later job.
        pull(db, "often", "1s")
        append("often", 2)
        wait_for(db, "often", 2)
        assert pull(db, "new", "1h") == 1
    said = {json.loads(line).get("message") for line in server.log().splitlines()}
    assert said == {"listening", "draining", "stopped"}


def test_a_job_that_is_defined_as_the_server_stops_gets_its_last_run(path, lake):
    with Server(path) as server, server.open() as db:
        db.main.execute("create table t (n integer)")
        # The server goes on serving a client that holds a lock.
        with AnabranchSaver(db).lock("t"):
            server.process.terminate()
            eventually(lambda: server.events("draining"))
            db.main.sync_to_delta(lake)
            db.main.execute("insert into t values (1)")
        assert server.process.wait() == 0
    assert delta_rows(lake / "t") == [(1,)]
