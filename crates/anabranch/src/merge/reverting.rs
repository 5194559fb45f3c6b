//! Whether a commit has been reverted already. Under the rule `sum`, doing it again would subtract twice.

use std::collections::HashSet;

use anabranch_store::{Commit, CommitId, PartialMerge, Result, Store, interrupt};

/// The reverts of `commit` in the history of `head` that have not been reverted themselves.
pub(super) fn reverts_in_force(
    store: &Store,
    head: CommitId,
    commit: &Commit,
) -> Result<Vec<(CommitId, PartialMerge)>> {
    let (mut ahead, mut seen, mut reverts) = (vec![head], HashSet::new(), Vec::new());
    while let Some(id) = ahead.pop() {
        interrupt::check()?;
        let later = store.commit(id)?;
        if later.time > commit.time && seen.insert(id) {
            reverts.extend(later.reverted.clone().map(|reverted| (later.time, id, reverted)));
            ahead.extend(&later.parents);
        }
    }
    reverts.sort_by_key(|it| it.0);
    let (mut undone, mut in_force) = (HashSet::new(), Vec::new());
    for (_, id, reverted) in reverts.into_iter().rev() {
        if undone.contains(&id) {
            continue;
        }
        undone.extend(reverted.tables.is_empty().then_some(reverted.commit));
        in_force.extend((reverted.commit == commit.id).then_some((id, reverted)));
    }
    Ok(in_force)
}
