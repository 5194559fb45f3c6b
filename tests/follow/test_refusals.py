"""What stops a job, and how it goes on."""

import shutil
import uuid

import pytest

import anabranch
from support.server import run

from ..lake.reading import eventually
from .source import Source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = "create table t (id int primary key, v int, w text); insert into t values (1, 1, 'a');"


def stops(db, message):
    """Each run fails, says why in `system.syncs`, and changes nothing."""
    head = db.main.head
    for _ in range(2):
        with pytest.raises(anabranch.Error, match=message) as failure:
            db.sync()
    [(stored,)] = db.main.execute("select last_error from system.syncs").rows
    assert stored in str(failure.value)
    assert db.main.head == head


def rebuilds(db, source):
    [(name,)] = db.main.execute("select name from system.syncs").rows
    db.sync(name, rebuild=True)
    source.run("insert into t (id) select max(id) + 1 from t")
    db.sync()
    assert db.main.execute("select last_error from system.syncs").rows == [(None,)]
    assert db.main.execute("select id from t order by 1").rows == source.run(
        "select id from t order by 1"
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("create table u (n int)", "u has no key.*REPLICA IDENTITY FULL"),
        ("create table u (n int primary key deferrable)", "no key"),
        ("create table u (n int primary key); alter table u replica identity nothing", "no key"),
        ("create unlogged table u (n int primary key)", "unlogged"),
        (
            "create table u (n int) partition by hash (n); alter table u replica identity full;"
            "create table u0 partition of u for values with (modulus 1, remainder 0)",
            "partitioned",
        ),
    ],
)
def test_a_table_that_cannot_be_followed_is_never_published(local, source, table, message):
    source.run(TABLE + table)
    with pytest.raises(anabranch.ConstraintError, match=message):
        local.main.sync_from_postgres(source.url)
    assert source.leftovers() == local.main.execute("select * from system.syncs").rows == []
    source.run("insert into u values (1); update u set n = 2")


def test_a_table_that_loses_its_key_leaves_the_publication(local, source):
    source.run(TABLE)
    local.main.sync_from_postgres(source.url)
    source.run("alter table t drop constraint t_pkey")
    stops(local, "no key")
    source.run("update t set v = 2; alter table t add primary key (id)")
    local.sync()
    assert source.differences(local.main, "t") == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("alter table t drop v", '"v" of public.t was dropped'),
        ("alter table t rename v to x", "dropped or renamed"),
        ("alter table t alter v type text", "another type"),
        ("alter table t drop v; alter table t add v int", "dropped and added again"),
        ("drop table other", "public.other was dropped"),
        (
            "select pg_drop_replication_slot(slot_name) from pg_replication_slots"
            " where database = current_database()",
            "slot anabranch_.* is gone",
        ),
        ("drop publication {name}", "publication"),
    ],
)
def test_a_change_that_takes_a_rebuild(local, source, change, message):
    source.run(TABLE + "create table other (id int primary key)")
    local.main.sync_from_postgres(source.url)
    source.run(change.format(name=source.leftovers()[0][0]))
    source.run("update t set w = 'b'")
    stops(local, f"{message}.*rebuild")
    rebuilds(local, source)
    assert source.differences(local.main, "t") == {}


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("numeric", "12345678901234567890.0123456789"),
        ("numeric(12,2)", "NaN"),
        ("date", "infinity"),
        ("timestamp", "0044-03-15 12:00:00 BC"),
        ("int[]", "[0:1]={1,2}"),
    ],
)
def test_a_value_that_does_not_fit_is_never_changed(local, source, kind, text):
    source.run(f"create table t (id int primary key, v {kind})")
    local.main.sync_from_postgres(source.url)
    source.run("insert into t values (1, null), (2, %s)", [text])
    stops(local, '"v" of public.t.*rebuild to keep the column as text')
    rebuilds(local, source)
    assert local.main.execute("select v from t where id = 2").rows == [(text,)]


@pytest.mark.parametrize("mode", ["triggered", "snapshot"])
def test_a_generated_value_is_never_another_than_the_source_s(local, source, mode):
    source.run("""
        create table t (id int primary key, name text,
            loud text generated always as (upper(name)) stored,
            third numeric generated always as (id / 3.0) stored)""")
    local.main.sync_from_postgres(source.url, mode=mode)
    source.run("insert into t values (1, 'é')")
    stops(local, "rebuild")
    rebuilds(local, source)
    source.run("create index on t (name)")
    local.sync()
    there = source.run("select id, name, loud, third::text from t where id = 1")[0]
    here = local.main.execute("select * from t where id = 1").rows[0]
    assert here == (there if mode == "snapshot" else there[:2])


