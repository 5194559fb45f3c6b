//! Merges beside other writers, and on storage that fails.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anabranch::{
    Branch, ErrorKind, MergeOptions, MergeResult, OnConflict, Resolution, Result, Snapshot,
};

use crate::harness::*;
use crate::support::{Sql as _, *};

/// Runs `meanwhile` after the merge is worked out, and before it is committed.
fn merge_around(source: &Branch, target: &Branch, meanwhile: impl FnOnce()) -> Result<MergeResult> {
    let meanwhile = Cell::new(Some(meanwhile));
    let check = |_: &Snapshot| {
        meanwhile.take().into_iter().for_each(|work| work());
        Ok(())
    };
    target.merge_all(std::slice::from_ref(source), &MergeOptions::default(), Some(&check))
}

#[test]
fn a_write_during_a_merge_ends_as_if_it_had_come_first() {
    let base = "create table t (id integer primary key, plain, total, top, theirs); create table c (t references t); create table u (id primary key);
        insert into t values (1, 'a', 100, 100, 100), (2, 'a', 100, 100, 100); RULE t total sum RULE t top max RULE t theirs source";
    let set = |cell: &str| format!("update t set {cell} where id = 1");
    let (delete, insert) =
        ("delete from t where id = 2", "insert into t (id, plain) values (2, 'z')");
    let new = "insert into u values (3)";
    let cases: [[String; 3]; 10] = [
        [set("total = 105"), set("total = 107"), set("total = total + 1")],
        [set("top = 105"), set("top = 110"), set("top = 90")],
        [set("theirs = 5"), set("theirs = 5"), set("theirs = 7")],
        [set("theirs = 5"), set("top = 1"), set("theirs = 7")],
        [set("plain = 'b'"), set("plain = 'b'"), set("plain = 'c'")],
        [set("plain = 'b'"), set("top = 1"), set("plain = 'c'")],
        [set("plain = 'b'"), set("top = 1"), "alter table t rename plain to other".into()],
        [delete, delete, insert].map(Into::into),
        [delete, new, "insert into c values (2)"].map(Into::into),
        [new, "insert or ignore into u values (4)", "delete from u"].map(Into::into),
    ];
    for [in_source, in_target, meanwhile] in cases {
        let outcome = |is_during: bool| {
            let (fork, main) = diverged(base, &in_source, &in_target);
            let write = |now: bool| run(&main, if now { &meanwhile } else { "" });
            write(!is_during);
            let result = merge_around(&fork, &main, || write(is_during));
            assert_sound(&main);
            (
                result.map(|result| result.counts).map_err(|error| error.to_string()),
                main.sql("select * from t left join u"),
            )
        };
        assert_eq!(outcome(true), outcome(false), "{in_source}; {in_target}; {meanwhile}");
    }
}

#[test]
fn a_resolver_is_asked_again_about_what_changed_under_it() {
    let (fork, main) =
        diverged(COUNTERS, "update t set note = 'f' where id = 1", "update t set note = 'm'");
    let (writer, first) = (main.clone(), AtomicBool::new(true));
    let options = resolver(move |conflict| {
        if first.swap(false, SeqCst) {
            run(&writer, "update t set note = 'later', n = 1");
            save(&writer, "a", 1);
        }
        Ok(Resolution::With(conflict.target.clone()))
    });
    try_merge(&fork, &main, &options).unwrap();
    assert_eq!(
        (main.sql("select * from t"), step_of(&main, "a")),
        ("1|1|later 2|1|later".into(), Some(1))
    );
}

#[test]
fn a_checkpoint_during_a_merge_stays_or_conflicts() {
    let (fork, main) = diverged(COUNTERS, "update t set n = 1", "");
    save(&fork, "a", 1);
    merge_around(&fork, &main, || save(&main, "b", 2)).unwrap();
    assert_eq!(["a", "b"].map(|thread| step_of(&main, thread)), [Some(1), Some(2)]);
    save(&fork, "a", 3);
    assert_eq!(kinds(&conflicts(merge_around(&fork, &main, || save(&main, "a", 4)))), "thread");
    assert_eq!(step_of(&main, "a"), Some(4));
}

#[test]
fn two_merges_of_one_fork_count_it_once() {
    for inner in [MergeOptions::default(), only("t")] {
        let (fork, main) = diverged(COUNTERS, "update t set n = n + 5", "update t set n = n + 7");
        merge_around(&fork, &main, || drop(try_merge(&fork, &main, &inner).unwrap())).unwrap();
        assert_eq!(main.sql("select n from t"), "112 112");
    }
    let (fork, main) = diverged(COUNTERS, "", "update t set n = 0");
    for _ in 0..20 {
        run(&fork, "update t set n = n + 1");
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| fork.merge(&MergeOptions::default()).unwrap());
            }
        });
    }
    assert_eq!(main.sql("select n from t"), "20 20");
}

