//! Garbage collection and backup, alone and beside other handles.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anabranch::ErrorKind::*;
use anabranch::{Branch, Database, ForkOptions, State};

use crate::support::{Sql as _, *};

const SUMMARY: &str = "select count(*), max(hex(substr(v, 1, 8))) from t";
const REWRITE: &str = "update t set v = randomblob(1000)";

fn without_history(db: Database) -> Database {
    keep_history(&db, Duration::ZERO).unwrap();
    db
}

#[test]
fn collection_gives_the_disk_back() {
    let file = File::new();
    let db = without_history(file.open());
    fill(&db.main(), "t", 100);
    let fork = db.main().fork("fork").unwrap();
    fill(&fork, "big", 4000);
    assert!(file.disk_bytes() > 4_000_000);
    fork.purge().unwrap();
    let collection = db.gc().unwrap();
    assert!(collection.bytes_before - collection.bytes_after > 3_900_000, "{collection:?}");
    // The file keeps a reserve of 256 KiB.
    assert!(file.disk_bytes() < 560_000, "{} bytes", file.disk_bytes());
    assert_eq!(db.gc().unwrap().objects_removed, 0);
    db.check().unwrap();
}

#[test]
fn a_discarded_fork_is_kept_for_a_day_and_a_trunk_for_the_history_window() {
    let (db, clock) = with_clock();
    fill(&db.main(), "t", 20);
    let summary = db.main().sql(SUMMARY);
    for name in ["early", "late"] {
        db.main().fork(name).unwrap().discard().unwrap();
    }
    db.main().discard().unwrap();
    let wait = |time| {
        clock.advance(time);
        db.gc().unwrap();
        db.check().unwrap();
    };
    wait(DAY * 3 / 4);
    assert_eq!(db.restore("early").unwrap().sql(SUMMARY), summary);
    wait(DAY / 2);
    fails(db.restore("late"), NotFound, "no discarded branch");
    wait(5 * DAY);
    assert_eq!(db.restore("main").unwrap().sql(SUMMARY), summary);
    db.main().discard().unwrap();
    wait(8 * DAY);
    assert!(db.discarded().unwrap().is_empty());
}

#[test]
fn history_is_kept_for_seven_days() {
    let (db, clock) = with_clock();
    let main = db.main();
    fill(&main, "t", 20);
    let mut days = Vec::new();
    for _ in 0..10 {
        clock.advance(DAY);
        main.sql(REWRITE);
        days.push((main.head().unwrap(), main.sql(SUMMARY)));
    }
    main.reset(days[8].0).unwrap();
    clock.advance(DAY / 2);
    db.gc().unwrap();
    // The window opens in the middle of the third day, whose commit was the head then.
    for (day, (commit, summary)) in days.iter().enumerate() {
        match day {
            0 | 1 => fails(main.at(*commit), NotFound, "expired"),
            _ => assert_eq!(main.at(*commit).unwrap().sql(SUMMARY), *summary),
        }
    }
    clock.advance(7 * DAY);
    db.gc().unwrap();
    fails(main.reset(days[9].0), NotFound, "expired");
    fails(
        main.fork_with(ForkOptions { at: Some(days[7].0.into()), ..ForkOptions::default() }),
        NotFound,
        "expired",
    );
    assert_eq!(main.log(None).unwrap().len(), 11);
    keep_history(&db, 365 * DAY).unwrap();
    db.gc().unwrap();
    db.check().unwrap();
}

/// `keep` gets a commit that nothing else will keep, and returns what lets go of it.
fn assert_keeps(keep: impl FnOnce(&Database, &Branch) -> Box<dyn FnOnce()>) {
    let file = File::new();
    let (db, collector) = (without_history(file.open()), file.open());
    let main = db.main();
    fill(&main, "t", 50);
    let (commit, summary) = (main.head().unwrap(), main.sql(SUMMARY));
    let let_go = keep(&db, &main);
    main.sql(REWRITE);
    collector.gc().unwrap();
    assert_eq!(collector.main().at(commit).unwrap().sql(SUMMARY), summary);
    let_go();
    collector.gc().unwrap();
    fails(main.at(commit), NotFound, "expired");
    db.check().unwrap();
}

#[test]
fn a_tag_keeps_its_commit() {
    assert_keeps(|db, main| {
        main.tag("kept", None).unwrap();
        let db = db.clone();
        Box::new(move || db.delete_tag("kept").unwrap())
    });
}

