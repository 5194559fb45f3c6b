//! Forks, diffs and merges for a client that has only SQL.

use anabranch::ErrorKind::{AlreadyExists, InvalidInput, MergeConflict, NotFound};
use anabranch::{Branch, Database, ErrorKind, MergeRule};

use crate::support::*;

fn forked() -> (Database, Branch, Branch) {
    let db = memory(|_| {});
    let main = db.main();
    main.execute_script(
        "create table t (id integer primary key, v); insert into t values (1, 'a'), (2, 'b')",
    )
    .unwrap();
    assert_eq!(main.sql("select anabranch_fork('f')"), "f");
    let fork = db.branch("f").unwrap();
    fork.execute_script("update t set v = x'ff' where id = 1; delete from t where id = 2").unwrap();
    (db, main, fork)
}

#[test]
fn a_diff_is_a_table() {
    let (_db, main, fork) = forked();
    main.sql("insert into t values (3, 'c')");
    assert_eq!(
        main.sql("select * from anabranch_diff('f')"),
        r#"t|update|{"id":1}|{"id":1,"v":"a"}|{"id":1,"v":{"$hex":"ff"}} t|delete|{"id":2}|{"id":2,"v":"b"}|null"#
    );
    let rows = main.execute("select op from anabranch_diff(?, ?)", ["f", "main"]).unwrap();
    assert_eq!(show(&rows), "update insert insert");
    assert_eq!(
        main.sql(
            "select d.op, t.v from t join anabranch_diff('f') d on t.id = d.key ->> 'id' order by 2"
        ),
        "update|a delete|b"
    );
    assert_eq!(main.sql("select b.name, count(*) from system.branches b, anabranch_diff('main', b.name) group by 1"), "f|3");
    assert_eq!(
        main.sql(
            "select count(*) from anabranch_diff('f') where op = 'update' or table_name = 't'"
        ),
        "2"
    );
    assert_eq!(
        main.sql("select count(*) from anabranch_diff('f') a, anabranch_diff('main', 'f') b"),
        "6"
    );
    fork.sql("alter table t rename v to w");
    assert_eq!(
        main.sql("select * from anabranch_diff('f') limit 1"),
        r#"t|rename|{"column":"w"}|v|w"#
    );
    main.sql("create table audit as select op from anabranch_diff('f')");
    assert_eq!(main.sql("select * from audit"), "rename update delete");
}

#[test]
fn functions_fork_merge_and_discard() {
    let (db, main, _) = forked();
    main.sql("select anabranch_fork('child', 'f', '1h')");
    let info = db.branch("child").unwrap().info().unwrap();
    assert!(info.parent.as_deref() == Some("f") && info.expires_at.is_some());
    let first = main.tag("first", None).unwrap();
    main.sql("update t set v = 'mine' where id = 1");
    for point in ["first".to_owned(), first.to_string()] {
        let name = main.sql(&format!("select anabranch_fork(null, '{point}')"));
        assert_eq!(db.branch(&name).unwrap().head().unwrap(), first);
    }
    main.refuses("select anabranch_merge('f')", MergeConflict, "");
    assert_eq!(
        main.sql("select anabranch_merge('f', null, 'target')"),
        main.head().unwrap().to_string()
    );
    assert_eq!(main.sql("select * from t"), "1|mine");
    main.sql("select anabranch_discard(name) from system.branches where name != 'main'");
    assert_eq!(main.sql("select name from system.branches"), "main");
}

#[test]
fn rules_follow_renames() {
    let (_db, main, _) = forked();
    main.set_merge_rule("T", "V", Some(MergeRule::Max)).unwrap();
    main.execute_script("alter table t rename v to W; alter table t rename to u").unwrap();
    assert_eq!(main.sql("select * from system.merge_rules"), "u|W|max");
    assert_eq!(main.sql("select * from system.merge_rules where table_name = 't'"), "");
    main.execute_script("alter table u drop w; alter table u add w").unwrap();
    assert_eq!(main.sql("select * from system.merge_rules"), "");
}

#[test]
fn misuse_is_explained_and_does_nothing() {
    let (db, main, _) = forked();
    for (sql, kind, words) in [
        ("select * from anabranch_diff", InvalidInput, "missing"),
        ("select * from anabranch_diff(1)", InvalidInput, "are text"),
        ("select * from anabranch_diff('main', 'f', 'f')", ErrorKind::Sql, "too many arguments"),
        ("select * from anabranch_diff('nope')", NotFound, "nope"),
        ("select * from anabranch_diff('main')", InvalidInput, "no fork"),
        ("select anabranch_fork('f')", AlreadyExists, "\"f\""),
        ("select anabranch_fork('g', 'nope')", NotFound, "nope"),
        ("select anabranch_fork('g', null, 'soon')", InvalidInput, "soon"),
        ("select anabranch_merge()", InvalidInput, "missing"),
        ("select anabranch_merge('f', 'main', 'best')", InvalidInput, "policy"),
        ("select anabranch_discard('f', 'f')", InvalidInput, "anabranch_discard(branch)"),
        (
            "insert into t (v) values (anabranch_discard('f'))",
            ErrorKind::Sql,
            "outside any transaction",
        ),
    ] {
        main.refuses(sql, kind, words);
    }
    main.transaction(None).unwrap().refuses(
        "select anabranch_merge('f')",
        ErrorKind::Sql,
        "outside any transaction",
    );
    main.execute_script(
        "create view v as select anabranch_discard('f'); create view d as select * from anabranch_diff('f');
         create trigger g after delete on t begin select anabranch_discard('f'); end",
    )
    .unwrap();
    main.refuses("select * from v", ErrorKind::Sql, "unsafe use of anabranch_discard");
    main.refuses("delete from t", ErrorKind::Sql, "unsafe use of anabranch_discard");
    main.refuses("select * from d", ErrorKind::Sql, "anabranch_diff");
    assert_eq!(db.branches().unwrap().len(), 2);
    assert_eq!(main.sql("select v from t"), "a b");
}
