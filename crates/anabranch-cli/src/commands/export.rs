//! `anabranch export`

use std::path::PathBuf;

use anabranch::Result;
use anabranch_lake::{ExportOptions, Format};

use crate::args::{BranchArg, DatabaseArg};
use crate::output::{note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// A new .csv, .tsv, .jsonl, .parquet or .sqlite file, or - for standard output
    file: PathBuf,
    /// The table to write. A SQLite file takes them all
    #[arg(long, conflicts_with = "query")]
    table: Option<String>,
    /// The query whose result to write
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    #[command(flatten)]
    branch: BranchArg,
    /// Write the data as it was then
    #[arg(long, value_name = "POINT")]
    at: Option<String>,
    /// csv, tsv, jsonl, parquet or sqlite [default: by the file's name]
    #[arg(long)]
    format: Option<Format>,
    /// Put no apostrophe before text that a spreadsheet would run or convert
    #[arg(long)]
    raw: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut options = ExportOptions::default();
    (options.table, options.query) = (args.table.clone(), args.query.clone());
    (options.format, options.raw) = (args.format, args.raw);
    args.database.open(|db| {
        let snapshot = args.branch.of(db)?.at(args.at.as_deref().unwrap_or(&args.branch.name))?;
        if args.file.as_os_str() == "-" {
            return match anabranch_lake::export_to(&snapshot, &mut std::io::stdout(), &options) {
                Err(error) if error.message().contains("Broken pipe") => Ok(()),
                written => written.map(drop),
            };
        }
        let rows = anabranch_lake::export(&snapshot, &args.file, &options)?;
        let what = rows.map_or_else(|| "every table".to_owned(), |rows| units::count(rows, "row"));
        note(format_args!("Wrote {what} to {}", args.file.display()));
        Ok(())
    })
}
