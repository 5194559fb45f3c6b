//! `anabranch audit`

use anabranch::output::AuditReport;
use anabranch::{Anchor, Result};
use serde_json::json;

use crate::args::{DatabaseArg, FormatArg, system_table};
use crate::output::{Output, note, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// Show the newest N entries; 0 shows all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    format: FormatArg,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check that no entry was changed or removed, and print the anchor of the last
    Verify {
        /// One that an earlier run printed, which the trail must still lead through
        #[arg(long)]
        anchor: Option<Anchor>,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Record the reads of the tables that match, such as '*'
    Reads {
        #[arg(required_unless_present = "off")]
        patterns: Vec<String>,
        /// Stop recording reads
        #[arg(long, conflicts_with = "patterns")]
        off: bool,
    },
}

const SHOWN: &str =
    "seq, time, actor, action, branch, object, outcome, thread_id, commit_id, count";

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    args.database.open(|db| match &args.action {
        None => {
            let columns = if args.format.json { "*" } else { SHOWN };
            let newest = format!("SELECT {columns} FROM system.audit ORDER BY seq DESC LIMIT ifnull(nullif(?, 0), -1)");
            let entries = system_table(db, &format!("SELECT * FROM ({newest}) ORDER BY seq"), [i64::from(args.limit)])?;
            out.listing(entries, args.format, &[])
        }
        Some(Action::Verify { anchor, format }) => {
            let (entries, last) = db.verify_audit(*anchor)?;
            if format.json || args.format.json {
                return out.json(json!(AuditReport::from((entries, last))));
            }
            note(format_args!("The chain of {} is whole. Keep this anchor elsewhere:", units::count(entries, "event")));
            out.line(last)
        }
        Some(Action::Reads { patterns, .. }) => db.audit_reads(patterns.clone()),
    })
}
