"""The log in front of the file: what its readers see, and what a crash leaves of it."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import anabranch
from support.preloading import compile_library

FIRST_ENTRY = 4096
WRITER = """
    import ctypes
    db = anabranch.open(path)
    db.main.execute("create table t (id integer primary key, n)")
    db.gc()
    for _ in range(20):
        db.main.fork()
    print("started")
    for line in sys.stdin:
        exec(line)
        print("done")
"""


@pytest.fixture
def log(path):
    return Path(f"{path}-commits")


@pytest.fixture
def writer(spawn, log, monkeypatch, tmp_path_factory, request):
    """Another process, which has started the log."""
    with monkeypatch.context() as patch:
        if request.node.get_closest_marker("linux_only"):
            source = Path(__file__).with_name("stop_at_sync.c")
            patch.setenv("LD_PRELOAD", str(compile_library(source, tmp_path_factory.mktemp("so"))))
        process = spawn(WRITER)
    assert (process.stdout.readline(), log.exists()) == ("started\n", True)
    return process


def send(writer, code):
    print(code, file=writer.stdin, flush=True)


def run(writer, code):
    send(writer, code)
    assert writer.stdout.readline() == "done\n"


def insert(n):
    return f"db.main.execute('insert into t (n) values (?)', [{n!r}])"


def switch_on(flag):
    return f"ctypes.c_int.in_dll(ctypes.CDLL(None), '{flag}').value = 1"


def stop_in_sync(writer, code):
    send(writer, f"{switch_on('stops')}; {code}")
    assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1])


def crash(writer):
    writer.kill()
    writer.wait()


def numbers(db):
    return [n for (n,) in db.main.execute("select n from t")]


def checked_numbers(path):
    with anabranch.open(path) as db:
        db.check()
        return numbers(db)


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_commit_shows_only_after_a_sync_and_any_process_s_sync_will_do(writer, path):
    with anabranch.open(path) as db:
        fork = db.main.fork()
        stop_in_sync(writer, insert(1))
        assert numbers(db) == []
        fork.execute("insert into t (n) values (2)")
        assert numbers(db) == [1]
        writer.send_signal(signal.SIGCONT)
        assert writer.stdout.readline() == "done\n"


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_transaction_begins_after_the_commit_of_a_process_that_was_killed_in_its_sync(
    writer, path
):
    with anabranch.open(path) as db:
        db.main.execute("insert into t (n) values (0)")
        stop_in_sync(writer, insert(1))
        crash(writer)
        with db.main.transaction() as transaction:
            transaction.execute("insert into t (n) select max(n) + 1 from t")
        assert numbers(db) == [0, 1, 2]


@pytest.mark.linux_only("LD_PRELOAD")
def test_after_a_failed_sync_no_commit_relies_on_the_log(writer, path, log):
    run(writer, insert(1))
    run(writer, f"{switch_on('fails')}; {insert(2)}")
    assert not log.exists()
    crash(writer)
    assert checked_numbers(path) == [1, 2]


def test_the_last_process_to_close_leaves_one_file(writer, path):
    with anabranch.open(path) as db:
        run(writer, insert(1))
        writer.communicate()
        db.main.execute("insert into t (n) values (2)")
    assert list(path.parent.iterdir()) == [path]
    assert checked_numbers(path) == [1, 2]


def test_another_database_that_has_the_log_s_name_is_left_alone(path, log):
    for file in (log, path):
        with anabranch.open(file) as db:
            db.main.execute("create table t (n)")
            for n in range(20):
                db.main.execute("insert into t values (?)", [n])
            db.gc()
    assert checked_numbers(log) == checked_numbers(path) == list(range(20))


def test_a_backup_has_the_entries_and_an_erasure_leaves_none(writer, path, tmp_path_factory):
    secret, backup = os.urandom(40), tmp_path_factory.mktemp("backup") / "backup.db"
    run(writer, insert(secret))

    def files_with_it():
        return [it.name for it in path.parent.iterdir() if secret[10:30] in it.read_bytes()]

    assert files_with_it() == [f"{path.name}-commits"]
    with anabranch.open(path) as db:
        db.backup(backup)
        db.erase(table="t", key={"id": 1})
        assert files_with_it() == []
    assert checked_numbers(backup) == [secret]


@pytest.mark.parametrize("lost", ["its start", "its middle", "its end", "the rest of the file"])
def test_a_torn_last_entry_is_dropped_and_the_log_goes_on(writer, path, log, lost):
    run(writer, insert(1))
    before = log.read_bytes()
    run(writer, insert(os.urandom(3000)))
    crash(writer)
    torn = bytearray(before[:FIRST_ENTRY] + log.read_bytes()[FIRST_ENTRY:])
    end = len(torn.rstrip(bytes(1)))
    at = {"its start": len(before.rstrip(bytes(1))), "its end": end - 512}.get(lost, end - 2000)
    torn[at : at + 512] = before[at : at + 512]
    log.write_bytes(torn[:at] if lost == "the rest of the file" else torn)
    with anabranch.open(path) as db:
        for n in range(2, 30):
            db.main.execute("insert into t (n) values (?)", [n])
    assert checked_numbers(path) == list(range(1, 30))


def test_a_damaged_entry_that_had_been_synced_is_reported(writer, path, log):
    run(writer, insert(marker := os.urandom(40)))
    run(writer, insert(2))
    with anabranch.open(path) as db, log.open("r+b", buffering=0) as file:
        file.seek(log.read_bytes().index(marker[10:30]))
        file.write(bytes(20))
        with pytest.raises(anabranch.Corrupt, match=log.name):
            db.check()
        crash(writer)
        crashed = shutil.copytree(path.parent, path.parent / "crashed")
    with pytest.raises(anabranch.Corrupt, match=f"{log.name} is damaged"):
        anabranch.open(crashed / path.name)
    (crashed / log.name).write_bytes(b"")
    assert checked_numbers(crashed / path.name) == []


@pytest.mark.parametrize("remedy", ["put it back", "go on without"])
def test_a_crash_s_files_without_the_log_do_not_open(writer, path, log, remedy):
    run(writer, insert(1))
    crash(writer)
    aside = log.rename(path.with_name("aside"))
    with pytest.raises(anabranch.StorageError, match=f"{log.name} is missing"):
        anabranch.open(path)
    log.write_bytes(aside.read_bytes() if remedy == "put it back" else b"")
    assert checked_numbers(path) == ([1] if remedy == "put it back" else [])


@pytest.mark.parametrize("length", [1, 100, FIRST_ENTRY - 1, FIRST_ENTRY, FIRST_ENTRY + 100])
def test_a_log_that_is_cut_short_is_reported(writer, path, log, length):
    run(writer, insert(1))
    crash(writer)
    os.truncate(log, length)
    with pytest.raises(anabranch.Error, match=f"{log.name} is (missing or )?damaged"):
        anabranch.open(path)


def test_a_crash_s_files_without_sqlite_s_log_do_not_open_and_lose_nothing(writer, path):
    run(writer, insert(1))
    crash(writer)
    aside = Path(f"{path}-wal").rename(path.with_name("aside"))
    for _ in range(2):
        with pytest.raises(anabranch.StorageError, match=f"{path.name}-wal is missing"):
            anabranch.open(path)
    aside.rename(f"{path}-wal")
    assert checked_numbers(path) == [1]


def test_the_log_of_a_deleted_database_is_nothing_to_a_new_one(writer, path):
    run(writer, insert(1))
    crash(writer)
    for ending in ("", "-wal", "-shm"):
        os.unlink(f"{path}{ending}")
    with anabranch.open(path) as db:
        db.main.execute("create table t (n)")
    assert (checked_numbers(path), list(path.parent.iterdir())) == ([], [path])


def test_a_deleted_log_is_saved_by_a_process_that_only_waits(writer, path, log):
    run(writer, insert(1))
    log.unlink()
    assert checked_numbers(path) == [1]


@pytest.mark.parametrize("ending", ["-commits", "-wal"])
def test_a_write_notices_a_deleted_log_in_a_folder_that_has_long_been_unchanged(
    writer, path, ending
):
    for n in range(5):
        run(writer, f"import time; time.sleep(0.06); {insert(n)}")
    send(writer, f"{insert(5)}; os.unlink(path + '{ending}'); {insert(6)}; os._exit(0)")
    assert writer.wait() == 0
    assert checked_numbers(path) == list(range(7))


def test_processes_that_share_a_branch_lose_no_update_over_many_folds(path, spawn):
    with anabranch.open(path) as db:
        db.main.executescript("create table t (n, filler); insert into t values (0, '')")
    code = """
        with anabranch.open(path, timeout=600) as db:
            own, seen = db.main.fork(), 0
            for turn in range(150):
                size = 200_000 if turn % 50 == 49 else 4000
                db.main.execute("update t set n = n + 1, filler = randomblob(?)", [size])
                own.execute("update t set n = ?", [turn])
                [(now,)] = db.main.execute("select n from t").rows
                assert now > seen and own.execute("select n from t").rows == [(turn,)]
                seen = now
    """
    processes = [spawn(code) for _ in range(4)]
    assert [it.wait() for it in processes] == [0] * 4
    assert list(path.parent.iterdir()) == [path]
    assert checked_numbers(path) == [600]
