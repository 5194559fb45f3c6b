//! `anabranch answer`

use anabranch::{AnswerOptions, Error, Result};

use crate::args::{BranchArg, DatabaseArg};
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The thread's id
    thread: String,
    /// The answer, as JSON: true, '"yes"' or '{"rate": 5}'
    #[arg(allow_negative_numbers = true)]
    value: String,
    #[command(flatten)]
    branch: BranchArg,
    /// The interrupt that it answers, if the thread waits at several
    #[arg(long, value_name = "ID")]
    interrupt_id: Option<String>,
    /// Refuse the answer unless the thread still has this revision, from `threads --json`
    #[arg(long)]
    revision: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let value = args.value.parse().map_err(|error| {
        Error::invalid(format!(
            "the answer is not JSON ({error}); give text in quotes, as '\"yes\"'"
        ))
    })?;
    let (interrupt_id, revision) = (args.interrupt_id.clone(), args.revision.clone());
    let options = AnswerOptions { interrupt_id, revision };
    args.database.open(|db| args.branch.of(db)?.thread(&args.thread)?.answer(&value, &options))?;
    note(format_args!("Stored the answer for thread {:?}", args.thread));
    Ok(())
}
