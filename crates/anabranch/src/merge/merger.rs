//! Where merges and reverts begin.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{BranchView, CommitInfo, Snapshot, Store};

use super::job::{Job, Source};
use super::options::{MergeOptions, MergeResult, Skipped};
use crate::agent::Agents;
use crate::diff::reading::Readers;
use crate::rights::{Caller, Ground, Rights};
use crate::{Error, ErrorKind, Result};

/// Reads the merged data before it is committed, and stops the merge by failing.
pub(crate) type Check<'a> = &'a dyn Fn(Snapshot) -> Result<()>;

/// The layers up to this one, working for one caller.
#[derive(Clone)]
pub(crate) struct Merger {
    pub store: Store,
    pub readers: Arc<Readers>,
    pub agents: Arc<Agents>,
    pub lock_timeout: Duration,
    pub caller: Caller,
}

impl Merger {
    /// A branch on which the caller has some right.
    pub fn open(&self, name: &str) -> Result<(BranchView, Rights)> {
        let view = self.store.branch(name)?;
        let rights = self.caller.on(&view)?;
        Ok((view, rights))
    }

    pub fn merge(
        &self,
        target: &str,
        sources: &[&str],
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        if sources.contains(&target) {
            return Err(Error::invalid(format!("branch {target:?} cannot be merged into itself")));
        }
        info.message.get_or_insert_with(|| match sources {
            [one] => format!("merge {one}"),
            many => format!("merge {} branches", many.len()),
        });
        let (mut views, mut skipped) = (Vec::new(), Vec::new());
        for name in sources {
            match self.store.branch(name) {
                Err(error) if options.skip_failures && error.kind() == ErrorKind::NotFound => {
                    skipped.push(Skipped { fork: (*name).to_owned(), error })
                }
                view => views.push(Source::Branch(view?)),
            }
        }
        let mut result = Job { merger: self, sources: views, options }.run(target, check, &info)?;
        result.skipped.splice(..0, skipped);
        Ok(result)
    }

    /// Merges the way back from a commit to its first parent.
    pub fn revert(
        &self,
        target: &str,
        commit: Snapshot,
        ground: Ground,
        options: &MergeOptions,
        check: Option<Check<'_>>,
        mut info: CommitInfo,
    ) -> Result<MergeResult> {
        let id = commit.commit.id;
        if !self.store.is_in_history(id, &[self.store.branch(target)?.record.head])? {
            return Err(Error::invalid(format!(
                "commit {id} is not in the history of branch {target:?}"
            )));
        }
        let parent = commit
            .commit
            .parents
            .first()
            .ok_or_else(|| Error::invalid("the first commit cannot be reverted"))?;
        let source = Source::Revert(self.store.snapshot(*parent)?, commit, ground);
        info.message.get_or_insert_with(|| format!("revert {id}"));
        Job { merger: self, sources: vec![source], options }.run(target, check, &info)
    }

    /// Where a branch is merged if nothing else is said.
    pub fn parent_of(&self, branch: &BranchView) -> Result<String> {
        let orphaned = || {
            Error::invalid(format!(
                "branch {:?} has no parent, or it is gone; name the branch to merge into",
                branch.name
            ))
        };
        Ok(branch.parent()?.ok_or_else(orphaned)?.name)
    }
}
