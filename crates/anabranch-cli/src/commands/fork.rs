//! `anabranch fork`

use std::time::Duration;

use anabranch::{Branch, Database, ErrorKind, ForkOptions, Point, Result, output, parse_duration};
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg};
use crate::output::{Output, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The name of the new branch
    name: String,
    #[command(flatten)]
    branch: BranchArg,
    /// Another branch to fork, or the tag, commit id or time at which the data starts
    #[arg(long, value_name = "POINT")]
    from: Option<String>,
    /// Discard the fork after this long, such as 15m, 1h or 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| {
        let (parent, at) = start(db, args)?;
        let options = ForkOptions { name: Some(args.name.clone()), at, ttl: args.ttl };
        let fork = parent.fork_with(options)?.info()?;
        if args.format.json {
            return out.json(json!(output::Branch::from(fork)));
        }
        let expiry = args.ttl.map(|ttl| format!("; it expires in {}", units::duration(ttl)));
        let (name, head, expiry) = (fork.name, fork.head, expiry.unwrap_or_default());
        note(format_args!("Forked {name} from {} at {head}{expiry}", parent.name()));
        Ok(())
    })
}

/// A point gives only data. So a branch is forked itself, and its checkpoints come along.
fn start(db: &Database, args: &Args) -> Result<(Branch, Option<Point>)> {
    let point = args.from.as_deref().map(Point::from);
    if let Some(Point::Name(name)) = &point {
        match db.branch(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => return Ok((found?, None)),
        }
    }
    Ok((args.branch.of(db)?, point))
}
