//! `anabranch grant` and `anabranch revoke`

use anabranch::{Database, Grant, Privilege, Result};

use crate::args::DatabaseArg;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    role: String,
    /// read, write, schema, fork, merge, time_travel or admin
    privilege: Privilege,
    /// Only the branches that match, with * and ?
    #[arg(short, long, value_name = "PATTERN")]
    branch: Option<String>,
    /// Only the tables that match
    #[arg(long, value_name = "PATTERN")]
    table: Option<String>,
    /// Only these columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Only the threads that match, and no other table
    #[arg(long, value_name = "PATTERN")]
    threads: Option<String>,
    /// Only the store's items under this namespace, and no other table
    #[arg(long, value_name = "SEGMENT", num_args = 1..)]
    namespace: Option<Vec<String>>,
}

pub fn run(args: &Args, change: fn(&Database, &str, Grant) -> Result<()>) -> Result<()> {
    let mut grant = Grant::new(args.privilege);
    (grant.branch, grant.table, grant.columns) =
        (args.branch.clone(), args.table.clone(), args.columns.clone());
    (grant.threads, grant.namespace) = (args.threads.clone(), args.namespace.clone());
    args.database.open(|db| change(db, &args.role, grant))
}
