//! `anabranch retention`

use std::time::Duration;

use anabranch::{Result, parse_duration};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Set how far back every branch can be read and forked, such as 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    history: Option<Duration>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let history = args.database.open(|db| {
        args.history.map(|window| db.set_history_retention(window)).transpose()?;
        db.history_retention()
    })?;
    if args.format.json {
        return out.json(json!({"history_seconds": history.as_secs_f64()}));
    }
    Table::listing(["history"], [[Cell::text(units::duration(history))]]).print(out)
}