#[test]
fn a_fork_keeps_the_point_that_it_left() {
    assert_keeps(|_, main| {
        let fork = main.fork("fork").unwrap();
        fork.sql(REWRITE);
        Box::new(move || fork.purge().unwrap())
    });
}

#[test]
fn a_checkpoint_keeps_its_data_until_the_last_thread_is_deleted() {
    assert_keeps(|_, main| {
        let checkpoints = main.checkpoints();
        main.thread("first").unwrap().save(&state(1), &State::new()).unwrap();
        checkpoints.copy_thread("first".into(), "second".into()).unwrap();
        checkpoints.delete_threads(vec!["first".into()]).unwrap();
        Box::new(move || checkpoints.delete_threads(vec!["second".into()]).unwrap())
    });
}

#[test]
fn a_snapshot_of_another_handle_keeps_its_commit() {
    assert_keeps(|_, main| {
        let snapshot = main.at("main").unwrap();
        Box::new(move || drop(snapshot))
    });
}

#[test]
fn a_reading_transaction_keeps_its_commit_and_an_idle_connection_does_not() {
    let outlives_the_check = Rc::new(RefCell::new(None));
    let slot = outlives_the_check.clone();
    assert_keeps(|_, main| {
        let mut connection = main.connect().unwrap();
        connection.sql("begin");
        connection.sql(SUMMARY);
        Box::new(move || slot.borrow_mut().insert(connection).rollback())
    });
}

#[test]
fn spilled_pages_are_kept_until_their_transaction_ends() {
    let file = File::new();
    let db = without_history(file.open_with(|options| options.cache_bytes = TINY_CACHE_BYTES));
    let (main, other) = (db.main(), file.open());
    main.sql("create table t (v)");
    for commits in [false, true] {
        let mut transaction = main.transaction(None).unwrap();
        transaction.sql(&format!("insert into t select randomblob(1000) from {}", series(4000)));
        db.gc().unwrap();
        assert!(other.gc().unwrap().bytes_after > 1_000_000);
        let summary = transaction.sql(SUMMARY);
        if commits {
            transaction.commit().unwrap();
            assert_eq!(other.main().sql(SUMMARY), summary);
        } else {
            drop(transaction);
            assert!(other.gc().unwrap().bytes_after < 100_000);
        }
    }
    other.check().unwrap();
}

#[test]
fn collection_runs_by_itself() {
    let storage = storage();
    let db = without_history(Probe::on(&storage).open(|options| options.automatic_gc = true));
    fill(&db.main(), "t", 100);
    let mut largest = 0;
    eventually(|| {
        db.main().sql(REWRITE);
        let bytes = storage.stored_bytes().unwrap();
        largest = largest.max(bytes);
        bytes < largest / 2
    });
}

#[test]
fn collection_comes_for_a_purged_fork_s_history() {
    let storage = storage();
    let db = Probe::on(&storage).open(|options| options.automatic_gc = true);
    let fork = db.main().fork("fork").unwrap();
    fill(&fork, "t", 100);
    (0..80).for_each(|_| drop(fork.sql(REWRITE)));
    let largest = storage.stored_bytes().unwrap();
    fork.purge().unwrap();
    eventually(|| storage.stored_bytes().unwrap() < largest / 2);
}

/// Moves amounts between rows on `main` and on short-lived forks. The total is always zero.
fn churn(db: &Database, name: &str, rng: &mut fastrand::Rng) {
    let main = db.main();
    let (from, to) = (rng.u8(1..=20), rng.u8(21..=40));
    let transfer = format!(
        "update t set amount = amount + iif(id = {from}, -1, 1), v = randomblob(1000)
         where id in ({from}, {to})"
    );
    let total = "select sum(amount), sum(length(v)) from t";
    let past = main.at("main").unwrap();
    main.sql(&transfer);
    let at = Some(past.commit().id.into());
    let fork = main.fork_with(ForkOptions { name: Some(name.into()), at, ttl: None }).unwrap();
    assert_eq!(past.sql(total), "0|40000");
    drop(past);
    fork.sql(&transfer);
    let thread = fork.thread("t1").unwrap();
    let checkpoint = thread.save(&state(1), &State::new()).unwrap();
    fork.sql(&transfer);
    let child = thread.fork(None, Some(&checkpoint), None).unwrap().branch().clone();
    fork.discard().unwrap();
    assert_eq!(child.sql(total), "0|40000");
    child.purge().unwrap();
}

