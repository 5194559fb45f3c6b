"""A merge of a named fork or of an attempt checks what it read."""

from contextlib import nullcontext

import pytest

from anabranch import InvalidInput, MergeConflict

LEDGER = "create table ledger (id integer primary key, amount); insert into ledger values (1, 100)"
SUM = "select sum(amount) from ledger"
WITHDRAW = "insert into ledger (amount) values (-80)"


def one(data, sql, *parameters):
    return data.execute(sql, parameters).rows[0][0]


def refusal(work, *arguments, **options):
    with pytest.raises(MergeConflict) as raised:
        work(*arguments, **options)
    [conflict] = raised.value.conflicts
    return conflict


def overlapping(main, work, **options):
    """Do the same work in two attempts, which both start before either ends."""
    with main.attempt(**options) as second:
        work(second)
        with main.attempt(**options) as first:
            work(first)


def withdraw_if_covered(data):
    if one(data, SUM) >= 80:
        data.execute(WITHDRAW)


@pytest.mark.everywhere
def test_two_withdrawals_cannot_both_rest_on_one_balance(main):
    main.executescript(LEDGER)
    conflict = refusal(overlapping, main, withdraw_if_covered)
    assert (conflict.kind, conflict.sql) == ("stale", SUM)
    assert (conflict.base, conflict.target) == ([(100,)], [(20,)])
    assert 'stale="ignore"' in conflict.hint
    assert one(main, SUM) == 20


def test_a_read_after_the_write_counts_too(main):
    main.executescript(LEDGER)

    def withdraw_and_check(data):
        data.execute(WITHDRAW)
        assert one(data, SUM) >= 0

    conflict = refusal(overlapping, main, withdraw_and_check)
    assert (conflict.kind, conflict.base, conflict.target) == ("stale", [(20,)], [(-60,)])
    assert one(main, SUM) == 20


@pytest.mark.parametrize("options", [{"stale": "ignore"}, {"on_conflict": "source"}])
def test_the_check_can_be_switched_off(main, options):
    main.executescript(LEDGER)
    overlapping(main, withdraw_if_covered, **options)
    assert one(main, SUM) == -60


def test_replay_needs_the_check(main):
    with pytest.raises(InvalidInput, match="stale cannot be ignore"):
        main.fork().merge(on_conflict="replay", stale="ignore")
    with pytest.raises(InvalidInput, match="fail or ignore"):
        main.fork().merge(stale="warn")


@pytest.mark.parametrize("how", ["execute", "connect"])
def test_an_unwatched_read_is_not_checked(main, how):
    main.executescript(LEDGER)

    def work(data):
        if how == "execute":
            assert data.execute(SUM, watch=False).rows == [(100,)]
        else:
            assert data.connect(watch=False).execute(SUM).fetchall() == [(100,)]
        data.execute(WITHDRAW)

    overlapping(main, work)
    assert one(main, SUM) == -60


def test_a_reviewer_who_only_looks_stops_nothing(db, main, place):
    main.executescript(LEDGER)
    fork = main.fork("proposal")
    fork.execute(WITHDRAW)
    assert fork.diff().counts["ledger"].inserted == 1
    main.execute("insert into ledger (amount) values (1)")
    assert one(db.branch("proposal"), SUM) == 20
    fork.merge()
    assert one(main, SUM) == 21


def test_a_row_that_a_query_did_not_find(main):
    main.execute("create table bookings (id integer primary key, seat)")
    fork = main.fork()
    assert fork.execute("select id from bookings where seat = ?", (7,)).rows == []
    fork.execute("insert into bookings (seat) values (7)")
    main.execute("insert into bookings (seat) values (8)")
    assert fork.merge(dry_run=True).conflicts == []
    main.execute("insert into bookings values (99, 7)")
    conflict = refusal(fork.merge)
    assert (conflict.kind, conflict.parameters) == ("stale", [7])
    assert (conflict.base, conflict.target) == ([], [(99,)])


