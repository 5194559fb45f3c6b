//! `anabranch backup`

use std::path::PathBuf;

use anabranch::Result;

use crate::args::DatabaseArg;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The copy, which must not exist yet: a file, or postgres:// or s3:// storage
    target: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    args.database.open(|db| anabranch_backends::backup(db, &args.target))?;
    note(format_args!(
        "Backed up to {}",
        anabranch_backends::shown(&args.target.to_string_lossy())
    ));
    Ok(())
}
