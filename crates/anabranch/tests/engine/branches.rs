//! Forks, tags, resets and points in time.

use std::time::Duration;

use anabranch::ErrorKind::*;
use anabranch::{Branch, Clock, ForkOptions, Point, State};

use crate::support::{Sql as _, *};

const COUNTER: &str = "create table t (v); insert into t values (0)";
const READ: &str = "select v from t";

fn set(branch: &Branch, value: u64) -> anabranch::CommitId {
    branch.sql(&format!("update t set v = {value}"));
    branch.head().unwrap()
}

#[test]
fn a_fork_has_the_rows_just_committed_and_then_goes_its_own_way() {
    let mut line = vec![main_with(COUNTER)];
    for depth in 1..50 {
        let fork = line[depth - 1].fork(&format!("depth/{depth}")).unwrap();
        assert_eq!(fork.sql(READ), (depth - 1).to_string());
        assert_eq!(fork.info().unwrap().parent.as_deref(), Some(line[depth - 1].name()));
        set(&fork, depth as u64);
        line.push(fork);
    }
    line.iter().enumerate().for_each(|(depth, fork)| assert_eq!(fork.sql(READ), depth.to_string()));
}

#[test]
fn a_fork_starts_at_any_kind_of_point() {
    let (db, clock) = with_clock();
    let main = db.main();
    main.execute_script(COUNTER).unwrap();
    let first = set(&main, 1);
    clock.advance(DAY);
    main.tag("second", Some(set(&main, 2).into())).unwrap();
    clock.advance(DAY);
    set(&main, 3);
    set(&main.fork("side").unwrap(), 4);
    let yesterday = clock.now().minus(DAY / 2);
    for (point, expected) in [
        (Point::from(first), "1"),
        (first.to_string().as_str().into(), "1"),
        ("second".into(), "2"),
        (yesterday.into(), "2"),
        (yesterday.to_string().as_str().into(), "2"),
        (clock.now().plus(DAY).into(), "3"),
        ("side".into(), "4"),
    ] {
        assert_eq!(main.at(point.clone()).unwrap().sql(READ), expected, "{point}");
        let fork =
            main.fork_with(ForkOptions { at: Some(point), ..ForkOptions::default() }).unwrap();
        assert_eq!(fork.fork_with(ForkOptions::default()).unwrap().sql(READ), expected);
    }
}

#[test]
fn the_log_lists_commits_with_their_actor_and_message() {
    let main = memory(|options| options.actor = "ada".into()).main();
    main.execute_script(COUNTER).unwrap();
    let fork = main.fork("fork").unwrap();
    let mut transaction = fork.transaction(Some("rescore")).unwrap();
    transaction.sql("update t set v = 1");
    transaction.commit().unwrap();
    let log = fork.log(None).unwrap();
    let shown = log.iter().map(|c| (&*c.branch, &*c.info.actor, c.info.message.as_deref()));
    let created = ("main", "ada", Some("create the database"));
    assert!(shown.eq([("fork", "ada", Some("rescore")), ("main", "ada", None), created]));
    assert!(
        log.windows(2).all(|pair| pair[0].parents == [pair[1].id] && pair[0].time > pair[1].time)
    );
    assert_eq!(fork.log(Some(1)).unwrap().len(), 1);
}

#[test]
fn a_time_gives_the_head_as_it_was_across_resets() {
    let (db, clock) = with_clock();
    let main = db.main();
    main.execute_script(COUNTER).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut seen = vec![(clock.now().plus(Duration::from_secs(1)), main.head().unwrap())];
    for value in 1..100 {
        clock.advance(Duration::from_secs(60));
        let earlier = seen[rng.usize(..seen.len())].1;
        let head = if rng.u8(..4) == 0 { main.reset(earlier).unwrap() } else { set(&main, value) };
        seen.push((clock.now(), head));
    }
    db.gc().unwrap();
    for (time, head) in seen {
        assert_eq!(main.at(time).unwrap().commit().id, head);
        assert_eq!(main.at(time).unwrap().sql(READ), main.at(head).unwrap().sql(READ));
    }
}

