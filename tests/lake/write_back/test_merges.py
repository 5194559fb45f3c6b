import pytest

import anabranch
from anabranch import MergeConflict
from support.server import Server

from .conftest import BANK, forked

ACCOUNTS = "select owner, balance, note from accounts order by id"
UNCHANGED = [("ann", 100, None), ("bob", 100, None)]


def only_conflict(fork, **options):
    with pytest.raises(MergeConflict) as caught:
        fork.merge(**options)
    [conflict] = caught.value.conflicts
    return conflict


def test_a_merge_is_one_transaction_there_and_one_commit_here(production):
    main = production.follow()
    main.execute("create table reviews (what text primary key)")
    fork = forked(
        main,
        "update accounts set balance = 70 where id = 1",
        "insert into ledger (account, amount) values (1, -30)",
        "insert into reviews values ('fee')",
    )
    fork.thread("chat").save({"step": 1})
    before = main.head
    result = fork.merge(message="charge a fee")

    assert production.both(ACCOUNTS) == [("ann", 70, None), ("bob", 100, None)]
    assert production.both("select amount from ledger order by id") == [(100,), (-30,)]
    writers = """select xmin::text from accounts where id = 1
        union select xmin::text from ledger where amount < 0"""
    assert len(production(writers)) == 1
    commit = main.log()[0]
    assert (commit.id, commit.message) == (result.commit, "charge a fee")
    assert list(commit.parents) == [before, fork.head]
    assert main.execute("select * from reviews").rows == [("fee",)]
    assert main.execute("select thread_id from agent.threads").rows == [("chat",)]
    assert result.counts["ledger"].inserted == 1
    assert fork.merge().commit is None
    production("insert into ledger (account, amount) values (1, 1)")


def test_a_change_to_another_column_is_no_conflict(production):
    fork = forked(production.follow(), "update accounts set balance = 70 where id = 1")
    production("update accounts set note = 'moved' where id = 1")
    fork.merge()
    assert production.both(ACCOUNTS)[0] == ("ann", 70, "moved")


@pytest.mark.parametrize(
    ("theirs", "kind"),
    [
        ("update accounts set balance = 5 where id = 2", "cell"),
        ("delete from accounts where id = 2", "delete"),
    ],
)
def test_a_row_that_production_has_changed_is_a_conflict(production, theirs, kind):
    fork = forked(production.follow(), "update accounts set balance = 70 where id in (1, 2)")
    production(theirs)
    conflict = only_conflict(fork)
    assert (conflict.kind, conflict.key) == (kind, {"id": 2})
    assert production.both(ACCOUNTS)[0] == UNCHANGED[0]


def test_a_conflict_ends_when_production_undoes_its_change(production):
    fork = forked(production.follow(), "update accounts set balance = 70 where id = 1")
    production("update accounts set balance = 5")
    production.db.sync()
    production("update accounts set balance = 100")
    fork.merge()
    assert production.both(ACCOUNTS)[0] == ("ann", 70, None)


def test_the_last_write_wins_over_one_that_has_not_been_followed_yet(production):
    fork = forked(production.follow(), "update accounts set balance = 70 where id = 1")
    production("update accounts set balance = 70 where id = 1")
    production.db.sync()
    production("update accounts set balance = 5 where id = 1")
    fork.merge(on_conflict="source")
    assert production.both(ACCOUNTS)[0] == ("ann", 70, None)


def test_an_attempt_computes_again_on_what_production_has(production):
    with production.follow().attempt() as fork:
        fork.execute("update accounts set balance = balance - 30 where id = 1")
        production("update accounts set balance = balance - 50 where id = 1")
    assert production.both(ACCOUNTS)[0] == ("ann", 20, None)


def test_a_thread_is_published_once_and_reverted(production):
    main = production.follow()
    ws = anabranch.Workspace(main)
    with ws.step("t") as step:
        step.execute("insert into ledger (account, amount) values (1, -30)")
    assert ws.publish("t").commit == main.head
    ws.publish("t")
    assert production.both("select sum(amount) from ledger") == [(70,)]
    main.revert_thread("t")
    assert production.both("select sum(amount) from ledger") == [(100,)]


