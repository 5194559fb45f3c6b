//! A temporary folder to run the command in.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anabranch::Database;
use serde_json::Value as Json;

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn fails(self, cause: &str) {
        assert!(self.status == Some(1) && self.stderr.contains(cause), "{self:?}");
        assert_eq!(self.stdout, "");
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a database `db`, whose table `t` holds the number 1.
    pub fn with_table() -> Self {
        let sandbox = Self::new();
        sandbox.sql("create table t (n); insert into t values (1)");
        sandbox
    }

    /// With a table `leads` of two rows, and a fork `try` on which `sql` has run.
    pub fn with_fork(sql: &str) -> Self {
        let sandbox = Self::new();
        sandbox.sql(
            "create table leads (id integer primary key, name text, score integer);
             insert into leads values (1, 'Ada', 5), (2, 'Bo', 6)",
        );
        sandbox.fork("try", sql);
        sandbox
    }

    pub fn fork(&self, name: &str, sql: &str) {
        self.database().main().fork(name).unwrap().execute_script(sql).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn database(&self) -> Database {
        let mut options = anabranch::Options::default();
        options.durability = anabranch::Durability::Relaxed;
        Database::open_with(self.path("db"), options).unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch"));
        command.args(args).current_dir(self.0.path());
        command.env_clear().env("HOME", self.0.path()).env("USER", "ada").env("TERM", "xterm");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.command(args).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
        Outcome::of(child)
    }

    /// Splits `line` at its spaces.
    pub fn run(&self, line: &str) -> Outcome {
        self.feed(&line.split_whitespace().collect::<Vec<_>>(), "")
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Json {
        serde_json::from_str(&self.run(&format!("{line} --json")).succeeds().stdout).unwrap()
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.feed(&["sql", "db", sql], "").succeeds().stdout
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Json {
        let outcome = self.feed(&["sql", "db", sql, "--json"], "").succeeds();
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    /// What `t` holds, seen with these options.
    #[track_caller]
    pub fn numbers(&self, options: &str) -> Vec<i64> {
        let rows = self.json(&format!("sql db select*from(t) {options}"));
        rows.as_array().unwrap().iter().map(|row| row["n"].as_i64().unwrap()).collect()
    }
}

/// One field of every object in an array.
pub fn column(rows: &Json, name: &str) -> Json {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}
