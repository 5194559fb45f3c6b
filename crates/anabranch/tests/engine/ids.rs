//! Generated ids: 1, 2, 3 for one writer, and never the same on two branches.

use std::collections::HashSet;

use anabranch::ErrorKind::*;
use anabranch::{Branch, Database, Value};

use crate::support::{Sql as _, *};

const TABLE: &str = "create table t (id integer primary key, v unique)";
const NEXT: &str = "insert into t (v) values (null) returning id";

fn insert_many(count: u64) -> String {
    format!("insert into t (v) select null from {} returning id", series(count))
}

fn numbers(text: &str) -> Vec<i64> {
    text.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

#[track_caller]
fn assert_distinct(ids: impl IntoIterator<Item = i64>) {
    let mut seen = HashSet::new();
    ids.into_iter().for_each(|id| assert!(seen.insert(id), "id {id} was generated twice"));
}

#[test]
fn one_writer_counts_on_across_reopening() {
    let file = File::new();
    file.open().main().sql(TABLE);
    for round in 0..3 {
        let main = file.open().main();
        let ids: Vec<_> = (0..10).flat_map(|_| numbers(&main.sql(NEXT))).collect();
        assert_eq!(ids, Vec::from_iter(round * 10 + 1..=round * 10 + 10));
    }
}

#[test]
fn undone_ids_are_used_again() {
    let main = main_with(TABLE);
    assert_eq!(main.sql(NEXT), "1");
    main.transaction(None).unwrap().sql(&insert_many(5000));
    main.refuses("insert into t (v) values ('a'), ('a')", Constraint, "UNIQUE");
    let mut transaction = main.transaction(None).unwrap();
    assert_eq!(transaction.sql(NEXT), "2");
    transaction.sql("savepoint A");
    assert_eq!(transaction.sql(NEXT), "3");
    transaction.sql("savepoint a");
    assert_eq!(transaction.sql(NEXT), "4");
    transaction.sql("release a");
    transaction.sql("rollback to \"a\"");
    transaction.commit().unwrap();
    assert_eq!(main.sql(NEXT), "3");
}

#[test]
fn a_deleted_or_reset_id_is_not_used_again() {
    let main = main_with(TABLE);
    let empty = main.head().unwrap();
    main.sql(NEXT);
    main.execute_script("delete from t; delete from sqlite_sequence").unwrap();
    assert_eq!(main.sql(NEXT), "2");
    main.reset(empty).unwrap();
    assert_eq!(main.sql(NEXT), "3");
    main.sql("create trigger fleeting after insert on t begin delete from t; end");
    assert_eq!([main.sql(NEXT), main.sql(NEXT)], ["4", "5"]);
}

#[test]
fn a_new_table_of_an_old_name_starts_at_one() {
    let main = main_with(TABLE);
    for _ in 0..3 {
        assert_eq!(main.sql(&insert_many(2)), "1 2");
        main.sql("drop table t");
        main.sql(TABLE);
    }
    let fork = main.fork("fork").unwrap();
    assert_eq!(fork.sql(NEXT), "1");
    let undone = format!("savepoint s; drop table t; {TABLE}; rollback to s; create table u (x)");
    main.execute_script(&undone).unwrap();
    assert_eq!(main.sql(NEXT), "2");
}

#[test]
fn ignored_rows_and_upserts_leave_no_gap() {
    let main = main_with(TABLE);
    let upsert = |v| {
        format!("insert into t (v) values ('{v}') on conflict do update set v = v returning id")
    };
    assert_eq!(main.sql(&upsert("a")), "1");
    main.sql("insert or ignore into t (v) values ('a')");
    assert_eq!(main.sql(&upsert("a")), "1");
    assert_eq!(main.sql(&upsert("b")), "2");
    let fork = main.fork("fork").unwrap();
    assert_eq!(fork.sql("replace into t (v) values ('a') returning id"), "3");
    assert_eq!(main.sql(&upsert("c")), "4");
}

#[test]
fn every_spelling_of_the_key_is_steered() {
    for definition in [
        "t (id integer primary key, v)",
        "t (id INTEGER PRIMARY KEY AUTOINCREMENT, v)",
        "if not exists main.\"t\" ([id] \"integer\" not null constraint pk primary key asc, v)",
        "t (id integer primary key on conflict replace, v)",
        "t (id integer primary/* key */key-- note\n, v default 'autoincrement')",
        "t (v, id integer, primary key (id))",
        "t (v, id integer, unique (v), constraint pk primary key (\"ID\" desc) on conflict abort)",
        "t (v, id integer, primary key ((id) collate binary))",
        "T (v any, id integer primary key) strict",
    ] {
        let main = main_with(&format!("create table {definition}"));
        let fork = main.fork("fork").unwrap();
        assert_eq!(
            [main.sql(NEXT), fork.sql(NEXT), main.sql(NEXT)],
            ["1", "2", "3"],
            "{definition}"
        );
    }
}

#[test]
fn other_keys_are_left_as_written() {
    for definition in [
        "(id int primary key)",
        "(id integer primary key desc)",
        "(id integer primary key) without rowid",
        "(a integer, b integer, primary key (a, b))",
    ] {
        let main = main_with(&format!("create table t {definition}"));
        let stored = main.sql("select sql from sqlite_schema where type = 'table'");
        assert_eq!(stored, format!("CREATE TABLE t {definition}"));
    }
}

#[test]
fn triggers_generate_distinct_ids() {
    let main = main_with(&format!(
        "{TABLE}; create view inbox as select 1 as v;
         create trigger a instead of insert on inbox begin insert into t (v) values (null); end;
         create table parent (id integer primary key); insert into parent values (1), (2);
         create table child (parent references parent on delete cascade); insert into child values (1), (2);
         create trigger b after delete on child begin insert into t (v) values (null); end"
    ));
    let forks = ["a", "b"].map(|name| main.fork(name).unwrap());
    for sql in
        ["insert into inbox values (1)", "delete from parent where id = 1", "delete from parent"]
    {
        forks.iter().for_each(|fork| drop(fork.sql(sql)));
    }
    assert_eq!(forks.map(|fork| fork.sql("select id from t")), ["1 3 5", "2 4 6"]);
}

#[test]
fn a_statement_that_runs_into_taken_ids_runs_again_from_scratch() {
    let file = File::new();
    let main = file.open().main();
    main.execute_script(&format!("{TABLE}; create table log (v)")).unwrap();
    main.sql("create trigger logged after insert on t begin insert into log values (new.id); end");
    main.fork("fork").unwrap();
    let mut transaction = main.transaction(None).unwrap();
    transaction.sql(&insert_many(3));
    let theirs = file.open().branch("fork").unwrap().sql(&insert_many(10));
    drop(transaction);

    let mut connection = main.connect().unwrap();
    connection.sql("insert into log (rowid, v) values (77, 0)");
    connection.sql("delete from log");
    let ours = connection.sql("insert into t (v) values (last_insert_rowid()), (null), (null), (null), (null) returning id");
    assert_distinct(numbers(&format!("{ours} {theirs}")));
    assert_eq!(main.sql("select id from t order by id"), ours);
    assert_eq!(main.sql("select v from log"), ours);
    assert_eq!(main.sql("select v from t where v not null"), "77");
}

#[test]
fn a_huge_id_stays_on_its_branch() {
    for huge in [1 << 62, i64::MAX - 1, i64::MAX] {
        for commits in [false, true] {
            let main = main_with(TABLE);
            main.sql(&insert_many(2));
            for name in ["a", "b"] {
                let fork = main.fork(name).unwrap();
                let mut transaction = fork.transaction(None).unwrap();
                transaction.execute("insert into t (id) values (?)", [huge]).unwrap();
                if !commits {
                    continue;
                }
                transaction.commit().unwrap();
                match (huge, name) {
                    (i64::MAX, _) => fork.refuses(NEXT, LimitExceeded, "largest id"),
                    (_, "a") => assert_eq!(fork.sql(NEXT), (huge + 1).to_string()),
                    _ => {}
                }
            }
            let ids: Vec<_> = (0..20).flat_map(|_| numbers(&main.sql(NEXT))).collect();
            assert_eq!(ids, Vec::from_iter(3..23), "{huge} {commits}");
        }
    }
}

#[test]
fn a_renamed_or_rebuilt_table_keeps_its_ids_apart() {
    let create = |name| format!("create table {name} (id integer primary key, v, w)");
    let copy = |from, to| format!("insert into {to} (id, v) select id, v from {from}");
    let rename = |from, to| format!("alter table {from} rename to {to}");
    let drop = |name| format!("drop table {name}");
    for (steps, name) in [
        (vec![rename("t", "u")], "u"),
        (vec![rename("t", "u"), rename("u", "t")], "t"),
        (vec![create("new"), copy("t", "new"), drop("t"), rename("new", "t")], "t"),
        (vec![rename("t", "old"), create("t"), copy("old", "t"), drop("old")], "t"),
        (
            vec![
                create("new"),
                copy("t", "new"),
                rename("t", "old"),
                rename("new", "t"),
                drop("old"),
            ],
            "t",
        ),
    ] {
        let main = main_with(TABLE);
        main.sql(&insert_many(2));
        let fork = main.fork("fork").unwrap();
        steps.iter().for_each(|sql| _ = fork.sql(sql));
        let next = NEXT.replace("into t", &format!("into {name}"));
        assert_eq!([main.sql(NEXT), fork.sql(&next), main.sql(NEXT)], ["3", "4", "5"], "{steps:?}");
    }
}

#[test]
fn a_scratch_name_carries_no_ids_from_one_rebuild_to_the_next() {
    let main = main_with(&format!("{TABLE}; create table big (id integer primary key, v)"));
    main.sql(&insert_many(500).replace("into t", "into big"));
    main.sql(NEXT);
    for table in ["big", "t"] {
        let rebuild = format!(
            "create table new (id integer primary key, v); insert into new select * from {table};
             drop table {table}; alter table new rename to {table}"
        );
        main.execute_script(&rebuild).unwrap();
    }
    assert_eq!(main.sql(NEXT), "2");
}

#[test]
fn threads_on_two_handles_never_share_an_id() {
    let file = File::new();
    let handles = [file.open(), file.open()];
    handles[0].main().sql(TABLE);
    let work = |n: usize| {
        let fork = handles[n % 2].main().fork(&format!("fork{n}")).unwrap();
        let mut rng = fastrand::Rng::with_seed(n as u64);
        (0..100).flat_map(|_| numbers(&fork.sql(&insert_many(rng.u64(1..30))))).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|n| scope.spawn(move || work(n))).collect();
        assert_distinct(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
    });
}

