//! SQLite's dialect and transaction rules, on a branch.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anabranch::ErrorKind::*;
use anabranch::{Error, MAX_VALUE_BYTES, Params, Value, interrupt};

use crate::support::{Sql as _, *};

const TABLE: &str = "create table t (id integer primary key, v unique)";
const FAMILY: &str = "create table parent (id integer primary key);
    create table child (id integer primary key, parent references parent on delete cascade);
    create table late (id integer primary key, parent references parent deferrable initially deferred)";

#[test]
fn joins_windows_json_and_math() {
    let main = main_with(
        r#"create table a (id integer primary key, doc); create table b (a, amount);
           insert into a (doc) values ('{"tags": ["x", "y"]}'), ('{"tags": []}');
           insert into b values (1, 10), (1, 5), (3, 1)"#,
    );
    for (sql, expected) in [
        ("select id, sum(amount) from a full join b on b.a = id group by 1", "null|1 1|15 2|null"),
        ("select sum(amount) over (order by amount) from b", "1 6 16"),
        ("select a.id, value from a, json_each(doc, '$.tags')", "1|x 1|y"),
        ("select jsonb(doc) ->> '$.tags[1]' from a", "y null"),
        ("select sqrt(16), pow(2, '10'), log(100), log(2, 8), mod(7, 4)", "4.0|1024.0|2.0|3.0|3.0"),
        ("select ceil(1.2), floor(-1.2), trunc(5), round(pi(), 2)", "2.0|-2.0|5|3.14"),
        // Stored indexes hold these results of the first release.
        (
            "select log(0.5, 4), acosh(100) = 5.298292365610485, asinh(6) = 2.4917798526449118",
            "null|1|1",
        ),
        ("select sqrt(-1), ln(0), exp('nan'), pow(null, 0)", "null|null|null|null"),
    ] {
        assert_eq!(main.sql(sql), expected, "{sql}");
    }
}

#[test]
fn values_and_parameters_come_back_exactly() {
    let main = main_with(TABLE);
    let values: Vec<Value> =
        vec![Value::Null, i64::MIN.into(), 0.1.into(), "a\0é".into(), vec![0u8, 255].into()];
    let inserted = main.execute("insert into t (v) values (?), (?), (?), (?), (?)", values.clone());
    assert_eq!(inserted.map(|rows| (rows.changed, rows.last_rowid)).unwrap(), (Some(5), Some(5)));
    assert_eq!(main.execute("select v from t order by id", ()).unwrap().rows.concat(), values);

    let named = || Params::Named(vec![("a".into(), 1.into()), ("b".into(), 2.into())]);
    let rows = main.execute("select :b as second, @a as first", named()).unwrap();
    assert_eq!((show(&rows), rows.columns.join(" ")), ("2|1".into(), "second first".into()));
    fails(main.execute("select :c", named()), Sql, ":c");
    fails(main.execute("select ?", [1, 2]), Sql, "takes 1 parameters");
}

#[test]
fn a_commit_is_made_only_by_a_change() {
    let main = main_with(&format!("{TABLE}; insert into t (v) values ('a')"));
    main.fork("other").unwrap().sql("insert into t (v) values ('moves the ids on')");
    let head = main.head().unwrap();
    main.sql("update t set v = 'b' where 0");
    main.sql("insert or ignore into t (v) values ('a')");
    main.sql("create table if not exists t (id integer primary key)");
    main.refuses("insert into t (v) values ('b'), ('a')", Constraint, "UNIQUE");
    main.transaction(None).unwrap().commit().unwrap();
    assert_eq!(main.head().unwrap(), head);
}

#[test]
fn triggers_and_full_text_search() {
    let main = main_with(
        "create table notes (id integer primary key, body);
         create virtual table search using fts5(body, content = notes, content_rowid = id);
         create trigger indexed after insert on notes begin
             select raise(abort, 'too short') where length(new.body) < 3;
             insert into search (rowid, body) values (new.id, new.body);
         end;
         insert into notes (body) values ('red fox'), ('blue whale')",
    );
    main.refuses("insert into notes (body) values ('red hen'), ('x')", Constraint, "too short");
    assert_eq!(
        main.sql("select rowid, highlight(search, 0, '<', '>') from search('red')"),
        "1|<red> fox"
    );
}