#[test]
fn a_reset_during_a_merge_is_not_undone() {
    let (fork, main) = diverged(COUNTERS, "update t set n = n + 5", "update t set n = n + 7");
    let earlier = main.log(Some(2)).unwrap()[1].id;
    merge_around(&fork, &main, || drop(main.reset(earlier))).unwrap();
    assert_eq!(main.sql("select n from t"), "105 105");
}

#[test]
fn a_merge_gets_through_a_target_that_moves_whenever_it_can() {
    let main = memory(|options| options.timeout = Duration::from_millis(50)).main();
    run(&main, COUNTERS);
    let fork = main.fork("fork").unwrap();
    run(&fork, "update t set n = n + 1000");
    save(&fork, "hot", -1);
    let writes = Cell::new(0);
    thread::scope(|scope| {
        let check = |_: &Snapshot| {
            writes
                .set(writes.get() + i64::from(main.execute("update t set n = n + 1", ()).is_ok()));
            let (done, wait) = mpsc::channel();
            let main = &main;
            // It has to wait once the merge holds the lock, and may then find its thread replaced.
            scope.spawn(move || {
                done.send(main.thread("hot").unwrap().save(&state(1), &state(1))).is_ok()
            });
            let _ = wait.recv_timeout(Duration::from_millis(300));
            Ok(())
        };
        main.merge_all(&[fork], &policy(OnConflict::Source), Some(&check)).unwrap();
    });
    assert!(writes.get() > 0);
    assert_eq!(main.sql("select distinct n from t"), (1100 + writes.get()).to_string());
    assert!(
        main.thread("hot")
            .unwrap()
            .history(None)
            .unwrap()
            .iter()
            .any(|saved| saved.state == state(-1))
    );
}

#[test]
fn writers_and_checkpoints_beside_merges_lose_nothing() {
    let (_, main) = diverged(COUNTERS, "", "");
    let change = "update t set n = n + 1 where id = 1; insert into t (n) values (0)";
    thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|_| run(&main, change)));
        scope.spawn(|| (0..100).for_each(|step| save(&main, "busy", step)));
        for worker in 0..2 {
            let main = &main;
            scope.spawn(move || {
                for step in 0..15 {
                    let work = |fork: &Branch| {
                        save(fork, &format!("worker {worker}"), step);
                        fork.execute_script(change)
                    };
                    main.attempt(&MergeOptions::default(), work).unwrap();
                }
            });
        }
    });
    assert_eq!(main.sql("select count(*), max(n) from t"), "132|230");
    let lengths = ["busy", "worker 0", "worker 1"]
        .map(|id| main.thread(id).unwrap().history(None).unwrap().len());
    assert_eq!(lengths, [100, 15, 15]);
    assert_sound(&main);
}

#[test]
fn a_fault_at_any_call_leaves_the_target_whole() {
    for lose_reply in [false, true] {
        for call in 1.. {
            let storage = storage();
            let db = Probe::on(&storage).open(|_| {});
            let main = db.main();
            run(&main, &format!("create table c (t references t); {COUNTERS}"));
            let fork = main.fork("fork").unwrap();
            run(
                &fork,
                "update t set n = n + 5; insert into c values (1); alter table t rename note to text",
            );
            run(&main, "update t set n = n + 7; create index i on t (note)");
            save(&fork, "a", 1);

            let probe = Probe::on(&storage);
            let cold = probe.open(|_| {}).branch("fork").unwrap();
            let fail_at = probe.calls.load(SeqCst) + call;
            probe.lose_reply.store(lose_reply, SeqCst);
            probe.fail_at.store(fail_at, SeqCst);
            let result = cold.merge(&MergeOptions::default()).map(drop);
            let was_reached = probe.calls.load(SeqCst) >= fail_at;
            probe.fail_at.store(0, SeqCst);

            let seen =
                || (main.sql("select n from t union all select * from c"), step_of(&main, "a"));
            let (before, after) = (("107 107".to_owned(), None), ("112 112 1".to_owned(), Some(1)));
            match result.map_err(|error| (error.kind(), error)) {
                Ok(()) => assert_eq!(seen(), after),
                Err((ErrorKind::Storage, _)) if !lose_reply => {
                    assert_eq!(seen(), before, "call {call}")
                }
                Err((ErrorKind::Storage | ErrorKind::UnknownOutcome, _)) => {
                    assert!([&before, &after].contains(&&seen()))
                }
                Err((_, error)) => panic!("call {call}: {error:?}"),
            }
            cold.merge(&MergeOptions::default()).unwrap();
            assert_eq!(seen(), after);
            assert_sound(&main);
            if !was_reached {
                assert!(call > 10);
                break;
            }
        }
    }
}
