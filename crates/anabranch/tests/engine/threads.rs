//! Checkpoints without a framework.

use std::sync::atomic::Ordering::SeqCst;

use anabranch::ErrorKind::*;
use anabranch::{MAX_NESTING, State, Thread};
use serde_json::json;

use crate::support::{Sql as _, *};

const TABLE: &str = "create table pulls (id integer primary key, score)";

fn save(thread: &Thread, step: i64) -> String {
    thread.save(&state(step), &State::new()).unwrap()
}

fn pull(thread: &Thread, score: i64) -> anabranch::Result<String> {
    let mut step = thread.step(Some("pull"))?;
    step.execute("insert into pulls (score) values (?)", [score])?;
    step.commit(&state(score), &State::new())
}

#[test]
fn a_state_comes_back_after_reopening() {
    let file = File::new();
    let value = json!({
        "text": "a\0é", "numbers": [i64::MIN, u64::MAX, 0.1, 1.0], "none": null, "empty": {},
        "long": "x".repeat(100_000), "list": Vec::from_iter((0..500).map(|n| json!({"n": n}))),
    });
    let saved = value.as_object().unwrap();
    let thread = file.open().main().thread("loan/17 é").unwrap();
    assert_eq!(thread.load(None).unwrap(), None);
    thread.save(saved, &state(7)).unwrap();
    drop(thread);

    let thread = file.open().main().thread("loan/17 é").unwrap();
    assert!(thread.load(None).unwrap().as_ref() == Some(saved));
    assert_eq!(thread.history(None).unwrap()[0].metadata, json!({"step": 7}));
    let deep = (0..MAX_NESTING + 10).fold(json!(1), |inner, _| json!([inner]));
    fails(
        thread.save(&State::from_iter([("deep".into(), deep)]), &State::new()),
        LimitExceeded,
        "nest",
    );
}

#[test]
fn history_is_newest_first_and_a_save_continues_from_what_was_loaded() {
    // The clock stands still, so the order cannot come from it.
    let thread = with_clock().0.main().thread("t1").unwrap();
    let ids = [save(&thread, 0), save(&thread, 1), save(&thread, 2)];
    assert_eq!(thread.load(Some(&ids[0])).unwrap(), Some(state(0)));
    save(&thread, 3);
    let history = thread.history(None).unwrap();
    assert!(history.iter().map(|entry| entry.state.clone()).eq([3, 2, 1, 0].map(state)));
    let parents = [Some(&ids[0]), Some(&ids[1]), Some(&ids[0]), None];
    assert!(history.iter().map(|entry| entry.parent.as_ref()).eq(parents));
    assert_eq!(thread.history(Some(2)).unwrap(), history[..2]);
    fails(thread.load(Some("unknown")), NotFound, "no checkpoint");
}

#[test]
fn racing_writers_get_busy_and_lose_no_step() {
    let file = File::new();
    let handles = [file.open(), file.open()];
    let [ours, theirs] = handles.each_ref().map(|db| db.main().thread("t1").unwrap());
    ours.load(None).unwrap();
    save(&theirs, 0);
    fails(ours.save(&state(9), &State::new()), Busy, "load it again");

    let advance = |thread: &Thread| {
        let step = thread.load(None).unwrap().unwrap()["step"].as_i64().unwrap();
        thread
            .save(&state(step + 1), &State::new())
            .inspect_err(|error| assert_eq!(error.kind(), Busy))
    };
    std::thread::scope(|scope| {
        for db in handles.iter().cycle().take(4) {
            let thread = db.main().thread("t1").unwrap();
            scope.spawn(move || (0..20).for_each(|_| while advance(&thread).is_err() {}));
        }
    });
    assert_eq!(ours.load(None).unwrap(), Some(state(80)));
}

#[test]
fn a_step_commits_its_sql_and_checkpoint_together_or_not_at_all() {
    let probe = Probe::on(&storage());
    let main = probe.open(|_| {}).main();
    main.sql(TABLE);
    let thread = main.thread("t1").unwrap();
    let first = pull(&thread, 1).unwrap();
    let head = main.log(Some(1)).unwrap().remove(0);
    assert_eq!(head.info.origin.checkpoint, Some(first));
    assert_eq!(thread.history(None).unwrap()[0].data_commit, Some(head.id));

    let started = || {
        let mut step = thread.step(None).unwrap();
        assert_eq!(step.state(), state(1));
        step.execute("delete from pulls", ()).unwrap();
        step
    };
    drop(started());
    probe.fail_writes.store(true, SeqCst);
    fails(started().commit(&state(2), &State::new()), Storage, "injected");
    probe.fail_writes.store(false, SeqCst);
    let overtaken = started();
    save(&main.thread("t1").unwrap(), 1);
    fails(overtaken.commit(&state(2), &State::new()), Busy, "another writer");
    assert_eq!(
        main.sql("select score, (select count(*) from agent.checkpoints) from pulls"),
        "1|2"
    );

    let beside_another_thread = started();
    save(&main.thread("t2").unwrap(), 1);
    beside_another_thread.commit(&state(2), &State::new()).unwrap();
    thread.step(None).unwrap().commit(&state(3), &State::new()).unwrap();
    assert_eq!(
        main.sql("select count(*), (select count(*) from pulls) from agent.checkpoints"),
        "5|0"
    );
}

#[test]
fn a_fork_at_a_checkpoint_has_the_state_and_data_of_then() {
    let main = main_with(TABLE);
    let thread = main.thread("t1").unwrap();
    let ids = [1, 2, 3].map(|score| pull(&thread, score).unwrap());
    let other = thread.fork(Some("what-if"), Some(&ids[1]), None).unwrap();
    assert_eq!(other.load(None).unwrap(), Some(state(2)));
    pull(&other, 9).unwrap();
    assert_eq!(other.branch().sql("select * from pulls"), "1|1 2|2 4|9");
    assert_eq!(other.history(None).unwrap()[0].parent.as_ref(), Some(&ids[1]));
    assert_eq!(main.sql("select score from pulls"), "1 2 3");
    assert_eq!(thread.fork(None, None, None).unwrap().load(None).unwrap(), Some(state(3)));
    fails(thread.fork(Some("nowhere"), Some("unknown"), None), NotFound, "no checkpoint");
    fails(thread.fork(Some("what-if"), Some(&ids[0]), None), AlreadyExists, "what-if");
}
