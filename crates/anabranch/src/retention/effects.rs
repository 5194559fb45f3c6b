//! When the effects of a deleted thread are forgotten.

use anabranch_store::{BranchView, Result, Timestamp};

use crate::context::Context;
use crate::effects::Effects;

/// An effect stays for as long as any branch has its thread, which could otherwise repeat it. A
/// discarded branch counts, since it can be restored.
pub(crate) fn delete_effects_of(context: &Context, threads: &[String]) -> Result<()> {
    let now = context.store.now();
    forget_effects(context, threads.iter().map(|thread| (thread.clone(), now)))
}

pub(super) fn forget_effects(
    context: &Context,
    deleted: impl Iterator<Item = (String, Timestamp)>,
) -> Result<()> {
    let mut branches = Vec::new();
    for (thread, time) in deleted {
        // An earlier list can show that a thread is still there, but not that it is gone.
        let is_gone = || {
            if any_has(context, &branches, &thread)? {
                return Ok(false);
            }
            branches = context.store.branches_and_discarded()?;
            Ok(!any_has(context, &branches, &thread)?)
        };
        Effects::of(&context.caller).forget_thread(&thread, time, is_gone)?;
    }
    Ok(())
}

fn any_has(context: &Context, branches: &[BranchView], thread: &str) -> Result<bool> {
    for branch in branches {
        if !context.agents.read(branch, |tables| tables.thread_names(Some(thread)))?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
