//! `fork`, `branches`, `discard`, `log`, `tag` and `reset`.

use serde_json::json;

use crate::sandbox::{Sandbox, column};

#[test]
fn a_fork_has_its_own_data_from_any_kind_of_point() {
    let sandbox = Sandbox::with_table();
    let commit = &sandbox.json("log db -n 1")[0];
    sandbox.run("tag db one").succeeds();
    sandbox.sql("insert into t values (2)");
    let points = [commit["id"].as_str().unwrap(), commit["time"].as_str().unwrap(), "one"];
    for (number, point) in points.iter().enumerate() {
        assert_eq!(sandbox.numbers(&format!("--at {point}")), [1]);
        assert_eq!(sandbox.json(&format!("fork db f{number} --from {point}"))["parent"], "main");
        assert_eq!(sandbox.numbers(&format!("-b f{number}")), [1]);
    }
    sandbox.feed(&["sql", "db", "--branch", "f0"], "update t set n = 7").succeeds();
    assert_eq!(sandbox.json("fork db child --from f0")["parent"], "f0");
    assert_eq!((sandbox.numbers("-b child"), sandbox.numbers("")), (vec![7], vec![1, 2]));
}

#[test]
fn branches_are_drawn_under_their_parents() {
    let sandbox = Sandbox::with_table();
    for fork in ["a", "b --ttl 90m", "a1 -b a", "b1 -b b", "gone", "orphan -b gone"] {
        assert_eq!(sandbox.run(&format!("fork db {fork}")).succeeds().stdout, "");
    }
    sandbox.run("discard db gone").succeeds();
    let table = sandbox.run("branches db").succeeds().stdout;
    let name = |line: &str| line.chars().take(8).collect::<String>().trim_end().to_owned();
    let tree: Vec<_> = table.lines().skip(2).map(name).collect();
    assert_eq!(tree, ["main", "├─ a", "│  └─ a1", "└─ b", "   └─ b1", "orphan"]);
    assert!(table.lines().nth(5).unwrap().ends_with("in 1h"), "{table}");
    let parents = column(&sandbox.json("branches db"), "parent");
    assert_eq!(parents, json!(["main", "a", "main", "b", null, null]));
}

#[test]
fn ten_thousand_branches_and_a_long_chain_take_a_short_line_each() {
    let sandbox = Sandbox::new();
    let db = sandbox.database();
    (1..=1500).fold(db.main(), |parent, depth| parent.fork(&format!("f{depth}")).unwrap());
    for number in 1501..10_000 {
        db.main().fork(&format!("f{number}")).unwrap();
    }
    let table = sandbox.run("branches db").succeeds().stdout;
    assert_eq!(table.lines().skip(2).count(), 10_000);
    assert!(table.contains("(1500) f1500 ") && table.lines().all(|line| line.len() < 100));
}

#[test]
fn one_unknown_name_discards_nothing() {
    let sandbox = Sandbox::with_table();
    sandbox.run("fork db a").succeeds();
    sandbox.run("discard db a typo").fails("no branch \"typo\"");
    sandbox.run("fork db b --from a").succeeds();
    sandbox.run("discard db a b a").succeeds();
    assert_eq!(column(&sandbox.json("branches db"), "name"), json!(["main"]));
}

#[test]
fn a_discarded_main_can_be_replaced_by_a_fork() {
    let sandbox = Sandbox::with_table();
    for line in ["fork db restored", "discard db main", "fork db main --from restored"] {
        sandbox.run(line).succeeds();
    }
    assert_eq!(sandbox.numbers(""), [1]);
}

#[test]
fn the_log_shows_tags_threads_and_messages() {
    let sandbox = Sandbox::with_table();
    let mut step = sandbox.database().main().thread("loan-17").unwrap().step(Some("a\nb")).unwrap();
    step.execute("insert into t values (2)", ()).unwrap();
    step.commit(&Default::default(), &Default::default()).unwrap();
    sandbox.run("tag db v1").succeeds();
    sandbox.run("tag db v2").succeeds();
    let table = sandbox.run("log db -n 1").succeeds().stdout;
    assert!(table.ends_with("v1, v2  loan-17  a\\nb\n"), "{table}");
    let log = sandbox.json("log db");
    assert_eq!(column(&log, "tags"), json!([["v1", "v2"], [], []]));
    assert_eq!((&log[0]["parents"][0], &log[1]["actor"]), (&log[1]["id"], &json!("ada")));
}

#[test]
fn tags_are_made_listed_and_deleted() {
    let sandbox = Sandbox::with_table();
    let first = sandbox.json("log db")[1]["id"].as_str().unwrap().to_owned();
    let tag = sandbox.json(&format!("tag db empty --at {first}"));
    assert_eq!(tag, json!({"name": "empty", "commit_id": first}));
    assert_eq!(sandbox.json("tag db"), json!([tag]));
    assert!(sandbox.run("tag db").stdout.ends_with(&format!("empty  {first}\n")));
    sandbox.run("tag db empty --delete").succeeds();
    sandbox.run("tag db empty --delete").fails("no tag");
}

#[test]
fn a_reset_tells_how_to_undo_it() {
    let sandbox = Sandbox::with_table();
    sandbox.run("tag db one").succeeds();
    sandbox.sql("insert into t values (2)");
    let told = sandbox.run("reset db one").succeeds().stderr;
    assert_eq!(sandbox.numbers(""), [1]);
    let old_head = told.split_whitespace().last().unwrap();
    assert_eq!(sandbox.json(&format!("reset db {old_head}"))["head"], old_head);
    assert_eq!(sandbox.numbers(""), [1, 2]);
}