#[test]
fn foreign_keys_hold_now_or_at_the_commit() {
    let main = main_with(FAMILY);
    main.refuses("insert into child (parent) values (1)", Constraint, "FOREIGN KEY");
    main.refuses("insert into late (parent) values (1) returning id", Constraint, "FOREIGN KEY");

    let mut connection = main.connect().unwrap();
    connection.sql("begin");
    connection.sql("insert into late (parent) values (1)");
    fails(connection.commit(), Constraint, "FOREIGN KEY");
    connection.refuses("commit", Constraint, "FOREIGN KEY");
    assert_eq!(main.sql("select count(*) from late"), "0");
    connection.sql("insert into parent values (1), (2)");
    connection.commit().unwrap();

    main.sql("insert into child (parent) values (2)");
    main.sql("delete from parent where id = 2");
    assert_eq!(main.sql("select * from late union all select * from child"), "1|1");
}

#[test]
fn a_script_can_defer_or_disable_foreign_keys() {
    let main = main_with(FAMILY);
    let orphan = "insert into child (parent) values (1)";
    let deferred =
        format!("pragma defer_foreign_keys = on; {orphan}; insert into parent values (1)");
    main.execute_script(&deferred).unwrap();
    main.execute_script("pragma foreign_keys = off; delete from parent").unwrap();
    assert_eq!(main.sql("select count(*) from child"), "1");
    main.refuses(orphan, Constraint, "FOREIGN KEY");
}

#[test]
fn returning_rows_that_cannot_be_read_undo_their_statement() {
    let main = main_with(&format!("{TABLE}; insert into t (v) values ('a')"));
    let unreadable = "update t set v = 'b' returning cast(x'ff' as text)";
    main.refuses(unreadable, Sql, "UTF-8");
    let mut transaction = main.transaction(None).unwrap();
    transaction.refuses(unreadable, Sql, "UTF-8");
    transaction.commit().unwrap();
    assert_eq!(main.sql("delete from t returning id, v"), "1|a");
}

#[test]
fn savepoints_nest_and_the_outermost_commits() {
    let main = main_with(TABLE);
    let mut connection = main.connect().unwrap();
    connection.sql("savepoint a");
    connection.sql("insert into t (v) values ('kept')");
    connection.sql("savepoint b");
    connection.sql("drop table t");
    connection.sql("create table other (x)");
    connection.sql("rollback to b");
    assert_eq!(main.sql("select count(*) from t"), "0");
    connection.sql("release a");
    assert_eq!(main.sql("select v from t"), "kept");
    main.refuses("select * from other", Sql, "no such table");
}

#[test]
fn or_fail_keeps_earlier_rows_and_or_rollback_ends_the_transaction() {
    let main = main_with(TABLE);
    main.refuses("insert or fail into t (v) values (1), (2), (1), (3)", Constraint, "UNIQUE");
    assert_eq!(main.sql("select * from t"), "1|1 2|2");

    let mut transaction = main.transaction(None).unwrap();
    transaction.sql("insert into t (v) values (4)");
    transaction.refuses("insert or rollback into t (v) values (1)", Constraint, "UNIQUE");
    transaction.refuses("insert into t (v) values (5)", Sql, "has ended");
    fails(transaction.commit(), Sql, "has ended");
    assert_eq!(main.sql("select * from t"), "1|1 2|2");
}

#[test]
fn raise_fail_keeps_what_the_trigger_wrote() {
    let main = main_with(&format!(
        "{TABLE}; create table refused (id integer primary key, v);
         create trigger guard before insert on t begin
             insert into refused (v) values (new.v); select raise(fail, 'closed');
         end"
    ));
    main.refuses("insert into t (v) values ('a')", Constraint, "closed");
    assert_eq!(main.sql("select * from refused"), "1|a");
}

