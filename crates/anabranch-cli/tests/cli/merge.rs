//! `merge`, `revert` and `rule`.

use std::fs;

use serde_json::{Value as Json, json};

use crate::sandbox::{Sandbox, column};

fn scores(sandbox: &Sandbox) -> Json {
    column(&sandbox.query("select score from leads order by id"), "score")
}

/// Both sides have changed both scores.
fn in_conflict() -> Sandbox {
    let sandbox = Sandbox::with_fork("update leads set score = score + 10 where id < 3");
    sandbox.sql("update leads set score = score + 100");
    sandbox
}

/// Writes the conflicts, and returns them as someone has edited them.
fn decided(sandbox: &Sandbox, resolutions: [Json; 2]) -> String {
    assert_eq!(sandbox.run("merge db try --conflicts c.json").status, Some(1));
    let mut file: Json =
        serde_json::from_slice(&fs::read(sandbox.path("c.json")).unwrap()).unwrap();
    for (index, resolution) in resolutions.into_iter().enumerate() {
        file["conflicts"][index]["resolution"] = resolution;
    }
    fs::write(sandbox.path("c.json"), file.to_string()).unwrap();
    file.to_string()
}

#[test]
fn several_sources_are_one_commit_that_can_be_reverted() {
    let sandbox = Sandbox::with_fork("update leads set score = 9 where id = 1");
    sandbox.fork("more", "update leads set score = 8 where id = 2");
    assert_eq!(sandbox.json("merge db try more --dry-run")["commit"], Json::Null);
    assert_eq!(scores(&sandbox), json!([5, 6]));
    let merged = sandbox.json("merge db try more -m both");
    assert_eq!((scores(&sandbox), &merged["counts"][0]["updated"]), (json!([9, 8]), &json!(2)));
    assert_eq!(sandbox.json("log db")[0]["message"], "both");

    let revert = format!("revert db {}", merged["commit"].as_str().unwrap());
    sandbox.sql("update leads set score = 1 where id = 1");
    let stopped = sandbox.run(&revert);
    assert!(stopped.status == Some(1) && stopped.stderr.contains("--on-conflict"), "{stopped:?}");
    sandbox.run(&format!("{revert} --on-conflict target")).succeeds();
    assert_eq!(scores(&sandbox), json!([1, 6]));
}

#[test]
fn a_merge_can_be_narrowed_and_sent_elsewhere() {
    let sandbox = Sandbox::with_fork("update leads set score = 0; create table t (n)");
    let thread = sandbox.database().branch("try").unwrap().thread("a").unwrap();
    thread.save(&Default::default(), &Default::default()).unwrap();
    sandbox.fork("side", "select 1");
    assert_eq!(sandbox.json("merge db try --into side --no-agent")["threads"], 0);
    assert_eq!(scores(&sandbox), json!([5, 6]));
    sandbox.run("merge db try --table leads").succeeds();
    assert_eq!(scores(&sandbox), json!([0, 0]));
    sandbox.run("sql db select*from(t)").fails("no such table");
    assert_eq!(sandbox.json("merge db try")["threads"], 1);
    sandbox.run("merge db main").fails("no parent");
    sandbox.run("merge db try nope").fails("nope");
}

#[test]
fn a_stop_lists_every_conflict_and_a_policy_decides_them() {
    let sandbox = in_conflict();
    for line in ["merge db try", "merge db try --dry-run"] {
        let stopped = sandbox.run(line);
        assert!(stopped.status == Some(1) && stopped.stderr.contains("--conflicts FILE"));
        assert!(stopped.stdout.contains("leads (id=2), column score, from try\n  base:   6\n"));
        assert!(!stopped.stdout.contains("on_conflict"), "{stopped:?}");
        let stopped = sandbox.run(&format!("{line} --json"));
        let report: Json = serde_json::from_str(&stopped.stdout).unwrap();
        assert_eq!(stopped.status, Some(1));
        assert_eq!(column(&report["conflicts"], "source"), json!([15, 16]));
    }
    assert_eq!(sandbox.run("merge db try --on-conflict mine").status, Some(2));
    sandbox.run("merge db try --on-conflict source").succeeds();
    assert_eq!(scores(&sandbox), json!([15, 16]));
}

#[test]
fn failures_can_be_skipped() {
    let sandbox = in_conflict();
    sandbox.fork("fine", "insert into leads values (3, 'Cy', 7)");
    let merged = sandbox.json("merge db gone try fine --skip-failures --conflicts c.json");
    assert_eq!(column(&merged["skipped"], "fork"), json!(["gone", "try"]));
    assert_eq!(scores(&sandbox), json!([105, 106, 7]));
    assert!(sandbox.path("c.json").exists());
}

#[test]
fn an_edited_file_resolves_the_conflicts_in_any_encoding() {
    let sandbox = in_conflict();
    let edited = format!("\u{feff}{}", decided(&sandbox, [json!("source"), json!({"value": 42})]));
    sandbox.run("merge db try --conflicts c.json").fails("may hold edits");
    sandbox.sql("insert into leads values (3, 'Cy', 7)");
    fs::write(sandbox.path("bom.json"), &edited).unwrap();
    let wide: Vec<_> = edited.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(sandbox.path("wide.json"), wide).unwrap();
    for file in ["bom.json --dry-run", "wide.json --dry-run", "c.json"] {
        sandbox.run(&format!("merge db try --resolve {file}")).succeeds();
    }
    assert_eq!(scores(&sandbox), json!([15, 42, 7]));
}

#[test]
fn a_file_is_refused_once_a_side_has_moved_on_its_rows() {
    // The last ends the conflict, so that only the check can notice.
    for (branch, change) in [("main", "score = 0"), ("try", "name = 'A'"), ("main", "score = 5")] {
        let sandbox = in_conflict();
        decided(&sandbox, [json!("source"), json!("source")]);
        let sql = format!("update leads set {change} where id = 1");
        sandbox.feed(&["sql", "db", "-b", branch, &sql], "").succeeds();
        sandbox.run("merge db try --resolve c.json --dry-run").fails("out of date");
        sandbox.run("merge db try --resolve c.json").fails("out of date");
        assert_eq!(scores(&sandbox)[1], 106);
    }
}

#[test]
fn an_unfinished_or_broken_file_merges_nothing() {
    let sandbox = in_conflict();
    decided(&sandbox, [json!("source"), Json::Null]);
    let stopped = sandbox.run("merge db try --resolve c.json");
    assert!(stopped.status == Some(1) && stopped.stderr.contains("1 conflict;"), "{stopped:?}");
    fs::write(sandbox.path("c.json"), "{").unwrap();
    sandbox.run("merge db try --resolve c.json").fails("not valid JSON");
    sandbox.run("merge db try --resolve none.json").fails("none.json");
    assert_eq!(scores(&sandbox), json!([105, 106]));
}

#[test]
fn a_rule_is_set_listed_used_and_removed() {
    let sandbox = in_conflict();
    let set = sandbox.json("rule db leads score sum");
    assert_eq!(sandbox.json("rule db"), json!([set]));
    sandbox.run("merge db try").succeeds();
    assert_eq!(scores(&sandbox), json!([115, 116]));
    sandbox.run("rule db leads score none").succeeds();
    assert_eq!(sandbox.json("rule db"), json!([]));
    sandbox.run("rule db leads nope max").fails("nope");
    for mistake in ["rule db leads", "rule db leads score mean"] {
        assert_eq!(sandbox.run(mistake).status, Some(2));
    }
}
