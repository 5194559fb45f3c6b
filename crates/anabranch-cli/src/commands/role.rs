//! `anabranch role`

use anabranch::{Quota, Result};

use crate::args::{DatabaseArg, FormatArg, size, system_table};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a role, which has no rights yet
    Create { name: String },
    /// Remove a role, and end its tokens
    Drop { name: String },
    /// List the roles, with their quotas and grants
    List(FormatArg),
    /// Limit a role's forks. What is not given has no limit
    Quota {
        name: String,
        /// How many it can have at once
        #[arg(long, value_name = "COUNT")]
        forks: Option<u64>,
        /// What they can hold together, such as 500MB
        #[arg(long, value_name = "SIZE", value_parser = size)]
        bytes: Option<usize>,
    },
}

const LIST: &str =
    "SELECT name AS role, privilege, branch, table_name, columns, threads, namespace,
    max_forks, max_bytes FROM system.roles LEFT JOIN system.grants ON role = name";

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| match &args.action {
        Action::Create { name } => db.create_role(name),
        Action::Drop { name } => db.drop_role(name),
        Action::List(format) => {
            out.listing(system_table(db, LIST, ())?, *format, &["columns", "namespace"])
        }
        Action::Quota { name, forks, bytes } => {
            let mut quota = Quota::default();
            (quota.forks, quota.bytes) = (*forks, bytes.map(|bytes| bytes as u64));
            db.set_quota(name, quota)
        }
    })
}
