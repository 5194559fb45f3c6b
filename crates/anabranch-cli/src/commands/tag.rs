//! `anabranch tag`

use anabranch::{CommitId, Database, Point, Result};
use serde_json::{Value as Json, json};

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, note};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The tag to make or delete [default: list the tags]
    name: Option<String>,
    #[command(flatten)]
    branch: BranchArg,
    /// Tag this branch, tag, commit id or time instead of the head
    #[arg(long, value_name = "POINT", requires = "name")]
    at: Option<String>,
    /// Delete the tag
    #[arg(short, long, requires = "name", conflicts_with_all = ["at", "json"])]
    delete: bool,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| {
        let Some(name) = &args.name else { return list(db, args.format, out) };
        if args.delete {
            db.delete_tag(name)?;
            note(format_args!("Deleted the tag {name}"));
            return Ok(());
        }
        let commit = args.branch.of(db)?.tag(name, args.at.as_deref().map(Point::from))?;
        if args.format.json {
            return out.json(to_json(name, commit));
        }
        note(format_args!("Tagged {commit} as {name}"));
        Ok(())
    })
}

fn list(db: &Database, format: FormatArg, out: &mut Output) -> Result<()> {
    let tags = db.tags()?.into_iter();
    if format.json {
        return out.json_array(tags.map(|(name, commit)| to_json(&name, commit)));
    }
    let rows = tags.map(|(name, commit)| [Cell::text(name), Cell::text(commit)]);
    Table::listing(["tag", "commit"], rows).print(out)
}

/// The names are those of `system.tags`.
fn to_json(name: &str, commit: CommitId) -> Json {
    json!({"name": name, "commit_id": commit.to_string()})
}
