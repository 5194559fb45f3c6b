//! What `merge` and `revert` share: their options, and telling how they ended.

use anabranch::output::{self, Object};
use anabranch::{
    Conflict, Error, ErrorKind, MergeOptions, MergeResult, OnConflict, Result, conflicts_of,
};
use serde_json::json;

use crate::args::FormatArg;
use crate::output::{Output, changes, note, text, units};

#[derive(clap::Args)]
pub struct MergeArgs {
    /// The commit's message
    #[arg(short, long)]
    message: Option<String>,
    /// Show what would happen and change nothing; the exit status is 1 if there are conflicts
    #[arg(long)]
    dry_run: bool,
    /// Who wins where both sides changed the same thing
    #[arg(long, value_name = "POLICY", default_value = "fail")]
    on_conflict: Policy,
    #[command(flatten)]
    format: FormatArg,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Policy {
    Fail,
    Source,
    Target,
}

/// A source that was left out, and why.
pub type Skip = (String, Error);

pub struct Outcome {
    branch: String,
    result: MergeResult,
    skipped: Vec<Skip>,
}

impl Outcome {
    /// `skipped` are the sources that never got as far as the merge.
    pub fn new(branch: &str, mut result: MergeResult, mut skipped: Vec<Skip>) -> Self {
        skipped.extend(result.skipped.drain(..).map(|source| (source.fork, source.error)));
        Self { branch: branch.to_owned(), result, skipped }
    }

    /// Those that stop the merge, and those of the sources that it skipped.
    pub fn all_conflicts(&self) -> impl Iterator<Item = &Conflict> {
        let of_skipped = self.skipped.iter().flat_map(|(_, error)| conflicts_of(error));
        self.result.conflicts.iter().chain(of_skipped)
    }
}

impl MergeArgs {
    pub fn options(&self) -> MergeOptions {
        let mut options = MergeOptions::default();
        options.message.clone_from(&self.message);
        options.dry_run = self.dry_run;
        options.on_conflict = match self.on_conflict {
            Policy::Fail => OnConflict::Fail,
            Policy::Source => OnConflict::Source,
            Policy::Target => OnConflict::Target,
        };
        options
    }

    /// Prints the result, and fails if it has conflicts. `advice` tells how to decide them.
    pub fn report(
        &self,
        what: &str,
        outcome: &Outcome,
        advice: &str,
        out: &mut Output,
    ) -> Result<()> {
        let result = &outcome.result;
        if self.format.json {
            out.json(self.to_json(outcome))?;
        } else {
            outcome.all_conflicts().try_for_each(|conflict| print_conflict(conflict, out))?;
            if result.conflicts.is_empty() {
                changes::print_counts(&result.counts, out)?;
            }
            out.flush()?;
            self.summarize(what, outcome);
        }
        if result.conflicts.is_empty() {
            return Ok(());
        }
        let choices = result.conflicts.iter().filter(|c| c.kind.is_a_choice()).count();
        let advice = match choices {
            0 => "No policy decides this kind: change one of the branches".to_owned(),
            all if all == result.conflicts.len() => advice.to_owned(),
            _ => format!("{advice}. A schema or a constraint needs a change on a branch"),
        };
        let count = units::count(result.conflicts.len() as u64, "conflict");
        let stopped = if self.dry_run { "would stop" } else { "stopped" };
        Err(Error::new(
            ErrorKind::MergeConflict,
            format!("the {what} {stopped} at {count}; nothing was changed. {advice}"),
        ))
    }

    fn summarize(&self, what: &str, Outcome { branch, result, skipped }: &Outcome) {
        for (fork, error) in skipped {
            note(format_args!("Skipped {fork}: {}", reason(error)));
        }
        if !result.conflicts.is_empty() {
            return;
        }
        let resolved = result.resolved.len() as u64;
        let extras = [(resolved, "conflict", "resolved"), (result.threads, "thread", "merged")];
        let extras: String = extras
            .into_iter()
            .filter(|(number, ..)| *number > 0)
            .map(|(number, noun, verb)| format!(", with {} {verb}", units::count(number, noun)))
            .collect();
        match result.commit {
            Some(commit) => note(format_args!("After the {what}, {branch} is at {commit}{extras}")),
            None if self.dry_run => {
                note(format_args!("The {what} would succeed{extras}; {branch} is unchanged"))
            }
            None => note(format_args!("The {what} needed no commit on {branch}{extras}")),
        }
    }

    fn to_json(&self, Outcome { branch, result, skipped }: &Outcome) -> Object {
        let skipped = skipped.iter().map(|(fork, error)| {
            let conflicts = Vec::from_iter(conflicts_of(error).iter().map(output::Conflict::from));
            json!({"fork": fork, "error": reason(error), "conflicts": conflicts})
        });
        Object::of(output::MergeResult::new(result, output::Conflict::from))
            .with("skipped", Vec::from_iter(skipped))
            .with("branch", branch)
            .with("dry_run", self.dry_run)
    }
}

/// Turns a stop into a result with conflicts, as a dry run gives.
pub fn with_conflicts(outcome: Result<MergeResult>) -> Result<MergeResult> {
    outcome.or_else(|error| {
        let mut result = MergeResult::default();
        result.conflicts = conflicts_of(&error).to_vec();
        if result.conflicts.is_empty() { Err(error) } else { Ok(result) }
    })
}

fn reason(error: &Error) -> String {
    match conflicts_of(error).len() {
        0 => error.to_string(),
        conflicts => units::count(conflicts as u64, "conflict"),
    }
}

fn print_conflict(conflict: &Conflict, out: &mut Output) -> Result<()> {
    let Conflict { fork, kind, table, key, column, base, source, target, other, hint, .. } =
        conflict;
    let key = key.as_ref().map(|key| format!(" ({key})")).unwrap_or_default();
    let column = column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default();
    // The library names its own option.
    let hint = hint.replace("with on_conflict", "with --on-conflict");
    let lines = [
        Some(format!("{} conflict in {table}{key}{column}, from {fork}", kind.as_str())),
        Some(format!("  base:   {base}")),
        Some(format!("  source: {source}")),
        Some(format!("  target: {target}")),
        other.as_ref().map(|other| format!("  other:  ({other})")),
        Some(format!("  {hint}")),
        Some(String::new()),
    ];
    lines.iter().flatten().try_for_each(|line| out.line(text::escape(line)))
}
