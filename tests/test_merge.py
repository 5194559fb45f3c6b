"""The Python face of diff and merge. The rules themselves are tested in Rust."""

import pickle
import random
import time

import psycopg
import pytest

import anabranch
from anabranch import Change, Counts
from anabranch.langgraph import AnabranchSaver

from .saver.graphs import config, contents, echo


@pytest.fixture
def fork(main):
    main.executescript("""
        create table accounts (id integer primary key, owner text, balance integer);
        insert into accounts values (1, 'Ann', 100), (2, 'Bo', 100);
    """)
    return main.fork("trial")


def balances(branch):
    return dict(branch.execute("select id, balance from accounts").rows)


def add(branch, amount, account=1):
    branch.execute("update accounts set balance = balance + ? where id = ?", (amount, account))


def test_a_diff_has_schema_rows_and_counts(main, fork):
    assert not fork.diff()
    add(fork, 5)
    add(main, 1, account=2)
    fork.execute("create table notes (text)")
    fork.executemany("insert into notes values (?)", [(n,) for n in range(1000)])
    diff = fork.diff()
    assert [(it.op, it.kind, it.name) for it in diff.schema] == [("create", "table", "notes")]
    assert diff.counts == {"accounts": Counts(0, 1, 0), "notes": Counts(1000, 0, 0)}
    first, *notes = diff
    row = {"id": 1, "owner": "Ann", "balance": 100}
    assert first == Change("accounts", "update", {"id": 1}, row, {**row, "balance": 105})
    assert notes == [Change("notes", "insert", None, None, {"text": n}) for n in range(1000)]
    assert fork.diff(against=main, tables=["accounts"]).counts == {"accounts": Counts(0, 2, 0)}
    assert main.at("main").diff("trial").counts["notes"] == Counts(0, 0, 1000)


def test_two_equal_increments_conflict_until_a_rule_adds_them(main, fork):
    add(fork, 5)
    add(main, 5)
    with pytest.raises(anabranch.MergeConflict, match="sum") as caught:
        fork.merge()
    [it] = pickle.loads(pickle.dumps(caught.value)).conflicts
    assert (it.table, it.key, it.column, it.kind) == ("accounts", {"id": 1}, "balance", "cell")
    assert (it.base, it.source, it.target, it.fork) == (100, 105, 105, "trial")
    assert fork.merge(dry_run=True).conflicts == [it]

    main.set_merge_rule("accounts", "balance", "sum")
    result = fork.merge(message="both")
    assert (result.commit, result.counts) == (main.head, {"accounts": Counts(0, 1, 0)})
    assert (balances(main)[1], main.log()[0].message) == (110, "both")
    main.revert(result.commit)
    assert balances(main)[1] == 105


async def test_a_function_decides_cells_and_rows(main, fork):
    fork.execute("update accounts set balance = 1")
    main.executescript("update accounts set balance = 2; delete from accounts where id = 2")

    def decide(it):
        return it.source + it.target if it.kind == "cell" else {**it.source, "owner": "Back"}

    assert len((await fork.amerge("main", on_conflict=decide)).resolved) == 2
    assert main.execute("select * from accounts").rows == [(1, "Ann", 3), (2, "Back", 1)]


