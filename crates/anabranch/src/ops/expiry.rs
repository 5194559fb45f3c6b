//! Deleting threads with their effects, and deleting what has expired before each collection.

use std::time::Duration;

use anabranch_store::interrupt;

use crate::Result;
use crate::agent::Agents;
use crate::effects::Effects;
use crate::tokens::Tokens;

pub(super) const THREAD_RETENTION: &str = "thread-retention";
/// Checkpoints get a turn between commits of this many.
const THREADS_PER_COMMIT: usize = 256;

/// An effect stays for as long as any branch has its thread, which could otherwise repeat it.
pub(super) fn erase_effects(agents: &Agents, threads: &[String]) -> Result<()> {
    let store = &agents.store;
    for thread in threads {
        Effects(store.clone()).erase_thread(thread, || {
            for branch in store.branches()? {
                if !agents.read(&branch, |tables| tables.thread_names(Some(thread)))?.is_empty() {
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
    }
    Ok(())
}

/// Forks are left alone: a merge would take their deletions to a parent that has kept the thread
/// or the item alive.
pub(super) fn expire(agents: &Agents) -> Result<()> {
    let store = &agents.store;
    let idle_since =
        store.note::<Duration>(THREAD_RETENTION)?.map(|window| store.now().minus(window));
    for branch in store.branches()? {
        if branch.parent()?.is_some() {
            continue;
        }
        if agents.read(&branch, |tables| tables.has_expired_items())? {
            agents.write(&branch.name, |tables| tables.delete_expired_items())?;
        }
        let Some(time) = idle_since else { continue };
        for threads in agents
            .read(&branch, |tables| tables.idle_threads(None, time))?
            .chunks(THREADS_PER_COMMIT)
        {
            interrupt::check()?;
            let candidates = threads.to_vec();
            agents.write(&branch.name, move |tables| {
                for thread in &candidates {
                    // It may have been resumed since.
                    if !tables.idle_threads(Some(thread), time)?.is_empty() {
                        tables.delete_thread(thread)?;
                    }
                }
                Ok(())
            })?;
            erase_effects(agents, threads)?;
        }
    }
    Tokens(store.clone()).remove_expired()?;
    Effects(store.clone()).remove_expired()
}
