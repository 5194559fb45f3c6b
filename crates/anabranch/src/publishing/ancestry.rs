//! Questions about a thread's private commits.

use std::collections::HashSet;

use anabranch_store::{CommitId, Origin, Result, Store};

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