def test_a_write_that_would_now_hit_another_row(main):
    main.executescript("""
        create table loans (id integer primary key, status, rate);
        insert into loans values (1, 'open', 5), (2, 'closed', 5);
    """)
    fork = main.fork()
    fork.execute("update loans set rate = 9 where status = 'open'")
    main.execute("update loans set status = iif(id = 1, 'closed', 'open')")
    with pytest.raises(MergeConflict) as raised:
        fork.merge()
    assert {(it.kind, it.sql) for it in raised.value.conflicts} == {
        ("stale", "update loans set rate = 9 where status = 'open'")
    }
    assert one(main, "select max(rate) from loans") == 5


def test_a_trigger_sees_both_sides(main):
    main.executescript(f"""{LEDGER};
        create trigger covered after insert on ledger when ({SUM}) < 0
        begin select raise(abort, 'overdrawn'); end;
    """)
    forks = [main.fork(), main.fork()]
    for fork in forks:
        fork.execute(WITHDRAW)
    forks[0].merge()
    conflict = refusal(forks[1].merge)
    assert (conflict.kind, conflict.sql) == ("stale", WITHDRAW)
    assert "overdrawn" in conflict.target
    assert one(main, SUM) == 20


@pytest.mark.parametrize("place", ["file"], indirect=True)
def test_neighbours_on_one_page_all_merge_with_the_values_that_they_saw(main):
    main.execute("create table jobs (id integer primary key, token, at, runs default 0)")
    main.executemany("insert into jobs (id) values (?)", [(job,) for job in range(500)])
    forks, seen = [main.fork() for _ in range(500)], []
    for job, fork in enumerate(forks):
        runs = one(fork, "select runs from jobs where id = ?", job)
        fork.execute(
            "update jobs set token = random(), at = unixepoch('subsec'), runs = ? where id = ?",
            (runs + 1, job),
        )
        seen += fork.execute("select * from jobs where id = ?", (job,)).rows
    for fork in forks[:250]:
        fork.merge()
    main.merge_all(forks[250:])
    assert main.execute("select * from jobs").rows == seen
    assert len({token for _, token, _, _ in seen}) == 500


@pytest.mark.parametrize(
    "change", ["alter table loans rename column rate to apr", "alter table loans add column note"]
)
def test_a_renamed_or_added_column_makes_nothing_stale(main, change):
    main.executescript("""
        create table loans (id integer primary key, rate);
        insert into loans values (1, 5), (2, 5);
    """)
    fork = main.fork()
    assert fork.execute("select * from loans where id = 1").rows == [(1, 5)]
    fork.execute("update loans set rate = rate + 1 where id = 1")
    main.execute("update loans set rate = 7 where id = 2")
    main.execute(change)
    fork.merge()
    assert [row[:2] for row in main.execute("select * from loans")] == [(1, 6), (2, 7)]


def test_a_renamed_column_hides_no_stale_read(main):
    main.executescript(LEDGER)
    fork = main.fork()
    withdraw_if_covered(fork)
    main.execute(WITHDRAW)
    main.execute("alter table ledger rename column amount to cents")
    conflict = refusal(fork.merge)
    assert (conflict.kind, conflict.target) == ("stale", [(20,)])


def test_one_row_moved_to_two_keys(main):
    main.executescript(LEDGER)
    fork = main.fork()
    fork.execute("update ledger set id = 2 where id = 1")
    main.execute("update ledger set id = 3 where id = 1")
    assert refusal(fork.merge).kind == "stale"
    assert main.execute("select id from ledger").rows == [(3,)]


def test_each_side_deletes_another_of_three_equal_rows(main):
    main.executescript("create table coins (worth); insert into coins values (1), (1), (1)")
    fork = main.fork()
    fork.execute("delete from coins where rowid = 1")
    main.execute("delete from coins where rowid = 2")
    assert refusal(fork.merge).kind == "stale"
    assert main.execute("select worth from coins").rows == [(1,), (1,)]


