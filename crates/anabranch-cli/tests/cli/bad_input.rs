use std::fs;
use std::os::unix::process::CommandExt;

use crate::sandbox::{Outcome, Sandbox};

const CREATING: [&str; 3] = ["init db", "sql db", "import db source"];
const NOT_CREATING: [&str; 14] = [
    "sql db -b side",
    "sql db --at main",
    "fork db a",
    "branches db",
    "log db",
    "discard db a",
    "reset db main",
    "tag db",
    "threads db",
    "history db a",
    "retention db",
    "gc db",
    "check db",
    "backup db copy",
];

#[test]
fn a_mistyped_path_creates_nothing() {
    let sandbox = Sandbox::new();
    for line in NOT_CREATING {
        sandbox.run(line).fails("there is no database at db");
    }
    sandbox.run("init no/db").fails("folder does not exist");
    assert!(sandbox.files().is_empty());
}

#[track_caller]
fn every_command_refuses(sandbox: &Sandbox, cause: &str) {
    let before = fs::read(sandbox.path("db")).unwrap();
    for line in CREATING.iter().chain(&NOT_CREATING) {
        sandbox.run(line).fails(cause);
    }
    assert!(fs::read(sandbox.path("db")).unwrap() == before);
    assert_eq!(sandbox.files(), ["db"]);
}

#[test]
fn a_file_that_is_not_ours_is_left_alone() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("db"), "Dear diary").unwrap();
    every_command_refuses(&sandbox, "not an Anabranch database");
}

#[test]
fn a_plain_sqlite_file_points_to_import() {
    let sandbox = Sandbox::new();
    let sqlite = rusqlite::Connection::open(sandbox.path("db")).unwrap();
    sqlite.execute_batch("create table t (n)").unwrap();
    every_command_refuses(&sandbox, "anabranch import");
}

#[test]
fn a_newer_format_asks_for_an_upgrade() {
    let sandbox = Sandbox::with_table();
    let sqlite = rusqlite::Connection::open(sandbox.path("db")).unwrap();
    sqlite.pragma_update(None, "user_version", 999).unwrap();
    drop(sqlite);
    every_command_refuses(&sandbox, "upgrade");
}

#[test]
fn bad_points_and_names_change_nothing() {
    let sandbox = Sandbox::with_table();
    sandbox.run("tag db v1").succeeds();
    let before = (sandbox.json("branches db"), sandbox.json("log db"));
    for command in ["sql db --at", "fork db a --from", "reset db", "tag db a --at"] {
        sandbox.run(&format!("{command} nowhere")).fails("is not a branch, a tag, a commit id");
        sandbox.run(&format!("{command} 0123456789abcdef")).fails("no commit");
        sandbox.run(&format!("{command} 2001-01-01T00:00:00Z")).fails("before the database");
    }
    for command in ["fork", "tag"] {
        let name = |name: &str| sandbox.feed(&[command, "db", name], "");
        name("main").fails("a branch named \"main\" already exists");
        name("v1").fails("a tag named \"v1\" already exists");
        name(&"n".repeat(300)).fails("at most 255 bytes");
        for malformed in ["", "a b", "a@b", "0123456789abcdef"] {
            name(malformed).fails("not a valid name");
        }
    }
    sandbox.run("log db -b nowhere").fails("no branch");
    sandbox.run("fork db a --ttl 0s").fails("longer than zero");
    sandbox.feed(&["sql", "db", "--at", "v1"], "delete from t").fails("read-only");
    assert_eq!((sandbox.json("branches db"), sandbox.json("log db")), before);
}

#[test]
fn usage_errors_exit_with_2() {
    let sandbox = Sandbox::new();
    for line in [
        "",
        "frobnicate db",
        "sql",
        "sql db --jsno",
        "discard db",
        "log db -n many",
        "fork db a --ttl soon",
        "tag db --delete",
        "threads db --status asleep",
    ] {
        let outcome = sandbox.run(line);
        assert_eq!((outcome.status, &*outcome.stdout), (Some(2), ""), "{line}");
    }
    assert!(sandbox.files().is_empty());
}

#[test]
fn help_names_the_program_whatever_started_it() {
    let sandbox = Sandbox::new();
    let child = sandbox.command(&["fork", "--help"]).arg0("__main__.py").spawn().unwrap();
    assert!(Outcome::of(child).succeeds().stdout.contains("Usage: anabranch fork "));
    assert!(sandbox.run("--version").succeeds().stdout.starts_with("anabranch "));
}