@pytest.mark.parametrize("when", ["immediate", "deferred"])
def test_a_revert_leaves_to_the_triggers_what_they_wrote(production, when):
    main = production.follow(
        f"""{BANK} create function book() returns trigger language plpgsql as $$ begin
            update accounts set balance = balance + coalesce(new.amount, -old.amount)
            where id = coalesce(new.account, old.account); return null; end $$;
        create constraint trigger book after insert or delete on ledger initially {when}
            for each row execute function book()"""
    )
    draw = "insert into ledger (account, amount) values (1, -30)"
    merged = forked(main, draw).merge()
    assert production.both(ACCOUNTS)[0] == ("ann", 70, None)
    assert main.head == merged.commit
    assert "accounts is left to them" in main.revert(merged.commit).note
    assert production.both(ACCOUNTS) == UNCHANGED
    assert main.revert(merged.commit).commit is None

    mixed = forked(main, draw, "update accounts set note = 'x' where id = 1").merge()
    with pytest.raises(MergeConflict, match="twice"):
        main.revert(mixed.commit)
    assert production.both(ACCOUNTS)[0] == ("ann", 70, "x")


REFUSE = """create function refuse() returns trigger language plpgsql as $$ begin
    if new.note = 'x' then {}; end if; return new; end $$;"""


@pytest.mark.parametrize(
    ("rule", "kind", "words"),
    [
        ("alter table accounts add check (note <> 'x') not valid", "constraint", "check"),
        ("create unique index on accounts (upper(coalesce(note, owner)))", "unique", "duplicate"),
        (
            """create schema hidden; create table hidden.notes (note text primary key);
            insert into hidden.notes values ('fine');
            alter table accounts add foreign key (note) references hidden.notes
                deferrable initially deferred""",
            "foreign_key",
            r"\(x\)",
        ),
        (
            REFUSE.format("raise 'not on Sundays'")
            + """create constraint trigger t after update on accounts deferrable initially deferred
                for each row execute function refuse()""",
            "constraint",
            "not on Sundays",
        ),
        (
            REFUSE.format("return null")
            + "create trigger t before update on accounts for each row execute function refuse()",
            "constraint",
            "skipped",
        ),
    ],
)
def test_what_production_refuses_is_a_conflict(production, rule, kind, words):
    main = production.follow(BANK + "insert into accounts (owner) values ('X')")
    main.execute("create table reviews (what text)")
    fork = forked(
        main,
        "update accounts set note = 'fine' where id = 1",
        "update accounts set note = 'x' where id = 2",
        "insert into reviews values ('x')",
    )
    production(rule)
    with pytest.raises(MergeConflict, match=words) as caught:
        fork.merge()
    [conflict] = caught.value.conflicts
    assert (conflict.kind, conflict.table, conflict.fork) == (kind, "accounts", fork.name)
    assert "deferred" in rule or conflict.key == {"id": 2}
    assert production.both(ACCOUNTS)[:2] == UNCHANGED
    assert main.execute("select * from reviews").rows == []


def test_merge_all_skips_the_fork_that_production_refuses(production):
    main = production.follow()
    forks = [
        forked(main, f"insert into ledger (account, amount) values (1, {amount})")
        for amount in (1, 13, 2)
    ]
    production("alter table ledger add check (amount <> 13) not valid")
    with pytest.raises(MergeConflict):
        main.merge_all(forks)
    result = main.merge_all(forks, on_error="skip")
    assert list(result.skipped) == [forks[1].name]
    assert production.both("select sum(amount) from ledger") == [(103,)]


def test_a_dry_run_and_a_local_merge_send_nothing(production):
    main = production.follow()
    main.execute("create table reviews (what text)")
    sent = production.proxy.bytes["request"]
    fork = forked(main, "update accounts set balance = 1")
    assert fork.merge(dry_run=True).counts["accounts"].updated == 2
    assert forked(main, "insert into reviews values ('x')").merge().commit
    assert production.proxy.bytes["request"] - sent < 100
    assert production.both(ACCOUNTS) == UNCHANGED


def test_without_write_back_nothing_is_written(production):
    fork = forked(production.follow(write_back=False), "update accounts set balance = 1")
    with pytest.raises(anabranch.PermissionDenied, match="read-only"):
        fork.merge()
    assert production.both(ACCOUNTS) == UNCHANGED