/// Runs `work` while other handles write, fork, read, and come and go.
fn beside_churn(file: &File, work: impl FnOnce(&Database)) {
    let db = without_history(file.open());
    fill(&db.main(), "t", 40);
    db.main().sql("alter table t add column amount default 0");
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for n in 0..3 {
            let done = &done;
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(n);
                while !done.load(SeqCst) {
                    let db = file.open_with(|options| options.cache_bytes = TINY_CACHE_BYTES);
                    (0..5 + 20 * n).for_each(|_| churn(&db, &format!("fork{n}"), &mut rng));
                }
            });
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually(|| db.main().log(Some(10)).unwrap().len() == 10);
            work(&db);
        }));
        done.store(true, SeqCst);
        outcome.unwrap();
    });
    db.check().unwrap();
}

#[test]
fn collection_beside_busy_handles_takes_nothing_that_they_need() {
    beside_churn(&File::new(), |db| {
        let removed: u64 = seeds(10).map(|_| db.gc().unwrap().objects_removed).sum();
        assert!(removed > 0);
    });
}

#[test]
fn a_handle_that_does_not_answer_loses_its_lease() {
    let storage = storage();
    let collector =
        Probe::on(&storage).open(|options| options.lease_timeout = Duration::from_millis(50));
    let collector = without_history(collector);
    let probe = Probe::on(&storage);
    let main = probe.open(|options| options.cache_bytes = TINY_CACHE_BYTES).main();
    fill(&main, "t", 4000);
    let snapshot = main.at("main").unwrap();
    main.sql("delete from t");
    let mut transaction = main.transaction(None).unwrap();
    transaction.sql(&format!("insert into t (v) select randomblob(1000) from {}", series(4000)));

    probe.unresponsive.store(true, SeqCst);
    assert!(collector.gc().unwrap().bytes_after < 1_000_000);
    snapshot.refuses(SUMMARY, Busy, "unresponsive");
    fails(transaction.commit(), Busy, "unresponsive");
    assert_eq!(collector.main().sql("select count(*) from t"), "0");

    // Work that stands alone starts again under a new lease, unseen by the caller.
    collector.gc().unwrap();
    main.sql("insert into t (v) values (1)");
    collector.gc().unwrap();
    main.thread("t1").unwrap().save(&state(1), &State::new()).unwrap();
    assert_eq!(collector.main().sql("select count(*) from t, agent.checkpoints"), "1");
    collector.check().unwrap();
}

#[test]
fn a_backup_has_the_branches_history_and_checkpoints() {
    let (db, copy) = (memory(|_| {}), File::new());
    let main = db.main();
    fill(&main, "t", 10);
    let (past, summary) = (main.head().unwrap(), main.sql(SUMMARY));
    main.sql(REWRITE);
    main.tag("v1", None).unwrap();
    let fork = main.fork("fork").unwrap();
    fork.sql("insert into t (v) values (1)");
    fork.thread("t1").unwrap().save(&state(1), &State::new()).unwrap();
    db.backup(copy.path()).unwrap();
    let bytes = std::fs::read(copy.path()).unwrap();
    fails(db.backup(copy.path()), AlreadyExists, "never overwrites");
    fails(db.backup(copy.path().with_file_name("no/folder.db")), NotFound, "backup");
    assert!(std::fs::read(copy.path()).unwrap() == bytes);
    assert_eq!(copy.names_in_folder(), ["test.db"]);

    let restored = copy.open();
    assert_eq!(restored.branches().unwrap(), db.branches().unwrap());
    assert_eq!(restored.tags().unwrap(), db.tags().unwrap());
    assert_eq!(restored.main().at(past).unwrap().sql(SUMMARY), summary);
    assert_eq!(
        restored.branch("fork").unwrap().thread("t1").unwrap().load(None).unwrap(),
        Some(state(1))
    );
    assert_eq!(restored.main().sql("insert into t (v) values (1) returning id > 11"), "1");
    restored.check().unwrap();
}

#[test]
fn a_backup_beside_writers_is_consistent() {
    beside_churn(&File::new(), |db| {
        for _ in seeds(3) {
            let copy = File::new();
            db.backup(copy.path()).unwrap();
            let restored = copy.open();
            restored.check().unwrap();
            for branch in restored.branches().unwrap() {
                assert_eq!(
                    restored.branch(&branch.name).unwrap().sql("select sum(amount) from t"),
                    "0"
                );
            }
        }
    });
}
