//! `anabranch threads`

use anabranch::Result;

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table};

const FOR_JSON: &str = "thread_id, status, checkpoints, created_at, updated_at, interrupts,
    answers, revision, alive";
const FOR_TABLE: &str = "thread_id, status, checkpoints, substr(updated_at, 1, 19) || 'Z',
    nullif(interrupts, '[]')";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(flatten)]
    branch: BranchArg,
    /// Show only the threads with this status
    #[arg(long, value_parser = ["running", "interrupted", "failed", "done"])]
    status: Option<String>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let columns = if args.format.json { FOR_JSON } else { FOR_TABLE };
    let filter = if args.status.is_some() { "status = ?" } else { "? IS NULL" };
    let select = format!(
        "SELECT {columns} FROM agent.threads WHERE {filter} ORDER BY updated_at DESC, thread_id"
    );
    let threads =
        args.database.open(|db| args.branch.of(db)?.execute(&select, [args.status.clone()]))?;
    if args.format.json {
        return out.json_rows(&threads, &["interrupts", "answers"]);
    }
    let rows = threads.rows.iter().map(|row| std::array::from_fn(|at| Cell::plain(&row[at])));
    Table::listing(["thread", "status", "checkpoints", "updated", "interrupts"], rows).print(out)
}
