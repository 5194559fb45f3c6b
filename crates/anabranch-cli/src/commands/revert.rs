//! `anabranch revert`

use anabranch::Result;

use crate::args::{BranchArg, DatabaseArg};
use crate::merging::{MergeArgs, Outcome, with_conflicts};
use crate::output::Output;

const ADVICE: &str = "Put the old values back with --on-conflict source, or keep the later \
                      changes with --on-conflict target";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The commit or merge to undo: a commit id, or any other point
    #[arg(required_unless_present = "thread")]
    commit: Option<String>,
    /// Undo all that this thread has published instead
    #[arg(long, value_name = "ID", conflicts_with = "commit")]
    thread: Option<String>,
    #[command(flatten)]
    branch: BranchArg,
    #[command(flatten)]
    merge: MergeArgs,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let result = args.database.open(|db| {
        let (branch, options) = (args.branch.of(db)?, args.merge.options());
        with_conflicts(match &args.thread {
            Some(thread) => branch.revert_thread(thread, &options, None),
            None => branch.revert(args.commit.as_deref().unwrap_or_default(), &options, None),
        })
    })?;
    let outcome = Outcome::new(&args.branch.name, result, Vec::new());
    args.merge.report("revert", &outcome, ADVICE, out)
}