@pytest.mark.parametrize(
    "change",
    [
        "alter table accounts add column x",
        "alter table ledger rename to book",
        "create unique index one on accounts (note)",
        "create table other (x)",
    ],
)
def test_a_fork_with_schema_changes_is_refused(production, change):
    fork = forked(production.follow(), "update accounts set balance = 1", change)
    with pytest.raises(anabranch.InvalidInput, match="only rows are written back"):
        fork.merge()
    assert production.both(ACCOUNTS) == UNCHANGED


@pytest.mark.parametrize("change", ["drop column note", "alter balance type numeric"])
def test_a_column_that_has_changed_there_stops_the_merge(production, change):
    main = production.follow()
    forked(main, "update accounts set owner = 'anne' where id = 1").merge()
    fork = forked(main, "update accounts set owner = 'anna' where id = 1")
    production(f"alter table accounts {change}")
    with pytest.raises(anabranch.Error, match="rebuild"):
        fork.merge()
    assert production("select owner from accounts where id = 1") == [("anne",)]


def test_a_missing_privilege_is_named(production):
    user = production.connection.info.dbname
    production(f"create role {user} login superuser")
    fork = forked(production.follow(user=user), "update accounts set balance = 1 where id = 1")
    production(f"alter role {user} nosuperuser replication")
    production(f"grant select on accounts, ledger to {user}")
    with pytest.raises(anabranch.PermissionDenied, match=r"table accounts.*Grant"):
        fork.merge()
    production(f"grant update on accounts to {user}")
    fork.merge()
    assert production.both(ACCOUNTS)[0] == ("ann", 1, None)
    production(f"alter role {user} superuser")


def test_a_reset_cannot_take_rows_back_that_production_keeps(production):
    main = production.follow()
    before = main.head
    merged = forked(main, "update accounts set balance = 1").merge()
    with pytest.raises(anabranch.InvalidInput, match="revert"):
        main.reset(before)
    assert main.head == merged.commit


def test_a_role_needs_its_rights_here_and_sees_no_hidden_value(production):
    main = production.follow()
    main.executescript("""
        create role clerk;
        grant fork, merge to clerk;
        grant read (id, note), write (note) on accounts to clerk;
    """)
    production("alter table accounts add check (note <> 'x') not valid")
    with anabranch.open(production.path, role="clerk") as db:
        conflict = only_conflict(forked(db.main, "update accounts set note = 'x' where id = 1"))
        assert "ann" not in repr(conflict) + conflict.hint
        forked(db.main, "update accounts set note = 'y' where id = 1").merge()
    assert production.both(ACCOUNTS)[0] == ("ann", 100, "y")


def test_sql_merges_too(production):
    main = production.follow()
    fork = forked(main, "update accounts set balance = 1 where id = 1")
    main.execute("select anabranch_merge(?)", (fork.name,))
    assert production.both(ACCOUNTS)[0] == ("ann", 1, None)


def test_a_client_of_a_server_merges_and_its_check_is_watched(production, monkeypatch):
    production.follow(mode="continuous")
    sums = []

    def look(data):
        sums.append(data.execute("select sum(balance) from accounts").rows[0][0])
        production("update accounts set balance = 50 where id = 2")

    with Server(production.path) as server:
        monkeypatch.setenv("ANABRANCH_TOKEN", server.token)
        with anabranch.open(server.url) as db:
            forked(db.main, "update accounts set balance = 1 where id = 1").merge(check=look)
    assert sums == [101, 51]
    assert production.both("select sum(balance) from accounts") == [(51,)]


def test_a_sequence_moves_only_for_a_merge_that_goes_through(production):
    main = production.follow()
    production("alter table ledger add check (amount <> 13) not valid")
    only_conflict(forked(main, "insert into ledger values (1000000, 1, 13)"))
    assert production("select nextval('ledger_id_seq') < 1000000") == [(True,)]
    forked(main, "insert into ledger values (1000000, 1, 1)").merge()
    assert production("select nextval('ledger_id_seq') > 1000000") == [(True,)]
