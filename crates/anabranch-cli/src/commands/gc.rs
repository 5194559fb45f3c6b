//! `anabranch gc`

use anabranch::{Collection, Database, Result};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg};
use crate::output::{Output, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let Collection { objects_removed, bytes_before, bytes_after, .. } =
        args.database.open(Database::gc)?;
    if args.format.json {
        return out.json(json!({
            "objects_removed": objects_removed,
            "bytes_before": bytes_before,
            "bytes_after": bytes_after,
        }));
    }
    let (before, after) = (units::size(bytes_before), units::size(bytes_after));
    let removed = units::count(objects_removed, "object");
    note(format_args!("Removed {removed}: {before} before, {after} now"));
    Ok(())
}
