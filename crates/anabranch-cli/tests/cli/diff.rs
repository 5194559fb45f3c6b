//! `diff`.

use anabranch::Dialect;
use serde_json::json;

use crate::sandbox::{Outcome, Sandbox, column};
use crate::terminal::Terminal;

const EDITS: &str = "update leads set score = 9 where id = 1; delete from leads where id = 2;
    insert into leads values (3, 'Cy', null); create index by_score on leads (score)";

#[test]
fn the_schema_comes_first_and_an_update_shows_only_what_changed() {
    let sandbox = Sandbox::with_fork(EDITS);
    let expected = "schema\n+ index by_score\n    + CREATE INDEX by_score on leads (score)\n\n\
        table leads\n~ id=1\n    score: 5 -> 9\n- id=2, name='Bo', score=6\n\
        + id=3, name='Cy', score=NULL\n";
    for points in ["try", "-b try", "main try", "try --table leads"] {
        assert_eq!(sandbox.run(&format!("diff db {points}")).succeeds().stdout, expected);
    }
    let rows = &sandbox.json("diff db try main")["rows"];
    assert_eq!(column(rows, "op"), json!(["update", "insert", "delete"]));
    assert_eq!(
        sandbox.json("diff db try try"),
        json!({"schema": [], "rows": [], "threads": [], "items": []})
    );
    assert_eq!(
        sandbox.json("diff db try --stat")["counts"],
        json!([{"table": "leads", "inserted": 1, "updated": 1, "deleted": 1}])
    );
    assert!(sandbox.run("diff db try --stat").succeeds().stdout.contains("inserted  updated"));

    sandbox.run("diff db main").fails("no fork");
    sandbox.run("diff db try --table nope").fails("no table");
    sandbox.run("diff db main -b try").fails("two points");
    for mistake in ["diff db", "diff db try --sql mysql", "diff db try --sql sqlite --json"] {
        assert_eq!(sandbox.run(mistake).status, Some(2));
    }
}

#[test]
fn a_renamed_column_is_no_changed_cell() {
    let sandbox = Sandbox::with_fork(
        "alter table leads rename name to who; update leads set score = 9 where id = 1",
    );
    let shown = sandbox.run("diff db try").succeeds().stdout;
    assert!(shown.contains("~ column leads.name renamed to who\n"), "{shown}");
    assert!(shown.ends_with("~ id=1\n    score: 5 -> 9\n"), "{shown}");
}

#[test]
fn colour_is_for_terminals_unless_asked_for() {
    let sandbox = Sandbox::with_fork(EDITS);
    let diff = || sandbox.command(&["diff", "db", "try"]);
    Terminal::start(diff()).shows("\x1b[32m9\x1b[0m").succeeds();
    let (mut no_color, mut never) = (diff(), diff());
    no_color.env("NO_COLOR", "1");
    never.arg("--color=never");
    for plain in [no_color, never] {
        Terminal::start(plain).shows("score: 5 -> 9").succeeds();
    }
    assert!(sandbox.run("diff db try --color always").stdout.contains("\x1b[31m5"));
}

#[test]
fn stored_text_is_escaped_everywhere_but_in_a_patch() {
    let hostile = "\x1b[2J\u{9b}\u{202e}\r";
    let sandbox = Sandbox::with_fork(&format!(
        "update leads set name = '{hostile}'; create table \"{hostile}\" (\"{hostile}\");
         insert into \"{hostile}\" values (1)"
    ));
    sandbox.sql("update leads set name = 'other'");
    for command in ["diff", "diff --stat", "diff --json", "merge", "merge --json"] {
        let Outcome { stdout, stderr, .. } = sandbox.run(&format!("{command} db try"));
        assert!(stdout.contains("[2J"), "{command}: {stderr}");
        assert!(!(stdout + &stderr).contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{command}");
    }
    let diff = sandbox.database().branch("try").unwrap().diff(None).unwrap();
    let diff = diff.only(vec!["leads".into()]).unwrap();
    for (name, dialect) in [("sqlite", Dialect::Sqlite), ("postgres", Dialect::Postgres)] {
        let mut patch = String::new();
        diff.write_patch(dialect, |piece| {
            patch.push_str(piece);
            Ok(())
        })
        .unwrap();
        let printed = sandbox.run(&format!("diff db try --table leads --sql {name}")).succeeds();
        assert_eq!(printed.stdout, patch);
    }
}

#[test]
fn a_closed_pipe_stops_it_quietly() {
    let sandbox = Sandbox::with_fork(
        "with recursive n(i) as (select 3 union all select i + 1 from n where i < 5000)
         insert into leads select i, 'someone', i from n",
    );
    for format in ["--color=never", "--json", "--sql=sqlite"] {
        let mut child = sandbox.command(&["diff", "db", "try", format]).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(Outcome::of(child).succeeds().stderr, "");
    }
}
