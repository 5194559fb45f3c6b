//! `anabranch erase`

use anabranch::{Erasure, ErasureReport, Result, Value};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg, key_cell};
use crate::output::{Output, note, units};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true).args(["thread", "namespace", "table"]))]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// A thread, with the records of its effects
    #[arg(long, value_name = "ID")]
    thread: Option<String>,
    /// The store's items under a namespace
    #[arg(long, value_name = "SEGMENT", num_args = 1..)]
    namespace: Option<Vec<String>>,
    /// A row of this table
    #[arg(long, requires = "key")]
    table: Option<String>,
    /// The row's primary key
    #[arg(long, value_name = "COLUMN=VALUE", num_args = 1.., conflicts_with_all = ["thread", "namespace"], value_parser = key_cell)]
    key: Vec<(String, Value)>,
    /// Also the rows that refer to it, whatever their foreign keys say
    #[arg(long, conflicts_with_all = ["thread", "namespace"])]
    cascade: bool,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let erasure = match (args.thread.clone(), args.namespace.clone()) {
        (Some(id), _) => Erasure::Thread(id),
        (_, Some(path)) => Erasure::Namespace(path),
        _ => Erasure::Row {
            table: args.table.clone().unwrap_or_default(),
            key: args.key.iter().cloned().collect(),
            cascade: args.cascade,
        },
    };
    let ErasureReport { versions, unreached, .. } = args.database.open(|db| db.erase(erasure))?;
    if args.format.json {
        return out.json(json!({"versions": versions, "unreached": unreached}));
    }
    match versions {
        0 => note(
            "No stored version had it, so check its name. Any remains of it are gone. Not reached:",
        ),
        _ => note(format_args!("Erased from {}. Not reached:", units::count(versions, "version"))),
    }
    unreached.iter().for_each(|place| note(format_args!("  {place}")));
    Ok(())
}
