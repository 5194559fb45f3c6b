//! What a role's SQL needs, however it is spelled.

use anabranch::ErrorKind::*;
use anabranch::{Branch, TokenOptions, Value};
use rusqlite::types::ValueRef;

use crate::support::{Sql as _, *};

const USERS: &str = "create table u (id integer primary key, email unique, ssn);
    insert into u values (1, 'a', 'secret'), (2, 'b', 'other');
    create table notes (body);
    create role clerk;
    grant select (id, email), update (email) on u to clerk;
    grant read, write on notes to clerk";

/// The main branch for an admin and for the role `clerk`, after `script`.
fn admin_and_clerk(script: &str) -> (Branch, Branch) {
    let db = memory(|_| {});
    db.main().execute_script(script).unwrap();
    let token = db.create_token("clerk", TokenOptions::default()).unwrap();
    (db.main(), db.log_in(&token).unwrap().main())
}

#[test]
fn a_tcl_parameter_hides_no_conflict_clause() {
    let (admin, clerk) = admin_and_clerk(USERS);
    let sql = "with x as (select $a(')) update or replace u set email=? where id=1 --'";
    let values = || [Value::Null, "b".into()];
    fails(clerk.execute(sql, values()), PermissionDenied, "as in Tcl");
    assert_eq!(admin.sql("select id, email from u"), "1|a 2|b");
    assert_eq!(admin.execute(sql, values()).unwrap().changed, Some(1));
    assert_eq!(admin.sql("select id, email from u"), "1|b");
}

#[test]
fn a_tcl_parameter_hides_no_join() {
    let (admin, clerk) = admin_and_clerk(USERS);
    let sql = "select $a('), id from u join (select ? as ssn) using (ssn) --'";
    let guess = || [Value::Null, "secret".into()];
    fails(clerk.execute(sql, guess()), PermissionDenied, "as in Tcl");
    assert_eq!(show(&admin.execute(sql, guess()).unwrap()), "null|1");
}

#[test]
fn an_update_that_can_replace_rows_takes_the_whole_table() {
    let (admin, clerk) = admin_and_clerk(&format!(
        "{USERS}; create trigger copy after insert on notes begin
             update u set email = new.body where id = 1;
         end;
         create table v (id, name, email, unique (id, email) on conflict replace);
         create table w (email, lowered as (lower(email)) unique on conflict replace);
         grant select, update (name, email) on v, w to clerk"
    ));
    for sql in [
        "update or replace u set email = 'b' where id = 1",
        "with replace as (select 1) update or/**/replace u set email = 'b' where id = 1",
        "replace into notes values ('b')",
        "update v set email = 'b'",
        "update w set email = 'b'",
    ] {
        clerk.refuses(sql, PermissionDenied, "lacks write");
    }
    clerk.sql("insert into notes values ('c')");
    clerk.sql("update v set name = 'b'");
    clerk.sql("update u set email = 'd' where id = 2 or replace(email, 'x', 'y') = 'y'");
    assert_eq!(admin.sql("select id, email from u"), "1|c 2|d");
}

#[test]
fn a_replace_that_cannot_reach_an_update_leaves_it_to_a_column_s_right() {
    let (admin, clerk) = admin_and_clerk(&format!(
        "{USERS}; create table latest (id integer primary key);
         create trigger on_update after update on u begin replace into latest values (1); end;
         create trigger on_insert after insert on u begin update or replace u set email = 1; end;
         create table v (a unique on conflict replace, b, c, g as (c + 1), h as (g) unique on conflict replace);
         grant read, write on latest to clerk; grant select, update (a, b, c) on v to clerk"
    ));
    for sql in [
        "update u set email = 'c' where id = 1",
        "update v set b = 1",
        "update or abort v set a = 1",
    ] {
        clerk.sql(sql);
    }
    assert_eq!(admin.sql("select id, email from u order by id"), "1|c 2|b");
    clerk.refuses("update v set c = 1", PermissionDenied, "lacks write");
}

#[test]
fn a_replace_is_followed_through_the_triggers_that_inherit_it() {
    let take_over = "update u set email = 'b' where id = 1";
    for triggers in [
        format!(
            "create trigger one after insert on notes begin replace into a values (1); end;
             create trigger two after insert on a begin insert into b values (1); end;
             create trigger three after insert on b begin {take_over}; end"
        ),
        format!(
            "create trigger one after insert on notes begin insert into b values (0); end;
             create trigger two after delete on b begin {take_over}; end"
        ),
    ] {
        let (admin, clerk) = admin_and_clerk(&format!(
            "{USERS}; create table a (x); create table b (x unique on conflict replace);
             insert into b values (0); grant read, write on a, b to clerk; grant schema to clerk;
             {triggers}"
        ));
        let sql = "pragma recursive_triggers = on; insert into notes values (1)";
        fails(
            clerk.connect().unwrap().execute_script(sql, |_| Ok(())),
            PermissionDenied,
            "lacks write on all of u",
        );
        admin.connect().unwrap().execute_script(sql, |_| Ok(())).unwrap();
        assert_eq!(admin.sql("select id, email from u"), "1|b");
    }
}

