//! Policies, batches, attempts, conflict files and bad input.

use anabranch::ErrorKind::*;
use anabranch::{
    Branch, ConflictFile, Error, MergeOptions, MergeRule, OnConflict, Resolution, Result, Side,
    Snapshot,
};
use serde_json::json;

use crate::harness::*;
use crate::support::{Sql as _, *};

const T: &str = "create table t (id integer primary key, a check (a < 50), b); insert into t values (1, 1, 1), (2, 2, 2), (3, 3, 3)";
const ALL: &str = "select * from t";

/// A conflict in a cell, a delete on each side, and an insert.
fn at_odds() -> (Branch, Branch) {
    diverged(
        T,
        "update t set a = 10, b = 10; delete from t where id = 2; insert into t values (4, 10, 4)",
        "update t set a = 20; delete from t where id = 3; insert into t values (4, 20, 4)",
    )
}

#[test]
fn a_side_wins_only_where_they_conflict() {
    for (side, rows) in [("source", "1|10|10 3|10|10 4|10|4"), ("target", "1|20|10 2|20|2 4|20|4")]
    {
        let (fork, main) = at_odds();
        let result = try_merge(&fork, &main, &policy(side.parse().unwrap())).unwrap();
        assert_eq!(kinds(&result.resolved), "cell delete delete insert");
        assert_eq!(main.sql(ALL), rows);
    }
}

#[test]
fn a_function_computes_cells_and_rows() {
    let (fork, main) = at_odds();
    let options = resolver(|conflict| {
        Ok(Resolution::With(match (&conflict.column, &conflict.source) {
            (Some(_), _) => Side::Value(30.into()),
            (None, Side::Absent) => Side::Absent,
            (None, _) => Side::Row([("B".to_owned(), 7.into())].into_iter().collect()),
        }))
    });
    try_merge(&fork, &main, &options).unwrap();
    assert_eq!(main.sql(ALL), "1|30|10 3|10|7 4|30|4");
}

#[test]
fn a_resolver_that_fails_or_answers_amiss_changes_nothing() {
    let (fork, main) = at_odds();
    fails(
        try_merge(&fork, &main, &resolver(|_| Err(Error::invalid("no idea")))),
        InvalidInput,
        "no idea",
    );
    fails(
        try_merge(&fork, &main, &resolver(|_| Ok(Resolution::With(Side::Value(1.into()))))),
        InvalidInput,
        "a whole row",
    );
}

#[test]
fn no_policy_commits_a_broken_constraint() {
    let (fork, main) = diverged(T, "update t set a = 10 where id = 1", "update t set a = 20");
    let too_large = resolver(|_| Ok(Resolution::With(Side::Value(99.into()))));
    assert_eq!(kinds(&conflicts(try_merge(&fork, &main, &too_large))), "constraint");

    let base = "create table p (id integer primary key, u unique); create table c (p references p); insert into p values (1, 'a'), (2, 'b')";
    let (fork, main) = diverged(
        base,
        "delete from p where id = 1; update p set u = 'c'",
        "update p set u = iif(id = 1, 'd', 'e'); insert into c values (1); insert into p values (3, 'c')",
    );
    assert_eq!(
        kinds(&conflicts(try_merge(&fork, &main, &policy(OnConflict::Source)))),
        "unique foreign_key"
    );
}

#[test]
fn a_dry_run_reports_and_changes_nothing() {
    let (fork, main) = at_odds();
    let result = try_merge(&fork, &main, &with(|options| options.dry_run = true)).unwrap();
    assert_eq!((result.commit, result.conflicts), (None, stopped(&fork, &main)));
    let mut options = policy(OnConflict::Source);
    options.dry_run = true;
    let planned = try_merge(&fork, &main, &options).unwrap().counts;
    assert_eq!((planned[0].inserted, planned[0].updated, planned[0].deleted), (1, 2, 1));
    options.dry_run = false;
    assert_eq!(try_merge(&fork, &main, &options).unwrap().counts, planned);
}

#[test]
fn a_check_sees_the_merged_rows_and_can_refuse_them() {
    let (fork, main) = diverged(COUNTERS, "update t set n = n + 5", "update t set n = n + 7");
    let check = |merged: &Snapshot| Err(Error::invalid(merged.sql("select n from t")));
    fails(main.merge_all(&[fork], &MergeOptions::default(), Some(&check)), InvalidInput, "112 112");
    assert_eq!(main.sql("select n from t"), "107 107");
}

