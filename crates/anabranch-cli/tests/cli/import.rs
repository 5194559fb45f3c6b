use std::fs;

use serde_json::json;

use crate::sandbox::Sandbox;

const SOURCE: &str = r#"
    create table notes (id integer primary key, body text, size as (length(body)) stored,
                        loud as (upper(body)));
    create virtual table search using fts5(body, content=notes, content_rowid=id);
    create table audit (what);
    create trigger on_note after insert on notes begin
        insert into search (rowid, body) values (new.id, new.body);
        insert into audit values (new.body);
    end;
    create view long_notes as select loud from notes where size > 5;
    create table pairs (a, b, primary key (a, b)) without rowid;
    create table "odd ""name""; é" ("select", [a b]);
    create unique index "an index" on "odd ""name""; é" ([a b]);
    insert into notes (body) values ('hello world'), ('bye');
    insert into pairs values (1, x'00');
    insert into "odd ""name""; é" values (1.5, null);
"#;

fn with_source(sql: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    rusqlite::Connection::open(sandbox.path("old.sqlite")).unwrap().execute_batch(sql).unwrap();
    sandbox
}

#[test]
fn a_sqlite_file_arrives_whole_and_goes_on_working() {
    let sandbox = with_source(SOURCE);
    let before = fs::read(sandbox.path("old.sqlite")).unwrap();
    assert_eq!(
        sandbox.json("import db old.sqlite"),
        json!([
            {"table": "notes", "rows": 2},
            {"table": "search", "rows": 2},
            {"table": "audit", "rows": 2},
            {"table": "pairs", "rows": 1},
            {"table": "odd \"name\"; é", "rows": 1},
        ])
    );
    assert_eq!(sandbox.files(), ["db", "old.sqlite"]);
    assert!(fs::read(sandbox.path("old.sqlite")).unwrap() == before);

    sandbox.sql("insert into notes (body) values ('hello again')");
    let counts = "select (select count(*) from search('hello')) found, count(*) audited from audit";
    assert_eq!(sandbox.query(counts), json!([{"found": 2, "audited": 3}]));
    assert_eq!(sandbox.query("select * from long_notes")[1], json!({"loud": "HELLO AGAIN"}));
    assert_eq!(sandbox.query("select * from pairs"), json!([{"a": 1, "b": {"$hex": "00"}}]));
    let odd = sandbox.query("select * from [odd \"name\"; é] indexed by [an index]");
    assert_eq!(odd, json!([{"select": 1.5, "a b": null}]));
    sandbox.run("check db").succeeds();
}

#[test]
fn an_import_joins_a_branch_unless_a_name_is_taken() {
    let sandbox = with_source("create table u (n); create table t (n); insert into t values (9)");
    sandbox.run("init db").succeeds();
    sandbox.run("fork db side").succeeds();
    sandbox.sql("create table t (n)");
    sandbox.run("import db old.sqlite").fails("\"t\"");
    sandbox.run("sql db select*from(u)").fails("no such table");

    let outcome = sandbox.run("import db old.sqlite -b side").succeeds();
    assert_eq!(outcome.stdout, "table  rows\n-----  ----\nu         0\nt         1\n");
    assert_eq!(outcome.stderr, "Imported 1 row in 2 tables\n");
    assert_eq!(sandbox.numbers("-b side"), [9]);
}

#[test]
fn a_failed_import_leaves_no_database_behind() {
    let sandbox = with_source("create table t (n); insert into t values (zeroblob(100000))");
    let whole = fs::read(sandbox.path("old.sqlite")).unwrap();
    fs::write(sandbox.path("cut"), &whole[..whole.len() / 2]).unwrap();
    fs::write(sandbox.path("text"), "id,name\n1,Ada\n").unwrap();
    sandbox.run("import db cut").fails("cannot read the source");
    sandbox.run("import db text").fails("not a SQLite database");
    sandbox.run("import db missing").fails("missing");
    sandbox.run("import db old.sqlite -b side").fails("no database");
    sandbox.run("import no/db old.sqlite").fails("cannot write a database to no/db");
    sandbox.run("import old.sqlite db").fails("plain SQLite");
    assert_eq!(sandbox.files(), ["cut", "old.sqlite", "text"]);
}
