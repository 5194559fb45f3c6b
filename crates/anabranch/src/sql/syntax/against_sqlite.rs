//! Seeded texts, on which what we read must be what SQLite does.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Batch, Connection, Statement};

use super::{ConstraintKind, StatementKind, Summary, TableDefinition, is_query, statements};

const SCHEMA: &str = "create table t (a, b); create table s (a); create table replace (a);
    create table begin (begin, end)";
/// Between them they have a place for a query in every clause.
const STATEMENTS: &[&str] = &[
    "select 1 , @ from t where @ group by @ having @ order by @ limit @ offset @",
    "with replace ( a ) as not materialized ( values ( @ ) ) select a from replace",
    "with recursive with as ( select @ ) , temp as ( select 2 ) replace into t select * , 1 from with",
    "with x as ( select 1 ) update or replace t set ( a , b ) = ( @ , 2 ) from begin where @ returning @",
    "insert into t values ( @ , 1 ) , ( 2 , @ ) on conflict do update set a = @ where @ returning @",
    "delete from t where a between @ and @ or b like @ escape @ or @ in ( @ ) returning - @",
    "select case @ when @ then @ else cast ( @ as int ) end , @ collate nocase , @ isnull",
    "select max ( @ order by a ) filter ( where @ ) , count ( * ) filter ( where @ ) from t",
    "select sum ( a ) over w , count ( * ) over ( order by @ ) from t window w as ( partition by @ )",
    "select * from ( t left join begin on @ ) , json_each ( @ ) , ( select @ ) union all \
     select * from t , begin , json_each ( 1 ) , replace where exists ( select @ ) and @ in ( select @ )",
    "create trigger begin after update on begin when new . begin begin select 1 ; delete from t ; end",
    "explain query plan select @",
    "create virtual table v using fts4 ( a ; b )",
    "rollback transaction to savepoint release",
    "pragma main . table_info ( t )",
];
const ODD: &[&str] = &[
    "'", "''", "\"", "`", "[", "]", ";", "(", ")", ",", ".", "--", "-- ';\n", "/*", "*/", "/*/",
    "/*';*/", "\n", "\u{b}", " \u{b}", "\u{c}", "\u{a0}", "\u{feff}", "é", "$", "$a", "::", "#",
    "?", "?1", "x", "0x", "1e", "_", "1", "!", "\\", "\0", " end ", " as ", " over ", " window ",
    " filter ",
];
const VALUES: &[&str] = &[
    "1",
    "1.",
    ".5e+1",
    "0x1F",
    "1_000",
    "x'3b'",
    "';''--'",
    "\"/*\"",
    "?",
    ":a",
    "@é$",
    "$a(')",
    "$a(;)",
    ":a::b(--)",
    "@::a(/*)",
    "(select 1 as [;'])",
    "(select 1 `a``;`)",
    "(select a from s)",
    "(1 in s)",
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// `template` with values at its marks, and now and then something odd between its tokens.
fn spell(random: &mut Rng, template: &str) -> String {
    let mut sql = String::new();
    for word in template.split(' ') {
        sql += match word {
            "@" if random.u8(..4) == 0 => pick(random, VALUES),
            "@" => "1",
            word => word,
        };
        sql += if random.u8(..50) == 0 { pick(random, ODD) } else { "" };
        sql += if random.u8(..50) == 0 { pick(random, ODD) } else { " " };
    }
    sql
}

fn shape(statement: &Statement<'_>) -> (usize, usize, bool) {
    (statement.column_count(), statement.parameter_count(), statement.readonly())
}

#[test]
fn ends_kinds_and_tables_are_sqlite_s() {
    let mut db = Connection::open_in_memory().unwrap();
    db.execute_batch(SCHEMA).unwrap();
    let reported = Arc::<Mutex<(BTreeSet<String>, StatementKind)>>::default();
    let notes = reported.clone();
    db.authorizer(Some(move |context: AuthContext<'_>| {
        let (tables, kind) = &mut *notes.lock().unwrap();
        match context.action {
            AuthAction::Read { table_name: "s", .. } => _ = tables.insert("s".to_owned()),
            AuthAction::Insert { table_name: "t" } => *kind = StatementKind::Insert,
            AuthAction::Update { table_name: "t", .. } | AuthAction::Delete { table_name: "t" }
                if *kind != StatementKind::Insert =>
            {
                *kind = StatementKind::Modify
            }
            _ => {}
        }
        Authorization::Allow
    }))
    .unwrap();
    let (mut accepted, mut parsed) = (0, 0);
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let templates = [pick(random, STATEMENTS), ";", pick(random, STATEMENTS)];
        let script = spell(random, &templates.join(" "));
        let ours: Vec<_> = statements(&script).collect();
        // Also of what SQLite refuses, which must not panic.
        let summaries: Vec<_> = ours.iter().map(|sql| Summary::of(sql)).collect();
        let shapes = Batch::new(&db, &script).map(|it| Ok(shape(&it))).collect::<Vec<_>>();
        let Some(shapes) = shapes.ok().filter(|_| !script.contains('\0')) else { continue };
        assert_eq!(ours.len(), shapes.len(), "{script:?}");
        for ((sql, summary), expected) in ours.iter().zip(summaries).zip(shapes) {
            accepted += 1;
            *reported.lock().unwrap() = Default::default();
            assert_eq!(db.prepare(sql).as_ref().map(shape).ok(), Some(expected), "{script:?}");
            let (kind, (tables, write)) = (StatementKind::of(sql), &*reported.lock().unwrap());
            assert!(kind == *write || !(kind.changes_rows() || write.changes_rows()), "{sql:?}");
            assert!(expected.2 || !is_query(sql), "{sql:?}");
            match summary {
                Ok(summary) => {
                    parsed += 1;
                    assert_eq!(summary.kind, kind, "{sql:?}");
                    let is_named = |name: &String| summary.tables.iter().any(|it| it.name == *name);
                    assert!(tables.iter().all(is_named), "{sql:?}");
                }
                // A module's arguments may hold numbers that are none.
                Err(_) if sql.contains("fts4") => {}
                Err(error) => assert!(error.to_string().contains("Tcl"), "{sql:?}: {error}"),
            }
        }
    }
    assert!(parsed > 1000 && accepted > parsed + 200, "{parsed} of {accepted}");
}

