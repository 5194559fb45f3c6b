//! Changes that the pages do not show plainly, schema changes, and what a diff costs.

use anabranch::{Branch, Diff, ErrorKind, MergeRule};

use crate::support::*;

fn diff_of(setup: &str, change: &str) -> Diff {
    let fork = main_with(setup).fork("fork").unwrap();
    fork.execute_script(change).unwrap();
    fork.diff(None).unwrap()
}

fn counts(diff: &Diff) -> String {
    let counts = diff.counts().unwrap().into_iter();
    let counts =
        counts.map(|c| format!("{} +{} ~{} -{}", c.table, c.inserted, c.updated, c.deleted));
    counts.collect::<Vec<_>>().join(", ")
}

fn schema(diff: &Diff) -> String {
    let changes = diff.schema().unwrap().into_iter();
    let changes = changes.map(|c| format!("{} {} {}.{}", c.op.as_str(), c.kind, c.table, c.name));
    changes.collect::<Vec<_>>().join(", ")
}

fn table(name: &str, rows: u64, options: &str) -> String {
    format!(
        "create table {name} (id integer primary key, v) {options};
         insert into {name} select n, printf('%100d', n) from {};",
        series(rows)
    )
}

#[test]
fn a_range_delete_loses_no_row() {
    for options in ["", "without rowid"] {
        let diff =
            diff_of(&table("t", 6000, options), "delete from t where id between 1000 and 5000");
        assert_eq!(counts(&diff), "t +0 ~0 -4001");
    }
}

#[test]
fn an_edit_of_one_overflow_page_is_found() {
    for (columns, expected) in [
        ("(id integer primary key, v)", "t +0 ~1 -0"),
        ("(id primary key, v) without rowid", "t +0 ~1 -0"),
        ("(id, v)", "t +1 ~0 -1"),
    ] {
        let value = |letter| format!("printf('%.20000c{letter}%.20000c', 'x', 'x')");
        let setup = format!(
            "create table t {columns}; insert into t select n, {} from {}",
            value('a'),
            series(5)
        );
        let diff = diff_of(&setup, &format!("update t set v = {} where id = 3", value('b')));
        assert_eq!(counts(&diff), expected);
    }
}

#[test]
fn moved_roots_and_moved_rows_are_no_changes() {
    let setup = table("a", 3, "") + &table("b", 500, "") + &table("c", 500, "without rowid");
    let diff = diff_of(&setup, "drop table a; update c set v = zeroblob(3000) where id = 7");
    assert_eq!(counts(&diff), "a +0 ~0 -3, c +0 ~1 -0");
    let rewrite = "create table x as select * from b; delete from b; insert into b select * from x order by id desc; drop table x";
    assert_eq!(counts(&diff_of(&setup, rewrite)), "");
}

#[test]
fn every_row_of_a_table_without_rowids_can_change_alone() {
    let main = main_with(&table("t", 150, "without rowid"));
    for id in 1..=150 {
        let before = main.head().unwrap();
        main.sql(&format!("update t set v = printf('%100d', 0) where id = {id}"));
        assert_eq!(counts(&main.diff(Some(before.into())).unwrap()), "t +0 ~1 -0");
    }
}

#[test]
fn a_new_column_changes_only_the_rows_that_lack_its_default() {
    let setup = "create table t (id integer primary key, a any) strict; insert into t values (1, 1), (2, 2);";
    let diff = diff_of(
        setup,
        "alter table t add b any default '5'; update t set b = '5'; update t set b = 5 where id = 2",
    );
    assert_eq!((schema(&diff), counts(&diff)), ("create column t.b".into(), "t +0 ~1 -0".into()));
    let after = diff.rows().unwrap().next().unwrap().unwrap().after.unwrap();
    assert_eq!(after.to_string(), "id=2, a=2, b=5");
    let rebuild =
        "create table n (id integer primary key, a any, day text default current_date) strict;
        insert into n (id, a) select * from t; drop table t; alter table n rename to t";
    assert_eq!(counts(&diff_of(setup, rebuild)), "t +0 ~2 -0");
}

#[test]
fn schema_changes_are_told_as_they_were_made() {
    let setup = "create table t (id integer primary key, a, b); insert into t values (1, 2, null);
        create index i on t (a); create view v as select a from t;
        create table c (p references t);
        create trigger g after insert on c begin update t set a = 1; end;";
    for (change, expected) in [
        ("alter table t rename b to d", "rename column t.d"),
        ("alter table t drop b; alter table t add d", "drop column t.b, create column t.d"),
        (
            "alter table t rename a to z; alter table t rename to u",
            "rename table u.u, rename column u.z",
        ),
        (
            "alter table t rename a to x; alter table t rename b to a; alter table t rename x to b",
            "rename column t.b, rename column t.a",
        ),
        ("drop index i; create index i on t (b)", "alter index t.i"),
        ("drop index i; create index i on c (p)", "drop index t.i, create index c.i"),
        ("drop view v; create view v as SELECT \"a\" /* same */ FROM t", ""),
        ("drop table c", "drop table c.c, drop trigger c.g"),
        (
            "drop table t; create table t (id text primary key, a); create index i on t (a)",
            "drop table t.t, create table t.t, drop index t.i, create index t.i",
        ),
    ] {
        assert_eq!(schema(&diff_of(setup, change)), expected, "{change}");
    }
    let fork = main_with(setup).fork("fork").unwrap();
    fork.set_merge_rule("t", "a", Some(MergeRule::Sum)).unwrap();
    assert_eq!(schema(&fork.diff(None).unwrap()), "create rule t.a");
}

#[test]
fn a_table_that_takes_the_name_of_a_dropped_one_alters_nothing_that_mentions_it() {
    let setup = "create table t (id integer primary key); create table u (id integer primary key);
        create index i on t (id); create table c (p references t)";
    let diff = diff_of(setup, "drop table t; alter table u rename to t");
    assert_eq!(schema(&diff), "drop table t.t, rename table t.t, drop index t.i");
}

#[test]
fn a_diff_can_be_narrowed_to_tables() {
    let diff = diff_of(
        &(table("a", 2, "") + &table("b", 2, "")),
        "delete from a; delete from b; create index i on a (v)",
    );
    let only_b = diff.clone().only(vec!["B".into()]).unwrap();
    assert_eq!((schema(&only_b), counts(&only_b)), (String::new(), "b +0 ~0 -2".into()));
    fails(diff.only(vec!["x".into()]), ErrorKind::NotFound, "no table \"x\"");
}

#[test]
fn the_cost_follows_the_change() {
    let reads = |rows: u64, options: &str| {
        let storage = storage();
        let main: Branch = Probe::on(&storage).open(|_| {}).main();
        main.execute_script(&(table("other", 1, "") + &table("t", rows, options))).unwrap();
        let change = "drop table other; alter table t add w default 1; alter table t rename v to x;
            update t set x = 0 where id in (5, 900); delete from t where id = 400";
        main.fork("fork").unwrap().execute_script(change).unwrap();
        let cold = Probe::on(&storage);
        let fork = cold.open(|_| {}).branch("fork").unwrap();
        cold.reads_during(|| {
            assert_eq!(counts(&fork.diff(None).unwrap()), "other +0 ~0 -1, t +0 ~2 -1")
        })
    };
    for options in ["", "without rowid"] {
        let (small, large) = (reads(1000, options), reads(100_000, options));
        assert!(large < small + 60, "{small} reads, then {large}");
    }
}
