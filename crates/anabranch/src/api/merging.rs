//! A branch's diffs and merges.

use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{CommitInfo, Error, ErrorKind, Head, HeadLock, Result};

use super::Diff;
use super::branch::{Branch, ForkOptions};
use super::snapshot::Snapshot;
use crate::context::Context;
use crate::merge::revision::{has_same_data, moved};
use crate::merge::{Check, MergeOptions, MergeResult};
use crate::retention::begin_attempt;

/// Reads the merged data before it is committed, and stops the merge by failing. It runs again if
/// the target moves meanwhile, so the data that it last saw is the data that is committed. For a merge
/// that is written back to PostgreSQL, that holds of what its queries gave.
pub type MergeCheck<'a> = &'a dyn Fn(&Snapshot) -> Result<()>;

/// When the fork of an attempt expires, if its process has died.
const ATTEMPT_TTL: Duration = Duration::from_secs(3600);

/// A fork that does not expire while this lives.
pub struct AttemptFork {
    pub branch: Branch,
    pub(super) _running: Lock,
}

impl AttemptFork {
    pub(super) fn of(parent: &Branch, context: &Context, ttl: Option<Duration>) -> Result<Self> {
        let (name, _running) = begin_attempt(&context.store)?;
        let options = ForkOptions { name: Some(name), at: None, ttl: ttl.or(Some(ATTEMPT_TTL)) };
        Ok(Self { branch: parent.fork_with(options)?, _running })
    }
}

/// A fork that is purged when this is dropped, in a panic too.
struct Discarded(AttemptFork);

impl Drop for Discarded {
    fn drop(&mut self) {
        // If this fails, the fork still expires.
        let _ = self.0.branch.purge();
    }
}

impl Branch {
    /// [`Self::diff`] with its parent, which fails unless it still has this revision.
    pub fn diff_at_revision(&self, revision: &str) -> Result<Diff> {
        let diff = self.diff(None)?;
        let is_current = diff.revision()?.is_some_and(|now| has_same_data(&now, revision));
        is_current.then_some(diff).ok_or_else(|| moved(self.name()))
    }

    /// Merges this branch into its parent. It stays, and can be changed and merged again.
    pub fn merge(&self, options: &MergeOptions) -> Result<MergeResult> {
        self.parent()?.merge_all(std::slice::from_ref(self), options, None)
    }

    /// Merges `sources` into this branch, in order, as one commit.
    pub fn merge_all(
        &self,
        sources: &[Self],
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        if let Some(foreign) = sources.iter().find(|source| !source.db.is_same_as(&self.db)) {
            let name = foreign.name();
            return Err(Error::invalid(format!(
                "branch {name:?} is of another database, so the histories are unrelated"
            )));
        }
        self.merge_named(sources.iter().map(Self::named).collect(), options, check)
    }

    /// Runs a merge into this branch, with the check and the commit's details as the engine takes them.
    pub(super) fn merging(
        &self,
        context: &Context,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
        run: impl FnOnce(Option<Check<'_>>, CommitInfo) -> Result<MergeResult>,
    ) -> Result<MergeResult> {
        let checked = |check: MergeCheck<'_>, merged, recorder| {
            let data = (merged, context.caller.rights_source(&self.view()?, false));
            check(&Snapshot { is_committed: false, recorder, ..self.snapshot_of(data) })
        };
        let check = check.map(|check| move |merged, recorder| checked(check, merged, recorder));
        let check = check.as_ref().map(|check| check as Check<'_>);
        run(check, self.db.commit_info(options.message.as_deref()))
    }

    /// Fails if a transaction is still open on this fork.
    pub(super) fn lock_finished_attempt(&self) -> Result<HeadLock> {
        self.open()?.1.require_lock(self.name())?;
        let lock = self.db.engine()?.store.lock_head(self.name(), Head::Main, Duration::ZERO);
        lock.map_err(|error| match error.kind() {
            ErrorKind::Busy => Error::invalid(
                "the attempt ended with a transaction still open on its fork, so nothing was \
                 merged; commit it before the attempt ends",
            ),
            _ => error,
        })
    }

    /// Runs `work` on a fork, and merges it if it succeeds. The fork is discarded either way.
    pub fn attempt<T>(
        &self,
        options: &MergeOptions,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if options.dry_run || options.skip_failures {
            return Err(Error::invalid(
                "an attempt cannot use dry_run or skip_failures: it would report success and discard the work",
            ));
        }
        options.validate()?;
        let fork = Discarded(self.fork_for_attempt(None)?);
        let value = work(&fork.0.branch)?;
        self.merge_attempt(&fork.0.branch, options, None).map(|_| value)
    }
}
