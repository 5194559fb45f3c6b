//! The commands, one to a file.

mod answer;
mod audit;
mod backup;
mod blame;
pub mod branches;
mod changes;
mod check;
mod diff;
mod discard;
mod erase;
#[cfg(feature = "lake")]
mod export;
mod fork;
mod gc;
mod grant;
mod history;
mod hold;
mod import;
mod init;
mod lineage;
mod log;
#[cfg(feature = "server")]
mod mcp;
mod merge;
mod protect;
mod refresh;
mod reset;
mod restore;
mod retention;
mod revert;
mod role;
mod rule;
#[cfg(feature = "server")]
mod serve;
mod sql;
mod sync;
mod tag;
mod threads;
mod token;
#[cfg(feature = "server")]
mod ui;

use anabranch::{Database, Result};

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an empty database
    Init(init::Args),
    /// Run SQL: an argument, a script on standard input, or a shell
    Sql(sql::Args),
    /// Copy a CSV, TSV, JSON Lines, Parquet or SQLite file, or PostgreSQL's tables, into a branch
    Import(import::Args),
    /// Write a table, a query or a whole branch to a file
    #[cfg(feature = "lake")]
    Export(export::Args),
    /// Show a branch's changed rows, commit by commit
    Changes(changes::Args),
    /// Define or run the jobs that sync with Delta Lake, or follow PostgreSQL
    Sync(Box<sync::Args>),
    /// Make a new branch
    Fork(fork::Args),
    /// Show the branches as a tree
    Branches(branches::Args),
    /// Show a branch's commits, newest first
    Log(log::Args),
    /// Show what a branch has changed, or how two points differ
    Diff(diff::Args),
    /// Merge branches into their parent, or into another branch
    Merge(merge::Args),
    /// Bring what a fork's parent has gained into the fork
    Refresh(refresh::Args),
    /// Undo a commit or a merge with a new commit
    Revert(revert::Args),
    /// List or set the merge rules of columns
    Rule(rule::Args),
    /// Delete branches; their forks keep everything
    Discard(discard::Args),
    /// Bring a discarded branch back, or list those that can be
    Restore(restore::Args),
    /// Move a branch's head to a point
    Reset(reset::Args),
    /// List, make or delete tags
    Tag(tag::Args),
    /// List the agent threads of a branch
    Threads(threads::Args),
    /// Show a thread's checkpoints, newest first
    History(history::Args),
    /// Answer the interrupt that a thread waits at
    Answer(answer::Args),
    /// Make, list or remove roles, and set their quotas
    Role(role::Args),
    /// Give a role a right
    Grant(grant::Args),
    /// Take a right from a role
    Revoke(grant::Args),
    /// Keep a branch from being reset or discarded
    Protect(protect::Args),
    /// Show or verify the audit trail
    Audit(audit::Args),
    /// Show who last wrote a row, and what that transaction read
    Blame(blame::Args),
    /// Print a branch's commits as OpenLineage events, one to a line
    Lineage(lineage::Args),
    /// Show or set how long things are kept
    Retention(retention::Args),
    /// List, place or release legal holds
    Hold(hold::Args),
    /// Remove a thread, a namespace or a row from all of history, for good
    Erase(erase::Args),
    /// Remove what has expired, and give the space back
    Gc(gc::Args),
    /// Look for damage
    Check(check::Args),
    /// Copy the database, with its history, while it is in use
    Backup(backup::Args),
    /// Serve the database over the Postgres protocol and HTTP
    #[cfg(feature = "server")]
    Serve(Box<serve::Args>),
    /// Open the console in a browser
    #[cfg(feature = "server")]
    Ui(ui::Args),
    /// Speak MCP on standard input and output, for a coding agent
    #[cfg(feature = "server")]
    Mcp(mcp::Args),
    /// Make, list or revoke the tokens of the server
    Token(token::Args),
}

impl Command {
    pub fn run(&self, out: &mut Output) -> Result<()> {
        match self {
            Self::Init(args) => init::run(args),
            Self::Sql(args) => sql::run(args, out),
            Self::Import(args) => import::run(args, out),
            #[cfg(feature = "lake")]
            Self::Export(args) => export::run(args),
            Self::Changes(args) => changes::run(args, out),
            Self::Sync(args) => sync::run(args, out),
            Self::Fork(args) => fork::run(args, out),
            Self::Branches(args) => branches::run(args, out),
            Self::Log(args) => log::run(args, out),
            Self::Diff(args) => diff::run(args, out),
            Self::Merge(args) => merge::run(args, out),
            Self::Refresh(args) => refresh::run(args, out),
            Self::Revert(args) => revert::run(args, out),
            Self::Rule(args) => rule::run(args, out),
            Self::Discard(args) => discard::run(args),
            Self::Restore(args) => restore::run(args, out),
            Self::Reset(args) => reset::run(args, out),
            Self::Tag(args) => tag::run(args, out),
            Self::Threads(args) => threads::run(args, out),
            Self::History(args) => history::run(args, out),
            Self::Answer(args) => answer::run(args),
            Self::Role(args) => role::run(args, out),
            Self::Grant(args) => grant::run(args, Database::grant),
            Self::Revoke(args) => grant::run(args, Database::revoke),
            Self::Protect(args) => protect::run(args),
            Self::Audit(args) => audit::run(args, out),
            Self::Blame(args) => blame::run(args, out),
            Self::Lineage(args) => lineage::run(args, out),
            Self::Retention(args) => retention::run(args, out),
            Self::Hold(args) => hold::run(args, out),
            Self::Erase(args) => erase::run(args, out),
            Self::Gc(args) => gc::run(args, out),
            Self::Check(args) => check::run(args, out),
            Self::Backup(args) => backup::run(args),
            #[cfg(feature = "server")]
            Self::Serve(args) => serve::run(args),
            #[cfg(feature = "server")]
            Self::Ui(args) => ui::run(args, out),
            #[cfg(feature = "server")]
            Self::Mcp(args) => mcp::run(args),
            Self::Token(args) => token::run(args, out),
        }
    }
}