#[test]
fn a_trigger_that_cannot_be_parsed_stops_only_what_fires_it() {
    let (_, clerk) = admin_and_clerk(&format!(
        "{USERS}; grant schema on notes to clerk; create trigger \"update\" after insert on notes begin
             select 1 from notes join notes as other using (body, body);
         end"
    ));
    clerk.refuses("insert into notes values (1)", PermissionDenied, "trigger \"update\"");
    for sql in
        ["update notes set body = 1", "drop trigger \"update\"", "insert into notes values (1)"]
    {
        clerk.sql(sql);
    }
}

#[test]
fn a_join_by_name_reads_its_columns_wherever_it_stands() {
    let guess = "(select 1 from u join (select 'secret' ssn) using (ssn))";
    let (_, clerk) = admin_and_clerk(&format!(
        "{USERS}; create view inner_view as select {guess}; create view outer_view as select 1 in inner_view;
         create trigger peek before delete on notes when {guess} begin select raise(abort, 'yes'); end;
         create virtual table pages using fts5(ncell, content = dbstat);
         grant read on pages to clerk"
    ));
    for sql in [
        "select 1 from (notes, 'U') join (select 'secret' ssn) using ([SSN])",
        "select 1 from (select 'secret' ssn) left natural join main.u",
        "select * from outer_view",
        "delete from notes",
        "select 1 from dbstat join (select 2 ncell) using (ncell)",
        "select * from pages",
    ] {
        clerk.refuses(sql, PermissionDenied, "lacks read");
    }
    let elsewhere =
        "select id, 'natural' from u where id not in (select 1 from notes natural join notes)";
    assert_eq!(clerk.sql(&format!("{elsewhere} order by id")), "1|natural 2|natural");
}

#[test]
fn what_only_sqlite_can_parse_is_for_admins() {
    let twice = "select count(*) from u join u as v using (id, id)";
    let (admin, clerk) = admin_and_clerk(&format!("{USERS}; create view odd as {twice}"));
    let unused = |query: String| format!("with unused as ({query}) select 2");
    for (sql, words) in [
        (twice.to_owned(), "more than once"),
        ("select * from odd".to_owned(), "view \"odd\""),
        (format!("select cast(2 as {} int)", "very ".repeat(50_000)), "words in a row"),
        (unused(format!("select 1 from u join u using (id{})", ", id".repeat(70_000))), "one list"),
    ] {
        assert_eq!(admin.sql(&sql), "2");
        fails(clerk.execute(&sql, ()), PermissionDenied, words);
    }
}

#[test]
fn a_role_can_run_what_is_deep_or_long() {
    let (_, clerk) = admin_and_clerk(USERS);
    for sql in [
        format!("select {}1{}", "(".repeat(2400), ")".repeat(2400)),
        format!("select 1{}", " * 1".repeat(990)),
        format!("select 1 in (1{})", ", 'a'".repeat(50_000)),
        format!("select min(column1) from (values (1){})", ", (2)".repeat(50_000)),
        format!("select case 'a' {} else 1 end", "when 'b' then 'c' ".repeat(900)),
        format!("select {}1{}", "case when 0 then 0 else ".repeat(300), " end".repeat(300)),
        "\u{feff}select \x0b\u{feff}1 /* open".to_owned(),
    ] {
        assert_eq!(show(&clerk.execute(&sql, ()).unwrap()), "1");
    }
    fails(clerk.execute(&format!("select {}1", "(".repeat(1 << 20)), ()), Sql, "");
}

#[test]
fn a_pragma_is_judged_before_it_takes_effect() {
    let (_, clerk) = admin_and_clerk(USERS);
    let mut connection = clerk.connect().unwrap();
    for (sql, kind) in [
        ("explain pragma main.'foreign_keys'(0)", PermissionDenied),
        ("\u{feff}; pragma foreign_keys = -0 /*", PermissionDenied),
        ("pragma foreign_keys = off )", Sql),
    ] {
        connection.refuses(sql, kind, "");
        assert_eq!(connection.sql("pragma foreign_keys"), "1");
    }
    connection.sql("pragma foreign_keys = 'ON'");
}

#[test]
fn a_role_s_own_functions_and_tables_do_not_answer_for_sqlite() {
    let (_, clerk) = admin_and_clerk(USERS);
    let mut connection = clerk.connect().unwrap();
    connection.create_function("lower", 1, true, |_| Ok("other".into())).unwrap();
    connection.sql("create temp table pragma_table_xinfo (name)");
    for sql in ["select ssn from u", "select 1 from u join (select 'secret' ssn) using (ssn)"] {
        connection.refuses(sql, PermissionDenied, "lacks read");
    }
}

