//! `anabranch restore`

use anabranch::output::{Branch, DiscardedBranch};
use anabranch::{DiscardedInfo, RestoreOptions, Result, interrupt};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The discarded branch. Without it, those that can be restored are listed
    name: Option<String>,
    /// Which of several with that name, as listed. Default: the last to be discarded
    #[arg(long, requires = "name")]
    id: Option<String>,
    /// Restore it under another name
    #[arg(long, value_name = "NAME", requires = "name")]
    new_name: Option<String>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let Some(name) = &args.name else {
        return list(args.database.open(|db| db.discarded())?, args.format, out);
    };
    let options = RestoreOptions { id: args.id.clone(), new_name: args.new_name.clone() };
    let restored = args.database.open(|db| {
        let branch = db.restore_with(name, options)?;
        interrupt::shielded(|| branch.info())
    })?;
    if args.format.json {
        return out.json(json!(Branch::from(restored)));
    }
    note(format_args!("Restored {}", restored.name));
    Ok(())
}

fn list(all: Vec<DiscardedInfo>, format: FormatArg, out: &mut Output) -> Result<()> {
    if format.json {
        return out.json_array(all.into_iter().map(|it| json!(DiscardedBranch::from(it))));
    }
    let rows = all.into_iter().map(|branch| {
        [
            Cell::text(branch.name),
            Cell::text(branch.id),
            Cell::optional(branch.parent),
            Cell::text(units::from_now(branch.discarded_at)),
            Cell::text(branch.discarded_by),
            Cell::optional(branch.expires_at.map(units::from_now)),
        ]
    });
    Table::listing(["branch", "id", "parent", "discarded", "by", "expires"], rows).print(out)
}
