//! The commands, one to a file.

mod backup;
pub mod branches;
mod check;
mod diff;
mod discard;
mod fork;
mod gc;
mod history;
mod import;
mod init;
mod log;
mod merge;
mod reset;
mod retention;
mod revert;
mod rule;
#[cfg(feature = "server")]
mod serve;
mod sql;
mod tag;
mod threads;
mod token;

use anabranch::Result;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an empty database
    Init(init::Args),
    /// Run SQL: an argument, a script on standard input, or a shell
    Sql(sql::Args),
    /// Copy a SQLite file into a branch
    Import(import::Args),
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
    /// Undo a commit or a merge with a new commit
    Revert(revert::Args),
    /// List or set the merge rules of columns
    Rule(rule::Args),
    /// Delete branches; their forks keep everything
    Discard(discard::Args),
    /// Move a branch's head to a point
    Reset(reset::Args),
    /// List, make or delete tags
    Tag(tag::Args),
    /// List the agent threads of a branch
    Threads(threads::Args),
    /// Show a thread's checkpoints, newest first
    History(history::Args),
    /// Show or set how long history is kept
    Retention(retention::Args),
    /// Remove what has expired, and give the space back
    Gc(gc::Args),
    /// Look for damage
    Check(check::Args),
    /// Copy the database to a new file while it is in use
    Backup(backup::Args),
    /// Serve the database over the Postgres protocol and HTTP
    #[cfg(feature = "server")]
    Serve(Box<serve::Args>),
    /// Make, list or revoke the tokens of the server
    Token(token::Args),
}

impl Command {
    pub fn run(&self, out: &mut Output) -> Result<()> {
        match self {
            Self::Init(args) => init::run(args),
            Self::Sql(args) => sql::run(args, out),
            Self::Import(args) => import::run(args, out),
            Self::Fork(args) => fork::run(args, out),
            Self::Branches(args) => branches::run(args, out),
            Self::Log(args) => log::run(args, out),
            Self::Diff(args) => diff::run(args, out),
            Self::Merge(args) => merge::run(args, out),
            Self::Revert(args) => revert::run(args, out),
            Self::Rule(args) => rule::run(args, out),
            Self::Discard(args) => discard::run(args),
            Self::Reset(args) => reset::run(args, out),
            Self::Tag(args) => tag::run(args, out),
            Self::Threads(args) => threads::run(args, out),
            Self::History(args) => history::run(args, out),
            Self::Retention(args) => retention::run(args, out),
            Self::Gc(args) => gc::run(args, out),
            Self::Check(args) => check::run(args, out),
            Self::Backup(args) => backup::run(args),
            #[cfg(feature = "server")]
            Self::Serve(args) => serve::run(args),
            Self::Token(args) => token::run(args, out),
        }
    }
}
