//! `anabranch sql`

use std::io::{self, IsTerminal};

use anabranch::{Database, Error, ErrorKind, Result};

use crate::args::{BranchArg, BudgetArgs, DatabaseArg, FormatArg};
use crate::output::Output;
use crate::shell::Session;
use crate::{script, shell};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// One or more statements [default: a script on standard input, or a shell on a terminal]
    sql: Option<String>,
    #[command(flatten)]
    branch: BranchArg,
    /// Read the data as it was at a branch, a tag, a commit id or a time
    #[arg(long, value_name = "POINT")]
    at: Option<String>,
    /// The message of the commits that this makes
    #[arg(short, long, conflicts_with = "at")]
    message: Option<String>,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    budget: BudgetArgs,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let sql = match &args.sql {
        None if !io::stdin().is_terminal() => Some(script::read_stdin()?),
        given => given.clone(),
    };
    let work = |db: &Database| {
        // What the shell has read on a fork still counts when it comes back to that fork.
        let db = &db.as_one_caller();
        let (at, message) = (args.at.as_deref(), args.message.as_deref());
        let mut session = Session::open(args.branch.of(db)?, at, message)?;
        let Some(sql) = &sql else { return shell::run(db, session, args.format, out) };
        script::run(&mut session.connection, sql, args.format, out)?;
        if session.connection.in_transaction() {
            let message = "the script ended before its COMMIT, so that transaction was rolled back";
            return Err(Error::new(ErrorKind::Sql, message));
        }
        Ok(())
    };
    let database = args.database.with_budget(&args.budget)?;
    if args.branch.is_main() && args.at.is_none() {
        database.open_or_create(work)
    } else {
        database.open(work)
    }
}
