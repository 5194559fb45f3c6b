//! When the tombstone of a deleted thread is freed.

use std::collections::HashSet;
use std::time::Duration;

use anabranch_store::{BranchView, Result, Store, Timestamp, interrupt};

use super::holds::history_window;
use crate::context::Context;
use crate::rights::{Policy, Retention, THREADS};

/// How long a run may pause and still be refused, if no setting says how long a thread may be idle.
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Checkpoints get a turn between commits of this many.
const TOMBSTONES_PER_COMMIT: usize = 2048;

pub(crate) fn tombstones_kept_since(
    store: &Store,
    policy: &Policy,
    settings: Retention,
) -> Timestamp {
    let window = history_window(policy, settings).max(settings.threads.unwrap_or(LONGEST_PAUSE));
    // A fork that was being made at the time of the deletion must have appeared by now.
    store.now().minus(window.max(store.timeout()))
}

/// Frees those that are too old to meet a late write, and that no merge needs.
pub(super) fn free_tombstones(
    context: &Context,
    (policy, settings): (&Policy, Retention),
    branch: &BranchView,
) -> Result<()> {
    let Context { agents, caller, store, .. } = context;
    let before = tombstones_kept_since(store, policy, settings);
    let mut due = agents.read(branch, |tables| tables.threads_deleted_before(before))?;
    let others = if due.is_empty() { Vec::new() } else { store.branches_and_discarded()? };
    let mut seen = HashSet::new();
    for other in others.iter().filter(|it| it.record.id != branch.record.id) {
        interrupt::check()?;
        if !due.is_empty() && seen.insert(other.agent_id()) {
            due = agents.read(other, |tables| {
                let mut unneeded = Vec::new();
                for thread in due {
                    unneeded.extend((!tables.needs_tombstone(&thread)?).then_some(thread));
                }
                Ok(unneeded)
            })?;
        }
    }
    for threads in due.chunks(TOMBSTONES_PER_COMMIT).map(<[_]>::to_vec) {
        interrupt::check()?;
        agents.write(&branch.name, vec![caller.event("expire").about(THREADS)], move |tables| {
            threads.iter().try_for_each(|thread| tables.forget_thread(thread, before))
        })?;
    }
    Ok(())
}
