//! `anabranch backup`

use std::path::PathBuf;

use anabranch::Result;

use crate::args::DatabaseArg;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The copy, which must not exist yet
    target: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    args.database.open(|db| db.backup(&args.target))?;
    note(format_args!("Backed up to {}", args.target.display()));
    Ok(())
}
