//! Merges that check what must hold after every merge, and a short form for two sides' edits.

use std::sync::Arc;

use anabranch::{
    Branch, Conflict, ErrorKind, MergeOptions, MergeResult, OnConflict, Resolution, Result, Stale,
    State, conflicts_of,
};

use crate::support::{Sql as _, *};

pub const COUNTERS: &str = "create table t (id integer primary key, n, note);
    insert into t values (1, 100, 'a'), (2, 100, 'b'); RULE t n sum";

/// Runs a script. What follows each `RULE` is a table, a column and its merge rule, and each
/// `COMMIT THEN` starts a new script.
#[track_caller]
pub fn run(branch: &Branch, script: &str) {
    for script in script.split("COMMIT THEN") {
        let mut parts = script.split("RULE");
        branch.execute_script(parts.next().unwrap()).unwrap();
        for rule in parts {
            let words: Vec<_> = rule.split_whitespace().collect();
            branch.set_merge_rule(words[0], words[1], Some(words[2].parse().unwrap())).unwrap();
        }
    }
}

/// A fork and its parent, after each has run its script.
#[track_caller]
pub fn diverged(base: &str, in_fork: &str, in_main: &str) -> (Branch, Branch) {
    let main = memory(|_| {}).main();
    run(&main, base);
    let fork = main.fork("fork").unwrap();
    run(&fork, in_fork);
    run(&main, in_main);
    (fork, main)
}

pub fn with(change: impl FnOnce(&mut MergeOptions)) -> MergeOptions {
    let mut options = MergeOptions::default();
    change(&mut options);
    options
}

pub fn policy(on_conflict: OnConflict) -> MergeOptions {
    with(|options| options.on_conflict = on_conflict)
}

/// For what the three-way merge makes of rows, where no serial order would give them.
pub fn unchecked(mut options: MergeOptions) -> MergeOptions {
    options.stale = Some(Stale::Ignore);
    options
}

pub fn resolver(
    resolve: impl Fn(&Conflict) -> Result<Resolution> + Send + Sync + 'static,
) -> MergeOptions {
    policy(OnConflict::With(Arc::new(resolve)))
}

pub fn only(table: &str) -> MergeOptions {
    with(|options| options.tables = Some(vec![table.into()]))
}

pub fn save(branch: &Branch, thread: &str, step: i64) {
    branch.thread(thread).unwrap().save(&state(step), &State::new()).unwrap();
}

pub fn step_of(branch: &Branch, thread: &str) -> Option<i64> {
    branch.thread(thread).unwrap().load(None).unwrap().map(|state| state["step"].as_i64().unwrap())
}

#[track_caller]
pub fn assert_sound(branch: &Branch) {
    assert_eq!(branch.sql("pragma integrity_check"), "ok");
    assert_eq!(branch.sql("pragma foreign_key_check"), "");
}

#[track_caller]
pub fn try_merge(source: &Branch, target: &Branch, options: &MergeOptions) -> Result<MergeResult> {
    let heads = [source.head().unwrap(), target.head().unwrap()];
    let result = target.merge_all(std::slice::from_ref(source), options, None);
    assert_eq!(source.head().unwrap(), heads[0]);
    if result.is_err() || options.dry_run {
        assert_eq!(target.head().unwrap(), heads[1]);
    }
    assert_sound(target);
    result
}

#[track_caller]
pub fn merge(source: &Branch, target: &Branch) -> MergeResult {
    try_merge(source, target, &MergeOptions::default()).unwrap()
}

#[track_caller]
pub fn merge_unchecked(source: &Branch, target: &Branch) -> MergeResult {
    try_merge(source, target, &unchecked(MergeOptions::default())).unwrap()
}

#[track_caller]
pub fn conflicts(result: Result<MergeResult>) -> Vec<Conflict> {
    let error = result.expect_err("the merge should stop");
    assert_eq!(error.kind(), ErrorKind::MergeConflict, "{error:?}");
    conflicts_of(&error).to_vec()
}

#[track_caller]
pub fn stopped(source: &Branch, target: &Branch) -> Vec<Conflict> {
    conflicts(try_merge(source, target, &MergeOptions::default()))
}

pub fn kinds(conflicts: &[Conflict]) -> String {
    conflicts.iter().map(|conflict| conflict.kind.as_str()).collect::<Vec<_>>().join(" ")
}

pub enum Expected {
    /// A query, and its rows.
    Gives(&'static str, &'static str),
    /// The same, but only if reads are not checked: one side is stale on the other.
    GivesUnchecked(&'static str, &'static str),
    /// The kinds of the conflicts.
    Stops(&'static str),
}

/// Merges each side into the other, each time in a new database.
pub fn both_ways(base: &str, one: &str, other: &str, expected: &Expected) {
    let mut is_stale = false;
    for (in_source, in_target) in [(one, other), (other, one)] {
        println!("source: {in_source}\ntarget: {in_target}");
        let (source, target) = diverged(base, in_source, in_target);
        match expected {
            Expected::Gives(query, rows) => {
                merge(&source, &target);
                assert_eq!(target.sql(query), *rows);
                run(&source, "pragma user_version = 7");
                assert_eq!(merge(&source, &target).counts, [], "a second merge changed rows");
                merge(&target, &source);
                assert_eq!(source.sql(query), *rows);
            }
            Expected::GivesUnchecked(query, rows) => {
                let tried = target
                    .merge_all(std::slice::from_ref(&source), &with(|it| it.dry_run = true), None)
                    .unwrap();
                is_stale |= kinds(&tried.conflicts).contains("stale");
                merge_unchecked(&source, &target);
                assert_eq!(target.sql(query), *rows);
            }
            Expected::Stops(expected) => {
                let found = stopped(&source, &target);
                assert_eq!(kinds(&found), *expected, "{found:#?}");
                if !found.iter().any(|conflict| conflict.kind.is_a_choice()) {
                    for side in [OnConflict::Source, OnConflict::Target] {
                        assert_eq!(conflicts(try_merge(&source, &target, &policy(side))), found);
                    }
                }
            }
        }
    }
    assert_eq!(is_stale, matches!(expected, Expected::GivesUnchecked(..)));
}

/// Each case is `name: base, one side, the other => outcome;`.
macro_rules! cases {
    ($($name:ident: $base:expr, $one:expr, $other:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            use $crate::harness::Expected::*;
            $crate::harness::both_ways(&$base, &$one, &$other, &$expected);
        }
    )*};
}
