//! What SQLite caches on a connection must never outlive the snapshot that it came from.

use std::sync::atomic::Ordering::SeqCst;

use anabranch::ErrorKind::*;
use anabranch::State;

use crate::support::{Sql as _, *};

#[test]
fn branches_with_equal_counters_keep_their_own_rows_and_schemas() {
    let main = main_with("create table t (v)");
    let (a, b) = (main.fork("a").unwrap(), main.fork("b").unwrap());
    a.sql("insert into t values ('a')");
    b.sql("insert into t values ('b')");
    let mut connection = main.connect().unwrap();
    for name in ["a", "b", "a"] {
        main.reset(name).unwrap();
        assert_eq!(connection.sql("select v from t"), name);
        assert_eq!([a.sql("select v from t"), b.sql("select v from t")], ["a", "b"]);
    }

    a.execute_script("create table apples (v); insert into apples values (1)").unwrap();
    b.execute_script("create table pears (v); insert into pears values (2)").unwrap();
    main.reset("a").unwrap();
    assert_eq!(connection.sql("select v from apples"), "1");
    main.reset("b").unwrap();
    connection.refuses("select v from apples", Sql, "no such table");
    assert_eq!(connection.sql("select v from pears"), "2");
}

#[test]
fn a_search_index_follows_the_branch() {
    let main = main_with("create virtual table docs using fts5(title, body)");
    let (a, b) = (main.fork("a").unwrap(), main.fork("b").unwrap());
    let mut connection = main.connect().unwrap();
    for (fork, weights) in [(&a, "10.0, 1.0"), (&b, "1.0, 10.0")] {
        let name = fork.name();
        fork.sql(&format!("insert into docs values ('fox', '{name}1'), ('{name}2', 'fox')"));
        fork.sql(&format!("insert into docs (docs, rank) values ('rank', 'bm25({weights})')"));
    }
    for (fork, ranked) in [(&a, "fox|a1 a2|fox"), (&b, "b2|fox fox|b1"), (&a, "fox|a1 a2|fox")] {
        main.reset(fork.name()).unwrap();
        let search = "select * from docs('fox') order by rank";
        assert_eq!(connection.sql(search), ranked);
        assert_eq!(fork.sql(search), ranked);
        assert_eq!(connection.sql("select count(*) from docs('a1')") == "1", fork.name() == "a");
    }
}

#[test]
fn a_schema_that_was_rolled_back_is_forgotten() {
    let main = main_with("create table t (v)");
    let mut connection = main.connect().unwrap();
    connection.sql("begin");
    connection.sql("create table u (id integer primary key)");
    connection.sql("insert into u default values");
    connection.rollback();
    main.sql("create table u (v default 'other')");
    connection.sql("insert into u default values");
    assert_eq!(connection.sql("select * from u"), "other");
}

#[test]
fn a_failed_publish_leaves_nothing_and_returns_no_rows() {
    let probe = Probe::on(&storage());
    let main = probe.open(|_| {}).main();
    main.execute_script("create table t (v); create virtual table docs using fts5(body)").unwrap();
    let mut connection = main.connect().unwrap();
    let everything = "select (select count(*) from t), (select count(*) from docs('fox')),
        (select count(*) from sqlite_schema where name = 'u')";
    let writes = [
        "insert into t values (1) returning v",
        "insert into docs values ('fox')",
        "create table u (x)",
    ];
    probe.fail_writes.store(true, SeqCst);
    for sql in writes {
        connection.refuses(sql, Storage, "injected");
        assert_eq!(connection.sql(everything), "0|0|0");
        connection.sql("begin");
        connection.sql(sql);
        connection.refuses("commit", Storage, "injected");
        assert_eq!(connection.sql(everything), "0|0|0");
    }
    probe.fail_writes.store(false, SeqCst);
    writes.iter().for_each(|sql| drop(connection.sql(sql)));
    assert_eq!(main.sql(everything), "1|1|1");
}

#[test]
fn agent_tables_answer_only_to_their_full_names() {
    let main = main_with("create table checkpoints (mine); insert into checkpoints values ('own')");
    main.thread("t1").unwrap().save(&state(1), &State::new()).unwrap();
    let mut connection = main.connect().unwrap();
    for first in ["select 1", "begin", "insert into checkpoints select 1 where 0"] {
        connection.sql(first);
        assert_eq!(
            connection.sql("select threads.* from agent.threads").split('|').next(),
            Some("t1")
        );
        assert_eq!(connection.sql("select count(*) from agent.messages"), "0");
        let both = "select mine, state from checkpoints, \"Agent\".checkpoints as c";
        assert_eq!(connection.sql(both), r#"own|{"step":1}"#);
        let named = "with threads as (select thread_id from agent.threads) select * from threads";
        assert_eq!(connection.sql(named), "t1");
        for sql in [
            "select * from threads",
            "select * from main.threads",
            "select * from agent.threads a, threads b",
            "select (select 1 from threads) from agent.threads",
            "select * from agent.threads a, system.threads b",
            "drop table messages",
        ] {
            connection.refuses(sql, Sql, "no such table");
        }
        connection.sql("drop table if exists messages");
        connection.refuses("delete from agent.threads", Sql, "may not be modified");
        connection.refuses("drop table agent.threads", Sql, "");
    }
    connection.sql("create table threads as select thread_id from agent.threads");
    connection.sql("create temp view heads as select name from system.branches");
    assert_eq!(connection.sql("select * from threads, heads"), "t1|main");
    connection.commit().unwrap();
    assert_eq!(main.sql("select count(*) from agent.checkpoints"), "1");
}

#[test]
fn a_new_fork_reuses_a_parsed_schema() {
    let probe = Probe::on(&storage());
    // With no page cache, parsing the schema again would show as reads.
    let main = probe.open(|options| options.cache_bytes = 0).main();
    let tables = (0..300).map(|n| format!("create table t{n} (v default '{}');", "x".repeat(1000)));
    main.execute_script(&tables.collect::<String>()).unwrap();
    let fork = main.fork("fork").unwrap();
    let parsing = probe.reads_during(|| main.sql("select * from t0"));
    fork.sql("insert into t0 values (1)");
    let reusing = probe.reads_during(|| assert_eq!(fork.sql("select * from t0"), "1"));
    assert!(reusing * 5 < parsing, "{reusing} reads against {parsing}");
}

#[test]
fn a_transaction_larger_than_every_cache_rolls_back_or_commits() {
    for cache_bytes in [0, TINY_CACHE_BYTES] {
        let probe = Probe::on(&storage());
        let db = probe.open(|options| options.cache_bytes = cache_bytes);
        let main = db.main();
        fill(&main, "t", 5000);
        let summary = "select count(*), sum(length(v)), max(hex(substr(v, 1, 8))) from t";
        let before = main.sql(summary);
        let mut connection = main.connect().unwrap();
        for commits in [false, true] {
            let written = probe.objects_written.load(SeqCst);
            connection.sql("begin");
            connection.sql("savepoint start");
            connection.sql("update t set v = randomblob(1100)");
            assert!(probe.objects_written.load(SeqCst) > written + 500, "pages were spilled");
            connection.sql("rollback to start");
            assert_eq!(connection.sql(summary), before);
            connection.sql("update t set v = x'01' || v");
            let during = connection.sql(summary);
            assert_eq!(main.sql(summary), before);
            connection.sql(if commits { "commit" } else { "rollback" });
            assert_eq!(connection.sql(summary), if commits { during } else { before.clone() });
        }
        db.check().unwrap();
    }
}
