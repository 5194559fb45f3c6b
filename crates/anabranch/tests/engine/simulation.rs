//! Random operations against a model. One of them is tried with its first back-end call failing,
//! then its second, and so on, until it has happened, and some others meet one fault. In some seeds the
//! storage is restored meanwhile. The same operations also run on a file that others tamper with.
//! `ANABRANCH_SEED=N` replays a seed call for call, and with `ANABRANCH_SEEDS` starts from there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anabranch::checkpoints::Part;
use anabranch::items::{ItemKey, NewItem};
use anabranch::{Database, Erasure, ErrorKind, MergeOptions, OnConflict, Result, State, Value};
use anabranch_store::backend::Backend;
use fastrand::Rng;

use crate::restorable::Restorable;
use crate::support::*;

const OPERATIONS: usize = 12;
const KEYS: i64 = 12;

type Table = BTreeMap<i64, String>;

#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    rows: Table,
    /// What its one thread has saved last.
    step: Option<i64>,
    /// The keys in its store.
    items: BTreeSet<String>,
}

/// A branch, and its parent or its fork.
type Direction = (String, String);

/// What a merge in one direction goes by.
#[derive(Clone)]
struct Link {
    base: Table,
    has_news_of_thread: bool,
}

#[derive(Clone, Default)]
struct Model {
    branches: BTreeMap<String, Contents>,
    links: BTreeMap<Direction, Link>,
}

impl Model {
    fn set_step(&mut self, branch: &str, step: Option<i64>) {
        self.branches.get_mut(branch).unwrap().step = step;
        let outward = self.links.iter_mut().filter(|((source, _), _)| source == branch);
        outward.for_each(|(_, link)| link.has_news_of_thread = true);
    }

    fn set_row(&mut self, branch: &str, key: i64, value: Option<&String>) {
        let rows = &mut self.branches.get_mut(branch).unwrap().rows;
        match value {
            Some(value) => rows.insert(key, value.clone()),
            None => rows.remove(&key),
        };
    }

    /// The target has all of the source, and may have news for it.
    fn link(&mut self, source: &str, target: &str, target_has_news: bool) {
        for (from, to, has_news_of_thread) in
            [(source, target, false), (target, source, target_has_news)]
        {
            let base = self.branches[source].rows.clone();
            self.links.insert((from.into(), to.into()), Link { base, has_news_of_thread });
        }
    }

    fn merge(&mut self, source: &str, target: &str) {
        let link = |from: &str, to: &str| self.links[&(from.into(), to.into())].clone();
        let (forth, back, own) =
            (link(source, target), link(target, source), self.branches[source].clone());
        for key in (0..KEYS).filter(|key| own.rows.get(key) != forth.base.get(key)) {
            self.set_row(target, key, own.rows.get(&key));
        }
        if forth.has_news_of_thread {
            self.set_step(target, own.step);
        }
        self.branches.get_mut(target).unwrap().items.extend(own.items);
        // A decided conflict is news to the source too.
        self.link(source, target, back.has_news_of_thread);
    }
}

#[derive(Debug)]
enum Operation {
    /// A value of `None` deletes. With a step, a checkpoint is part of the same transaction.
    Write {
        branch: String,
        rows: Vec<(i64, Option<String>)>,
        step: Option<i64>,
    },
    Save {
        branch: String,
        step: i64,
    },
    /// It comes third in a row, so that it is deferred.
    Put {
        branch: String,
        key: String,
    },
    Fork {
        parent: String,
        name: String,
    },
    Merge(Direction),
    Discard(String),
    EraseRow(i64),
    EraseThread,
    Collect,
}

use Operation::*;

