//! Whether the work that relied on an effect has reached a branch.

use std::collections::{HashMap, HashSet};

use anabranch_store::{BranchView, Reachable, Result, RevertedWork, Store, Timestamp};

use crate::agent::{CheckpointKey, Tables};
use crate::context::Context;
use crate::effects::{EffectStep, Record, Staging, mark};
use crate::merge::{Landed, Left, PublishRequest, Reverts};

/// The marks in the thread's own commits that `history` lacks.
pub(super) fn effects_beyond(
    store: &Store,
    request: &PublishRequest,
    history: &mut Reachable,
) -> Result<Vec<u64>> {
    let (mut ahead, mut seen, mut marks) =
        (vec![request.head.commit.id], HashSet::new(), Vec::new());
    while let Some(id) = ahead.pop() {
        let commit = store.commit(id)?;
        if commit.branch.is_empty() && seen.insert(id) && !history.contains(id)? {
            marks.extend(&commit.info.effects);
            ahead.extend(&commit.parents);
        }
    }
    Ok(marks)
}

/// Answers for many effects, and reads each thread's publications once.
pub(crate) struct PublishedEffects {
    context: Context,
    branch: BranchView,
    history: Reachable,
    reverts: Reverts,
    /// A thread that was deleted before this may have left no trace.
    tombstones_since: Timestamp,
    marks: HashMap<String, HashSet<u64>>,
}

impl PublishedEffects {
    /// For effects that were started at `oldest` or later.
    pub fn new(
        context: &Context,
        branch: &BranchView,
        oldest: Timestamp,
        tombstones_since: Timestamp,
    ) -> Result<Self> {
        let (store, head) = (&context.store, branch.record.head);
        Ok(Self {
            context: context.clone(),
            branch: branch.clone(),
            history: store.reachable(&[head])?,
            reverts: Reverts::since(store, head, oldest, &HashSet::new())?,
            tombstones_since,
            marks: HashMap::new(),
        })
    }

    /// `None` if the database cannot tell.
    pub fn has(&mut self, effect: &Record) -> Result<Option<bool>> {
        let Some(EffectStep { origin, staging }) = &effect.step else { return Ok(None) };
        let thread = origin.thread.as_deref().unwrap_or_default();
        let is_published = match staging {
            Staging::Elsewhere => return Ok(None),
            Staging::Deferred => true,
            Staging::Workspace => self.marks_of(thread)?.contains(&mark(&effect.key)),
            Staging::Transaction => self.has_step(thread, origin.checkpoint.clone())?,
        };
        let may_be_deleted = |tables: &Tables<'_>| {
            let is_old = effect.started_at < self.tombstones_since;
            Ok(tables.is_deleted(thread)? || (is_old && !tables.has_rows_of(thread)?))
        };
        let is_known = is_published || !self.context.agents.read(&self.branch, may_be_deleted)?;
        Ok(is_known.then_some(is_published))
    }

    fn is_in_force(&mut self, work: RevertedWork) -> Result<bool> {
        let is_undone = matches!(self.reverts.left_of(work)?, Left::Nothing(_));
        Ok(!is_undone && self.history.contains(work.commit)?)
    }

    fn has_step(&mut self, thread: &str, checkpoint: Option<String>) -> Result<bool> {
        let (thread, id) = (thread.to_owned(), checkpoint.unwrap_or_default());
        let key = CheckpointKey { thread, namespace: String::new(), id };
        let found = self.context.agents.read(&self.branch, |tables| tables.checkpoint(&key))?;
        let Some(commit) = found.and_then(|it| it.data_commit) else { return Ok(false) };
        let has_written = self.context.store.commit(commit)?.info.origin.checkpoint == Some(key.id);
        Ok(!has_written || self.is_in_force(RevertedWork { commit, share: None })?)
    }

    fn marks_of(&mut self, thread: &str) -> Result<&HashSet<u64>> {
        if !self.marks.contains_key(thread) {
            let (mut all, mut marks) = (Vec::new(), HashSet::new());
            self.context.agents.read(&self.branch, |tables| {
                tables.publications(thread, |published| {
                    all.extend((!published.effects.is_empty()).then_some(published));
                    Ok(true)
                })
            })?;
            for published in all {
                if self.is_in_force(Landed::of(&published).work)? {
                    marks.extend(published.effects);
                }
            }
            self.marks.insert(thread.to_owned(), marks);
        }
        Ok(&self.marks[thread])
    }
}
