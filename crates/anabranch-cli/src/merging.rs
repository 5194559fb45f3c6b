//! What `merge`, `refresh` and `revert` share: their options, and telling how they ended.

use anabranch::output::{self, Object};
use anabranch::{
    Conflict, ConflictKind, Error, ErrorKind, MergeOptions, MergeResult, OnConflict, Result, Stale,
    Value, conflicts_of,
};
use serde_json::json;

use crate::args::FormatArg;
use crate::output::{Output, changes, note, text, units};

const STALE_ADVICE: &str = "A stale read cannot be decided row by row: do the work again on a new fork, or \
                            if it does not depend on what has changed, pass --stale ignore";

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
    Replay,
    Source,
    Target,
}

#[derive(clap::Args)]
pub struct StaleArg {
    /// Whether to stop if a statement of the fork would now give something else
    /// [default: fail, or ignore if --on-conflict names a side]
    #[arg(long, value_name = "fail|ignore")]
    pub stale: Option<Stale>,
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
            Policy::Replay => OnConflict::Replay,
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
            // Choosing a side would hide it.
            _ if result.conflicts.iter().any(is_stale) => STALE_ADVICE.to_owned(),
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
        for key in &result.effects {
            note(format_args!("Effect {key:?} cannot be undone"));
        }
        if let Some(why) = &result.note {
            return note(format_args!("The {what} changed nothing: {why}"));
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

fn is_stale(conflict: &Conflict) -> bool {
    conflict.kind == ConflictKind::Stale
}

fn print_conflict(conflict: &Conflict, out: &mut Output) -> Result<()> {
    let Conflict { fork, kind, table, key, column, hint, .. } = conflict;
    let table = if table.is_empty() { "a hidden table" } else { table };
    let key = key.as_ref().map(|key| format!(" ({key})")).unwrap_or_default();
    let column = column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default();
    // The library names its own option.
    let hint = hint
        .replace("with on_conflict", "with --on-conflict")
        .replace("on_conflict=\"replay\"", "--on-conflict replay")
        .replace("stale=\"ignore\"", "--stale ignore");
    let title = format!("{} conflict in {table}{key}{column}, from {fork}", kind.as_str());
    let details = if is_stale(conflict) { stale_details(conflict) } else { sides(conflict) };
    let lines = [vec![title], details, vec![format!("  {hint}"), String::new()]].concat();
    lines.iter().try_for_each(|line| out.line(text::escape(line)))
}

/// It has none for a statement that is hidden from the role, or that could not be replayed.
fn stale_details(Conflict { sql, parameters, origin, base, target, .. }: &Conflict) -> Vec<String> {
    let parameters = Vec::from_iter(parameters.iter().map(Value::to_string)).join(", ");
    let query = sql.iter().flat_map(|sql| sql.lines()).enumerate().map(|(number, line)| {
        let label = if number == 0 { "query:" } else { "" };
        format!("  {label:7} {}", line.replace('\t', "    "))
    });
    let rest = [
        (!parameters.is_empty()).then(|| format!("  with:   {parameters}")),
        origin.node.as_ref().map(|node| format!("  node:   {node}")),
        (base != target).then(|| format!("  then:   {base}")),
        (base != target).then(|| format!("  now:    {target}")),
    ];
    query.chain(rest.into_iter().flatten()).collect()
}

fn sides(Conflict { base, source, target, other, .. }: &Conflict) -> Vec<String> {
    let lines = [
        Some(format!("  base:   {base}")),
        Some(format!("  source: {source}")),
        Some(format!("  target: {target}")),
        other.as_ref().map(|other| format!("  other:  ({other})")),
    ];
    lines.into_iter().flatten().collect()
}
