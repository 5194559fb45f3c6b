//! A branch's diffs and merges.

use std::time::Duration;

use anabranch_store::{CommitInfo, Error, ErrorKind, Head, Point, Result, random_u64};

use super::Diff;
use super::branch::{Branch, ForkOptions, Snapshot};
use super::remote::{calls, forward};
use crate::branching::Differ;
use crate::context::Context;
use crate::merge::revision::{has_same_data, moved};
use crate::merge::{Check, MergeOptions, MergeResult, Merger, parent_of, set_rule};
use crate::points::Points;
use crate::sql::MergeRule;

/// Reads the merged data before it is committed, and stops the merge by failing. It runs again if
/// the target moves meanwhile, so the data that it last saw is the data that is committed.
pub type MergeCheck<'a> = &'a dyn Fn(&Snapshot) -> Result<()>;

/// How long the fork of an attempt outlives a process that died in it.
const ATTEMPT_TTL: Duration = Duration::from_secs(3600);

/// A fork that is discarded when this is dropped, in a panic too.
struct Discarded(Branch);

impl Drop for Discarded {
    fn drop(&mut self) {
        // If this fails, the fork still expires.
        let _ = self.0.discard();
    }
}

impl Branch {
    /// What this branch has changed since its merge base with its parent, or since `against`.
    pub fn diff(&self, against: Option<Point>) -> Result<Diff> {
        if self.is_on_a_server() {
            return Diff::remote(&self.db, |diff| calls::DiffBranch {
                diff,
                branch: self.named(),
                against,
            });
        }
        Differ(&self.db.context()?).diff(&self.view()?, against.as_ref()).map(Diff::local)
    }

    /// [`Self::diff`] with its parent, which fails unless it still has this revision.
    pub fn diff_at_revision(&self, revision: &str) -> Result<Diff> {
        let diff = self.diff(None)?;
        let is_current = diff.revision()?.is_some_and(|now| has_same_data(&now, revision));
        is_current.then_some(diff).ok_or_else(|| moved(self.name()))
    }

    /// The branch that it was forked from.
    pub fn parent(&self) -> Result<Self> {
        forward!(self.db, calls::Parent { branch: self.named() }, |name| Self::new(
            &self.db, &name
        ));
        Ok(Self::new(&self.db, &parent_of(&self.open()?.0)?))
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
        if self.is_on_a_server() {
            let sources = sources.iter().map(Self::named).collect();
            return self.merge_remotely(options, check, |request| calls::MergeAll {
                branch: self.named(),
                sources,
                request,
            });
        }
        let names: Vec<_> = sources.iter().map(Self::name).collect();
        self.with_merger(options, check, |context, check, info| {
            Merger(context).merge(self.name(), &names, options, check, info)
        })
    }

    /// Undoes one commit or merge with a new commit, and keeps what came after it.
    pub fn revert(
        &self,
        commit: impl Into<Point>,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        if self.is_on_a_server() {
            let commit = commit.into();
            return self.merge_remotely(options, check, |request| calls::Revert {
                branch: self.named(),
                commit,
                request,
            });
        }
        let (context, view) = (self.db.context()?, self.view()?);
        let (commit, _) = Points(&context).resolve(&view, &commit.into())?;
        let undone = commit
            .commit
            .parents
            .first()
            .map(|parent| Points(&context).resolve(&view, &(*parent).into()));
        let rights_source =
            undone.transpose()?.map(|(_, rights_source)| rights_source).unwrap_or_default();
        self.with_merger(options, check, |context, check, info| {
            Merger(context).revert(self.name(), commit, rights_source, options, check, info)
        })
    }

    pub(super) fn with_merger(
        &self,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
        run: impl FnOnce(&Context, Option<Check<'_>>, CommitInfo) -> Result<MergeResult>,
    ) -> Result<MergeResult> {
        let context = self.db.context()?;
        let checked = |check: MergeCheck<'_>, past| {
            check(&self.snapshot_of((past, context.caller.rights_source(&self.view()?, false))))
        };
        let check = check.map(|check| move |past| checked(check, past));
        let check = check.as_ref().map(|check| check as Check<'_>);
        run(&context, check, self.db.commit_info(options.message.as_deref()))
    }

    /// Sets what merges do with a cell of this column that both sides have changed.
    pub fn set_merge_rule(&self, table: &str, column: &str, rule: Option<MergeRule>) -> Result<()> {
        forward!(
            self.db,
            calls::SetMergeRule {
                branch: self.named(),
                table: table.into(),
                column: column.into(),
                rule
            }
        );
        let shown = rule.map_or("none".to_owned(), |rule| rule.to_string());
        let info = self
            .db
            .commit_info(Some(&format!("set the merge rule of {table}.{column} to {shown}")));
        set_rule(&self.db.context()?, self.name(), table, column, rule, info)
    }

    /// The fork of an attempt, for a front end that merges and discards it itself.
    #[doc(hidden)]
    pub fn fork_for_attempt(&self, ttl: Option<Duration>) -> Result<Self> {
        let name = Some(format!("attempt-{:012x}", random_u64() >> 16));
        self.fork_with(ForkOptions { name, at: None, ttl: Some(ttl.unwrap_or(ATTEMPT_TTL)) })
    }

    /// Merges the fork of an attempt, unless that would leave uncommitted work behind.
    #[doc(hidden)]
    pub fn merge_attempt(
        &self,
        fork: &Self,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        if self.is_on_a_server() {
            let fork = fork.named();
            return self.merge_remotely(options, check, |request| calls::MergeAttempt {
                branch: self.named(),
                fork,
                request,
            });
        }
        fork.open()?;
        let lock = self.db.engine()?.store.lock_head(fork.name(), Head::Main, Duration::ZERO);
        let _lock = lock.map_err(|error| match error.kind() {
            ErrorKind::Busy => Error::invalid(
                "the attempt ended with a transaction still open on its fork, so nothing was \
                 merged; commit it before the attempt ends",
            ),
            _ => error,
        })?;
        self.merge_all(std::slice::from_ref(fork), options, check)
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
        let fork = Discarded(self.fork_for_attempt(None)?);
        let value = work(&fork.0)?;
        self.merge_attempt(&fork.0, options, None).map(|_| value)
    }
}

impl Snapshot {
    /// What has changed from `against` to this snapshot.
    pub fn diff(&self, against: impl Into<Point>) -> Result<Diff> {
        if self.branch.is_on_a_server() {
            let (snapshot, against) = (self.name()?, against.into());
            return Diff::remote(&self.branch.db, |diff| calls::DiffSnapshot {
                diff,
                snapshot,
                against,
            });
        }
        let context = self.branch.db.context()?;
        let from = Points(&context).resolve(&self.branch.view()?, &against.into())?;
        Ok(Diff::local(Differ(&context).compare(self.branch.name(), from, self.current()?)))
    }
}
