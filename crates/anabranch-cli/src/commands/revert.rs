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
    commit: String,
    #[command(flatten)]
    branch: BranchArg,
    #[command(flatten)]
    merge: MergeArgs,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let result = args.database.open(|db| {
        with_conflicts(args.branch.of(db)?.revert(&*args.commit, &args.merge.options(), None))
    })?;
    let outcome = Outcome::new(&args.branch.name, result, Vec::new());
    args.merge.report("revert", &outcome, ADVICE, out)
}
