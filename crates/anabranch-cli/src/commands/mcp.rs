//! `anabranch mcp`

use anabranch::Result;
use anabranch_mcp::Options;

use crate::args::{BudgetArgs, DatabaseArg, close_after};
use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Confine the agent to this role's rights
    #[arg(long)]
    role: Option<String>,
    /// Let it merge into any branch, main too. A role needs the right to merge instead
    #[arg(long)]
    allow_merge: bool,
    /// Let it write to any branch, main too, and not only to forks
    #[arg(long)]
    allow_write: bool,
    #[command(flatten)]
    budget: BudgetArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = Options::default();
    (options.allow_merge, options.allow_write) = (args.allow_merge, args.allow_write);
    signals::catch_sigterm();
    let database = args.database.with_budget(&args.budget)?;
    close_after(database.existing_as(args.role.as_deref(), Some("mcp"))?, |db| {
        anabranch_mcp::serve_stdio(db.clone(), options, signals::received)
    })
}
