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
        if let Some(first) = self.objects.jump_of(parent)?
            && let Some(second) = self.objects.jump_of(&first)?
            && parent.depth - first.depth == first.depth - second.depth
        {
            return Ok((second.id, Some(parent.oldest_in_jump.min(first.oldest_in_jump))));
        }
        Ok((parent.id, None))
    }

    /// The newest commit on the line from `head` that is `old_enough`, if the log reaches back so
    /// far. Every ancestor of such a commit must be old enough too.
    pub(super) fn newest_where(
        &self,
        head: CommitId,
        old_enough: impl Fn(&Commit) -> bool,
    ) -> Result<Option<Arc<Commit>>> {
        let mut next = self.objects.old_head(head)?;
        while let Some(commit) = next.take_if(|commit| !old_enough(commit)) {
            next = match self.objects.jump_of(&commit)? {
                Some(far) if !old_enough(&far) => Some(far),
                _ => self.first_parent(&commit)?,
            };
        }
        Ok(next)
    }

    fn first_parent(&self, commit: &Commit) -> Result<Option<Arc<Commit>>> {
        commit.parents.first().map_or(Ok(None), |id| self.source_of(commit, *id))
    }

    /// `head` and its first-parent ancestors in the log, newest first.
    pub fn line(&self, head: CommitId) -> impl Iterator<Item = Result<Arc<Commit>>> + use<> {
        let (store, mut head, mut last) = (self.clone(), Some(head), None::<Arc<Commit>>);
        std::iter::from_fn(move || {
            let commit = match head.take() {
                Some(head) => store.commit(head),
                None => store.first_parent(&*last.take()?).transpose()?,
            };
            last = commit.as_ref().ok().cloned();
            Some(commit)
        })
    }
}
