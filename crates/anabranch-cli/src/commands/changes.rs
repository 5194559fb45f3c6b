//! `anabranch changes`

use anabranch::output::FeedEntry;
use anabranch::{ErrorKind, FeedOptions, Result, interrupt};
use serde_json::json;

use crate::args::{BranchArg, DatabaseArg, FormatArg, system_table};
use crate::output::color::{Painter, When};
use crate::output::{Output, changes};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    #[command(flatten)]
    branch: BranchArg,
    /// Where the feed, or a new cursor, starts [default: with the oldest data that is kept]
    #[arg(long, value_name = "POINT")]
    since: Option<String>,
    /// Remember the place under this name, and keep the history that has not been read
    #[arg(long, value_name = "NAME")]
    cursor: Option<String>,
    /// A name or a pattern, such as 'agent.*'; can be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Wait for more, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// List the cursors instead
    #[arg(long, conflicts_with_all = ["since", "cursor", "tables", "follow"])]
    cursors: bool,
    /// Forget the cursor instead
    #[arg(long, requires = "cursor", conflicts_with_all = ["since", "tables", "follow"])]
    drop: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: When,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| {
        if args.cursors {
            return out.listing(
                system_table(db, "SELECT * FROM system.cursors", ())?,
                args.format,
                &[],
            );
        }
        let (branch, mut options) = (args.branch.of(db)?, FeedOptions::default());
        if let Some(name) = args.cursor.as_ref().filter(|_| args.drop) {
            return branch.drop_cursor(name);
        }
        (options.since, options.cursor) =
            (args.since.as_deref().map(Into::into), args.cursor.clone());
        options.tables = Some(args.tables.clone()).filter(|all| !all.is_empty());
        let (mut feed, mut printer) =
            (branch.changes(options)?, changes::FeedPrinter::new(Painter::new(args.color)));
        // Fetching moves the cursor, so it waits until the last entries have been written out.
        while !out.has_no_reader() {
            let entries = match interrupt::check()
                .and_then(|()| if args.follow { feed.wait() } else { feed.fetch() })
            {
                Err(error) if args.follow && error.kind() == ErrorKind::Interrupted => break,
                entries => entries?,
            };
            if entries.is_empty() {
                break;
            }
            for entry in entries {
                if args.format.json {
                    out.json(json!(FeedEntry::from(entry)))
                } else {
                    printer.print(&entry, out)
                }?;
            }
            out.flush()?;
        }
        Ok(())
    })
}
