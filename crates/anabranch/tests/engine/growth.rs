//! Work that must follow its size, and storage that must level off. A handle without a cache reads
//! an object for each step of a walk, so its reads count the work.

use std::sync::Arc;
use std::time::Duration;

use anabranch::ErrorKind::*;
use anabranch::checkpoints::{CheckpointKey, NewCheckpoint, Part};
use anabranch::{Branch, Database, MergeOptions, Retention, State, Timestamp};

use crate::support::{Sql as _, *};

const HOUR: Duration = Duration::from_secs(3600);

fn uncached(probe: &Arc<Probe>) -> Database {
    probe.open(|options| options.cache_bytes = 0)
}

/// Forks of a new table, each with a row and a thread of its own.
fn forks_of(main: &Branch, count: u64) -> Vec<String> {
    main.sql("create table t (id integer primary key, n)");
    main.sql(&format!("insert into t select n, 0 from {}", series(300)));
    let fork = |n| {
        let fork = main.fork(&format!("fork-{n}")).unwrap();
        fork.sql(&format!("update t set n = 1 where id = {n}"));
        fork.thread(&format!("thread-{n}")).unwrap().save(&state(1), &State::new()).unwrap();
        fork.name().to_owned()
    };
    (1..=count).map(fork).collect()
}

/// At ten times the size.
#[track_caller]
fn assert_growth<const N: usize>([small, large]: [[u64; N]; 2]) {
    let is_within = small.iter().zip(&large).all(|(small, large)| *large <= small * 13);
    assert!(is_within, "{small:?} reads have become {large:?}");
}

#[test]
fn merging_many_forks_and_all_that_follows_grows_with_their_number() {
    let reads = [20, 200].map(|count| {
        let probe = Probe::on(&storage());
        let names = forks_of(&probe.open(|_| {}).main(), count);
        let db = uncached(&probe);
        let main = db.main();
        let forks: Vec<_> = names.iter().map(|name| db.branch(name).unwrap()).collect();
        let merge = |forks| main.merge_all(forks, &MergeOptions::default(), None).unwrap();
        let (first, second) = forks.split_at(forks.len() / 2);
        let published = "select count(*) from agent.threads where not unpublished";
        [
            probe.reads_during(|| merge(first)),
            probe.reads_during(|| merge(second)),
            probe.reads_during(|| assert_eq!(main.sql(published), count.to_string())),
            probe.reads_during(|| db.gc().unwrap()),
            probe.reads_during(|| db.check().unwrap()),
        ]
    });
    assert_growth(reads);
}

#[test]
fn merging_old_forks_one_by_one_and_collecting_grows_with_their_number() {
    let reads = [20, 200].map(|count| {
        let (probe, options) = (Probe::on(&storage()), MergeOptions::default());
        let names = forks_of(&probe.open(|_| {}).main(), count);
        let db = uncached(&probe);
        let merge = |name: &String| drop(db.branch(name).unwrap().merge(&options).unwrap());
        [
            probe.reads_during(|| names.iter().for_each(merge)),
            probe.reads_during(|| db.gc().unwrap()),
        ]
    });
    assert_growth(reads);
}

fn start_run(branch: &Branch, thread: &str) {
    let key = CheckpointKey { thread: thread.into(), namespace: String::new(), id: "1".into() };
    let mut new = NewCheckpoint::new(key, Timestamp::default(), Part::new("null", vec![]).unwrap());
    new.has_next = true;
    branch.checkpoints().put(new).unwrap();
}

#[test]
fn a_page_of_threads_or_of_the_audit_trail_costs_what_it_returns() {
    let reads = [600, 6000].map(|count| {
        let probe = Probe::on(&storage());
        let db = probe.open(|_| {});
        for n in 0..count {
            let thread = db.main().thread(&format!("{n:04}")).unwrap();
            thread.save(&state(1), &State::new()).unwrap();
        }
        ["a", "b"].iter().for_each(|thread| start_run(&db.main(), thread));
        db.gc().unwrap();
        drop(db);
        let pages = [
            ("agent.threads where status = 'running'", 2),
            ("agent.threads where status = 'failed'", 0),
            ("agent.threads where status = 'done' order by thread_id limit 5", 5),
            ("agent.threads where thread_id > '0300' order by thread_id limit 5", 5),
            ("system.audit order by seq desc limit 5", 5),
            ("system.audit where seq < 300 order by seq desc limit 5", 5),
            (&format!("system.audit where seq > {} order by seq limit 5", count - 200), 5),
            ("system.audit where seq = 300", 1),
        ];
        pages.map(|(page, rows)| {
            let (main, query) = (uncached(&probe).main(), format!("select * from {page}"));
            probe.reads_during(|| assert_eq!(main.execute(&query, ()).unwrap().rows.len(), rows))
        })
    });
    let [small, large] = reads;
    let is_level = small.iter().zip(&large).all(|(small, large)| *large <= small * 2);
    assert!(is_level, "{reads:?}");
}

