//! Searching a line of first parents without walking it.
//!
//! Each commit has one *jump* pointer, laid out like the skew-binary numbers: where two jumps of
//! equal length follow each other, the next commit's jump spans both. Any ancestor is then a
//! logarithmic number of steps away.

use std::sync::Arc;

use super::commit::{Commit, CommitId};
use crate::{Result, Store, Timestamp};

impl Store {
    /// The jump of a new commit, and the time of the oldest commit that it skips besides those
    /// that the new commit adds.
    pub(super) fn jump_for_child_of(
        &self,
        parent: &Commit,
    ) -> Result<(CommitId, Option<Timestamp>)> {
        let jump_of = |commit: &Commit| commit.jump.map(|id| self.commit(id)).transpose();
        if let Some(first) = jump_of(parent)?
            && let Some(second) = jump_of(&first)?
            && parent.depth - first.depth == first.depth - second.depth
        {
            return Ok((second.id, Some(parent.oldest_in_jump.min(first.oldest_in_jump))));
        }
        Ok((parent.id, None))
    }

    /// The newest commit on the line from `head` that is `old_enough`. Every ancestor of such a
    /// commit must be old enough too.
    pub(super) fn newest_where(
        &self,
        head: CommitId,
        old_enough: impl Fn(&Commit) -> bool,
    ) -> Result<Option<Arc<Commit>>> {
        let mut commit = self.commit(head)?;
        while !old_enough(&commit) {
            let (Some(jump), Some(&parent)) = (commit.jump, commit.parents.first()) else {
                return Ok(None);
            };
            let far = self.commit(jump)?;
            commit = if old_enough(&far) { self.commit(parent)? } else { far };
        }
        Ok(Some(commit))
    }

    /// `head` and its first-parent ancestors, newest first.
    pub fn line(&self, head: CommitId) -> impl Iterator<Item = Result<Arc<Commit>>> + use<> {
        let (store, mut next) = (self.clone(), Some(head));
        std::iter::from_fn(move || {
            let commit = store.commit(next.take()?);
            next = commit.as_ref().ok().and_then(|commit| commit.parents.first().copied());
            Some(commit)
        })
    }
}
