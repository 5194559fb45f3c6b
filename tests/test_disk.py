"""A disk that is full, read-only or on a network, or that has changed what it was given."""

import os
import random
from pathlib import Path

import pytest

import anabranch
from support.preloading import compile_library

LIMITS = {
    "no space": "ctypes.c_long.in_dll(ctypes.CDLL(None), 'room').value = size",
    "size limit": "resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))",
}


@pytest.mark.linux_only("LD_PRELOAD")
@pytest.mark.parametrize("limit", LIMITS)
def test_a_full_disk_changes_nothing(spawn, limit, tmp_path_factory, monkeypatch):
    source, folder = Path(__file__).with_name("no_room.c"), tmp_path_factory.mktemp("library")
    monkeypatch.setenv("LD_PRELOAD", str(compile_library(source, folder)))
    process = spawn(f"""
        import ctypes, resource
        def limit(size):
            {LIMITS[limit]}
        db = anabranch.open(path)
        db.main.execute("create table t (id integer primary key, x)")
        thread, written = db.main.thread("t"), 0
        limit(1 << 20)
        try:
            while True:
                db.main.execute("insert into t (x) values (randomblob(100000))")
                written += 1
        except anabranch.StorageError as error:
            print(error)
        try:
            thread.save(dict(x=os.urandom(500000)))
        except anabranch.StorageError:
            assert thread.load() is None
        assert db.main.execute("select count(*) from t").rows == [(written,)]
        limit(1 << 40)
        db.main.execute("insert into t (x) values (1)")
        db.check()
    """)
    assert "free space" in process.communicate()[0]
    assert process.returncode == 0


SMALL_DISK = """
        import contextlib, itertools, subprocess
        disk = os.path.dirname(path) + "/disk"
        os.mkdir(disk)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "small", disk], check=True)
        elsewhere, path = path, disk + "/a.db"

        def until_full(write):
            with contextlib.suppress(anabranch.StorageError):
                for count in itertools.count():
                    write()
            return count

        def fill_the_rest():
            with open(disk + "/other", "ab", buffering=0) as other, contextlib.suppress(OSError):
                while True:
                    other.write(bytes(4096))
            assert os.statvfs(disk).f_bavail == 0

        def count(db):
            return db.main.execute("select count(*) from t").rows[0][0]
"""
WAYS_OUT = {
    "delete": 'db.main.execute("delete from t where id > 3")',
    "drop": 'db.main.execute("drop table t")',
    "discard": 'db.branch("big").discard(purge=True)',
    "delete a thread": 'AnabranchSaver(db.main).delete_thread("long")',
}


@pytest.mark.linux_only("a small file system")
@pytest.mark.parametrize("way_out", WAYS_OUT)
@pytest.mark.parametrize("filler", ["the database", "another program"])
def test_there_is_a_way_out_of_a_full_disk(spawn, own_mounts, filler, way_out):
    process = spawn(
        f"""{SMALL_DISK}
        from anabranch.langgraph import AnabranchSaver
        db = anabranch.open(path)
        db.main.execute("create table t (id integer primary key, x)")
        add = lambda on, size: on.execute("insert into t (x) values (randomblob(?))", [size])
        big = db.main.fork("big")
        for _ in range(15):
            db.main.thread("long").save(dict(x=os.urandom(100_000)))
        for _ in range(15):
            add(big, 100_000), add(db.main, 100_000)
        written = 15
        if args[0] == "the database":
            for size in (100_000, 5000, 10):
                written += until_full(lambda: add(db.main, size))
        db.close()
        fill_the_rest()

        with anabranch.open(path) as db:
            assert count(db) == written
            written += until_full(lambda: add(db.main, 5000))
            db.backup(elsewhere)
            db.check()
        fill_the_rest()
        with anabranch.open(path) as db:
            db.set_retention(history="0s")
            {WAYS_OUT[way_out]}
            db.gc()
            db.main.execute("create table after as select randomblob(300000)")
            db.check()
        with anabranch.open(elsewhere) as copy:
            assert count(copy) == written
        print("done")
        """,
        filler,
        within=own_mounts,
    )
    assert process.communicate()[0] == "done\n"


@pytest.mark.linux_only("a small file system")
def test_a_deletion_on_a_full_disk_has_room_to_fold_the_deferred_writes(spawn, own_mounts):
    process = spawn(
        f"""{SMALL_DISK}
        from anabranch.langgraph import AnabranchSaver, AnabranchStore
        db = anabranch.open(path)
        for _ in range(15):
            db.main.thread("long").save(dict(x=os.urandom(100_000)))
        store = AnabranchStore(db.main)
        put = lambda: store.put(("n",), os.urandom(8).hex(), dict(x=os.urandom(950)))
        for _ in range(60):
            put()
        fill_the_rest()
        db.close()
        fill_the_rest()
        with anabranch.open(path) as db:
            AnabranchSaver(db.main).delete_thread("long")
            db.gc()
            store = AnabranchStore(db.main)
            written = 60 + until_full(put)
            assert len(store.search((), limit=10**6)) == written > 200
            db.check()
        print("done")
        """,
        within=own_mounts,
    )
    assert process.communicate()[0] == "done\n"