#[test]
fn a_batch_is_one_commit_and_each_conflict_names_its_fork() {
    let (_, main) = diverged(COUNTERS, "", "update t set note = 'main' where id = 2");
    let forks: Vec<_> = (0..20).map(|number| main.fork(&format!("f{number}")).unwrap()).collect();
    for fork in &forks {
        run(fork, "update t set n = n + 1 where id in (1, 2); insert into t (n) values (0)");
    }
    for number in [3, 5, 9] {
        run(&forks[number], &format!("update t set note = 'f{number}' where id = 1"));
    }
    let head = main.head().unwrap();
    let found = conflicts(main.merge_all(&forks, &MergeOptions::default(), None));
    assert!(found.iter().map(|conflict| &conflict.fork).eq(["f5", "f9"]));
    assert_eq!(main.head().unwrap(), head);

    forks[0].discard().unwrap();
    let batch = [&forks[..], &forks[1..3]].concat();
    let result =
        main.merge_all(&batch, &with(|options| options.skip_failures = true), None).unwrap();
    assert!(result.skipped.iter().map(|skipped| &skipped.fork).eq(["f0", "f5", "f9"]));
    assert_eq!(main.log(Some(2)).unwrap()[1].id, head);
    assert_eq!(main.sql("select count(*), max(n) from t"), "19|117");
    try_merge(&forks[5], &main, &policy(OnConflict::Source)).unwrap();
    assert_eq!(main.sql("select count(*), max(n) from t"), "20|118");
}

#[test]
fn an_attempt_merges_on_success_and_leaves_no_fork() {
    let db = memory(|_| {});
    let (main, plain) = (db.main(), MergeOptions::default());
    run(&main, T);
    let write = |branch: &Branch, value: i64| {
        branch.execute("update t set a = ? where id = 1", [value]).map(drop)
    };
    main.attempt(&plain, |fork| write(fork, 5)).unwrap();
    fails(main.attempt(&plain, |fork| write(fork, 6).and(write(fork, 99))), Constraint, "CHECK");
    assert_eq!(main.sql("select a from t where id = 1"), "5");
    let clash = |fork: &Branch| write(fork, 7).and(write(&main, 8));
    fails(main.attempt(&plain, clash), MergeConflict, "column a");
    fails(
        main.attempt(&with(|options| options.skip_failures = true), clash),
        InvalidInput,
        "skip_failures",
    );
    let panics = std::panic::AssertUnwindSafe(|| {
        main.attempt(&plain, |_| -> Result<()> { panic!("on purpose") })
    });
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(db.branches().unwrap().len(), 1);
}

#[test]
fn a_conflict_file_settles_a_merge_unless_a_row_has_moved() {
    for moved in ["", "update t set b = 9 where id = 1", "update t set a = 1 where id = 1"] {
        let (fork, main) = at_odds();
        let mut file: serde_json::Value =
            ConflictFile::write(&stopped(&fork, &main)).parse().unwrap();
        let decisions =
            [json!({"value": 33}), json!("delete"), json!({"row": {"a": 44}}), json!("source")];
        for (index, decision) in decisions.into_iter().enumerate() {
            file["conflicts"][index]["resolution"] = decision;
        }
        let file = ConflictFile::read(&file.to_string()).unwrap();
        run(&main, &format!("insert into t values (5, 5, 5); {moved}"));
        let head = main.head().unwrap();
        let result = main.merge_all(
            &[fork],
            &policy(file.policy(Resolution::Fail)),
            Some(&|_| file.require_current()),
        );
        assert_eq!(
            (result.is_ok(), main.head().unwrap() != head),
            (moved.is_empty(), moved.is_empty())
        );
        if moved.is_empty() {
            assert_eq!(main.sql(ALL), "1|33|10 3|44|10 4|10|4 5|5|5");
        }
    }
    fails(ConflictFile::read("{"), InvalidInput, "JSON");
    fails(ConflictFile::read("{}"), InvalidInput, "not a conflict file");
}

#[test]
fn a_conflict_file_cannot_settle_equal_conflicts_differently() {
    let base = "create table t (v); insert into t values (1), (1)";
    let (fork, main) = diverged(base, "update t set v = 2", "update t set v = 3");
    let file = ConflictFile::write(&stopped(&fork, &main));
    let file = file.replacen(r#""resolution": null"#, r#""resolution": "source""#, 1);
    fails(ConflictFile::read(&file), InvalidInput, "the same resolution");
}

#[test]
fn bad_input_gets_a_clear_error() {
    let base =
        "create table s (id integer primary key, name text); COMMIT THEN".to_owned() + COUNTERS;
    let (fork, main) = diverged(&base, "update t set n = 'many'", "update t set n = 1");
    let (plain, sum) = (MergeOptions::default(), Some(MergeRule::Sum));
    fails(try_merge(&fork, &main, &plain), InvalidInput, "sum needs numbers");
    run(&fork, "update t set n = 9223372036854775807");
    run(&main, "update t set n = 101");
    fails(try_merge(&fork, &main, &plain), LimitExceeded, "64 bits");
    fails(try_merge(&main_with(T).fork("fork").unwrap(), &main, &plain), InvalidInput, "unrelated");
    fails(try_merge(&main, &main, &plain), InvalidInput, "itself");
    fails("average".parse::<MergeRule>(), InvalidInput, "there are sum");
    fails("theirs".parse::<OnConflict>(), InvalidInput, "there are fail");
    fails(main.set_merge_rule("missing", "n", sum), NotFound, "no table");
    fails(main.set_merge_rule("t", "missing", sum), NotFound, "no column");
    fails(main.set_merge_rule("t", "id", sum), InvalidInput, "primary key");
    fails(main.set_merge_rule("s", "name", sum), InvalidInput, "text");
}
