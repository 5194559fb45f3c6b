"""A disk that is full, or that has changed what it was given."""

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
    whole, reported = path.read_bytes(), 0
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
