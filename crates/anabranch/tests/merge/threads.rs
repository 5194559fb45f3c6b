//! Agent state, which merges thread by thread.

use anabranch::{Branch, OnConflict};

use crate::harness::*;
use crate::support::Sql as _;

/// A source and a target that share the threads `a`, `b` and `c`, in each direction.
fn pairs() -> impl Iterator<Item = (Branch, Branch)> {
    [true, false].into_iter().map(|into_main| {
        let (_, main) = diverged(COUNTERS, "", "");
        ["a", "b", "c"].iter().for_each(|thread| save(&main, thread, 0));
        let fork = main.fork("other").unwrap();
        if into_main { (fork, main) } else { (main, fork) }
    })
}

fn delete(branch: &Branch, thread: &str) {
    branch.checkpoints().delete_threads(vec![thread.into()]).unwrap();
}

#[test]
fn threads_changed_on_one_side_all_arrive_and_only_once() {
    for (source, target) in pairs() {
        save(&source, "a", 1);
        save(&source, "new", 2);
        delete(&source, "c");
        save(&target, "b", 3);
        save(&target, "own", 4);
        assert_eq!(merge(&source, &target).threads, 3);
        let steps = |branch| ["a", "new", "c", "b", "own"].map(|thread| step_of(branch, thread));
        assert_eq!(steps(&target), [Some(1), Some(2), None, Some(3), Some(4)]);
        assert_eq!(target.thread("a").unwrap().history(None).unwrap().len(), 2);
        save(&target, "a", 5);
        assert_eq!(merge(&source, &target).threads, 0);
        merge(&target, &source);
        assert_eq!(steps(&source), [Some(5), Some(2), None, Some(3), Some(4)]);
    }
}

#[test]
fn a_thread_changed_on_both_sides_conflicts_until_it_is_decided() {
    for (side, kept) in [(OnConflict::Source, [Some(1), None]), (OnConflict::Target, [Some(2); 2])]
    {
        for (source, target) in pairs() {
            save(&source, "a", 1);
            delete(&source, "b");
            save(&source, "c", 1);
            save(&target, "a", 2);
            save(&target, "b", 2);
            assert_eq!(kinds(&stopped(&source, &target)), "thread thread");
            assert_eq!(step_of(&target, "c"), Some(0));
            try_merge(&source, &target, &policy(side.clone())).unwrap();
            merge(&source, &target);
            merge(&target, &source);
            for branch in [&source, &target] {
                assert_eq!(["a", "b"].map(|thread| step_of(branch, thread)), kept);
            }
        }
    }
}

#[test]
fn threads_that_were_left_out_come_with_a_later_merge() {
    for options in [with(|options| options.agent = Some(false)), only("t")] {
        for (source, target) in pairs() {
            save(&source, "a", 1);
            run(&source, "update t set n = n + 1");
            try_merge(&source, &target, &options).unwrap();
            assert_eq!(
                (step_of(&target, "a"), target.sql("select n from t")),
                (Some(0), "101 101".into())
            );
            merge(&source, &target);
            assert_eq!(
                (step_of(&target, "a"), target.sql("select n from t")),
                (Some(1), "101 101".into())
            );
        }
    }
}
