//! Questions about a thread's private commits.

use std::collections::HashSet;

use anabranch_store::{BranchView, CommitId, Origin, Result, Snapshot, Store};
use serde::{Deserialize, Serialize};

use crate::agent::data_ref::{foreign, is_foreign};
use crate::context::Context;

/// Whether `head` has an unpublished write of `origin` that is in none of `others`.
pub(crate) fn has_write_of(
    store: &Store,
    origin: &Origin,
    head: CommitId,
    others: &[CommitId],
) -> Result<bool> {
    let (mut ahead, mut seen) = (vec![head], HashSet::new());
    while let Some(id) = ahead.pop() {
        if !seen.insert(id) || store.is_in_history(id, others)? {
            continue;
        }
        let commit = store.commit(id)?;
        if commit.branch.is_empty() && commit.info.origin == *origin && store.is_write(&commit)? {
            return Ok(true);
        }
        ahead.extend(&commit.parents);
    }
    Ok(false)
}

/// Fails if the commit is the unpublished work of another thread, and was not copied with it.
pub(crate) fn require_own(
    context: &Context,
    view: &BranchView,
    thread: &str,
    commit: CommitId,
) -> Result<()> {
    let Context { store, agents, .. } = context;
    match store.find_commit(commit)?.filter(|found| is_foreign(found, thread)) {
        Some(found)
            if !agents.read(view, |tables| tables.has_pinned(thread, commit))?
                && !store.holds_all(view.record.head, &store.newest_writes(&[commit])?)? =>
        {
            Err(foreign(&found, thread))
        }
        _ => Ok(()),
    }
}

/// How a thread's data stands to its branch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Standing {
    /// Whether the branch has all that the thread has written.
    pub is_published: bool,
    /// Whether the branch has changed its schema since the thread last took from it.
    pub has_old_schema: bool,
}

pub(crate) fn standing(store: &Store, view: &BranchView, heads: &[CommitId]) -> Result<Standing> {
    let now = view.main()?;
    let mut has_old_schema = false;
    for base in store.merge_base(heads, &[now.commit.id])?.commits {
        let is_old = |base: Snapshot| base.volume.schema_id() != now.volume.schema_id();
        has_old_schema |= base != now.commit.id && store.snapshot(base).is_ok_and(is_old);
    }
    Ok(Standing {
        is_published: store.holds_all(now.commit.id, &store.newest_writes(heads)?)?,
        has_old_schema,
    })
}

/// The oldest commit of the thread's own that has all the data and all the writes of `head`.
pub(crate) fn without_reads(store: &Store, head: &Snapshot) -> Result<CommitId> {
    let (writes, mut commit) =
        (store.newest_writes(&[head.commit.id])?, store.commit(head.commit.id)?);
    'older: while commit.branch.is_empty() {
        for parent in &commit.parents {
            let parent = store.commit(*parent)?;
            if parent.has_data_of(&commit) && store.holds_all(parent.id, &writes)? {
                commit = parent;
                continue 'older;
            }
        }
        break;
    }
    Ok(commit.id)
}

/// A thread's newest publication that its branch still has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastPublication {
    /// Data that has the writes of this commit comes after it.
    pub commit: CommitId,
    /// The step of the outermost graph, if it was made in a run.
    pub step: Option<String>,
}

pub(crate) fn last_publication(
    context: &Context,
    view: &BranchView,
    thread: &str,
) -> Result<Option<LastPublication>> {
    let mut last = None;
    context.agents.read(view, |tables| {
        tables.publications(thread, |published| {
            if context.store.is_in_history(published.commit, &[view.record.head])? {
                let step =
                    published.call.as_ref().and_then(|call| Some(call.path.first()?.0.clone()));
                let commit = if step.is_some() { published.commit } else { published.source };
                last = Some(LastPublication { commit, step });
            }
            Ok(last.is_none())
        })
    })?;
    Ok(last)
}
