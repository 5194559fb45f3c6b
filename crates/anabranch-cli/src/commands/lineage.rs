//! `anabranch lineage`

use anabranch::{CommitId, Result};

use crate::args::{BranchArg, DatabaseArg};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(flatten)]
    branch: BranchArg,
    /// Only what the branch has gained after this commit
    #[arg(long, value_name = "COMMIT")]
    since: Option<CommitId>,
    /// The OpenLineage namespace of the jobs and the datasets
    #[arg(long, default_value = "anabranch")]
    namespace: String,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let events =
        args.database.open(|db| args.branch.of(db)?.lineage_events(args.since, &args.namespace))?;
    events.iter().try_for_each(|event| out.json(event))
}