def test_a_parent_by_inheritance_is_followed_only_by_name(local, source):
    source.run(TABLE)
    local.main.sync_from_postgres(source.url)
    source.run("create table old (primary key (id)) inherits (t); insert into old values (2)")
    stops(local, "inherit from public.t")
    [note] = local.main.sync_from_postgres(source.url, ["t", "old"]).notes
    assert "only its own rows" in note
    source.run("update t set v = 5")
    local.sync()
    assert local.main.execute("select id, v from t").rows == [(1, 5)]
    assert source.differences(local.main, "old") == {}


def test_a_branch_never_leaves_its_slot_behind(local, source):
    source.run(TABLE)
    with pytest.raises(anabranch.InvalidInput, match="expires"):
        local.main.fork(ttl="1h").sync_from_postgres(source.url)
    branch = local.main.fork("prod")
    branch.sync_from_postgres(source.url, name="shop")
    with pytest.raises(anabranch.InvalidInput, match='drop sync job "shop"'):
        branch.discard()
    local.drop_sync("shop")
    branch.discard()
    assert source.leftovers() == []


def test_bad_definitions(local, source):
    source.run(
        TABLE + "create view v as table t; create schema s; create table s.t (like t including all)"
    )
    main = local.main
    for url, tables, options, message in [
        ("mysql://host/db", None, {}, "postgresql://"),
        (source.url, [], {}, "at least one"),
        (source.url, ["nope"], {}, 'no table "nope"'),
        (source.url, ["v"], {}, "is a view"),
        (source.url, ["t", "s.t"], {}, "same name"),
        (source.url, None, {"write_back": True, "mode": "snapshot"}, "logical replication"),
    ]:
        with pytest.raises(anabranch.Error, match=message):
            main.sync_from_postgres(url, tables, **options)
    main.execute("create table t as select 5 as own")
    with pytest.raises(anabranch.AlreadyExists, match="rows of its own"):
        main.sync_from_postgres(source.url)
    assert source.leftovers() == main.execute("select * from system.syncs").rows == []
    main.sync_from_postgres(source.url, rebuild=True)
    with pytest.raises(anabranch.AlreadyExists, match="already fills"):
        main.sync_from_postgres(f"{source.url}?application_name=x", name="second", rebuild=True)
    for tables in [["nope"], ["v"]]:
        with pytest.raises(anabranch.Error):
            main.sync_from_postgres(source.url, tables)
    source.run("delete from t")
    local.sync()
    assert source.differences(main, "t") == {}


def test_the_least_privileges(local, source):
    role, owner = (f"r{uuid.uuid4().hex}" for _ in range(2))
    source.run(
        f"{TABLE} create role {role} login; create role {owner}; alter table t owner to {owner}"
    )
    url, database = source.url.replace("postgres@", f"{role}@"), source.url.rsplit("/", 1)[1]
    for message, remedy in [
        ("ALTER ROLE .* REPLICATION", f"alter role {role} replication"),
        ("CREATE on the database", f"grant create on database {database} to {role}"),
        ("member of their owner", f"grant {owner} to {role}"),
    ]:
        with pytest.raises(anabranch.PermissionDenied, match=message):
            local.main.sync_from_postgres(url)
        assert source.leftovers() == []
        source.run(remedy)
    source.run("alter table t enable row level security, force row level security")
    with pytest.raises(anabranch.PermissionDenied, match="row security"):
        local.main.sync_from_postgres(url)
    source.run("alter table t disable row level security")
    local.drop_sync(local.main.sync_from_postgres(url).name)
    assert source.differences(local.main, "t") == {}


def test_a_role_that_only_reads_takes_the_owner_s_publication(local, source):
    role = f"r{uuid.uuid4().hex}"
    source.run(f"{TABLE} create role {role} login replication; create publication anabranch")
    url = source.url.replace("postgres@", f"{role}@")
    for message, remedy in [
        ("ADD TABLE ONLY public.t", "alter publication anabranch add table t"),
        ("needs SELECT", f"grant select on t to {role}"),
    ]:
        with pytest.raises(anabranch.Error, match=message):
            local.main.sync_from_postgres(url)
        source.run(remedy)
    job = local.main.sync_from_postgres(url)
    for change in ["set (publish = 'insert')", "drop table t"]:
        source.run(f"alter publication anabranch {change}")
        source.run("update t set v = v + 1")
        stops(local, "lacks changes")
        with pytest.raises(anabranch.ConstraintError) as failure:
            local.sync()
        source.run(str(failure.value).split("run: ")[1])
        local.sync()
        assert source.differences(local.main, "t") == {}
    source.run("delete from t")
    assert local.sync()[0].rows == 1
    local.drop_sync(job.name)
    assert source.leftovers() == [("anabranch",)]


