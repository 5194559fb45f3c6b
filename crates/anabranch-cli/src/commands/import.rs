//! `anabranch import`

use std::path::PathBuf;

use anabranch::{Branch, Database, ErrorKind, Result};
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg, close_after};
use crate::output::{Cell, Output, Table, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// A file or a postgresql:// URL, which is only read
    source: PathBuf,
    #[command(flatten)]
    branch: BranchArg,
    #[command(flatten)]
    format: FormatArg,
    #[cfg(feature = "lake")]
    #[command(flatten)]
    options: crate::importing::SourceArgs,
}

/// Each with its number of rows.
type Tables = Vec<(String, u64)>;

impl Args {
    #[cfg(feature = "lake")]
    fn import(&self, branch: &Branch) -> Result<Tables> {
        self.options.import(branch, &self.source)
    }

    #[cfg(not(feature = "lake"))]
    fn import(&self, branch: &Branch) -> Result<Tables> {
        Ok(branch.import_sqlite(&self.source)?.into_iter().map(|it| (it.name, it.rows)).collect())
    }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let import = |db: &Database| args.import(&args.branch.of(db)?);
    let tables = match args.database.existing() {
        Ok(db) => close_after(db, import)?,
        Err(error) if !args.branch.is_main() || args.database.storage_url().is_some() => {
            return Err(error);
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            import_into_new(&args.database, import)?
        }
        // An empty file becomes a database, and anything else is refused again.
        Err(_) => args.database.open_or_create(import)?,
    };
    if args.format.json {
        return out
            .json_array(tables.iter().map(|(name, rows)| json!({"table": name, "rows": rows})));
    }
    let row = |(name, rows): &(String, u64)| [Cell::text(name), Cell::number(rows)];
    Table::listing(["table", "rows"], tables.iter().map(row)).print(out)?;
    out.flush()?;
    let rows = units::count(tables.iter().map(|table| table.1).sum(), "row");
    note(format_args!("Imported {rows} in {}", units::count(tables.len() as u64, "table")));
    Ok(())
}

/// Builds the database aside, so that it appears whole or not at all. Deleting it after a failure
/// instead could take along what another process wrote to it meanwhile.
fn import_into_new(
    database: &DatabaseArg,
    import: impl Fn(&Database) -> Result<Tables>,
) -> Result<Tables> {
    let path = &database.path;
    match Database::build(path, &import) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.exists() => {
            database.open(import)
        }
        built => built.inspect(|_| database.note_creation()),
    }
}
