//! `anabranch check`

use anabranch::{Database, Result, Verification};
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
    let Verification { objects, bytes, .. } = args.database.open(Database::check)?;
    if args.format.json {
        return out.json(json!({"objects": objects, "bytes": bytes}));
    }
    note(format_args!("No damage in {} ({})", units::count(objects, "object"), units::size(bytes)));
    Ok(())
}
