//! Copying a plain SQLite file into a branch.

use anabranch::ErrorKind::*;

use crate::support::{Sql as _, *};

fn source(script: &str) -> File {
    let file = File::new();
    rusqlite::Connection::open(file.path()).unwrap().execute_batch(script).unwrap();
    file
}

#[test]
fn every_kind_of_table_comes_across_in_one_commit() {
    let source = source(
        "pragma user_version = 7; pragma foreign_keys = off;
         create table child (parent references \"the parent\", twice as (parent * 2) stored);
         create table \"the parent\" (id integer primary key, name);
         create table counted (id integer primary key autoincrement);
         create table pairs (a, b, primary key (a, b)) without rowid;
         create virtual table docs using fts5(body);
         create index by_name on \"the parent\" (lower(name));
         create view names as select name from \"the parent\";
         insert into child (rowid, parent) values (40, 5);
         insert into \"the parent\" values (5, 'ada');
         insert into counted values (90); delete from counted;
         insert into pairs values (1, x'00');
         insert into docs (rowid, body) values (3, 'red fox');
         create trigger logged after insert on \"the parent\" begin insert into counted values (null); end;
         analyze",
    );
    let before = std::fs::read(source.path()).unwrap();
    let db = memory(|_| {});
    let main = db.main();
    let tables = main.import_sqlite(source.path()).unwrap();
    let counts: Vec<_> = tables.iter().map(|table| (&*table.name, table.rows)).collect();
    assert_eq!(
        counts,
        [("child", 1), ("the parent", 1), ("counted", 0), ("pairs", 1), ("docs", 1)]
    );
    assert_eq!(main.log(None).unwrap().len(), 2);
    assert!(std::fs::read(source.path()).unwrap() == before);

    let all = "select child.rowid, twice, name, b, docs.rowid, user_version
        from child, names, pairs, docs('fox'), pragma_user_version";
    assert_eq!(main.sql(all), "40|10|ada|[0]|3|7");
    let fork = main.fork("fork").unwrap();
    let add = "insert into \"the parent\" (name) values ('new') returning id";
    assert_eq!([main.sql(add), fork.sql(add)], ["6", "7"]);
    assert_eq!(main.sql("select id from counted"), "91");
    main.refuses("insert into child values (99)", Constraint, "FOREIGN KEY");
    main.refuses("delete from docs_data", Sql, "may not be modified");
    db.check().unwrap();
}

#[test]
fn a_refused_import_changes_nothing() {
    let main = main_with("create table taken (v)");
    let head = main.head().unwrap();
    let clashing = source("create table free (v); create table TAKEN (v)");
    fails(main.import_sqlite(clashing.path()), AlreadyExists, "TAKEN");

    let file = File::new();
    fails(main.import_sqlite(file.path()), NotFound, "cannot read");
    drop(file.open());
    fails(main.import_sqlite(file.path()), Format, "already");
    std::fs::write(file.path(), "id,name\n".repeat(100)).unwrap();
    fails(main.import_sqlite(file.path()), Format, "not a SQLite database");

    let damaged = source(&format!("create table t as select zeroblob(1000) from {}", series(100)));
    let mut bytes = std::fs::read(damaged.path()).unwrap();
    bytes[10 * 4096..][..4096].fill(0x55);
    std::fs::write(damaged.path(), bytes).unwrap();
    fails(main.import_sqlite(damaged.path()), Format, "cannot read the source");
    assert_eq!(main.head().unwrap(), head);
}
