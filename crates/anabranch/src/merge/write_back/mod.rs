//! Merging into a branch whose tables follow PostgreSQL, and are written back to it.
//!
//! PostgreSQL's commit decides. The merge is worked out as any other, and divided into what goes there
//! and what stays here (`outgoing`). A transaction there locks what it has read (`reads`) and writes its
//! rows, and before that commits, the merge is stored here as *prepared* (`transaction`). Whoever follows
//! the source meets the merge's id in the stream, and makes one commit of those rows and the prepared rest
//! (`landing`). A prepared merge whose id never comes is dropped. So a crash leaves it whole or absent.

mod caller;
mod landing;
mod outgoing;
mod reads;
mod transaction;

use std::cell::Cell;
use std::sync::Arc;

use anabranch_store::{CommitInfo, Error, ErrorKind, Result, Snapshot};

use self::caller::{Decisions, PassedCheck};
pub(crate) use self::landing::Landing;
use self::outgoing::Outgoing;
use self::transaction::{Outcome, Transaction};
use super::conflict::{Conflict, conflicts_of};
use super::job::MergeJob;
use super::merged::Merged;
use super::merger::Check;
use super::options::{MergeResult, Skipped};
use super::source::Source;

/// How often the caller's check or resolver is asked again, or a busy table here is waited out.
const MAX_ROUNDS: usize = 20;

/// One merge into such a branch.
pub(super) struct WriteBack<'a> {
    job: &'a MergeJob<'a>,
    landing: Landing<'a>,
    check: Option<Check<'a>>,
    info: &'a CommitInfo,
    decisions: &'a Decisions,
    /// Whether it only finds out if PostgreSQL takes the rows.
    is_trial: bool,
    /// Set if the conflict that ends it is PostgreSQL's.
    was_refused: &'a Cell<bool>,
}

impl MergeJob<'_> {
    pub(super) fn write_back(
        &self,
        name: &str,
        check: Option<Check<'_>>,
        info: &CommitInfo,
    ) -> Result<MergeResult> {
        let (context, decisions) = (self.context, Arc::<Decisions>::default());
        let (options, was_refused) = (&decisions.remembering(self.options), &Cell::new(false));
        let run = |sources: Vec<Source>, is_trial: bool| {
            let (job, check) =
                (&MergeJob { context, sources, options }, check.filter(|_| !is_trial));
            let landing = Landing { context, branch: name };
            let decisions = &*decisions;
            WriteBack { job, landing, check, info, decisions, is_trial, was_refused }.run()
        };
        match run(self.sources.clone(), false) {
            Err(_) if options.skip_failures && was_refused.take() => {}
            ended => return ended,
        }
        // PostgreSQL does not say whose rows it refuses, so the sources are tried one by one.
        let (mut taken, mut skipped) = (Vec::new(), Vec::new());
        for source in &self.sources {
            match run([&taken, std::slice::from_ref(source)].concat(), true) {
                Err(error) if was_refused.take() => {
                    skipped.push(Skipped { fork: source.name(name), error })
                }
                tried => tried.map(|_| taken.push(source.clone()))?,
            }
        }
        let mut result = if taken.is_empty() { MergeResult::default() } else { run(taken, false)? };
        result.skipped.append(&mut skipped);
        Ok(result)
    }
}

impl WriteBack<'_> {
    fn run(&self) -> Result<MergeResult> {
        let (MergeJob { context, options, .. }, name) = (self.job, self.landing.branch);
        let mut previous = None;
        for round in 0..MAX_ROUNDS {
            let (mut merged, rights) = match self.job.work_out_on_head(name, previous.take(), true)
            {
                Err(error) if round == 0 && self.has_caught_up_for(&error)? => continue,
                worked_out => worked_out?,
            };
            // A decision for the row that is here writes nothing, and so would not notice a newer one.
            if round == 0 && merged.hides_changes && !options.dry_run && self.has_caught_up()? {
                continue;
            }
            let mut outgoing = Outgoing::of(context, &rights, &merged, &[])?;
            let passed = self.run_check(&merged)?;
            if let Some(passed) = &passed {
                outgoing = Outgoing::of(context, &rights, &merged, &passed.steps)?;
            }
            merged.count_rows(context)?;
            if options.dry_run {
                return Ok(merged.result);
            }
            let Some(outgoing) = outgoing else { return self.merge_here(merged, self.check) };
            match Transaction::carry_out(self, (merged, rights), outgoing, passed.as_ref())? {
                Outcome::Done(result) => return Ok(result),
                Outcome::Again(merged) => previous = merged.map(|it| *it),
            }
        }
        Err(Error::busy(format!(
            "branch {name:?} kept changing what the merge, its check or its resolver depends on; \
             nothing was merged, retry"
        )))
    }

    /// For one that has nothing to write to PostgreSQL. `check` has passed it as it is.
    fn merge_here(&self, merged: Merged, check: Option<Check<'_>>) -> Result<MergeResult> {
        if self.is_trial {
            return Ok(merged.result);
        }
        let passed = merged.main.id();
        let again = check.map(|check| {
            move |data: Snapshot, log| {
                if data.volume.id() == passed { Ok(()) } else { check(data, log) }
            }
        });
        let again = again.as_ref().map(|it| it as Check<'_>);
        self.job.run_here(self.landing.branch, Some(merged), again, self.info)
    }

    fn run_check(&self, merged: &Merged) -> Result<Option<PassedCheck>> {
        let Some(check) = self.check.filter(|_| merged.result.conflicts.is_empty()) else {
            return Ok(None);
        };
        let data = Snapshot { volume: merged.main.clone(), ..merged.target.main()? };
        PassedCheck::run(self.job.context, check, data).map(Some)
    }

    /// A conflict with rows that PostgreSQL no longer has would otherwise last until the job next runs.
    fn has_caught_up_for(&self, error: &Error) -> Result<bool> {
        let policy = self.job.context.caller.policies.policy()?;
        let is_followed =
            |it: &Conflict| policy.job_filling(self.landing.branch, &it.table).is_some();
        Ok(conflicts_of(error).iter().any(is_followed) && self.has_caught_up()?)
    }

    /// Whether that has moved the branch. A merge that needs PostgreSQL fails later if it is away.
    fn has_caught_up(&self) -> Result<bool> {
        let (context, name) = (self.job.context, self.landing.branch);
        let (before, rights) = context.open(name)?;
        for job in rights.policy.syncs.values().filter(|it| it.branch == name && it.writes_back()) {
            match context.upstreams.open(job)?.catch_up(self.landing.wait()) {
                Err(error) if error.kind() == ErrorKind::Storage => {}
                caught_up => caught_up?,
            }
        }
        Ok(context.store.branch(name)?.record.head != before.record.head)
    }
}