#[test]
fn settings_and_temporary_objects_stay_on_their_connection() {
    let main = main_with(&format!("{FAMILY}; insert into parent values (1)"));
    let fingerprint = "select (select count(*) from temp.sqlite_schema), 'a' like 'A', *
        from pragma_defer_foreign_keys, pragma_foreign_keys, pragma_query_only, pragma_recursive_triggers";
    for sql in [
        "create temp table scratch (x)",
        "create table temp.scratch as select 1",
        "create temp view scratch as select 1",
        "create virtual table temp.scratch using fts5(x)",
        "create temp trigger scratch after insert on parent begin select 1; end",
        "pragma foreign_keys = off",
        "pragma defer_foreign_keys = on",
        "pragma query_only = on",
        "pragma case_sensitive_like = on",
        "explain pragma recursive_triggers = on",
    ] {
        // SQLite applies a pragma while parsing it, before it meets the syntax error.
        for sql in [sql.to_owned(), format!("{sql} )")] {
            main.refuses(&sql, Sql, "");
            assert_eq!(main.sql(fingerprint), "0|1|0|1|0|0", "{sql}");
            let outcome = main.connect().unwrap().attempt(&sql);
            assert_eq!(outcome.is_ok(), !sql.ends_with(" )"), "{sql}");
            assert_eq!(main.sql(fingerprint), "0|1|0|1|0|0", "{sql}");
        }
    }
}

#[test]
fn a_connection_keeps_its_own_things_while_the_branch_moves() {
    let main = main_with(TABLE);
    let mut connection = main.connect().unwrap();
    connection.create_function("same", 1, true, |mut values| Ok(values.remove(0))).unwrap();
    connection.sql("create temp table scratch as select 7 as x");
    main.sql("alter table t add column w");
    connection.sql("insert into t (w) select same(x) from scratch");
    main.sql("insert into t (w) values (8)");
    assert_eq!(connection.sql("select last_insert_rowid(), group_concat(w) from t"), "1|7,8");
    drop(connection);
    main.refuses("select same(1)", Sql, "no such function");
}

#[test]
fn a_script_is_one_commit_or_none() {
    let main = main_with(TABLE);
    let head = main.head().unwrap();
    let script = "pragma user_version = 2; create table u (x); insert into t (v) values (1);
        pragma foreign_keys; insert into t (v) values (2)";
    fails(main.execute_script(&format!("{script};\nselect nothing")), Sql, "line 3");
    fails(main.execute_script(&format!("begin; {script}")), Sql, "before its COMMIT");
    assert_eq!(main.head().unwrap(), head);
    main.execute_script(script).unwrap();
    assert_eq!(main.log(Some(1)).unwrap()[0].parents, [head]);
    assert_eq!(main.sql("select count(*), user_version from t, pragma_user_version"), "2|2");
}

#[test]
fn many_inserts_end_as_the_same_inserts_one_by_one_do() {
    let schema = "create table t (id integer primary key, v unique, w default 7);
        create table tree (id integer primary key, v references tree);
        create table noted (id, v); create table notes (id, v);
        create trigger note after insert on noted begin insert into notes select count(*), new.v from noted; end";
    for (table, sql) in [
        ("t", "insert into t (id, v) values (?, ?)"),
        ("t", "INSERT OR ABORT INTO t (v, w) VALUES(?,?); -- values (?)"),
        ("t", "insert into t (v, w) values (?, ? + (select count(*) from t))"),
        ("t", "insert into t (v, w) values (?2, ?1)"),
        ("t", "insert into t (v) values (?), (-?)"),
        ("t", "insert into t (v, w) values (?, ?) on conflict do nothing"),
        ("tree", "insert into tree values (?, ?)"),
        ("notes", "insert into noted values (?, ?)"),
    ] {
        // Each row names the next, so a key to its own table fails unless rows are taken together.
        let rows = || (1..=384).map(|n| Params::from([n, if n % 2 == 1 { n + 1 } else { n - 1 }]));
        let (many, each) = (main_with(schema), main_with(schema));
        let changed = many.execute_many(sql, rows().map(Ok)).map(|it| it.changed.unwrap());
        let one_by_one = rows().map(|row| Ok(each.execute(sql, row)?.changed.unwrap()));
        assert_eq!(changed.ok(), one_by_one.sum::<Result<u64, Error>>().ok(), "{sql}");
        let all = format!("select * from {table}");
        assert_eq!(many.sql(&all), each.sql(&all), "{sql}");
    }
    let ragged =
        (0..500).map(|n| Ok(vec![Value::from(n); [2, 1, 3, 2][(n as usize).min(3)]].into()));
    let refused = main_with(schema).execute_many("insert into t (v, w) values (?, ?)", ragged);
    fails(refused, Sql, "takes 2 parameters, but got 1");
}

