//! What finding a merge base costs, and that collection keeps it.

use std::time::Duration;

use anabranch::{Branch, Database, ForkOptions, MergeOptions, MergeRule, Stale};

use crate::support::*;

fn merge(source: &Branch, target: &Branch) {
    target.merge_all(std::slice::from_ref(source), &MergeOptions::default(), None).unwrap();
}

/// The check of reads could not replay the fork's own merges, whose commits have expired.
fn merge_unchecked(source: &Branch) {
    let mut options = MergeOptions::default();
    options.stale = Some(Stale::Ignore);
    source.merge(&options).unwrap();
}

fn add(branch: &Branch, amount: u32) {
    branch.sql(&format!("update t set n = n + {amount}"));
}

/// A sum comes out right only from the right base.
fn counter(db: &Database) -> Branch {
    let main = db.main();
    main.execute_script("create table t (id integer primary key, n); insert into t values (1, 0)")
        .unwrap();
    main.set_merge_rule("t", "n", Some(MergeRule::Sum)).unwrap();
    main
}

fn without_history() -> (Branch, impl Fn()) {
    let (db, clock) = with_clock();
    keep_history(&db, Duration::ZERO).unwrap();
    (counter(&db), move || {
        clock.advance(DAY);
        db.gc().unwrap();
    })
}

#[test]
fn a_base_behind_thousands_of_commits_takes_few_reads() {
    let storage = storage();
    let main = counter(&Probe::on(&storage).open(|_| {}));
    add(&main.fork("old").unwrap(), 1);
    for _ in 0..400 {
        let fork = main.fork("short").unwrap();
        [&fork, &main, &main, &main].into_iter().for_each(|branch| add(branch, 1));
        merge(&fork, &main);
        fork.discard().unwrap();
    }
    add(&main.fork("unrelated").unwrap(), 1);
    let cold = Probe::on(&storage);
    let old = cold.open(|_| {}).branch("old").unwrap();
    let reads = cold.reads_during(|| old.diff(None).unwrap());
    assert!(reads < 80, "{reads}");
}

#[test]
fn collection_keeps_the_base_of_a_second_merge() {
    let (main, collect) = without_history();
    let fork = main.fork("fork").unwrap();
    for round in 1..=3 {
        let before = main.head().unwrap();
        [(&fork, 1), (&main, 4), (&main, 6)].into_iter().for_each(|(branch, n)| add(branch, n));
        collect();
        assert_eq!(main.at(before).is_ok(), round == 1);
        merge(&fork, &main);
        assert_eq!(main.sql("select n from t"), (11 * round).to_string());
    }
}

#[test]
fn collection_keeps_what_the_fork_of_a_discarded_fork_needs() {
    let (main, collect) = without_history();
    let parent = main.fork("parent").unwrap();
    add(&parent, 1);
    let child = parent.fork("child").unwrap();
    [(&child, 10), (&main, 100), (&parent, 1000)]
        .into_iter()
        .for_each(|(branch, n)| add(branch, n));
    parent.purge().unwrap();
    collect();
    assert_eq!(child.diff(None).unwrap().counts().unwrap()[0].updated, 1);
    merge(&child, &main);
    assert_eq!(main.sql("select n from t"), "111");
}

#[test]
fn collection_keeps_the_bases_of_a_criss_cross() {
    let (main, collect) = without_history();
    let fork = main.fork("fork").unwrap();
    for _ in 0..3 {
        add(&main, 1);
        add(&fork, 10);
        let earlier = main.fork_with(ForkOptions::default()).unwrap();
        merge_unchecked(&fork);
        merge(&earlier, &fork);
        earlier.purge().unwrap();
        add(&main, 100);
        add(&fork, 1000);
        collect();
    }
    merge_unchecked(&fork);
    assert_eq!(main.sql("select n from t"), "3333");
}

#[test]
fn a_table_that_two_branches_took_from_a_third_counts_once() {
    let (main, collect) = without_history();
    let (fork, third) = (main.fork("fork").unwrap(), main.fork("third").unwrap());
    let mut only_t = MergeOptions::default();
    only_t.tables = Some(vec!["t".into()]);
    add(&third, 1);
    for (branch, amount) in [(&main, 10), (&fork, 100)] {
        add(branch, amount);
        branch.merge_all(std::slice::from_ref(&third), &only_t, None).unwrap();
    }
    third.purge().unwrap();
    collect();
    merge_unchecked(&fork);
    assert_eq!(main.sql("select n from t"), "111");
}