/// It keeps everything for an hour.
fn short_lived(probe: &Arc<Probe>) -> (Database, Arc<TestClock>) {
    let clock = TestClock::new();
    let db = probe.open(|options| options.clock = clock.clone());
    let mut all = Retention::default();
    [all.history, all.threads, all.audit, all.discarded] = [Some(HOUR); 4];
    db.set_retention(all).unwrap();
    db.main().sql("create table t (id integer primary key, n)");
    db.main().sql("insert into t values (1, 0), (2, 0), (3, 0)");
    (db, clock)
}

fn add(branch: &Branch, id: u64) {
    branch.sql(&format!("update t set n = n + 1 where id = {id}"));
}

fn merge(fork: &Branch) {
    fork.merge(&MergeOptions::default()).unwrap();
}

#[test]
fn steady_work_levels_off() {
    let storage = storage();
    let (db, clock) = short_lived(&Probe::on(&storage));
    let main = db.main();
    // Two forks overlap at all times, so no one commit divides the history.
    let mut forks = vec![main.fork("first").unwrap()];
    let sizes = [0, 1, 2].map(|part| {
        for round in part * 100..(part + 1) * 100 {
            clock.advance(HOUR / 4);
            add(&forks[0], 1 + round % 2);
            forks.push(main.fork(&format!("fork-{round}")).unwrap());
            let older = forks.remove(0);
            merge(&older);
            older.discard().unwrap();
            let thread = main.thread(&format!("{round:0200}")).unwrap();
            thread.save(&state(1), &State::new()).unwrap();
            db.gc().unwrap();
        }
        (storage.list_objects().unwrap().len(), main.log(None).unwrap().len())
    });
    assert_eq!(main.sql("select n from t"), "150 150 0");
    assert!(sizes[2].0 <= sizes[1].0 + 20 && sizes[2].1 == sizes[1].1, "{sizes:?}");
    db.check().unwrap();
}

#[test]
fn the_log_reaches_back_to_what_is_kept() {
    let storage = storage();
    let (db, clock) = short_lived(&Probe::on(&storage));
    let (main, first) = (db.main(), db.main().log(Some(1)).unwrap().remove(0));
    let pass = |count| {
        for _ in 0..count {
            clock.advance(HOUR);
            add(&main, 1);
        }
        db.gc().unwrap();
        db.check().unwrap();
        main.log(None).unwrap().len()
    };
    assert_eq!(pass(20), 3);
    fails(main.at(first.id), NotFound, "expired");
    fails(main.at(first.time.plus(HOUR * 2)), NotFound, "expired");
    assert_eq!(main.at(first.time.plus(HOUR * 39 / 2)).unwrap().sql("select max(n) from t"), "19");
    assert_eq!(main.sql("select count(*) from system.commits"), "3");

    let fork = main.fork("old").unwrap();
    add(&fork, 2);
    assert_eq!(pass(20), 22);
    merge(&fork);
    fork.purge().unwrap();
    assert_eq!(main.sql("select n from t"), "40 1 0");
    pass(2);
    main.reset(main.log(Some(2)).unwrap()[1].id).unwrap();
    assert_eq!(pass(20), 3);
    assert_eq!(main.sql("select count(*) from system.commits"), "3");

    db.hold("all", Default::default()).unwrap();
    assert_eq!(pass(5), 8);

    // A commit that no collection has freed is missed.
    let lost = main.log(None).unwrap()[3].id.bits() << 24 >> 8;
    let objects = storage.list_objects().unwrap();
    storage.drop_objects(&[*objects.iter().find(|id| id.bits() == lost).unwrap()]).unwrap();
    fails(db.check(), Corrupt, "missing");
}

#[test]
fn a_tombstone_stays_until_no_merge_and_no_run_needs_it() {
    let (db, clock) = short_lived(&Probe::on(&storage()));
    let main = db.main();
    let pass = |time| {
        clock.advance(time);
        db.gc().unwrap();
    };
    // A checkpoint from before the deletion is refused for as long as the tombstone is there.
    let has_tombstone = |thread: &str| {
        let key = CheckpointKey { thread: thread.into(), namespace: String::new(), id: "1".into() };
        let fork = main.fork("probe").unwrap();
        let is_refused = fork.checkpoints().put_writes(key, Vec::new()).is_err();
        fork.purge().map(|()| is_refused).unwrap()
    };
    start_run(&main, "shared");
    let (reader, writer) = (main.fork("reader").unwrap(), main.fork("writer").unwrap());
    start_run(&main, "own");
    main.checkpoints().delete_threads(vec!["shared".into(), "own".into()]).unwrap();
    pass(HOUR / 2);
    assert_eq!(["shared", "own"].map(has_tombstone), [true, true]);
    pass(DAY);
    assert_eq!(["shared", "own"].map(has_tombstone), [true, false]);

    reader.merge_all(std::slice::from_ref(&main), &MergeOptions::default(), None).unwrap();
    assert_eq!(reader.sql("select count(*) from agent.threads"), "0");
    writer.thread("shared").unwrap().save(&state(1), &State::new()).unwrap();
    writer.discard().unwrap();
    pass(HOUR / 2);
    let writer = db.restore("writer").unwrap();
    fails(writer.merge(&MergeOptions::default()), MergeConflict, "");
    writer.purge().unwrap();
    pass(HOUR / 2);
    assert!(!has_tombstone("shared"));
    merge(&reader);
    assert_eq!(main.sql("select count(*) from agent.threads"), "0");
}
