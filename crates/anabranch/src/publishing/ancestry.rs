//! Questions about a thread's private commits.

use std::collections::HashSet;

use anabranch_store::{BranchView, CommitId, Origin, Result, Store};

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
        if commit.branch.is_empty() && commit.parents.len() == 1 && commit.info.origin == *origin {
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
                && !store.is_in_history(commit, &[view.record.head])? =>
        {
            Err(foreign(&found, thread))
        }
        _ => Ok(()),
    }
}
