//! `anabranch reset`

use anabranch::Result;
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Output, note};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// A branch, a tag, a commit id or a time
    point: String,
    #[command(flatten)]
    branch: BranchArg,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| {
        let branch = args.branch.of(db)?;
        let (name, old, new) = (branch.name(), branch.head()?, branch.reset(&*args.point)?);
        if args.format.json {
            let (old, new) = (old.to_string(), new.to_string());
            return out.json(json!({"branch": name, "old_head": old, "head": new}));
        }
        if old == new {
            note(format_args!("{name} is at {new} already"));
        } else {
            note(format_args!("Reset {name} to {new}. To undo this, reset it to {old}"));
        }
        Ok(())
    })
}