impl Operation {
    fn random(rng: &mut Rng, model: &Model, number: i64) -> Self {
        let branch = rng.choice(model.branches.keys()).unwrap().clone();
        let (kind, key) = (rng.u8(..20), rng.choice(model.branches["main"].rows.keys()));
        let direction = rng.choice(model.links.keys()).cloned();
        // Long values overflow their page, and spill from a tiny cache.
        let mut row = || {
            let value = format!("{number};").repeat([1, 1, 200, 5000][rng.usize(..4)]);
            (rng.i64(0..KEYS), (rng.u8(..4) > 0).then_some(value))
        };
        match (kind, key) {
            (0..=2, _) => Fork { parent: branch, name: format!("fork{number}") },
            (3..=6, _) if let Some(direction) = direction => Merge(direction),
            (7, _) if branch != "main" => Discard(branch),
            (8, _) if number % 3 == 0 => EraseThread,
            (8, Some(key)) => EraseRow(*key),
            (9 | 10, _) => Collect,
            (11 | 12, _) => Save { branch, step: number },
            (13 | 14, _) => Put { branch, key: number.to_string() },
            _ => Write {
                branch,
                rows: vec![row(), row(), row()],
                step: (kind > 16).then_some(number),
            },
        }
    }

    fn run(&self, db: &Database) -> Result<()> {
        let statement = |(key, value): &(i64, Option<String>)| match value {
            Some(value) => format!("replace into t values ({key}, '{value}')"),
            None => format!("delete from t where id = {key}"),
        };
        match self {
            Write { branch, rows, step: None } => db
                .branch(branch)?
                .execute_script(&rows.iter().map(statement).collect::<Vec<_>>().join(";")),
            Write { branch, rows, step: Some(number) } => {
                let mut step = db.branch(branch)?.thread("t")?.step(None)?;
                rows.iter().try_for_each(|row| step.execute(&statement(row), ()).map(drop))?;
                step.commit(&state(*number), &State::new()).map(drop)
            }
            Save { branch, step } => {
                db.branch(branch)?.thread("t")?.save(&state(*step), &State::new()).map(drop)
            }
            Put { branch, key } => ["", "", key.as_str()].into_iter().try_for_each(|key| {
                let key = ItemKey { namespace: vec!["n".into()], key: key.into() };
                let value = Some(Part::new("json", b"{}".to_vec())?);
                let item = NewItem { key, value, ttl: None, vectors: Vec::new(), times: None };
                db.branch(branch)?.items().write(vec![item], Vec::new())
            }),
            Fork { parent, name } => db.branch(parent)?.fork(name).map(drop),
            Merge((source, target)) => {
                let mut options = MergeOptions::default();
                options.on_conflict = OnConflict::Source;
                db.branch(target)?.merge_all(&[db.branch(source)?], &options, None).map(drop)
            }
            Discard(name) => db.branch(name)?.discard(),
            EraseThread => db.erase(Erasure::Thread("t".to_owned())).map(drop),
            EraseRow(key) => {
                let key = [("id".to_owned(), (*key).into())].into_iter().collect();
                db.erase(Erasure::Row { table: "t".to_owned(), key, cascade: false }).map(drop)
            }
            Collect => db.gc().map(drop),
        }
    }

    fn applied_to(&self, mut model: Model) -> Model {
        match self {
            Write { branch, rows, step } => {
                rows.iter().for_each(|(key, value)| model.set_row(branch, *key, value.as_ref()));
                step.iter().for_each(|step| model.set_step(branch, Some(*step)));
            }
            Save { branch, step } => model.set_step(branch, Some(*step)),
            Put { branch, key } => {
                model.branches.get_mut(branch).unwrap().items.insert(key.clone());
            }
            Fork { parent, name } => {
                model.branches.insert(name.clone(), model.branches[parent].clone());
                model.link(parent, name, false);
            }
            Merge((source, target)) => model.merge(source, target),
            Discard(name) => {
                model.branches.remove(name);
                model.links.retain(|(source, target), _| source != name && target != name);
            }
            EraseRow(key) => {
                model.branches.values_mut().for_each(|it| drop(it.rows.remove(key)));
                model.links.values_mut().for_each(|it| drop(it.base.remove(key)));
            }
            EraseThread => model.branches.values_mut().for_each(|it| it.step = None),
            Collect => {}
        }
        model
    }
}