#[test]
fn columns_and_constraints_are_sqlite_s() {
    let names = ["key", "'a''b'", "\"c,(\"", "[d\"]", "`e``)`", "generated", "é", "replace"];
    let types = ["", "integer", "decimal ( 3 , 1 )", "'not null'", "big generated int"];
    let clauses = [
        "",
        "not null on conflict ignore",
        "constraint stored null",
        "primary key desc on conflict replace",
        "unique",
        "default - 1",
        "default ( 1 is not null )",
        "default 'unique'",
        "collate nocase",
        "check ( 1 not null )",
        "generated always as ( max ( 1 , 2 ) ) stored",
        "as ( 1 )",
        "references p ( a ) match x on insert set null on delete set default not deferrable",
    ];
    let (db, mut accepted) = (Connection::open_in_memory().unwrap(), 0);
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let mut column =
            || [&names[..], &types, &clauses, &clauses].map(|it| pick(random, it)).join(" ");
        let columns = [column(), column(), "z".into()].join(" , ");
        let end = pick(random, &[")", ", primary key ( ( z ) ) check ( 1 ) ) without rowid"]);
        let sql = spell(random, &format!("create table t ( {columns} {end}"));
        let table = TableDefinition::read(&sql);
        db.execute_batch("drop table if exists t").unwrap();
        if !sql.starts_with("create table t ")
            || sql.contains('\0')
            || db.execute(&sql, []).is_err()
        {
            continue;
        }
        accepted += 1;
        let table = table.unwrap();
        let key = table.primary_key().map_or(&[][..], |key| &key.columns);
        let ours = table.columns.iter().map(|column| {
            let is_key = key.contains(&column.name);
            let not_null = column.has(|it| matches!(it, ConstraintKind::NotNull));
            let stored =
                column.has(|it| matches!(it, ConstraintKind::Generated { is_stored: true, .. }));
            let default = column.has(|it| matches!(it, ConstraintKind::Default(_)));
            (
                column.name.clone(),
                is_key,
                not_null || (is_key && table.is_without_rowid),
                stored,
                default,
            )
        });
        let select = "SELECT name, pk, \"notnull\", hidden = 3, dflt_value NOT NULL FROM pragma_table_xinfo('t')";
        let mut select = db.prepare(select).unwrap();
        let theirs = select.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap);
        assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs), "{sql:?}");
    }
    assert!(accepted > 200, "{accepted}");
}
