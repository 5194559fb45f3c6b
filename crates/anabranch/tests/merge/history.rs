//! Finding the base: repeated, crossed and partial merges, and reverts.

use anabranch::ErrorKind::*;
use anabranch::{Branch, MergeOptions, OnConflict, Resolution, Side};

use crate::harness::*;
use crate::support::{Sql as _, *};

const N: &str = "select n from t where id = 1";

fn add(amount: i64) -> String {
    format!("update t set n = n + {amount} where id = 1;")
}

/// Merges each into the other, as they both are now.
fn cross(a: &Branch, b: &Branch, options: &MergeOptions) {
    let before = a.fork("before").unwrap();
    try_merge(b, a, options).unwrap();
    try_merge(&before, b, options).unwrap();
    before.purge().unwrap();
}

#[test]
fn a_later_merge_brings_only_what_is_new() {
    let (fork, main) = diverged(COUNTERS, &add(5), &add(7));
    merge(&fork, &main);
    let head = main.head().unwrap();
    assert_eq!((merge(&fork, &main).commit, main.head().unwrap()), (None, head));
    run(&fork, &add(1));
    merge(&fork, &main);
    assert_eq!(main.sql(N), "113");
    run(&fork, &add(10));
    merge(&main, &fork);
    run(&main, &add(100));
    merge(&fork, &main);
    assert_eq!((fork.sql(N), main.sql(N)), ("123".into(), "223".into()));
}

#[test]
fn crossed_merges_count_each_increment_once() {
    let (fork, main) = diverged(COUNTERS, &add(5), &add(7));
    for expected in ["112", "115", "118", "121"] {
        cross(&fork, &main, &unchecked(MergeOptions::default()));
        assert_eq!([fork.sql(N), main.sql(N)], [expected; 2]);
        run(&fork, &add(1));
        run(&main, &add(2));
    }
}

#[test]
fn crossed_merges_that_decided_differently_conflict_again() {
    let base = "create table t (id integer primary key, v text unique check (length(v) = 1)) strict; insert into t values (1, 'a')";
    let (fork, main) = diverged(
        base,
        "replace into t values (1, 'b'), (2, 'c')",
        "replace into t values (1, 'd'), (2, 'e')",
    );
    cross(&fork, &main, &policy(OnConflict::Target));
    assert_eq!(kinds(&stopped(&fork, &main)), "cell insert");
    assert_eq!(kinds(&stopped(&main, &fork)), "cell insert");
    run(&fork, "replace into t values (1, 'd'), (2, 'e')");
    merge(&fork, &main);
    assert_eq!(main.sql("select * from t order by 1"), "1|d 2|e");
}

#[test]
fn sum_does_not_guess_the_base_of_a_row_that_both_sides_inserted() {
    let (fork, main) =
        diverged(COUNTERS, "insert into t values (3, 5, '')", "insert into t values (3, 7, '')");
    cross(&fork, &main, &resolver(|_| Ok(Resolution::With(Side::Value(12.into())))));
    assert_eq!(kinds(&stopped(&fork, &main)), "insert");
}

#[test]
fn a_fork_whose_parent_is_gone_merges_with_any_relative() {
    let (middle, main) = diverged(COUNTERS, &add(1), &add(10));
    let [one, other] = ["one", "other"].map(|name| middle.fork(name).unwrap());
    middle.discard().unwrap();
    run(&one, &add(100));
    run(&other, &add(1000));
    fails(one.merge(&MergeOptions::default()), InvalidInput, "name the branch");
    merge(&one, &main);
    merge(&other, &one);
    assert_eq!((main.sql(N), one.sql(N)), ("211".into(), "1201".into()));
    merge(&main, &other);
    assert_eq!(other.sql(N), "1211");
}

#[test]
fn a_merge_of_one_table_leaves_the_rest_for_later() {
    for into_main in [true, false] {
        let (fork, main) = diverged(&format!("create table u (v); COMMIT THEN {COUNTERS}"), "", "");
        let (source, target) = if into_main { (&fork, &main) } else { (&main, &fork) };
        run(source, &(add(5) + "insert into u values (1); create table w (v)"));
        run(target, &add(7));
        for (more, expected) in [(0, "112"), (0, "112"), (1, "113")] {
            run(source, &add(more));
            try_merge(source, target, &only("T")).unwrap();
            assert_eq!(
                (target.sql(N), target.sql("select * from u")),
                (expected.into(), "".into())
            );
        }
        target.refuses("select * from w", Sql, "no such table");
        run(source, &add(10));
        merge(source, target);
        assert_eq!(
            (target.sql(N), target.sql("select * from u union all select * from w")),
            ("123".into(), "1".into())
        );
    }
}

#[test]
fn a_merge_of_one_table_is_not_counted_again_on_the_way_back() {
    let (fork, main) = diverged(COUNTERS, &add(5), &add(7));
    try_merge(&fork, &main, &only("t")).unwrap();
    merge(&main, &fork);
    assert_eq!(fork.sql(N), "112");
}

