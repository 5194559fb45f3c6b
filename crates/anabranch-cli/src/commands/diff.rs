//! `anabranch diff`

use anabranch::output::DiffSummary;
use anabranch::{Branch, Database, Dialect, Diff, Error, ErrorKind, Result};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg};
use crate::output::color::{Painter, When};
use crate::output::{Output, changes};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Alone, a branch to compare with its merge base with its parent; or else the older point
    #[arg(value_name = "BRANCH|FROM", required_unless_present = "branch")]
    first: Option<String>,
    /// The newer point
    to: Option<String>,
    /// The branch to show; with two points, the branch that a time refers to
    #[arg(short, long)]
    branch: Option<String>,
    /// Show only this table, and no threads or store items; can be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Count the changed rows, threads and store items instead of showing them
    #[arg(long)]
    stat: bool,
    /// Print a patch of the tables, which fails if a row no longer has its old values
    #[arg(long, value_name = "DIALECT", conflicts_with_all = ["stat", "json"])]
    sql: Option<Sql>,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: When,
    #[command(flatten)]
    format: FormatArg,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Sql {
    Sqlite,
    Postgres,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| {
        let mut diff = choose(db, args)?;
        if !args.tables.is_empty() {
            diff = diff.only(args.tables.clone())?;
        }
        match (args.sql, args.stat, args.format.json) {
            (Some(Sql::Sqlite), ..) => patch(&diff, Dialect::Sqlite, out),
            (Some(Sql::Postgres), ..) => patch(&diff, Dialect::Postgres, out),
            (None, false, false) => changes::print(&diff, Painter::new(args.color), out),
            (None, false, true) => out.json_diff(&diff),
            (None, true, false) => changes::print_stat(&diff, Painter::new(args.color), out),
            (None, true, true) => out.json(json!(DiffSummary::of(&diff)?)),
        }
    })
}

fn choose(db: &Database, args: &Args) -> Result<Diff> {
    match (args.first.as_deref(), args.to.as_deref(), args.branch.as_deref()) {
        (Some(from), Some(to), Some(branch)) => db.branch(branch)?.at(to)?.diff(from),
        (Some(from), Some(to), None) => branch_among(db, [to, from])?.at(to)?.diff(from),
        (Some(branch), None, None) | (None, _, Some(branch)) => db.branch(branch)?.diff(None),
        _ => Err(Error::invalid("name either one branch or two points, FROM and TO")),
    }
}

/// A time that is compared with a branch is a time of that branch.
fn branch_among(db: &Database, points: [&str; 2]) -> Result<Branch> {
    let branches = db.branches()?;
    let named = points.into_iter().find(|point| branches.iter().any(|info| info.name == *point));
    db.branch(named.unwrap_or("main"))
}

fn patch(diff: &Diff, dialect: Dialect, out: &mut Output) -> Result<()> {
    let written = diff.write_patch(dialect, |piece| {
        anabranch::interrupt::check()?;
        out.verbatim(piece)?;
        if out.has_no_reader() {
            return Err(Error::new(ErrorKind::Interrupted, "the reader has left"));
        }
        Ok(())
    });
    if out.has_no_reader() { Ok(()) } else { written }
}
