//! `anabranch refresh`

use anabranch::Result;

use crate::args::DatabaseArg;
use crate::merging::{MergeArgs, Outcome, StaleArg, with_conflicts};
use crate::output::Output;

const ADVICE: &str = "Keep the fork's values with --on-conflict source, or take the parent's \
                      with --on-conflict target";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The fork. For conflicts it is the source, as when it is merged
    fork: String,
    /// Leave out the agent threads
    #[arg(long)]
    no_agent: bool,
    #[command(flatten)]
    merge: MergeArgs,
    #[command(flatten)]
    reads: StaleArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let mut options = args.merge.options();
    (options.agent, options.stale) = (args.no_agent.then_some(false), args.reads.stale);
    let result =
        args.database.open(|db| with_conflicts(db.branch(&args.fork)?.refresh(&options)))?;
    args.merge.report("refresh", &Outcome::new(&args.fork, result, Vec::new()), ADVICE, out)
}