def test_a_resolver_or_check_that_raises_changes_nothing(main, fork):
    add(fork, 1)
    add(main, 2)
    head, seen = main.head, []
    with pytest.raises(ZeroDivisionError):
        fork.merge(on_conflict=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fork.merge(on_conflict="source", check=lambda data: seen.append(balances(data)) or 1 / 0)
    with pytest.raises(anabranch.InvalidInput, match="returned False"):
        fork.merge(on_conflict="source", check=lambda data: balances(data)[1] < 0)
    assert (main.head, seen) == (head, [{1: 101, 2: 100}])


def test_bad_arguments(main, fork):
    for call, error, cause in [
        (lambda: fork.merge(on_conflict="mine"), anabranch.InvalidInput, "policy"),
        (lambda: fork.merge(dryrun=True), TypeError, "dryrun"),
        (lambda: fork.merge(tables="accounts"), anabranch.InvalidInput, "list of tables"),
        (lambda: fork.merge(tables=["absent"]), anabranch.NotFound, "absent"),
        (lambda: fork.merge(anabranch.open(":memory:").main), anabranch.InvalidInput, "unrelated"),
        (main.merge, anabranch.InvalidInput, "no parent"),
        (lambda: main.set_merge_rule("accounts", "balance", "avg"), anabranch.InvalidInput, "avg"),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_merge_all_can_skip(main, fork):
    others = [main.fork("clash"), main.fork("clean")]
    for branch, amount, account in zip([fork, *others], (1, 2, 3), (1, 1, 2), strict=True):
        add(branch, amount, account)
    with pytest.raises(anabranch.MergeConflict) as caught:
        main.merge_all([fork, *others])
    assert [it.fork for it in caught.value.conflicts] == ["clash"]
    [(name, reason)] = main.merge_all([fork, *others], on_error="skip").skipped.items()
    assert (name, reason.conflicts, balances(main)) == (
        "clash",
        caught.value.conflicts,
        {1: 101, 2: 103},
    )


def test_attempts(db, main, fork, spawn):
    with main.attempt() as attempt:
        add(attempt, 1)

    def fail():
        with main.attempt() as attempt:
            add(attempt, 50)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    crashed = spawn("""
        with anabranch.open(path).main.attempt(ttl="2s") as fork:
            fork.execute("delete from accounts")
            os._exit(3)
    """)
    assert crashed.wait() == 3
    deadline = time.monotonic() + 60
    while db.branches() != [main, fork] and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (db.branches(), balances(main)) == ([main, fork], {1: 101, 2: 100})


def test_a_graph_goes_on_from_a_merged_thread(main, fork):
    on_main, on_fork = echo(AnabranchSaver(main)), echo(AnabranchSaver(fork))
    on_fork.invoke({"messages": ["a"]}, config())
    on_main.invoke({"messages": ["x"]}, config("other"))
    assert (fork.merge(agent=False).threads, fork.merge().threads) == (0, 1)
    on_main.invoke({"messages": ["b"]}, config())
    on_fork.invoke({"messages": ["c"]}, config())
    with pytest.raises(anabranch.MergeConflict, match="thread_id='t'"):
        fork.merge()
    fork.merge(on_conflict=lambda it: it.source)
    assert contents(on_main.get_state(config()).values) == ["a", "re: a", "c", "re: c"]


def test_a_killed_merge_is_whole_or_absent(db, main, fork, spawn):
    main.executemany("insert into accounts (balance) values (?)", [(100,)] * 3000)
    main.set_merge_rule("accounts", "balance", "sum")
    pick = random.Random(1)
    for _ in range(6):
        merger = spawn("""
            main = anabranch.open(path).main
            while True:
                with main.attempt() as fork:
                    fork.execute("update accounts set balance = balance + 1")
                    count = fork.thread("count")
                    count.save({"n": (count.load() or {"n": 0})["n"] + 1})
                    main.execute("update accounts set owner = random() where id = 1")
                print("merged")
        """)
        assert merger.stdout.readline() == "merged\n"
        time.sleep(pick.uniform(0, 0.1))
        merger.kill()
        merger.wait()
        # A server may still be finishing the merge, so look at one moment.
        then = main.fork()
        assert set(balances(then).values()) == {100 + then.thread("count").load()["n"]}


PATCHED = """
    create table "Odd Name" (id integer primary key, note text, ok boolean, price numeric,
        doc json, raw bytea, ratio double precision);
    create table child (id integer primary key, parent integer references "Odd Name");
    create table tally (word text);
    insert into "Odd Name" (id, note, ok, price, doc, ratio) values
        (1, 'it''s', true, 1.5, '{"a": 1}', 0.1), (2, null, false, 2, null, null);
    insert into child values (1, 2);
    insert into tally values ('a'), ('a'), ('b');
"""


def test_a_patch_applies_to_postgres_or_fails_whole(main, empty_postgres_url):
    main.executescript(PATCHED)
    trial = main.fork()
    hostile = "\\'; drop table child; -- $$ :x\n\\q"
    trial.execute(
        """update "Odd Name" set note = ?, ok = 0, raw = x'00ff' where id = 1""", [hostile]
    )
    trial.executescript("""
        insert into "Odd Name" (id) values (3); update child set parent = 3;
        delete from "Odd Name" where id = 2; delete from tally where rowid = 1;
    """)
    patch = trial.diff().patch("postgres")
    with psycopg.connect(empty_postgres_url, autocommit=True) as postgres:
        postgres.execute(PATCHED)

        def state():
            queries = ['id, note, ok, raw from "Odd Name"', "* from child", "* from tally"]
            return [postgres.execute(f"select {query} order by 1").fetchall() for query in queries]

        postgres.execute('update "Odd Name" set price = 3 where id = 2')
        before = state()
        with pytest.raises(psycopg.errors.CheckViolation, match="old values"):
            postgres.execute(patch)
        postgres.execute("commit")
        assert state() == before

        postgres.execute('update "Odd Name" set price = 2 where id = 2')
        postgres.execute(patch)
        rows = [(1, hostile, False, b"\0\xff"), (3, None, None, None)]
        assert state() == [rows, [(1, 3)], [("a",), ("b",)]]


def test_an_attempt_cannot_be_a_dry_run(db, main):
    with pytest.raises(anabranch.InvalidInput, match="dry run"), main.attempt(dry_run=True):
        pass
    assert db.branches() == [main]


def test_a_batch_reports_conflicts_with_a_fork_that_itself_conflicts(main, fork):
    second = main.fork("second")
    fork.execute("update accounts set balance = 1")
    second.execute("update accounts set balance = 2 where id = 2")
    main.execute("update accounts set balance = 3 where id = 1")
    found = main.merge_all([fork, second], dry_run=True).conflicts
    assert [(it.fork, it.key) for it in found] == [(fork.name, {"id": 1}), ("second", {"id": 2})]


@pytest.mark.parametrize("verdict", [False, 0, []])
def test_any_false_verdict_stops_a_merge(main, fork, verdict):
    add(fork, 5)
    with pytest.raises(anabranch.InvalidInput, match="the check returned"):
        fork.merge(check=lambda _: verdict)
    assert balances(main) == {1: 100, 2: 100}


def test_an_async_check_is_refused(main, fork):
    async def check(_):
        raise KeyError

    add(fork, 5)
    with pytest.raises(anabranch.InvalidInput, match="async"):
        fork.merge(check=check)
    assert balances(main) == {1: 100, 2: 100}


def test_reverting_an_empty_merge_undoes_nothing(main, fork):
    add(main, 5)
    with pytest.raises(anabranch.InvalidInput, match="None"):
        main.revert(fork.merge().commit)
    assert balances(main) == {1: 105, 2: 100}


def test_equal_increments_conflict_in_a_column_that_both_sides_added(main, fork):
    for branch in (main, fork):
        branch.executescript("alter table accounts add n default 0; update accounts set n = n + 5")
    assert [it.column for it in fork.merge(dry_run=True).conflicts] == ["n", "n"]


def test_equal_rows_appended_to_a_search_table_are_all_kept(main):
    main.execute("create virtual table events using fts5(what)")
    forks = [main.fork() for _ in range(3)]
    for fork in forks:
        fork.execute("insert into events values ('login')")
    main.merge_all(forks)
    assert main.execute("select count(*) from events('login')").rows == [(3,)]


@pytest.mark.parametrize(("side", "text"), [("source", "aa"), ("target", "bb")])
def test_a_search_index_keeps_the_ids_that_a_trigger_gave_it(main, side, text):
    main.executescript("""
        create table docs (id integer primary key, x); create virtual table search using fts5(x);
        create trigger indexed after insert on docs
        begin insert into search (rowid, x) values (new.id, new.x); end;
    """)
    fork = main.fork()
    fork.execute("insert into docs values (5, 'aa'), (6, 'same')")
    main.execute("insert into docs values (5, 'bb'), (6, 'same')")
    fork.merge(on_conflict=side)
    for table in ("docs", "search"):
        assert main.execute(f"select rowid, x from {table}").rows == [(5, text), (6, "same")]


def test_an_attempt_does_not_drop_an_open_transaction_in_silence(db):
    db.main.execute("create table notes (text)")
    connections = []

    def forget_to_commit():
        with db.main.attempt() as fork:
            fork.execute("insert into notes values ('committed')")
            connections.append(fork.connect())
            connections[0].execute("insert into notes values ('open')")

    with pytest.raises(anabranch.InvalidInput, match="transaction still open"):
        forget_to_commit()
    assert db.main.execute("select * from notes").rows == []


def test_text_that_is_not_utf8_is_reported_with_its_row(db):
    db.main.execute("create table notes (id integer primary key, text)")
    fork = db.main.fork()
    fork.execute("insert into notes values (7, cast(x'ff' as text))")
    with pytest.raises(anabranch.SqlError, match=r'"notes", rowid 7.*UTF-8'):
        fork.merge()


@pytest.mark.parametrize(("dropper", "writer"), [("source", "target"), ("target", "source")])
def test_a_conflict_over_a_dropped_column_says_who_did_what(main, fork, dropper, writer):
    sides = {"source": fork, "target": main}
    sides[dropper].execute("alter table accounts drop balance")
    sides[writer].execute("update accounts set balance = 150 where id = 1")
    with pytest.raises(anabranch.MergeConflict) as raised:
        fork.merge()
    assert (
        "accounts (id=1), column balance: schema conflict with trial: "
        f"The {dropper} dropped the column, and the {writer} wrote to it."
    ) in str(raised.value)
    assert "integer" not in str(raised.value)
