//! `anabranch blame`

use anabranch::{Blame, Result, Value, output};
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg, key_cell};
use crate::output::{Cell, Output, Table, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    table: String,
    /// The row's primary key
    #[arg(value_name = "COLUMN=VALUE", required = true, value_parser = key_cell)]
    key: Vec<(String, Value)>,
    /// Only this cell of the row
    #[arg(long)]
    column: Option<String>,
    #[command(flatten)]
    branch: BranchArg,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let (key, column) = (args.key.iter().cloned().collect(), args.column.as_deref());
    let writers = args.database.open(|db| args.branch.of(db)?.blame(&args.table, key, column))?;
    if args.format.json {
        return out.json_array(writers.iter().map(|it| json!(output::Blame::from(it))));
    }
    let row = |Blame { commit, columns, merge, .. }: &Blame| {
        let (info, origin) = (&commit.info, &commit.info.origin);
        let reads: Vec<_> =
            info.reads.iter().map(|(table, all)| format!("{table}({})", all.join(", "))).collect();
        [
            Cell::text(commit.id),
            Cell::text(units::to_the_second(&commit.time.to_string())),
            Cell::text(&info.actor),
            Cell::optional(origin.thread.as_ref()),
            Cell::optional(origin.checkpoint.as_ref()),
            Cell::optional(origin.node.as_ref()),
            Cell::text(columns.join(", ")),
            Cell::text(reads.join(" ")),
            Cell::optional(*merge),
        ]
    };
    let header =
        ["commit", "time", "actor", "thread", "checkpoint", "node", "wrote", "read", "merged by"];
    for it in writers.iter().filter(|it| !it.is_exact) {
        note(format_args!(
            "History before {} has expired, so the writer may be an earlier commit",
            it.commit.id
        ));
    }
    Table::listing(header, writers.iter().map(row)).print(out)
}