#[test]
fn execute_many_is_all_or_nothing() {
    let main = main_with(TABLE);
    let insert = "insert or fail into t (v) values (?)";
    let rows = || (0..3000).map(|n| Ok([n].into()));
    fails(main.execute_many(insert, rows().chain([Ok([0].into())])), Constraint, "UNIQUE");
    fails(
        main.execute_many(insert, rows().chain([Err(Error::invalid("bad row"))])),
        InvalidInput,
        "bad row",
    );

    let mut transaction = main.transaction(None).unwrap();
    transaction.sql("insert into t (v) values (2999)");
    fails(transaction.execute_many(insert, rows()), Constraint, "UNIQUE");
    assert_eq!(transaction.execute_many(insert, rows().take(2048)).unwrap().changed, Some(2048));
    transaction.commit().unwrap();
    assert_eq!(main.sql("select count(*), max(id) from t"), "2049|2049");
    assert_eq!(main.log(None).unwrap().len(), 3);
}

#[test]
fn implicit_transactions_begin_at_the_first_write() {
    let main = main_with(TABLE);
    let mut connection = main.connect().unwrap();
    connection.set_implicit_transactions(true).unwrap();
    connection.sql("select * from t");
    connection.refuses("insert into t values ('x', 1)", Constraint, "mismatch");
    assert!(!connection.in_transaction());
    connection.sql("insert into t (v) values ('undone')");
    connection.rollback();
    connection.sql("insert into t (v) values ('kept')");
    assert_eq!(main.sql("select * from t"), "");
    connection.commit().unwrap();
    assert_eq!(main.sql("select * from t"), "1|kept");
}

#[test]
fn a_transaction_reads_one_snapshot_and_cannot_write_on_an_old_one() {
    let main = main_with(TABLE);
    let mut connection = main.connect().unwrap();
    connection.sql("begin");
    main.sql("insert into t (v) values (1)");
    assert_eq!(connection.sql("select count(*) from t"), "1");
    main.sql("insert into t (v) values (2)");
    assert_eq!(connection.sql("select count(*) from t"), "1");
    connection.refuses("delete from t", Busy, "has changed");
    connection.rollback();
    assert_eq!(connection.sql("select count(*) from t"), "2");
}

#[test]
fn what_would_escape_or_break_the_storage_is_refused() {
    let main = main_with(TABLE);
    let mut connection = main.connect().unwrap();
    for (sql, words) in [
        ("attach ':memory:' as other", "ATTACH"),
        ("attach ':mem' || 'ory:' as other", "ATTACH"),
        ("/* */ VACUUM", "VACUUM"),
        ("vacuum into ':memory:'", "VACUUM"),
        ("select LOAD_EXTENSION('none')", "extensions"),
        ("pragma incremental_vacuum", "manages the storage"),
        ("update sqlite_schema set sql = ''", "may not be modified"),
        ("select 1; select 2", "one statement"),
        ("-- nothing", "no statement"),
        ("select '\0'", "NUL"),
    ] {
        connection.refuses(sql, Sql, words);
    }
    let pragmas = "auto_vacuum data_store_directory default_cache_size encoding hard_heap_limit
        journal_mode journal_size_limit locking_mode max_page_count mmap_size page_size
        schema_version secure_delete soft_heap_limit synchronous temp_store_directory
        wal_autocheckpoint writable_schema";
    for name in pragmas.split_whitespace() {
        connection.refuses(&format!("pragma {name} = 0"), Sql, name);
        connection.refuses(&format!("PRAGMA main.\"{}\"(0)", name.to_uppercase()), Sql, name);
    }
    assert_eq!(connection.sql("pragma journal_mode"), "truncate");
    for sql in ["begin", "commit", "savepoint a"] {
        main.refuses(sql, Sql, "commits by itself");
    }
    for sql in ["begin", "commit", "rollback"] {
        main.transaction(None).unwrap().refuses(sql, Sql, "ends with its block");
    }
}

#[test]
fn limits_are_refused_by_name() {
    let main = main_with(TABLE);
    let huge = format!("insert into t (v) values (zeroblob({}))", MAX_VALUE_BYTES + 1);
    main.refuses(&huge, LimitExceeded, "256 MiB");
    main.refuses(&format!("select 1{}", "+1".repeat(2000)), Sql, "too large");
    fails(main.transaction(Some(&"x".repeat(65_537))), LimitExceeded, "64 KiB");
    fails(main.thread(&"x".repeat(4097)), LimitExceeded, "4096");
}