def test_no_password_is_stored(path, own_server, monkeypatch, capfd):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    with Source(own_server.url) as source:
        source.run(TABLE + "create role app superuser login password 'hunter2'")
    rules = "host all app all scram-sha-256\nhost all postgres all trust\n"
    (own_server.folder / "data/pg_hba.conf").write_text(rules)
    own_server.stop()
    own_server.start()
    url = own_server.url.replace("postgres@", "app:hunter2@")
    with anabranch.open(path) as db:
        db.main.sync_from_postgres(url)
        db.main.sync_from_postgres(url.replace(":hunter2", "") + "?password=hunter2")
        with pytest.raises(anabranch.PermissionDenied):
            db.main.sync_from_postgres(url.replace("hunter2", "wrong"))
        assert len(db.sync()) == 1
        shown = [db.main.execute(f"select * from system.{it}").rows for it in ["syncs", "audit"]]
        assert "hunter2" not in str(shown)
    assert all(b"hunter2" not in file.read_bytes() for file in path.parent.iterdir())
    with pytest.raises(Exception, match="non-zero"):
        run("sync", path)
    assert "PGPASSWORD" in capfd.readouterr().err
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    run("sync", path)


def test_the_slot_holds_back_log_until_it_is_invalidated(local, own_server):
    def fill_the_log(source):
        for _ in range(3):
            source.run("update t set v = v + 1; select pg_switch_wal()")
        source.run("checkpoint")

    def retained():
        return local.main.execute("select retained_bytes from system.syncs").rows[0][0]

    with Source(own_server.url) as source:
        source.run(TABLE)
        local.main.sync_from_postgres(source.url)
        fill_the_log(source)
        assert retained() > 30 << 20
        eventually(lambda: (source.run("checkpoint"), local.sync(), retained() < 1 << 20)[-1])
        source.run("alter system set max_slot_wal_keep_size = '1MB'")
        source.disconnect()
        own_server.stop()
        own_server.start()
        fill_the_log(source)
        stops(local, "invalidated.*rebuild")
        rebuilds(local, source)


@pytest.mark.parametrize("has_grown", [False, True])
def test_a_restored_source_is_noticed_even_with_its_slot(local, own_server, has_grown):
    data, copy = own_server.folder / "data", own_server.folder / "copy"

    def while_stopped(work):
        source.disconnect()
        own_server.stop()
        work()
        own_server.start()

    def back_up():
        shutil.copytree(data, copy)
        for file in [copy, *copy.rglob("*")]:
            shutil.chown(file, data.stat().st_uid)

    with Source(own_server.url) as source:
        source.run(TABLE)
        local.main.sync_from_postgres(source.url)
        while_stopped(back_up)
        source.run("insert into t select generate_series(2, 500)")
        local.sync()
        while_stopped(lambda: (shutil.rmtree(data), copy.rename(data)))
        if has_grown:
            source.run("insert into t select generate_series(1000, 3000)")
        stops(local, "restored.*rebuild")
        rebuilds(local, source)


def test_a_restored_database_is_behind_its_slot(local, source, tmp_path):
    source.run(TABLE)
    local.main.sync_from_postgres(source.url)
    local.backup(tmp_path / "old.db")
    source.run("update t set v = 2")
    local.sync()
    with anabranch.open(tmp_path / "old.db") as old:
        with pytest.raises(anabranch.Error, match=r"ahead of this database.*rebuild"):
            old.main.sync_from_postgres(source.url)
        stops(old, "ahead of this database.*rebuild")
        rebuilds(old, source)


def test_a_job_whose_source_is_down_is_dropped_only_by_force(local, own_server):
    with Source(own_server.url) as source:
        source.run(TABLE)
    local.main.sync_from_postgres(own_server.url, name="shop")
    own_server.stop()
    try:
        with pytest.raises(anabranch.Busy, match="cannot connect"):
            local.sync()
        with pytest.raises(anabranch.Error, match=r"force.*anabranch_"):
            local.drop_sync("shop")
        assert local.main.execute("select retained_bytes from system.syncs").rows == [(None,)]
        local.drop_sync("shop", force=True)
        local.main.execute("delete from t")
    finally:
        own_server.start()


def test_a_server_without_a_free_slot(local, own_server):
    with Source(own_server.url) as source:
        source.run(TABLE)
        source.run("select pg_create_physical_replication_slot('s' || generate_series(1, 10))")
        with pytest.raises(anabranch.Error, match="raise max_replication_slots"):
            local.main.sync_from_postgres(source.url)
        assert source.leftovers() == []


def test_production_s_commits_never_wait_for_the_job(local, own_server):
    with Source(own_server.url) as source:
        source.run(TABLE)
        source.run("alter system set synchronous_standby_names = '*'")
    own_server.stop()
    own_server.start()
    with pytest.raises(anabranch.InvalidInput, match="synchronous_standby_names"):
        local.main.sync_from_postgres(own_server.url)
