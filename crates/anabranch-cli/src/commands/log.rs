//! `anabranch log`

use std::collections::HashMap;

use anabranch::output::{Commit, Object};
use anabranch::{CommitId, Result};

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(flatten)]
    branch: BranchArg,
    /// Show only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let (commits, all_tags) =
        args.database.open(|db| Ok((args.branch.of(db)?.log(args.limit)?, db.tags()?)))?;
    let mut tags: HashMap<CommitId, Vec<String>> = HashMap::new();
    for (name, commit) in all_tags {
        tags.entry(commit).or_default().push(name);
    }
    let tagged = commits.iter().map(|commit| (commit, tags.remove(&commit.id).unwrap_or_default()));
    if args.format.json {
        let shown = tagged.map(|(it, tags)| Object::of(Commit::from(&**it)).with("tags", tags));
        return out.json_array(shown);
    }
    let rows = tagged.map(|(commit, tags)| {
        [
            Cell::text(commit.id),
            Cell::text(units::to_the_second(&commit.time.to_string())),
            Cell::text(&commit.branch),
            Cell::text(&commit.info.actor),
            Cell::text(tags.join(", ")),
            Cell::optional(commit.info.origin.thread.as_ref()),
            Cell::optional(commit.info.message.as_ref()),
        ]
    });
    let header = ["commit", "time", "branch", "actor", "tags", "thread", "message"];
    Table::listing(header, rows).print(out)
}