/// Every generated row carries a number of its own, so one id with two numbers is a collision.
fn random_insert(rng: &mut fastrand::Rng, label: u64) -> String {
    let most = [1, 5, 300][rng.usize(..3)];
    let rows = series(rng.u64(1..=most));
    match rng.u8(..10) {
        0 => format!("insert or ignore into t (id) values ({})", rng.i64(-5..3000)),
        1 => format!("insert or ignore into t (id) values ({})", (1 << 40) + rng.i64(0..50)),
        2 => format!("insert or ignore into t (v) select {label} + n / 2 from {rows}"),
        3 => format!("insert or fail into t (v) select {label} + n % 4 from {rows}"),
        4 => format!(
            "insert into t select iif(n = 2, {}, null), iif(n = 2, null, {label} + n) from {rows}",
            rng.u32(..9000)
        ),
        5 => "delete from t where id = (select max(id) from t)".to_owned(),
        _ => format!("insert into t (v) select {label} + n from {rows}"),
    }
}

#[test]
fn random_writers_never_collide() {
    for seed in seeds(8) {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let storage = storage();
        let open = || Database::on_backend(storage.clone(), options(|_| {})).unwrap();
        let mut handles = [open(), open(), open()];
        handles[0].main().sql(TABLE);
        let start = handles[0].main().head().unwrap();
        let (mut names, mut labels) = (vec!["main".to_owned()], std::collections::HashMap::new());
        for step in 0..120 {
            let handle = rng.usize(..3);
            let branch: Branch = handles[handle].branch(&names[rng.usize(..names.len())]).unwrap();
            match rng.u8(..20) {
                0 | 1 => names.push(branch.fork(&format!("fork{step}")).unwrap().name().to_owned()),
                2 => _ = branch.reset(start).unwrap(),
                3 => handles[handle] = open(),
                _ => {
                    let mut transaction = branch.transaction(None).unwrap();
                    transaction.sql("savepoint s");
                    for part in 0..rng.u64(1..4) {
                        let sql = random_insert(&mut rng, (step * 4 + part) * 1000);
                        if let Err(error) = transaction.attempt(&sql) {
                            assert_eq!(error.kind(), Constraint, "{error}");
                        }
                        transaction
                            .sql(["savepoint s", "rollback to s", "select 1"][rng.usize(..3)]);
                    }
                    if rng.u8(..4) > 0 {
                        transaction.commit().unwrap();
                    }
                }
            }
            for row in branch.execute("select id, v from t where v not null", ()).unwrap().rows {
                let [Value::Integer(id), Value::Integer(label)] = row[..] else { unreachable!() };
                assert_eq!(*labels.entry(id).or_insert(label), label, "id {id} at step {step}");
            }
        }
    }
}
