//! `anabranch discard`

use std::collections::BTreeSet;

use anabranch::{Result, interrupt};

use crate::args::DatabaseArg;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The branches to delete
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Leave no way to restore them, so that the next collection frees their space
    #[arg(long)]
    purge: bool,
}

pub fn run(args: &Args) -> Result<()> {
    args.database.open(|db| {
        // All are looked up first, so that a mistyped name discards nothing.
        let names: BTreeSet<_> = args.names.iter().collect();
        let branches: Vec<_> =
            names.into_iter().map(|name| db.branch(name)).collect::<Result<_>>()?;
        for branch in branches {
            interrupt::check()?;
            if args.purge { branch.purge() } else { branch.discard() }?;
            note(format_args!("Discarded {}", branch.name()));
        }
        Ok(())
    })
}