fn found_in(db: &Database) -> BTreeMap<String, Contents> {
    let contents = |name: &str| {
        let branch = db.branch(name).unwrap();
        let rows = branch.execute("select id, v from t", ()).unwrap().rows.into_iter();
        let rows = rows.map(|row| match &row[..] {
            [Value::Integer(key), Value::Text(value)] => (*key, value.clone()),
            other => panic!("{other:?}"),
        });
        let saved = branch.thread("t").unwrap().load(None).unwrap();
        let keys = branch.sql("select ifnull(group_concat(key), '') from agent.store");
        let items = keys.split(',').filter(|key| !key.is_empty()).map(str::to_owned).collect();
        Contents { rows: rows.collect(), step: saved.and_then(|it| it["step"].as_i64()), items }
    };
    db.branches().unwrap().into_iter().map(|it| (it.name.clone(), contents(&it.name))).collect()
}

/// Gives the number of faults, and a hash of every call.
fn simulate(seed: u64) -> (u64, u64) {
    anabranch_store::seed_this_thread(seed);
    let (mut rng, clock, storage) = (Rng::with_seed(seed), TestClock::new(), Restorable::new());
    let mut operations = rng.fork();
    let new_probe = || {
        let probe = Probe::on(&storage.node());
        probe.is_timeless.store(true, SeqCst);
        probe
    };
    let (mut probe, cache_bytes) = (new_probe(), [0, TINY_CACHE_BYTES, 8 << 20][rng.usize(..3)]);
    let (copied_at, mut copy) = (rng.usize(..OPERATIONS), None);
    let restored_at = copied_at + rng.usize(1..OPERATIONS);
    let swept = rng.usize(OPERATIONS / 3..OPERATIONS);
    let open = |backend: Arc<dyn Backend>| {
        let options = options(|it| (it.clock, it.cache_bytes) = (clock.clone(), cache_bytes));
        Database::on_backend(backend, options).unwrap()
    };
    let (mut db, mut model, mut faults) = (open(probe.clone()), Model::default(), 0);
    db.main().sql("create table t (id integer primary key, v text)");
    model.branches.insert("main".to_owned(), Contents::default());
    for number in 0..OPERATIONS {
        clock.advance(DAY * operations.u32(..4));
        if number == copied_at {
            copy = Some((storage.copy(), model.clone()));
        }
        if let Some((copy, earlier)) = copy.take_if(|_| number == restored_at) {
            let undone = db.main().head().unwrap();
            storage.restore(copy);
            model = earlier;
            // A new node gives the undone ids to other data, which the one that stayed up then meets.
            let other = new_probe();
            for (node, step) in [(&open(other.clone()), 100), (&db, 200)] {
                let rows = (0..3).map(|_| (operations.i64(0..KEYS), Some(step.to_string())));
                let write = Write { branch: "main".into(), rows: rows.collect(), step: Some(step) };
                write.run(node).unwrap();
                model = write.applied_to(model);
                assert!(found_in(node) == model.branches, "seed {seed}, after the restore");
            }
            let found = db.main().at(undone).map(|it| it.commit().id);
            assert!(
                found
                    .as_ref()
                    .map_or_else(|it| it.kind() == ErrorKind::NotFound, |it| *it == undone)
            );
            drop(db);
            other.trace.store(probe.trace.load(SeqCst), SeqCst);
            (db, probe) = (open(other.clone()), other);
        }
        let operation = Operation::random(&mut operations, &model, number as i64);
        let after = operation.applied_to(model.clone());
        let erases = matches!(operation, EraseRow(_) | EraseThread);
        // These make hundreds of calls, so each seed takes a share of them.
        let stride = if erases || matches!(operation, Collect) { 16 } else { 1 };
        let (first, step) = match number == swept {
            true => (rng.u64(1..=stride), stride as usize),
            false => (rng.u64(1..=64 * stride), 1 << 32),
        };
        for call in (first..).step_by(step) {
            let loses_reply = rng.u8(..4) == 0;
            probe.lose_reply.store(loses_reply, SeqCst);
            probe.fail_at.store(probe.calls.load(SeqCst) + call, SeqCst);
            let outcome = operation.run(&db);
            probe.fail_at.store(0, SeqCst);
            let Err(error) = outcome else { break };
            let place =
                format!("seed {seed}, {:.60}, call {call}: {error:?}", format!("{operation:?}"));
            assert!(
                error.kind() == ErrorKind::Storage && error.message().contains("injected"),
                "{place}"
            );
            faults += 1;
            if rng.u8(..16) == 0 {
                drop(db);
                db = open(probe.clone());
            }
            let found = Model { branches: found_in(&db), ..Model::default() };
            if erases {
                // It goes on where it stopped, so only what it spares is certain meanwhile.
                assert!(operation.applied_to(found).branches == after.branches, "{place}");
            } else if found.branches != model.branches {
                assert!(loses_reply, "{place}");
                break;
            }
        }
        model = after;
        assert!(found_in(&db) == model.branches, "seed {seed}, operation {number}");
    }
    db.gc().unwrap();
    drop(db);
    let db = open(storage.node());
    assert!(found_in(&db) == model.branches, "seed {seed}");
    db.check().unwrap();
    (faults, probe.trace.load(SeqCst))
}