#[test]
fn a_commit_is_found_at_its_own_time_although_the_clock_steps_back() {
    let (db, clock) = with_clock();
    let main = db.main();
    main.execute_script(COUNTER).unwrap();
    let (first, second) = (set(&main, 1), set(&main, 2));
    clock.set(clock.now().minus(DAY));
    main.reset(first).unwrap();
    let time = main.at(second).unwrap().commit().time;
    assert_eq!(main.at(time).unwrap().sql(READ), "2");
}

#[test]
fn a_commit_after_a_reset_is_found_although_the_clock_steps_back() {
    let (db, clock) = with_clock();
    let main = db.main();
    main.execute_script(COUNTER).unwrap();
    let (first, _) = (set(&main, 1), set(&main, 2));
    clock.advance(DAY);
    main.reset(first).unwrap();
    clock.set(clock.now().minus(DAY));
    let third = set(&main, 3);
    let time = main.at(third).unwrap().commit().time;
    assert_eq!(main.at(time).unwrap().sql(READ), "3");
}

#[test]
fn a_child_outlives_its_discarded_parent() {
    let (db, clock) = with_clock();
    db.main().execute_script(COUNTER).unwrap();
    let parent = db.main().fork("parent").unwrap();
    set(&parent, 1);
    parent.thread("t1").unwrap().save(&state(1), &State::new()).unwrap();
    let child = parent.fork("child").unwrap();
    parent.discard().unwrap();
    db.main().discard().unwrap();
    parent.refuses(READ, NotFound, "parent");
    fails(parent.discard(), NotFound, "parent");

    child.fork("parent").unwrap();
    assert_eq!(child.info().unwrap().parent, None);
    clock.advance(30 * DAY);
    db.gc().unwrap();
    db.check().unwrap();
    assert_eq!(child.sql(READ), "1");
    assert_eq!(child.thread("t1").unwrap().load(None).unwrap(), Some(state(1)));
}

#[test]
fn a_transaction_never_lands_on_a_namesake_of_its_branch() {
    let main = main_with(COUNTER);
    let fork = main.fork("fork").unwrap();
    let mut transaction = fork.transaction(None).unwrap();
    transaction.sql("update t set v = 1");
    fork.discard().unwrap();
    main.fork("fork").unwrap();
    fails(transaction.commit(), Busy, "moved");
    assert_eq!(fork.sql(READ), "0");
}

#[test]
fn a_fork_ends_with_its_ttl() {
    let (db, clock) = with_clock();
    let main = db.main();
    main.execute_script(COUNTER).unwrap();
    let with_ttl =
        |ttl| main.fork_with(ForkOptions { name: Some("brief".into()), at: None, ttl: Some(ttl) });
    fails(with_ttl(Duration::ZERO), InvalidInput, "ttl");
    let brief = with_ttl(DAY).unwrap();
    set(&brief, 1);
    let child = brief.fork("child").unwrap();
    let last = set(&brief, 2);
    let mut transaction = brief.transaction(None).unwrap();
    transaction.sql("update t set v = 3");
    clock.advance(DAY);

    fails(transaction.commit(), NotFound, "expired");
    brief.refuses(READ, NotFound, "expired");
    fails(main.at("brief"), NotFound, "expired");
    let names: Vec<_> = db.branches().unwrap().into_iter().map(|branch| branch.name).collect();
    assert_eq!(names, ["child", "main"]);
    db.gc().unwrap();
    fails(main.at(last), NotFound, "");
    assert_eq!(child.sql(READ), "1");
    with_ttl(DAY).unwrap();
    clock.advance(DAY);
    assert_eq!(with_ttl(Duration::MAX).unwrap().sql(READ), "0");
}

