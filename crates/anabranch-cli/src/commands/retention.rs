//! `anabranch retention`

use std::time::Duration;

use anabranch::{Result, Retention, RetentionReport, parse_duration};
use serde_json::{Value as Json, json};

use crate::args::{DatabaseArg, FormatArg};
use crate::output::{Cell, Output, Table, units};

#[derive(clap::Args)]
#[command(after_help = "A DURATION is such as 12h or 90d, or \"forever\".")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Set how far back every branch can be read and forked
    #[arg(long, value_name = "DURATION", value_parser = window)]
    history: Option<Duration>,
    /// Set how long a finished thread is kept after its last checkpoint
    #[arg(long, value_name = "DURATION", value_parser = window)]
    threads: Option<Duration>,
    /// Set how long a store item is kept after its last update
    #[arg(long, value_name = "DURATION", value_parser = window)]
    items: Option<Duration>,
    /// Set how long a fork is kept after its last write
    #[arg(long, value_name = "DURATION", value_parser = window)]
    forks: Option<Duration>,
    /// Set how long an audit entry is kept
    #[arg(long, value_name = "DURATION", value_parser = window)]
    audit: Option<Duration>,
    /// Set how long a discarded branch can be restored
    #[arg(long, value_name = "DURATION", value_parser = window)]
    discarded: Option<Duration>,
    /// Change nothing, and show what would be deleted now
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: FormatArg,
}

fn window(text: &str) -> Result<Duration> {
    if text == "forever" { Ok(Retention::FOREVER) } else { parse_duration(text) }
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    let mut change = Retention::default();
    (change.history, change.threads, change.items) = (args.history, args.threads, args.items);
    (change.forks, change.audit, change.discarded) = (args.forks, args.audit, args.discarded);
    if args.dry_run {
        return preview(args.database.open(|db| db.preview_retention(change))?, args.format, out);
    }
    let settings = args.database.open(|db| {
        (change != Retention::default()).then(|| db.set_retention(change)).transpose()?;
        db.retention()
    })?;
    let windows = settings.windows();
    if args.format.json {
        let seconds =
            windows.map(|(name, it)| (format!("{name}_seconds"), it.map(|it| it.as_secs_f64())));
        return out.json(Json::from_iter(seconds));
    }
    let shown = windows.map(|(_, it)| Cell::text(it.map_or("forever".to_owned(), units::duration)));
    Table::listing(windows.map(|(name, _)| name), [shown]).print(out)
}

fn preview(report: RetentionReport, format: FormatArg, out: &mut Output) -> Result<()> {
    let RetentionReport {
        history_before,
        threads,
        items,
        forks,
        audit_entries,
        kept,
        discarded,
        ..
    } = report;
    if format.json {
        return out.json(json!({
            "history_before": history_before.map(|time| time.to_string()),
            "threads": threads,
            "items": items,
            "forks": forks,
            "discarded": discarded,
            "audit_entries": audit_entries,
            "kept": Json::from_iter(kept),
        }));
    }
    let deleted = (history_before.map(|time| format!("history before {time}")).into_iter())
        .chain(threads.iter().map(|(branch, thread)| format!("thread {thread} on {branch}")))
        .chain((items > 0).then(|| units::count(items, "store item")))
        .chain(forks.iter().map(|name| format!("fork {name}")))
        .chain(discarded.iter().map(|name| format!("discarded {name}")))
        .chain((audit_entries > 0).then(|| units::count(audit_entries, "audit event")));
    let rows = deleted.map(|what| [what, "deleted".to_owned()]);
    let rows = rows.chain(kept.into_iter().map(|(what, why)| [what, format!("kept: {why}")]));
    Table::listing(["what", "would be"], rows.map(|row| row.map(Cell::text))).print(out)
}