def test_a_second_revert_changes_nothing_and_says_so(main):
    main.executescript(LEDGER)
    main.set_merge_rule("ledger", "amount", "sum")
    main.execute("update ledger set amount = amount + 5")
    deposit = main.head
    main.execute("update ledger set amount = amount + 20")
    first, second = main.revert(deposit), main.revert(deposit)
    assert (one(main, SUM), first.note, second.commit) == (120, None, None)
    assert f"reverted already, by commit {first.commit}" in second.note
    main.revert(first.commit)
    main.revert(deposit)
    assert one(main, SUM) == 120


def test_replay_adds_up_increments_and_not_blind_writes(main):
    main.executescript(LEDGER)
    overlapping(main, lambda data: data.execute("update ledger set amount = amount + 1"))
    assert one(main, SUM) == 102

    adds, sets = main.fork(), main.fork()
    adds.execute("update ledger set amount = amount * 2")
    sets.execute("update ledger set amount = 1")
    main.execute("update ledger set amount = 10")
    assert refusal(adds.merge).kind == "cell"
    assert refusal(sets.merge, on_conflict="replay").kind == "cell"
    adds.merge(on_conflict="replay")
    assert one(main, SUM) == 20


def test_merge_all_checks_each_fork_after_those_before_it(main):
    main.executescript(LEDGER)
    forks = [main.fork(name) for name in ("first", "second")]
    for fork in forks:
        withdraw_if_covered(fork)
    conflict = refusal(main.merge_all, forks)
    assert (conflict.fork, conflict.kind, one(main, SUM)) == ("second", "stale", 100)
    assert list(main.merge_all(forks, on_error="skip").skipped) == ["second"]
    assert one(main, SUM) == 20


def test_the_check_runs_again_when_the_target_moves(main):
    main.executescript(LEDGER)
    fork = main.fork()
    withdraw_if_covered(fork)

    def rival(merged):
        withdraw_if_covered(main)

    assert refusal(fork.merge, check=rival).kind == "stale"
    assert one(main, SUM) == 20


@pytest.mark.everywhere
def test_refresh_takes_in_the_parents_news_and_can_accept_stale_reads(main):
    main.executescript(LEDGER)
    fork = main.fork()
    withdraw_if_covered(fork)
    main.execute("insert into ledger (amount) values (5)")
    assert refusal(fork.refresh).kind == "stale"
    fork.refresh(stale="ignore")
    assert (fork.execute(SUM, watch=False).rows, one(main, SUM)) == ([(25,)], 105)
    fork.merge()
    assert one(main, SUM) == 25


@pytest.mark.parametrize("is_attempt", [False, True])
def test_a_write_that_changed_nothing_and_would_now(main, is_attempt):
    main.executescript(LEDGER)
    cap = "update ledger set amount = 100 where amount > 100"

    def work(rival):
        with main.attempt() if is_attempt else nullcontext(main.fork()) as fork:
            fork.execute(cap)
            main.execute(rival)
            is_attempt or fork.merge()

    work("insert into ledger values (2, 5)")
    assert refusal(work, "update ledger set amount = 101 where id = 2").sql == cap


def test_a_read_counts_when_its_caller_merges_work_into_the_fork(main):
    main.executescript(LEDGER)
    fork = main.fork()
    assert one(fork, SUM) == 100
    with fork.attempt() as inner:
        inner.execute(WITHDRAW)
    main.execute(WITHDRAW)
    assert refusal(fork.merge).sql == SUM


def test_a_fork_that_is_looked_up_for_each_call_has_its_reads_checked(db, main):
    main.executescript(LEDGER)
    main.fork("proposal")
    assert one(db.branch("proposal"), SUM) == 100
    db.branch("proposal").execute(WITHDRAW)
    main.execute(WITHDRAW)
    with pytest.raises(MergeConflict) as caught:
        db.branch("proposal").merge()
    assert [(it.kind, it.sql) for it in caught.value.conflicts] == [("stale", SUM)]
