//! `anabranch log`

use std::collections::HashMap;

use anabranch::{Commit, CommitId, Result};
use serde_json::{Value as Json, json};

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
        return out.json_array(tagged.map(|(commit, tags)| {
            let mut shown = to_json(commit);
            shown["tags"] = tags.into();
            shown
        }));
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

/// The names are those of `system.commits`.
pub fn to_json(commit: &Commit) -> Json {
    json!({
        "id": commit.id.to_string(),
        "parents": commit.parents.iter().map(CommitId::to_string).collect::<Json>(),
        "time": commit.time.to_string(),
        "branch": commit.branch,
        "actor": commit.info.actor,
        "message": commit.info.message,
        "thread_id": commit.info.origin.thread,
        "checkpoint_id": commit.info.origin.checkpoint,
        "node": commit.info.origin.node,
        "reads": commit.info.reads.iter().cloned().collect::<Json>(),
        "writes": commit.info.writes,
    })
}