@pytest.mark.linux_only("a small file system")
@pytest.mark.parametrize("then", ["goes on", "closes", "crashes"])
@pytest.mark.parametrize("write", ["add(db.main, 3000)", "db.main.fork(ttl='1h')"])
def test_a_full_commit_log_is_folded_on_a_disk_that_has_filled_up(spawn, own_mounts, write, then):
    process = spawn(
        f"""{SMALL_DISK}
        add = lambda on, size: on.execute("insert into t (x) values (randomblob(?))", [size])
        def fill():
            db = anabranch.open(path)
            db.main.execute("create table t (id integer primary key, x)")
            add(db.main.fork("big"), 2_000_000)
            for _ in range(20):
                add(db.main, 10)
            assert os.path.exists(path + "-commits")
            fill_the_rest()
            for _ in range(80):
                {write}
            return db

        if args[0] == "crashes":
            if not os.fork():
                db = fill()
                os._exit(0)
            assert os.wait()[1] == 0
        elif args[0] == "closes":
            fill().close()
            assert sorted(os.listdir(disk)) == ["a.db", "other"]
        db = fill() if args[0] == "goes on" else anabranch.open(path)
        made = lambda: count(db) + len(db.branches()) - 102
        assert until_full(lambda: {write}) == made()
        db.set_retention(history="0s")
        db.branch("big").discard(purge=True)
        db.gc()
        add(db.main, 300_000)
        db.check()
        print("done")
        """,
        then,
        within=own_mounts,
    )
    assert process.communicate()[0] == "done\n"


@pytest.mark.linux_only("a small file system")
def test_a_file_without_a_reserve_is_read_on_a_full_disk_and_written_once_it_has_room(
    spawn, own_mounts
):
    process = spawn(
        f"""{SMALL_DISK}
        with anabranch.open(path) as db:
            db.main.executescript("create table t (x); insert into t values (1)")
        with open(path, "rb") as file:
            os.truncate(path, 4096 * int.from_bytes(file.read(32)[28:]))
        fill_the_rest()
        with anabranch.open(path) as db:
            assert until_full(lambda: db.main.execute("insert into t values (2)")) == 0
            db.backup(elsewhere)
            print(count(db))
            os.remove(disk + "/other")
            db.main.fork("fork").execute("insert into t values (2)")
            db.branch("fork").merge()
            print(count(db))
        """,
        within=own_mounts,
    )
    assert process.communicate()[0] == "1\n2\n"


@pytest.mark.linux_only("a read-only mount")
@pytest.mark.parametrize("has_crashed", [False, True])
def test_a_read_only_mount_is_read_while_others_write(spawn, own_mounts, path, has_crashed):
    writer = spawn(
        """
        db = anabranch.open(path)
        db.main.executescript("create table t (id primary key); insert into t values ('secret')")
        for step in range(20, 0, -1):
            db.main.thread("t").save({"step": step})
        os._exit(0) if args[0] == "True" else db.close()
        """,
        has_crashed,
    )
    assert writer.wait() == 0
    reader = spawn(
        """
        import subprocess
        folder = os.path.dirname(path)
        subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], check=True)
        db = anabranch.open(path)
        first = db.main.log()[0].id
        db.check()
        print(db.main.thread("t").load())
        for write in (lambda: db.main.execute("delete from t"), db.main.fork, db.gc):
            try:
                write()
            except anabranch.PermissionDenied as error:
                print("is read-only" in str(error))
        while input():
            print(*[it.execute("select * from t").rows for it in (db.main, db.main.at(first))])
        db.close()
        """,
        within=own_mounts,
    )
    assert [reader.stdout.readline() for _ in range(4)] == ["{'step': 1}\n", *["True\n"] * 3]

    def read():
        print("again", file=reader.stdin, flush=True)
        return reader.stdout.readline().strip()

    assert read() == "[('secret',)] [('secret',)]"
    with anabranch.open(path) as db:
        for _ in range(20):
            db.main.fork()
        db.main.execute("insert into t values ('while open')")
        assert read() == "[('secret',), ('while open',)] [('secret',)]"
        db.erase(table="t", key={"id": "secret"})
        assert read() == "[('while open',)] []"
    with anabranch.open(path) as db:
        db.main.execute("update t set id = 'closed again'")
    assert read() == "[('closed again',)] []"
    reader.communicate("\n")
    assert reader.returncode == 0


