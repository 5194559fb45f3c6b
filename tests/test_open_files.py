"""What other programs do to a database file, or to a process, while it is open."""

import contextlib
import os
import shutil
import signal
import sqlite3
from pathlib import Path

import httpx
import pytest

import anabranch
from support.preloading import compile_library
from support.server import Server

RESTORES = {
    "move": lambda backup, path: backup.rename(path),
    "copy": shutil.copyfile,
    "delete and copy": lambda backup, path: (path.unlink(), shutil.copyfile(backup, path)),
}
WRITER = """
    db = anabranch.open(path)
    print("open")
    for line in sys.stdin:
        try:
            print(db.main.execute(line).rows)
        except anabranch.Error as error:
            print(type(error).__name__, error)
"""


def numbers(path):
    with anabranch.open(path, create=False) as db:
        db.check()
        return [n for (n,) in db.main.execute("select n from t")]


@pytest.fixture
def backup(path):
    """Of the database at `path`, which has one row."""
    with anabranch.open(path) as db:
        db.main.executescript("create table t (n); insert into t values (1)")
        db.backup(target := path.with_name("backup.db"))
    return target


@pytest.fixture(params=["few commits", "many commits"])
def writer(backup, spawn, path, request):
    """Another process, which has added a second row, to the file or to its commit log."""
    process = spawn(WRITER)

    def run(sql):
        print(sql, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    process.run = run
    assert process.stdout.readline() == "open\n"
    for number in range(20 * (request.param == "many commits")):
        assert run(f"create table other_{number} (n)") == "[]"
    assert run("insert into t values (2)") == "[]"
    assert Path(f"{path}-commits").exists() == (request.param == "many commits")
    return process


def crash(process):
    process.kill()
    process.wait()


def test_a_deleted_file_takes_no_write_and_a_new_one_can_take_its_place(writer, path):
    path.unlink()
    with anabranch.open(path) as db:
        db.main.executescript("create table t (n); insert into t values (7)")
        for sql in ("insert into t values (3)", "select n from t"):
            assert writer.run(sql).startswith(f"StorageError {path} has been deleted, moved or")
        writer.communicate()
        db.main.execute("insert into t values (8)")
    assert (writer.returncode, numbers(path)) == (0, [7, 8])


@pytest.mark.parametrize("restore", RESTORES)
@pytest.mark.parametrize("then", ["writes", "closes", "crashes", "stays", "had crashed"])
def test_a_backup_that_takes_the_place_of_the_file_stays_whole(writer, backup, path, restore, then):
    if then == "had crashed":
        crash(writer)
    RESTORES[restore](backup, path)
    if then == "crashes":
        crash(writer)
    elif then == "closes":
        writer.communicate()
    elif then == "stays":
        assert numbers(path) == [1]
    if then in ("writes", "stays"):
        for sql in ("insert into t values (3)", "select n from t"):
            assert writer.run(sql).startswith("StorageError")
        writer.communicate()
    assert numbers(path) == [1]


def test_a_log_without_its_index_is_not_applied_to_a_backup(writer, backup, path):
    writer.send_signal(signal.SIGSTOP)
    os.waitpid(writer.pid, os.WUNTRACED)
    Path(f"{path}-shm").unlink()
    backup.rename(path)
    assert numbers(path) == [1]


def test_a_log_without_its_index_is_emptied_when_its_file_is_overwritten(writer, backup, path):
    writer.send_signal(signal.SIGSTOP)
    os.waitpid(writer.pid, os.WUNTRACED)
    Path(f"{path}-shm").unlink()
    shutil.copyfile(backup, path)
    writer.send_signal(signal.SIGCONT)
    assert writer.run("select n from t").startswith("StorageError")
    assert numbers(path) == [1]


def test_a_file_that_is_renamed_takes_its_commits_along(writer, path):
    renamed = path.rename(path.with_name("old.db"))
    assert writer.run("insert into t values (3)").startswith("StorageError")
    crash(writer)
    assert numbers(renamed) == [1, 2]


@pytest.mark.parametrize(("deleted", "expected"), [("-wal -commits", [1]), ("-shm", [1, 2])])
def test_a_plain_copy_beside_the_log_of_a_crash_is_asked_about(writer, path, deleted, expected):
    crash(writer)
    shutil.copy(path, path.with_name("plain.db")).rename(path)
    with pytest.raises(anabranch.StorageError, match="was replaced after a crash"):
        anabranch.open(path)
    for ending in deleted.split():
        Path(f"{path}{ending}").unlink(missing_ok=True)
    assert numbers(path) == expected


def test_the_folder_of_a_crash_can_be_copied(writer, path, tmp_path_factory):
    crash(writer)
    copy = shutil.copytree(path.parent, tmp_path_factory.mktemp("copy") / "folder")
    assert numbers(copy / path.name) == [1, 2]


@pytest.mark.parametrize(
    "endings", [["-wal"], ["-shm"], ["-commits"], ["-wal", "-shm", "-commits"]]
)
def test_a_deleted_log_is_saved(writer, path, endings):
    with anabranch.open(path) as other:
        for ending in endings:
            Path(f"{path}{ending}").unlink(missing_ok=ending == "-commits")
        other.main.execute("insert into t values (3)")
        assert writer.run("select n from t") == "[(1,), (2,), (3,)]"
    assert numbers(path) == [1, 2, 3]
    assert writer.run("insert into t values (4)") == "[]"
    crash(writer)
    assert numbers(path) == [1, 2, 3, 4]


@pytest.mark.parametrize("other_code", ["sqlite3", "copytree"])
def test_other_code_in_the_process_cannot_drop_its_locks(
    backup, path, spawn, other_code, tmp_path_factory
):
    with anabranch.open(path) as db:
        db.main.execute("insert into t values (2)")
        if other_code == "sqlite3":
            with contextlib.closing(sqlite3.connect(path)) as other:
                other.execute("select count(*) from sqlite_schema")
        else:
            shutil.copytree(path.parent, tmp_path_factory.mktemp("copy") / "folder")
        log = Path(f"{path}-wal").stat().st_ino
        assert spawn("anabranch.open(path).close()").wait() == 0
        assert Path(f"{path}-wal").stat().st_ino == log
        db.main.execute("insert into t values (3)")
        crashed = shutil.copytree(path.parent, tmp_path_factory.mktemp("crashed") / "folder")
    assert numbers(crashed / path.name) == [1, 2, 3]


@pytest.mark.linux_only("LD_PRELOAD")
def test_a_process_that_is_stopped_in_a_commit_holds_up_only_writes_and_is_named(
    backup, path, spawn, monkeypatch, tmp_path_factory
):
    source = Path(__file__).with_name("stop_at_sync.c")
    with anabranch.open(path, timeout=2) as earlier:
        fork = earlier.main.fork("fork")
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(compile_library(source, tmp_path_factory.mktemp("so"))))
            stopped = spawn("""
                import ctypes
                db = anabranch.open(path)
                ctypes.c_int.in_dll(ctypes.CDLL(None), "stops").value = 1
                db.main.execute("insert into t values (2)")
            """)
        assert os.WIFSTOPPED(os.waitpid(stopped.pid, os.WUNTRACED)[1])
        later = spawn("""
            db = anabranch.open(path, timeout=2)
            print(db.main.execute("select n from t").rows)
            try:
                db.main.execute("insert into t values (9)")
            except anabranch.Busy as error:
                print(error)
            input()
            db.main.execute("insert into t values (3)")
        """)
        for write in (
            lambda: earlier.main.execute("insert into t values (9)"),
            lambda: fork.execute("insert into t values (9)"),
            lambda: earlier.main.thread("t").save({}),
        ):
            with pytest.raises(anabranch.Busy, match=rf"process {stopped.pid}\b.* over 2s"):
                write()
        assert earlier.main.execute("select n from t").rows == [(1,)]
        assert later.stdout.readline() == "[(1,)]\n"
        assert f"process {stopped.pid} " in later.stdout.readline()
        stopped.send_signal(signal.SIGCONT)
        assert stopped.wait() == 0
        later.communicate("\n")
    assert numbers(path) == [1, 2, 3]


def test_a_server_whose_file_is_replaced_says_so(backup, path):
    with Server(path) as server:
        assert httpx.get(f"{server.url}/health").status_code == 200
        backup.rename(path)
        health = httpx.get(f"{server.url}/health")
        assert (health.status_code, "restart the server" in health.text) == (503, True)
        with pytest.raises(anabranch.Error, match="moved or replaced"):
            anabranch.open(server.url, token=server.token, timeout=0)
