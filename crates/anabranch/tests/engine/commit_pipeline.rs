//! Writers of one branch that do not wait for each other's syncs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anabranch::{Database, ErrorKind, Result, State};

use crate::support::*;

const ADD: &str = "update t set n = n + 1 returning n";

/// With no cache, a writer has to find the objects of the commits before it some other way.
fn counter(clock: &Arc<TestClock>) -> (Arc<Probe>, Database) {
    let probe = Probe::on(&storage());
    let db = probe.open(|options| (options.clock, options.cache_bytes) = (clock.clone(), 0));
    keep_history(&db, Duration::ZERO).unwrap();
    db.main().execute_script("create table t (n unique); insert into t values (0)").unwrap();
    (probe, db)
}

/// Each has committed, and waits for the disk. Only the first has reached it.
fn stalled_writers(probe: &Probe, db: &Database, count: u64) -> Vec<JoinHandle<Result<()>>> {
    probe.stall_commits.store(true, SeqCst);
    probe.commits.store(0, SeqCst);
    let start = |number: u64| {
        let mut transaction = db.main().transaction(None).unwrap();
        assert_eq!(transaction.sql(ADD), number.to_string());
        let writer = thread::spawn(|| transaction.commit());
        eventually(|| probe.commits.load(SeqCst) == 1);
        writer
    };
    (1..=count).map(start).collect()
}

#[test]
fn commits_that_queue_up_share_a_swap_and_stay_unseen_until_it() {
    let (probe, db) = counter(&TestClock::new());
    let before = db.main().log(None).unwrap().len();
    let writers = stalled_writers(&probe, &db, 5);
    let last = db.main().transaction(None).unwrap();
    db.gc().unwrap();
    assert_eq!(db.main().sql("select n from t"), "0");
    assert!(writers.iter().all(|writer| !writer.is_finished()));
    probe.stall_commits.store(false, SeqCst);
    writers.into_iter().for_each(|writer| writer.join().unwrap().unwrap());
    drop(last);
    assert_eq!(probe.commits.load(SeqCst), 2);
    assert_eq!(db.main().sql("select n from t"), "5");
    assert_eq!(db.main().log(None).unwrap().len(), before + 5);
    db.check().unwrap();
}

#[test]
fn a_failed_commit_takes_those_built_on_it_along() {
    let (probe, db) = counter(&TestClock::new());
    let writers = stalled_writers(&probe, &db, 3);
    let mut open = db.main().transaction(None).unwrap();
    probe.fail_writes.store(true, SeqCst);
    probe.stall_commits.store(false, SeqCst);
    let kinds = writers.into_iter().map(|writer| writer.join().unwrap().unwrap_err().kind());
    assert_eq!(kinds.collect::<Vec<_>>(), [ErrorKind::Storage, ErrorKind::Busy, ErrorKind::Busy]);
    probe.fail_writes.store(false, SeqCst);
    assert_eq!(open.sql("select n from t"), "3");
    fails(open.commit(), ErrorKind::Busy, "the commit before this one");
    assert_eq!(db.main().sql(ADD), "1");
    db.check().unwrap();
}

#[test]
fn a_refusal_waits_for_the_commit_that_caused_it() {
    let (probe, db) = counter(&TestClock::new());
    let _writers = stalled_writers(&probe, &db, 1);
    let main = db.main();
    let rival = thread::spawn(move || {
        main.refuses("insert into t values (1)", ErrorKind::Constraint, "UNIQUE");
        main.sql("select n from t")
    });
    thread::sleep(Duration::from_millis(100));
    probe.stall_commits.store(false, SeqCst);
    assert_eq!(rival.join().unwrap(), "1");
}

#[test]
fn a_step_commits_behind_those_that_are_queued() {
    let (probe, db) = counter(&TestClock::new());
    let _writers = stalled_writers(&probe, &db, 2);
    let mut step = db.main().thread("t").unwrap().step(None).unwrap();
    step.execute(ADD, ()).unwrap();
    probe.stall_commits.store(false, SeqCst);
    step.commit(&state(1), &State::new()).unwrap();
    assert_eq!(db.main().sql(ADD), "4");
}

#[test]
fn after_a_while_the_lock_is_let_go() {
    let (clock, probe) = (TestClock::new(), Probe::on(&storage()));
    let db = probe.open(|it| (it.clock, it.timeout) = (clock.clone(), Duration::from_millis(300)));
    db.main().execute_script("create table t (n); insert into t values (0)").unwrap();
    let _writers = stalled_writers(&probe, &db, 1);
    clock.advance(Duration::from_secs(1));
    db.main().refuses(ADD, ErrorKind::Busy, "another transaction");
    probe.stall_commits.store(false, SeqCst);
}

#[test]
fn writers_merges_and_collections_on_one_file_lose_nothing() {
    let file = File::new();
    let handles =
        [(); 2].map(|()| file.open_with(|options| options.cache_bytes = TINY_CACHE_BYTES));
    let main = handles[0].main();
    keep_history(&handles[0], Duration::ZERO).unwrap();
    main.execute_script("create table t (n); insert into t values (0); create table log (n)")
        .unwrap();
    thread::scope(|scope| {
        for db in handles.iter().cycle().take(8) {
            scope.spawn(|| {
                for _ in 0..40 {
                    let mut transaction = db.main().transaction(None).unwrap();
                    let n = transaction.sql(ADD);
                    transaction.sql(&format!("insert into log values ({n})"));
                    transaction.commit().unwrap();
                }
            });
        }
        for _ in 0..5 {
            let fork = main.fork("fork").unwrap();
            fork.sql("create table if not exists other (n)");
            fork.sql("insert into other values (random())");
            fork.merge(&Default::default()).unwrap();
            fork.discard().unwrap();
            handles[1].gc().unwrap();
        }
    });
    let totals = "select count(distinct n), max(n), (select count(*) from other) from log";
    assert_eq!(main.sql(totals), "320|320|5");
    handles[0].check().unwrap();
}