#[test]
fn every_operation_happens_whole_or_not_at_all() {
    let only = std::env::var("ANABRANCH_SEED").ok().map(|it| it.parse::<u64>().expect("a number"));
    let seeds = only.map_or_else(|| seeds(100), |first| first..first + seeds(1).end);
    let shown = seeds.clone().inspect(|seed| println!("seed {seed}"));
    let faults: u64 = shown.map(|seed| simulate(seed).0).sum();
    println!("{faults} faults");
    assert!(only.is_some() || faults > 5 * seeds.end);
}

#[test]
fn a_seed_replays_call_for_call() {
    for seed in seeds(20) {
        assert_eq!(simulate(seed), simulate(seed), "seed {seed}");
    }
    assert_ne!(simulate(0).1, simulate(1).1);
}

#[test]
fn nothing_that_happens_to_the_files_loses_a_commit_or_undoes_a_restore() {
    for seed in seeds(12) {
        let (mut rng, file, mut model) = (Rng::with_seed(seed), File::new(), Model::default());
        let (path, backup) = (file.path(), file.path().with_file_name("backup.db"));
        let (mut db, mut backed_up) = (file.open(), None);
        db.main().sql("create table t (id integer primary key, v text)");
        model.branches.insert("main".to_owned(), Contents::default());
        for number in 0..2 * OPERATIONS as i64 {
            let event = rng.u8(..12);
            match (event, backed_up.take_if(|_| event < 3)) {
                (0..3, None) => {
                    db.backup(&backup).unwrap();
                    backed_up = Some(model.clone());
                }
                (_, Some(earlier)) => {
                    match event {
                        0 => fs::rename(&backup, &path).unwrap(),
                        1 => fs::copy(&backup, &path).map(drop).unwrap(),
                        _ => {
                            fs::remove_file(&path).and(fs::copy(&backup, &path)).map(drop).unwrap()
                        }
                    }
                    let _ = fs::remove_file(&backup);
                    let reopened = rng.bool().then(|| file.open());
                    fails(
                        Operation::random(&mut rng, &model, number).run(&db),
                        ErrorKind::Storage,
                        "since it was opened",
                    );
                    (db, model) = (reopened.unwrap_or_else(|| file.open()), earlier);
                }
                (3, _) => drop(fs::remove_file(path.with_file_name("test.db-wal"))),
                (4, _) => drop(fs::remove_file(path.with_file_name("test.db-shm"))),
                (6, _) => drop(fs::remove_file(path.with_file_name("test.db-commits"))),
                // Enough writes to start the commit log.
                (7..10, _) => db
                    .main()
                    .execute_script(&"create table x (v); drop table x;".repeat(5))
                    .unwrap(),
                (5, _) => {
                    let other = rusqlite::Connection::open(&path).unwrap();
                    other.execute_batch("select count(*) from sqlite_schema").unwrap();
                }
                _ => {}
            }
            let operation = Operation::random(&mut rng, &model, number);
            operation.run(&db).unwrap_or_else(|it| panic!("seed {seed}, {number}, {event}: {it}"));
            model = operation.applied_to(model);
            assert!(found_in(&db) == model.branches, "seed {seed}, operation {number}");
        }
        // After a write, which notices a deleted log, the files are what a crash would leave.
        db.main().sql("create table last (v)");
        let crashed = File::new();
        file.copy_as_crashed(&crashed);
        let db = crashed.open();
        assert!(found_in(&db) == model.branches, "seed {seed}");
        db.check().unwrap();
    }
}
