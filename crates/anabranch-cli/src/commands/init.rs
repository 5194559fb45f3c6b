//! `anabranch init`

use anabranch::Result;

use crate::args::DatabaseArg;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
}

/// A database that is there already is no failure, so that a set-up script can run twice.
pub fn run(Args { database }: &Args) -> Result<()> {
    let existed = match database.storage_url() {
        Some(url) => !anabranch_backends::create(url, None)?,
        None => database.path.metadata().is_ok_and(|file| file.len() > 0),
    };
    database.open_or_create(|_| Ok(()))?;
    if existed {
        note(format_args!("{} is a database already", database.shown()));
    } else if database.storage_url().is_some() {
        database.note_creation();
    }
    Ok(())
}
