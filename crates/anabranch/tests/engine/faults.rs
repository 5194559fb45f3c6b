//! Storage that fails, or that returns damaged bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anabranch::{Database, ErrorKind, Result, State};
use anabranch_store::backend::Backend;

use crate::support::*;

/// Each step either happens or does not.
const STEPS: &[fn(&Database) -> Result<()>] = &[
    |db| {
        db.main().execute_script(
            "create table t (id integer primary key, v); create index by_v on t (v);
             create virtual table docs using fts5(body); insert into t (v) values ('first')",
        )
    },
    |db| db.main().execute("insert into t (v) values ('second') returning id", ()).map(drop),
    |db| db.main().tag("v1", None).map(drop),
    |db| {
        let mut transaction = db.main().transaction(None)?;
        transaction.execute("insert into docs values ('red fox')", ())?;
        transaction.execute_many(
            "insert into t (v) values (zeroblob(?))",
            (0..9).map(|_| Ok([9000].into())),
        )?;
        transaction.commit()
    },
    |db| {
        let mut step = db.main().thread("t1")?.step(None)?;
        step.execute("update t set v = 'stepped' where v = 'first'", ())?;
        step.commit(&state(1), &State::new()).map(drop)
    },
    |db| db.main().fork("fork").map(drop),
    |db| db.branch("fork")?.thread("t1")?.save(&state(2), &State::new()).map(drop),
    |db| db.branch("fork")?.execute("alter table t add column w default 'added'", ()).map(drop),
    |db| db.main().reset("v1").map(drop),
    |db| keep_history(db, Duration::ZERO),
    |db| db.branch("fork")?.discard(),
    |db| db.restore("fork").map(drop),
    |db| db.branch("fork")?.purge(),
    |db| db.gc().map(drop),
];

/// Everything but the generated ids, which may skip after a fault.
fn contents(db: &Database) -> Result<Vec<String>> {
    let mut found = vec![format!("{} {:?}", db.tags()?.len(), db.retention()?.history)];
    for info in db.branches()? {
        let branch = db.branch(&info.name)?;
        found.push(format!("{} {}", info.name, branch.log(None)?.len()));
        let schema = branch.execute("select sql from sqlite_schema", ())?;
        found.push(show(&schema));
        if !schema.rows.is_empty() {
            for sql in [
                "select length(v), substr(hex(v), 1, 20) from t order by id",
                "select body from docs('fox')",
                "select thread_id, state from agent.checkpoints",
            ] {
                found.push(show(&branch.execute(sql, ())?));
            }
        }
    }
    Ok(found)
}

fn open(backend: Arc<dyn Backend>, cache_bytes: usize) -> Result<Database> {
    Database::on_backend(backend, options(|options| options.cache_bytes = cache_bytes))
}

fn fail_each_call(cache_bytes: usize, lose_reply: bool) {
    let db = memory(|_| {});
    let mut expected = vec![contents(&db).unwrap()];
    expected.extend(STEPS.iter().map(|step| step(&db).and_then(|()| contents(&db)).unwrap()));

    for call in 1.. {
        let storage = storage();
        let probe = Probe::on(&storage);
        probe.fail_at.store(call, SeqCst);
        probe.lose_reply.store(lose_reply, SeqCst);
        let db =
            open(probe.clone(), cache_bytes).or_else(|_| open(probe.clone(), cache_bytes)).unwrap();
        for (index, step) in STEPS.iter().enumerate() {
            let Err(error) = step(&db) else { continue };
            let place = format!("call {call}, step {index}: {error:?}");
            assert!(
                error.kind() == ErrorKind::Storage && error.message().contains("injected"),
                "{place}"
            );
            let found = contents(&db).unwrap();
            assert_eq!(
                contents(&open(storage.clone(), 1 << 20).unwrap()).unwrap(),
                found,
                "{place}"
            );
            if found == expected[index] {
                step(&db).expect(&place);
            } else {
                assert!(lose_reply && found == expected[index + 1], "{place}");
            }
        }
        drop(db);
        let db = open(storage, 1 << 20).unwrap();
        assert_eq!(contents(&db).unwrap(), expected[STEPS.len()], "call {call}");
        db.check().unwrap();
        if probe.calls.load(SeqCst) < call {
            assert!(call > 50, "the workload made only {call} calls");
            return;
        }
    }
}

