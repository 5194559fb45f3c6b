//! `init`, `retention`, `gc`, `check` and `backup`.

use std::fs;

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn init_can_run_twice_and_leaves_one_file() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("init db").succeeds().stderr, "Created db\n");
    assert_eq!(sandbox.run("init db").succeeds().stderr, "db is a database already\n");
    assert_eq!(sandbox.files(), ["db"]);
}

#[test]
fn gc_removes_what_has_left_the_history_window() {
    let sandbox = Sandbox::with_table();
    assert!(sandbox.run("retention db").succeeds().stdout.contains("\n7d       forever"));
    assert!(sandbox.run("retention db --history 1.5h").succeeds().stdout.contains("\n90m "));
    assert_eq!(sandbox.json("retention db")["history_seconds"], json!(5400.0));

    let old = sandbox.json("log db")[0]["id"].as_str().unwrap().to_owned();
    sandbox.sql("update t set n = 2");
    sandbox.run("gc db").succeeds();
    assert_eq!(sandbox.numbers(&format!("--at {old}")), [1]);
    sandbox.run("retention db --history 0s").succeeds();
    assert!(sandbox.json("gc db")["objects_removed"].is_u64());
    sandbox.run(&format!("fork db late --from {old}")).fails("expired");
    assert_eq!(sandbox.numbers(""), [2]);
}

#[test]
fn check_finds_damage() {
    let sandbox = Sandbox::with_table();
    sandbox.sql("insert into t values (randomblob(200000))");
    assert!(sandbox.json("check db")["bytes"].as_u64().unwrap() > 200_000);
    let mut bytes = fs::read(sandbox.path("db")).unwrap();
    // In the middle of the value. The file's second half is its reserve.
    bytes[120_000] ^= 1;
    fs::write(sandbox.path("db"), bytes).unwrap();
    sandbox.run("check db").fails("damaged");
}

#[test]
fn a_backup_has_the_history_and_overwrites_nothing() {
    let sandbox = Sandbox::with_table();
    sandbox.run("backup db copy").succeeds();
    assert_eq!(sandbox.json("log copy"), sandbox.json("log db"));
    sandbox.run("backup db copy").fails("already exists");
    assert_eq!(sandbox.files(), ["copy", "db"]);
}