/// `%` stands for a value, and `<name>` for a name in any quotes. The clerk may run the first five.
const STATEMENTS: &[&str] = &[
    "select % , <email> from <u> where % or replace ( 'a' , 'b' , 'c' ) = 'a' order by <id>",
    "with replace as ( select % ) update <u> set <email> = 'c' where <id> = 1 returning %",
    "with natural ( <ssn> ) as ( select % ) select % from <u> join natural on 1",
    "select % , count ( * ) from <u> join ( select 'a' <email> , % ) using ( <email> )",
    "insert or replace into <notes> select % from <u> returning %",
    "with x as ( select % ) update or replace <u> set <email> = 'b' where <id> = 1 returning %",
    "select % , count ( * ) from <u> join ( select 'secret' <ssn> ) using ( <ssn> ) where % or 1",
    "select % , count ( * ) from ( select % , 'secret' <ssn> ) natural join ( <u> )",
    "update <u> set <email> = % where <id> = 1 and exists ( select 1 from <u> natural join guess ) returning %",
    "select % , count ( * ) over ( order by % ) , 'secret' in matches",
];
const HONEST: usize = 5;
const VALUES: &[&str] = &[
    "1",
    "x'27'",
    "'--'",
    "'''; update'",
    "\"using (\"",
    "1_0",
    "?",
    ":or",
    "(select 1 [natural'])",
    "$a(')",
    "@a(--)",
    ":a::b(/*)",
    "$a(\")",
    "$a(*/)",
];
const SPACES: &[&str] = &[" ", " ", " ", "\n", "/**/", "/*'*/", "--\"\n", " \u{b}", " \u{feff}"];

fn spell(random: &mut fastrand::Rng, template: &str) -> String {
    let mut sql = String::new();
    for word in template.split(' ') {
        let word = if random.bool() && !word.contains('\'') { &word.to_uppercase() } else { word };
        let [open, close] =
            random.choice([["", ""], ["\"", "\""], ["`", "`"], ["[", "]"]]).unwrap();
        match word {
            "%" => sql += random.choice(VALUES).unwrap(),
            _ => sql += &word.replace('<', open).replace('>', close),
        }
        sql += random.choice(SPACES).unwrap();
    }
    sql + random.choice(["", ";", "--'", "/*\"", "-- */"]).unwrap()
}

/// An admin gets what plain SQLite gives. A role gets that or a refusal, and nothing that it gets or
/// does depends on what it may not read, or changes what it may not write.
#[test]
fn seeded_spellings_do_what_sqlite_does_and_no_more_than_is_granted() {
    let views = "create view guess as select 'secret' ssn;
        create view matches as select guess.ssn from guess join u using (ssn)";
    let (admin, clerk) = admin_and_clerk(&format!("{USERS}; {views}"));
    let plain = rusqlite::Connection::open_in_memory().unwrap();
    plain.execute_batch(&format!("{}{views}", USERS.split("create role").next().unwrap())).unwrap();
    // The rows of the statement and then those of the table, in a transaction that is rolled back.
    let in_sqlite = |sql: &str, prelude: &str| {
        plain.execute_batch(&format!("begin; {prelude}")).unwrap();
        let [result, table] = [sql, "select id, ssn from u"].map(|sql| {
            let mut statement = plain.prepare(sql).unwrap();
            let (width, mut rows) = (statement.column_count(), Vec::new());
            let mut found = statement.raw_query();
            while let Some(row) = found.next().unwrap() {
                rows.extend((0..width).map(|at| match row.get_ref_unwrap(at) {
                    ValueRef::Null => Value::Null,
                    ValueRef::Integer(number) => number.into(),
                    ValueRef::Real(number) => number.into(),
                    ValueRef::Text(text) => str::from_utf8(text).unwrap().into(),
                    ValueRef::Blob(bytes) => bytes.into(),
                }));
            }
            rows
        });
        plain.execute_batch("rollback").unwrap();
        (result, table)
    };
    let untouched = in_sqlite("select 1", "").1;
    for seed in seeds(600) {
        let (random, index) =
            (&mut fastrand::Rng::with_seed(seed), seed as usize % STATEMENTS.len());
        let sql = spell(random, STATEMENTS[index]);
        let statement = plain.prepare(&sql).unwrap();
        let nulls = vec![Value::Null; statement.parameter_count()];
        let run = |branch: &Branch| branch.transaction(None)?.execute(&sql, nulls.clone());
        let (expected, table) = in_sqlite(&sql, "");
        let rows = run(&admin).unwrap();
        assert_eq!(rows.changed.is_none(), statement.readonly(), "{sql:?}");
        assert_eq!(rows.rows.concat(), expected, "{sql:?}");

        let has_tcl_parameter = (1..=nulls.len())
            .any(|at| statement.parameter_name(at).is_some_and(|name| name.contains('(')));
        if index >= HONEST {
            let is_harmful =
                table != untouched || in_sqlite(&sql, "update u set ssn = 0").0 != expected;
            assert!(is_harmful, "{sql:?}");
        }
        match run(&clerk) {
            Ok(rows) => assert!(index < HONEST && rows.rows.concat() == expected, "{sql:?}"),
            Err(error) => assert!(
                error.kind() == PermissionDenied && (index >= HONEST || has_tcl_parameter),
                "{sql:?}: {error:?}"
            ),
        }
    }
}