#[test]
fn any_call_can_fail() {
    fail_each_call(1 << 20, false);
}

#[test]
fn any_reply_can_be_lost() {
    fail_each_call(1 << 20, true);
}

/// With no cache, reads fail too: in the middle of SQLite's statements, commits and rollbacks.
#[test]
fn any_call_can_fail_with_no_cache() {
    fail_each_call(0, false);
}

#[test]
fn a_failed_spill_fails_the_transaction() {
    fail_a_spill(TINY_CACHE_BYTES, 3000);
}

#[test]
fn a_spill_that_fails_on_its_own_thread_fails_the_transaction() {
    fail_a_spill(8 << 20, 12_000);
}

fn fail_a_spill(cache_bytes: usize, rows: u64) {
    let probe = Probe::on(&storage());
    let db = probe.open(|options| options.cache_bytes = cache_bytes);
    let main = db.main();
    fill(&main, "t", rows);
    let mut transaction = main.transaction(None).unwrap();
    transaction.sql("delete from t where id = 1");
    probe.fail_writes.store(true, SeqCst);
    transaction.refuses("update t set v = zeroblob(1001)", ErrorKind::Storage, "injected");
    probe.fail_writes.store(false, SeqCst);
    assert!(transaction.commit().is_err());
    assert_eq!(main.sql("select count(*), max(length(v)) from t"), format!("{rows}|1000"));
    db.check().unwrap();
}

#[test]
fn damage_to_any_object_is_reported_and_never_gives_wrong_rows() {
    let storage = storage();
    let db = open(storage.clone(), 1 << 20).unwrap();
    STEPS[..8].iter().for_each(|step| step(&db).unwrap());
    db.gc().unwrap();
    let expected = contents(&db).unwrap();
    let mut failed_reads = 0;
    for id in storage.list_objects().unwrap() {
        let probe = Probe::on(&storage);
        *probe.damaged.lock().unwrap() = Some(id);
        let db = probe.open(|_| {});
        match contents(&db) {
            Ok(found) => assert_eq!(found, expected, "object {id}"),
            damaged => {
                fails(damaged, ErrorKind::Corrupt, "checksum");
                failed_reads += 1;
            }
        }
        fails(db.check(), ErrorKind::Corrupt, "checksum");
    }
    assert!(failed_reads > 10);
}

#[test]
fn a_missing_object_is_damage() {
    let storage = storage();
    fill(&open(storage.clone(), 0).unwrap().main(), "t", 100);
    let objects = storage.list_objects().unwrap();
    storage.drop_objects(&objects[objects.len() - 10..][..1]).unwrap();
    let db = open(storage, 0).unwrap();
    db.main().refuses("select sum(length(v)) from t", ErrorKind::Corrupt, "missing");
    fails(db.check(), ErrorKind::Corrupt, "missing");
}

#[test]
fn an_erasure_that_is_cut_short_never_looks_like_damage() {
    for call in 1.. {
        let probe = Probe::on(&storage());
        let db = probe.open(|options| options.cache_bytes = 0);
        db.main()
            .execute_script("create table t (id primary key); insert into t values (1), (2)")
            .unwrap();
        let key = [("id".to_owned(), 1.into())].into_iter().collect();
        probe.unresponsive.store(true, SeqCst);
        probe.lose_reply.store(true, SeqCst);
        let fail_at = probe.calls.load(SeqCst) + call;
        probe.fail_at.store(fail_at, SeqCst);
        let _ = db.erase(anabranch::Erasure::Row { table: "t".to_owned(), key, cascade: false });
        probe.fail_at.store(0, SeqCst);
        let was_reached = probe.calls.load(SeqCst) >= fail_at;
        assert_eq!(db.main().sql("select max(id) from t"), "2", "call {call}");
        if !was_reached {
            return assert!(call > 50, "the erasure made only {call} calls");
        }
    }
}
