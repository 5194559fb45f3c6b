//! `anabranch protect`

use anabranch::{Protection, Result};

use crate::args::DatabaseArg;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    branch: String,
    /// Also let its tables change only by merges
    #[arg(long)]
    merges_only: bool,
    /// Take the protection away
    #[arg(long, conflicts_with = "merges_only")]
    off: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let protection = if args.merges_only { Protection::MergesOnly } else { Protection::Kept };
    args.database.open(|db| {
        let branch = db.branch(&args.branch)?;
        if args.off { branch.unprotect() } else { branch.protect(protection) }
    })
}