@pytest.mark.parametrize("read_only", ["file", "folder"])
def test_a_read_only_copy_is_read_and_left_as_it_is(spawn, read_only):
    process = spawn(
        """
        import tempfile
        from anabranch import open
        # Root may write anywhere, and other users cannot enter its temporary folders.
        if os.geteuid() == 0:
            os.seteuid(65534)
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
            with open(path := f"{folder}/a.db") as db:
                db.main.executescript("create table t (x); insert into t values (7)")
            os.chmod(path if args[0] == "file" else folder, 0o555)
            with open(path) as db:
                db.backup(f"{other}/b.db")
                try:
                    db.main.execute("delete from t")
                except anabranch.PermissionDenied as error:
                    print(error)
                print(db.main.execute("select x from t").rows, os.listdir(folder))
            print(open(f"{other}/b.db").main.execute("select x from t").rows)
            os.chmod(folder, 0o555)
            try:
                open(f"{folder}/new.db")
            except anabranch.PermissionDenied as error:
                print(error)
        """,
        read_only,
    )
    refused, read, copied, uncreated = process.communicate()[0].splitlines()
    assert "a.db or its folder is read-only" in refused
    assert (read, copied) == ("[(7,)] ['a.db']", "[(7,)]")
    assert "new.db or its folder is read-only" in uncreated


@pytest.mark.linux_only("a list of mounts of its own")
@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
def test_a_network_file_system_is_refused_by_name_but_takes_a_backup(spawn, own_mounts, kind):
    """The mount is local. The list of mounts says otherwise."""
    process = spawn(
        """
        import subprocess
        os.mkdir(share := os.path.dirname(path) + "/share")
        subprocess.run(["mount", "-t", "ramfs", "share", share], check=True)
        with anabranch.open(path) as db:
            subprocess.run(["mount", "-n", "-t", "tmpfs", "list", "/proc"], check=True)
            os.mkdir("/proc/self")
            device = os.stat(share).st_dev
            with open("/proc/self/mountinfo", "w") as mounts:
                number = f"{os.major(device)}:{os.minor(device)}"
                print(f"90 20 {number} / {share} rw shared:1 - {args[0]} nas:/db rw", file=mounts)
            db.backup(share + "/copy.db")
        for name in ("new.db", "copy.db"):
            try:
                anabranch.open(f"{share}/{name}")
            except anabranch.InvalidInput as error:
                print(error)
        print(os.listdir(share))
        """,
        kind,
        within=own_mounts,
    )
    *refusals, files = process.communicate()[0].splitlines()
    assert [f"network file system ({kind})" in it for it in refusals] == [True, True]
    assert files == "['copy.db']"


def test_flipped_bits_are_reported_and_never_returned(path):
    with anabranch.open(path) as db:
        db.main.execute("create table t as select ? as x", (secret := os.urandom(50_000),))
    damaged = bytearray(path.read_bytes())
    # Unused room in the file can hold a second copy of a piece, which nothing reads.
    pieces = (secret[at : at + 32] for at in range(0, len(secret), 99))
    damaged[damaged.find(next(piece for piece in pieces if damaged.count(piece) == 1))] ^= 1
    path.write_bytes(damaged)
    with anabranch.open(path) as db:
        for use in (db.check, lambda: db.main.execute("select x from t")):
            with pytest.raises(anabranch.Corrupt, match="checksum"):
                use()


def test_a_bit_flipped_anywhere_gives_the_right_data_or_an_error(path):
    pick = random.Random(1)
    rows, state = [(n, pick.randbytes(100)) for n in range(300)], {"x": pick.randbytes(9000)}
    with anabranch.open(path) as db:
        db.main.execute("create table t (id integer primary key, x)")
        db.main.executemany("insert into t values (?, ?)", rows)
        db.main.thread("t").save(state)
        db.gc()
    # Without the zeros of its reserve.
    whole, reported = path.read_bytes().rstrip(bytes(1)), 0
    whole += bytes(-len(whole) % 4096)
    for _ in range(int(os.environ.get("ANABRANCH_SEEDS", 200))):
        damaged = bytearray(whole)
        # The start of a page has its structure.
        at = pick.randrange(0, len(whole), 4096) + pick.randrange(pick.choice([32, 4096]))
        damaged[at] ^= 1 << pick.randrange(8)
        for file in path.parent.iterdir():
            file.unlink()
        path.write_bytes(damaged)
        try:
            with anabranch.open(path, durability="relaxed") as db:
                assert db.main.execute("select * from t").rows == rows, at
                assert db.main.thread("t").load() == state, at
        except anabranch.Error:
            reported += 1
    assert reported > 20
