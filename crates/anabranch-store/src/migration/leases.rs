//! Shutting the old release out of storage that changes one record at a time.
//!
//! It relies on the back end to write each record in a form that the old release cannot parse.

use crate::Result;
use crate::backend::Backend;
use crate::encoding::MARKER;
use crate::gc::{self, Announcement, COLLECTOR_RECORD, LEASE_PREFIX};
use crate::history::records;

/// Afterwards no process of the old release can open the database, commit, change a branch or the
/// rules, or start a step of a collection. It can be repeated, and can run in several processes.
///
/// If any has left a lease, `dismiss` is called first, to stop those that are still running.
pub fn end_old_leases(backend: &dyn Backend, dismiss: impl FnOnce() -> Result<()>) -> Result<()> {
    // Whoever takes a lease reads this record next, so from here on the old release gets no new one.
    rewrite_announcement(backend, false)?;
    let mut old = old_leases(backend)?;
    if old.is_empty() && !gc::announcement(backend)?.has_revoked {
        return Ok(());
    }
    dismiss()?;
    // An upgrade that is cut short learns from this that it has the fences to enforce.
    rewrite_announcement(backend, true)?;
    while !old.is_empty() {
        for (name, bytes) in old {
            records::swap_bytes(backend, &name, Some(bytes), None, true)?;
        }
        old = old_leases(backend)?;
    }
    gc::enforce_fences(backend)
}

fn old_leases(backend: &dyn Backend) -> Result<Vec<(String, Vec<u8>)>> {
    let mut leases = backend.list_records(LEASE_PREFIX)?;
    leases.retain(|(_, bytes)| !bytes.starts_with(&MARKER));
    Ok(leases)
}

fn rewrite_announcement(backend: &dyn Backend, will_revoke: bool) -> Result<()> {
    loop {
        let old = backend.read_record(COLLECTOR_RECORD)?;
        let read = old.as_ref().map(|bytes| records::from_bytes(COLLECTOR_RECORD, bytes));
        let mut state: Announcement = read.transpose()?.unwrap_or_default();
        state.has_revoked |= will_revoke;
        let new = records::to_bytes(COLLECTOR_RECORD, &state);
        if records::swap_bytes(backend, COLLECTOR_RECORD, old, Some(new), true)? {
            return Ok(());
        }
    }
}