#[test]
fn an_interrupt_stops_a_query_and_a_wait() {
    let main = main_with(TABLE);
    let endless = format!("insert into t (v) select count(*) from {}", series(i64::MAX as u64));
    interrupt::scope(|| true, || main.refuses(&endless, Interrupted, "interrupted"));
    let holder = main.transaction(None).unwrap();
    interrupt::scope(|| true, || main.refuses("delete from t", Interrupted, "interrupted"));
    drop(holder);
    assert_eq!(main.sql("insert into t (v) values (1) returning id"), "1");
}

/// SQLite counts steps across runs of a statement, so it may ask just after one has finished.
#[test]
fn an_interrupted_write_never_takes_effect() {
    for explicit in [false, true] {
        let main = main_with("create table t (n); insert into t values (0)");
        let mut connection = main.connect().unwrap();
        let asked = Rc::new(Cell::new(0));
        let mut done = 0;
        while asked.get() < 3 {
            if explicit {
                connection.sql("begin");
            }
            let asked = asked.clone();
            let stop = move || asked.replace(asked.get() + 1) < 3;
            let update = interrupt::scope(stop, || connection.attempt("update t set n = n + 1"));
            done += u32::from(update.is_ok());
            connection.commit().unwrap();
        }
        assert_eq!(main.sql("select n from t"), done.to_string());
    }
}

#[test]
fn a_second_writer_on_a_branch_times_out() {
    let main = memory(|options| options.timeout = Duration::from_millis(10)).main();
    main.sql(TABLE);
    let _holder = main.transaction(None).unwrap();
    main.refuses("insert into t (v) values (1)", Busy, "work on a fork");
    assert_eq!(main.sql("select count(*) from t"), "0");
}

#[test]
fn the_past_is_read_only() {
    let main = main_with(TABLE);
    let past = main.at(main.head().unwrap()).unwrap();
    let mut connection = past.connect().unwrap();
    for sql in
        ["insert into t (v) values (1)", "drop table t", "pragma user_version = 1", "analyze"]
    {
        past.refuses(sql, PermissionDenied, "fork it");
        connection.refuses(sql, PermissionDenied, "fork it");
    }
    connection.sql("create temp table scratch (x)");
    connection.execute_many("insert into scratch values (?)", [Ok([1].into())]).unwrap();
    assert_eq!(connection.sql("select x from scratch"), "1");
    assert_eq!(main.head().unwrap(), past.commit().id);
}

#[test]
fn a_closed_database_refuses_every_handle() {
    let db = memory(|_| {});
    let main = db.main();
    let mut transaction = main.transaction(None).unwrap();
    db.close().unwrap();
    db.close().unwrap();
    main.refuses("select 1", InvalidInput, "closed");
    transaction.refuses("select 1", InvalidInput, "closed");
    fails(transaction.commit(), InvalidInput, "closed");
}

#[test]
fn a_script_ends_its_transaction_only_for_a_real_call() {
    let main = main_with(TABLE);
    let script = |query| format!("insert into t (v) values ($a(;)); {query}; select nothing");
    let literal = |query| script(query).replace("$a(;)", "1");
    fails(main.execute_script(&script("select 1")), Sql, "takes 1 parameters");
    fails(main.execute_script(&literal("select 1 as anabranch_fork")), Sql, "syntax");
    assert_eq!(main.sql("select count(*) from t"), "0");
    fails(main.execute_script(&literal("select \"anabranch_fork\"('f')")), Sql, "syntax");
    assert_eq!(main.sql("select count(*) from t, system.branches"), "2");
}

#[test]
fn a_schema_that_only_sqlite_can_parse_still_merges() {
    let main = main_with(
        "create table t (id integer primary key, v, unique (v, v)); create table log (id integer primary key, v);
         create view twice as select * from t join log using (v, v);
         create trigger noted after update of v, v on t begin insert into log (v, v) values (1, 2); end;
         create virtual table words using fts4(a;b, body $a('));
         insert into t (v) values (1)",
    );
    let fork = main.fork("fork").unwrap();
    fork.execute_script("update t set v = 2 where v = 1; insert into words values ('x', 'y'); alter table t add w not null default 0")
        .unwrap();
    main.sql("insert into t (v) values (3)");
    fork.merge(&Default::default()).unwrap();
    let merged = "select (select sum(v + w) from t), (select count(*) from log), body from words";
    assert_eq!(main.sql(merged), "5|1|y");
}