#[test]
fn bad_names_and_unknown_points_say_what_is_wrong() {
    let db = memory(|_| {});
    let main = db.main();
    for name in ["", " ", "-x", ".x", "a b", "a@b", "a\0", "12:30", "0123456789abcdef"] {
        fails(main.fork(name), InvalidInput, "not a valid name");
        fails(main.tag(name, None), InvalidInput, "not a valid name");
    }
    fails(main.fork(&"x".repeat(256)), LimitExceeded, "255");
    main.fork(&"x".repeat(255)).unwrap();
    main.fork("équipe/try_1.2").unwrap();
    let head = main.tag("v1", None).unwrap();
    fails(main.fork("main"), AlreadyExists, "a branch");
    fails(main.fork("v1"), AlreadyExists, "a tag");
    fails(main.tag("main", None), AlreadyExists, "a branch");
    fails(db.branch("v1"), NotFound, "is a tag");
    fails(db.delete_tag("main"), NotFound, "no tag");
    assert_eq!(db.tags().unwrap(), [("v1".to_owned(), head)]);
    db.delete_tag("v1").unwrap();

    let mistyped = format!("{:016x}", head.bits() ^ 1 << 63);
    for (point, words) in [
        ("v1", "not a branch, a tag"),
        ("2026-03-01T09:30:00", "with a zone"),
        ("1999-01-01T00:00:00Z", "before the database"),
        ("00000000ffffffff", "no commit"),
        (&mistyped, "no commit"),
    ] {
        fails(main.at(point), NotFound, words);
        fails(main.reset(point), NotFound, words);
    }
}

#[test]
fn an_open_transaction_holds_up_only_writers_of_its_own_tables() {
    let file = File::new();
    // With no time to wait, any waiting would be an error.
    let open = || file.open_with(|options| options.timeout = Duration::ZERO);
    let (db, other) = (open(), open());
    db.main().execute_script(COUNTER).unwrap();
    let mut transaction = db.main().transaction(None).unwrap();
    transaction.sql("update t set v = 1");
    for (handle, name) in [(&db, "a"), (&other, "b")] {
        let fork = handle.main().fork(name).unwrap();
        assert_eq!(fork.sql("update t set v = v + 5 returning v"), "5");
        handle.main().thread(name).unwrap().save(&state(1), &State::new()).unwrap();
        handle.main().refuses("delete from t", Busy, "main");
        fails(handle.main().reset(name), Busy, "main");
    }
    other.gc().unwrap();
    transaction.commit().unwrap();
    assert_eq!(other.main().sql("select v, count(*) from t, agent.threads"), "1|2");
}

#[test]
fn writers_of_one_branch_lose_no_update() {
    let file = File::new();
    let handles = [file.open(), file.open()];
    handles[0].main().execute_script(COUNTER).unwrap();
    std::thread::scope(|scope| {
        for db in handles.iter().cycle().take(4) {
            scope.spawn(|| (0..50).for_each(|_| drop(db.main().sql("update t set v = v + 1"))));
        }
    });
    assert_eq!(handles[0].main().sql(READ), "200");
}

#[test]
fn finding_a_time_takes_a_logarithmic_number_of_reads() {
    let probe = Probe::on(&storage());
    let main = probe.open(|_| {}).main();
    main.execute_script(COUNTER).unwrap();
    (1..=2000).for_each(|value| _ = set(&main, value));
    let cold = probe.open(|options| options.cache_bytes = 0).main();
    for commit in main.log(None).unwrap().iter().step_by(37) {
        let reads =
            probe.reads_during(|| assert_eq!(cold.at(commit.time).unwrap().commit().id, commit.id));
        assert!(reads <= 5 * 11, "{reads} reads");
    }
}

#[test]
fn a_fork_costs_the_same_for_any_size_of_table() {
    let costs = [10, 10_000].map(|kilobytes| {
        let probe = Probe::on(&storage());
        fill(&probe.open(|_| {}).main(), "t", kilobytes);
        let main = probe.open(|_| {}).main();
        let read = |name| main.fork(name).unwrap().sql("select length(v) from t where id = 5");
        let fork = probe.reads_during(|| main.fork("unread").unwrap());
        (fork, probe.reads_during(|| read("cold")), probe.reads_during(|| read("warm")))
    });
    let [(fork, cold, warm), (large_fork, large_cold, large_warm)] = costs;
    assert_eq!((large_fork, large_warm), (fork, warm));
    // A cold read also descends a deeper B-tree and a deeper page map.
    assert!(large_cold <= cold + 6, "{costs:?}");
}
