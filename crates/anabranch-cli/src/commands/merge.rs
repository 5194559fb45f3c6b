//! `anabranch merge`

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anabranch::{
    Branch, Conflict, ConflictFile, Database, Error, ErrorKind, MergeCheck, Resolution, Result,
    Snapshot,
};

use crate::args::DatabaseArg;
use crate::merging::{MergeArgs, Outcome, Skip, StaleArg, with_conflicts};
use crate::output::{Output, note, units};
use crate::script;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    database: DatabaseArg,
    /// The branches to merge, in order, as one commit
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// The branch to merge into [default: the first source's parent]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Merge only this table, and no threads; can be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Leave out the agent threads
    #[arg(long)]
    no_agent: bool,
    /// Leave out the sources that cannot be merged, instead of failing
    #[arg(long)]
    skip_failures: bool,
    /// Write the conflicts to this new file, to be edited for --resolve
    #[arg(long, value_name = "FILE")]
    conflicts: Option<PathBuf>,
    /// Decide the conflicts as this edited file says
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["on_conflict", "skip_failures", "conflicts"])]
    resolve: Option<PathBuf>,
    #[command(flatten)]
    merge: MergeArgs,
    #[command(flatten)]
    reads: StaleArg,
}

pub fn run(args: &Args, out: &mut Output) -> Result<()> {
    // Before the merge, which may commit some sources and skip others.
    if let Some(path) = args.conflicts.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
        let path = path.display();
        return Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("{path} exists and may hold edits; pass it to --resolve, or name a new file"),
        ));
    }
    let decisions = args.resolve.as_deref().map(read_decisions).transpose()?;
    let outcome = args.database.open(|db| merge(db, args, decisions.as_ref()))?;
    let conflicts: Vec<_> = outcome.all_conflicts().cloned().collect();
    let file = args.conflicts.as_deref().filter(|_| !conflicts.is_empty());
    let written = file.map_or(Ok(()), |path| write_conflicts(path, &conflicts));
    let advice = match (file, &args.resolve) {
        (Some(path), _) => format!("Edit the file, then merge with --resolve {}", path.display()),
        (_, Some(path)) => format!(
            "Set every \"resolution\" in {}; if it lacks a conflict, write a new file with \
             --conflicts",
            path.display()
        ),
        _ => "Choose a side with --on-conflict source or --on-conflict target, or decide each \
              with --conflicts FILE and then --resolve FILE"
            .to_owned(),
    };
    written.and(args.merge.report("merge", &outcome, &advice, out))
}

fn merge(db: &Database, args: &Args, decisions: Option<&Arc<ConflictFile>>) -> Result<Outcome> {
    let (sources, missing) = sources(db, args)?;
    let target = match &args.into {
        Some(name) => db.branch(name)?,
        None => sources[0].parent()?,
    };
    let mut options = args.merge.options();
    options.tables = Some(args.tables.clone()).filter(|tables| !tables.is_empty());
    options.agent = args.no_agent.then_some(false);
    options.stale = args.reads.stale;
    options.skip_failures = args.skip_failures;
    if let Some(file) = decisions {
        options.on_conflict = file.policy(Resolution::Fail);
    }
    // A file with decisions resolves conflicts, so each run of the check follows a fresh merge.
    let check = decisions.map(|file| |_: &Snapshot| file.require_current());
    let check = check.as_ref().map(|check| check as MergeCheck<'_>);
    let result = with_conflicts(target.merge_all(&sources, &options, check))?;
    // The check does not run if there are conflicts, and a stale file may be their cause.
    if let Some(file) = decisions.filter(|_| !result.conflicts.is_empty()) {
        file.require_current()?;
    }
    Ok(Outcome::new(target.name(), result, missing))
}

/// At least one branch, and under `--skip-failures` the names that are none.
fn sources(db: &Database, args: &Args) -> Result<(Vec<Branch>, Vec<Skip>)> {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for name in &args.sources {
        match db.branch(name) {
            Err(error) if args.skip_failures && error.kind() == ErrorKind::NotFound => {
                missing.push((name.clone(), error));
            }
            branch => found.push(branch?),
        }
    }
    if found.is_empty() { Err(missing.remove(0).1) } else { Ok((found, missing)) }
}

fn read_decisions(path: &Path) -> Result<Arc<ConflictFile>> {
    let bytes = fs::read(path).map_err(|error| Error::io(path.display(), &error))?;
    script::decode(bytes, "file")
        .and_then(|text| ConflictFile::read(text.trim_start_matches('\u{feff}')))
        .map_err(|error| error.context(path.display()))
}

fn write_conflicts(path: &Path, conflicts: &[Conflict]) -> Result<()> {
    let failed = |error| Error::io(format_args!("cannot write {}", path.display()), &error);
    let mut file = File::create_new(path).map_err(failed)?;
    if let Err(error) = file.write_all(ConflictFile::write(conflicts).as_bytes()) {
        let _ = fs::remove_file(path);
        return Err(failed(error));
    }
    let count = units::count(conflicts.len() as u64, "conflict");
    note(format_args!("Wrote {count} to {}", path.display()));
    Ok(())
}