#[test]
fn a_merge_of_one_table_is_remembered_under_any_of_its_names() {
    let (fork, main) = diverged(COUNTERS, &add(5), &(add(7) + "alter table t rename to s"));
    try_merge(&fork, &main, &only("s")).unwrap();
    merge(&fork, &main);
    assert_eq!(main.sql("select n from s"), "112 100");

    let (fork, main) = diverged(COUNTERS, &add(5), &add(7));
    try_merge(&fork, &main, &only("t")).unwrap();
    run(&fork, &(add(1) + "alter table t rename to s"));
    try_merge(&fork, &main, &only("s")).unwrap();
    merge_unchecked(&fork, &main);
    assert_eq!(main.sql("select n from s"), "113 100");
}

#[test]
fn a_table_that_both_sides_took_from_a_third_counts_once() {
    let (fork, main) = diverged(COUNTERS, "", "");
    let third = main.fork("third").unwrap();
    run(&third, &add(5));
    for (branch, amount) in [(&fork, 10), (&main, 100)] {
        run(branch, &add(amount));
        try_merge(&third, branch, &only("t")).unwrap();
    }
    merge_unchecked(&fork, &main);
    assert_eq!(main.sql(N), "215");
}

#[test]
fn a_child_cannot_be_merged_without_its_parent() {
    let base = "create table p (id integer primary key); create table c (p references p)";
    let (fork, main) = diverged(base, "insert into p values (1); insert into c values (1)", "");
    assert_eq!(kinds(&conflicts(try_merge(&fork, &main, &only("c")))), "foreign_key");
    fails(try_merge(&fork, &main, &only("missing")), NotFound, "missing");
}

#[test]
fn a_revert_undoes_one_commit_and_keeps_the_later_ones() {
    let (fork, main) = diverged(
        COUNTERS,
        &add(1),
        &(add(5) + "delete from t where id = 2; alter table t add extra"),
    );
    let (commit, plain) = (main.head().unwrap(), MergeOptions::default());
    run(&main, &add(7));
    main.revert(commit, &plain, None).unwrap();
    assert_eq!(main.sql("select * from t"), "1|107|a 2|100|b");
    fails(main.revert(fork.head().unwrap(), &plain, None), InvalidInput, "not in the history");

    run(&main, "update t set note = 'c' where id = 1");
    let commit = main.head().unwrap();
    run(&main, "update t set note = 'd'");
    assert_eq!(kinds(&conflicts(main.revert(commit, &plain, None))), "cell");
    assert_sound(&main);
}

#[test]
fn a_reverted_merge_stays_merged() {
    let (fork, main) = diverged(COUNTERS, &add(5), &add(7));
    let commit = merge(&fork, &main).commit.unwrap();
    run(&main, &add(1));
    main.revert(commit, &MergeOptions::default(), None).unwrap();
    merge(&fork, &main);
    assert_eq!(main.sql(N), "108");
}

#[test]
fn a_revert_cannot_orphan_a_later_row() {
    let (_, main) = diverged(
        "create table p (id integer primary key); create table c (p references p)",
        "",
        "insert into p values (1)",
    );
    let commit = main.head().unwrap();
    run(&main, "insert into c values (1)");
    assert_eq!(
        kinds(&conflicts(main.revert(commit, &MergeOptions::default(), None))),
        "foreign_key"
    );
}

#[test]
fn a_target_that_has_not_moved_takes_the_sources_pages() {
    let probe = Probe::on(&storage());
    let main = probe.open(|_| {}).main();
    let fork = main.fork("fork").unwrap();
    fill(&fork, "big", 400);
    let written = || probe.objects_written.load(std::sync::atomic::Ordering::SeqCst);
    let (before, heads) = (written(), [main.head().unwrap(), fork.head().unwrap()]);
    assert_eq!(merge(&fork, &main).counts[0].inserted, 400);
    assert!(written() - before < 5);
    assert_eq!(main.log(Some(1)).unwrap()[0].parents, heads);
}

#[test]
fn the_base_of_a_living_fork_outlasts_the_history_window() {
    let (db, clock) = with_clock();
    let main = db.main();
    run(&main, COUNTERS);
    let fork = main.fork("fork").unwrap();
    for (round, options) in
        [MergeOptions::default(), only("t"), only("t"), MergeOptions::default()].iter().enumerate()
    {
        for _ in 0..2 {
            run(&fork, &add(1));
            run(&main, &add(10));
            clock.advance(60 * DAY);
        }
        db.gc().unwrap();
        try_merge(&fork, &main, options).unwrap();
        assert_eq!(main.sql(N), (122 + 22 * round).to_string());
    }
}

#[test]
fn histories_may_cross_any_number_of_times() {
    let (fork, main) = diverged(COUNTERS, &add(5), &add(7));
    (0..110).for_each(|_| cross(&fork, &main, &MergeOptions::default()));
    run(&fork, &add(1));
    run(&main, &add(10));
    merge(&fork, &main);
    assert_eq!(main.sql(N), "123");
}

#[test]
fn collection_keeps_the_base_that_two_forks_took_from_a_third() {
    let (db, clock) = with_clock();
    let main = db.main();
    run(&main, COUNTERS);
    let [one, other, shared] = ["one", "other", "shared"].map(|name| main.fork(name).unwrap());
    run(&shared, &add(1));
    for branch in [&one, &other] {
        run(branch, &add(10));
        merge(&shared, branch);
    }
    shared.purge().unwrap();
    clock.advance(60 * DAY);
    db.gc().unwrap();
    merge(&one, &other);
    assert_eq!(other.sql(N), "121");
}
