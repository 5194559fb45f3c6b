//! `anabranch branches`

use std::collections::{HashMap, HashSet};

use anabranch::output::Branch;
use anabranch::{BranchInfo, Database, Result};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, units};

/// Deeper branches show their depth as a number, or a long chain's output would be quadratic.
const MAX_DRAWN_DEPTH: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| print(db, args.format, out))
}

pub fn print(db: &Database, format: FormatArg, out: &mut Output) -> Result<()> {
    let branches = db.branches()?;
    if format.json {
        return out.json_array(branches.into_iter().map(|it| json!(Branch::from(it))));
    }
    let rows = tree(&branches).into_iter().map(|(lines, branch)| {
        [
            Cell::text(lines + &branch.name),
            Cell::text(branch.head),
            Cell::text(units::from_now(branch.created_at)),
            Cell::optional(branch.expires_at.map(units::from_now)),
        ]
    });
    Table::listing(["branch", "head", "created", "expires"], rows).print(out)
}

/// Each branch after its parent, with the lines that lead to it.
fn tree(branches: &[BranchInfo]) -> Vec<(String, &BranchInfo)> {
    let names: HashSet<_> = branches.iter().map(|branch| branch.name.as_str()).collect();
    let mut children: HashMap<Option<&str>, Vec<&BranchInfo>> = HashMap::new();
    for branch in branches {
        let parent = branch.parent.as_deref().filter(|parent| names.contains(parent));
        children.entry(parent).or_default().push(branch);
    }
    let mut roots = children.remove(&None).unwrap_or_default();
    roots.sort_by_key(|root| root.created_at);

    // For each level down to the current branch, the siblings that are still to come.
    let mut levels = vec![roots.into_iter()];
    let mut rows = Vec::new();
    while let Some(siblings) = levels.last_mut() {
        let Some(branch) = siblings.next() else {
            levels.pop();
            continue;
        };
        rows.push((lines(levels[1..].iter().map(|siblings| siblings.len() > 0)), branch));
        levels.push(children.remove(&Some(&*branch.name)).unwrap_or_default().into_iter());
    }
    rows
}

/// `more_follow` tells for each level below the root whether it has further branches.
fn lines(more_follow: impl ExactSizeIterator<Item = bool>) -> String {
    let depth = more_follow.len();
    let piece = |(more, level)| match (more, level == depth) {
        (true, true) => "├─ ",
        (false, true) => "└─ ",
        (true, false) => "│  ",
        (false, false) => "   ",
    };
    let drawn: String = more_follow.zip(1..=MAX_DRAWN_DEPTH).map(piece).collect();
    if depth > MAX_DRAWN_DEPTH { format!("{drawn}({depth}) ") } else { drawn }
}
