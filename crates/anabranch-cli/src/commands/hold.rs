//! `anabranch hold`

use anabranch::{LegalHold, Result};

use crate::args::{DatabaseArg, FormatArg, system_table};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Without it, the holds are listed
    name: Option<String>,
    /// Only the threads that match
    #[arg(long, value_name = "PATTERN", requires = "name")]
    threads: Option<String>,
    /// Only the store's items under this namespace
    #[arg(long, value_name = "SEGMENT", num_args = 1.., requires = "name")]
    namespace: Option<Vec<String>>,
    /// End the hold
    #[arg(long, requires = "name", conflicts_with_all = ["threads", "namespace"])]
    release: bool,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let mut hold = LegalHold::default();
    (hold.threads, hold.namespace) = (args.threads.clone(), args.namespace.clone());
    args.database.open(|db| match &args.name {
        None => out.listing(
            system_table(db, "SELECT * FROM system.holds", ())?,
            args.format,
            &["namespace"],
        ),
        Some(name) if args.release => db.release_hold(name),
        Some(name) => db.hold(name, hold),
    })
}
