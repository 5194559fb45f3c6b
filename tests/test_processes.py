"""Real processes: killed, forked, interrupted, and short of rights."""

import signal
import subprocess
import time

import pytest

import anabranch
from support.server import command


def test_generated_ids_never_collide_between_processes(db, main, spawn):
    main.execute("create table t (id integer primary key)")
    code = """
        fork = anabranch.open(path).main.fork(args[0])
        for n in range(100):
            fork.executemany("insert into t values (?)", [(None,)] * (1 + n % 7))
    """
    assert [process.wait() for process in [spawn(code, f"f{n}") for n in range(4)]] == [0] * 4
    ids = [row for branch in db.branches() for row in branch.execute("select id from t")]
    assert len(set(ids)) == len(ids) == 4 * 395


def test_a_dead_writer_frees_its_branch(main, spawn):
    holder = spawn("""
        with anabranch.open(path).main.transaction() as tx:
            tx.execute("create table unfinished (x)")
            print("holding")
            time.sleep(60)
    """)
    holder.stdout.readline()
    main.fork().execute("create table meanwhile (x)")
    holder.kill()
    main.execute("create table unfinished (y)")


def test_collection_runs_by_itself_and_spares_another_process_s_snapshot(path, spawn, disk_bytes):
    with anabranch.open(path) as db:
        db.set_retention(history=0)
        db.main.execute("create table t as select randomblob(500000) as x")
        expected = db.main.execute("select hex(substr(x, 400000, 8)) from t").rows[0][0]
        reader = spawn("""
            past = anabranch.open(path).main.at("main")
            print("holding")
            input()
            print(past.execute("select hex(substr(x, 400000, 8)) from t").rows[0][0])
        """)
        reader.stdout.readline()
        for _ in range(60):
            db.main.execute("update t set x = randomblob(500000)")
        deadline = time.monotonic() + 60
        while disk_bytes() > 20_000_000:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert reader.communicate("\n")[0].strip() == expected


def test_a_handle_works_on_both_sides_of_fork(place, spawn):
    process = spawn("""
        db = anabranch.open(path)
        main, connection = db.main, db.main.connect()
        main.execute("create table t (id integer primary key, who)")
        main.executemany("insert into t (who) values (?)", [("before",)] * 5)
        past = main.at("main")
        connection.execute("select * from t")
        parent_closed, signal_closed = os.pipe()
        children = []
        for n in range(3):
            if (pid := os.fork()) == 0:
                main.execute("insert into t (who) values ('child')")
                # The parent would now delete the log, if it thought that it was alone.
                os.read(parent_closed, 1)
                for _ in range(20):
                    with connection:
                        connection.execute("insert into t (who) values ('child')")
                assert past.execute("select count(*) from t").rows == [(5,)]
                os._exit(0) if n else sys.exit(0)
            children.append(pid)
        main.execute("insert into t (who) values ('parent')")
        time.sleep(0.2)
        db.close()
        os.write(signal_closed, b"xxx")
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
    """)
    assert process.wait() == 0
    with anabranch.open(place) as db:
        counts = db.main.execute("select who, count(*) from t group by 1").rows
        assert counts == [("before", 5), ("child", 63), ("parent", 1)]
        db.check()


@pytest.mark.parametrize(
    "blocked",
    [
        "main.execute('insert into t with recursive n(i) as (values (1) union all "
        "select i + 1 from n) select count(*) from n')",
        "tx = main.transaction(); tx.__enter__(); main.execute('insert into t values (1)')",
    ],
    ids=["query", "lock"],
)
@pytest.mark.usefixtures("place")
def test_ctrl_c_stops_a_call(spawn, blocked):
    process = spawn(f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        main = anabranch.open(path, timeout="1h").main
        main.execute("create table t (x)")
        try:
            print("starting")
            {blocked}
        except KeyboardInterrupt:
            print(main.execute("select count(*) from t").rows)
    """)
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "[(0,)]\n"


def test_a_repeated_read_sees_each_commit_of_another_process(main, spawn):
    main.executescript("create table t (n); insert into t values (0)")
    writer = spawn("""
        db = anabranch.open(path)
        for line in sys.stdin:
            db.main.execute("update t set n = ?", (int(line),))
            if int(line) % 10 == 0:
                db.gc()  # which empties the file's log
            print("done")
    """)
    for n in range(1, 40):
        assert [main.execute("select n from t").rows for _ in range(3)] == [[(n - 1,)]] * 3
        print(n, file=writer.stdin, flush=True)
        assert writer.stdout.readline() == "done\n"


def test_ctrl_c_stops_a_command_that_waits_for_its_script(path):
    anabranch.open(path).close()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command(), "sql", path], **pipes) as process:
        # More than a pipe holds, so the command is reading when this returns.
        process.stdin.write(b"create table t (x);" + b" " * (4 << 20))
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
        assert b"interrupted" in process.stderr.read()
    with anabranch.open(path) as db:
        assert db.main.execute("select name from sqlite_schema where name = 't'").rows == []


def test_a_child_and_its_child_can_write_after_a_fork_among_busy_threads(spawn):
    process = spawn("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        db, is_done = anabranch.open(path, durability="relaxed"), False
        db.main.execute("create table t (x)")
        other = db.main.fork()
        def work():
            while not is_done:
                other.execute("insert into t values (0)")
        def write_in_child(depth):
            if (pid := os.fork()) == 0:
                db.main.execute("insert into t values (1)")
                os._exit(write_in_child(depth - 1) if depth else 0)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        threads = [threading.Thread(target=work) for _ in range(3)]
        [it.start() for it in threads]
        codes = [write_in_child(1) for _ in range(5)]
        is_done = True
        [it.join() for it in threads]
        print(codes, db.main.execute("select count(*) from t").rows)
    """)
    assert process.communicate(timeout=120)[0] == "[0, 0, 0, 0, 0] [(10,)]\n"
