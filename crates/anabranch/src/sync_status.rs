//! Where a sync job stands: its lock, its cursor on the feed, and how its last run went.

use std::sync::OnceLock;
use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{Error, Result, Store, Timestamp};
use serde::{Deserialize, Serialize};

use crate::rights::SyncJob;

/// The cursors of sync jobs.
pub(crate) const SYNC_CURSOR_PREFIX: &str = "sync:";

/// Asks a job's source how many bytes of log its slot holds back. The connector sets it.
pub(crate) static RETAINED_BYTES: OnceLock<fn(&SyncJob) -> Option<i64>> = OnceLock::new();

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The commit, or the source's version, that has been synced.
    pub position: Option<String>,
    /// When the last run that succeeded began.
    pub synced_at: Option<Timestamp>,
    pub error: Option<String>,
    pub memo: Vec<u8>,
}

fn note_name(job: &SyncJob) -> String {
    format!("sync/{:016x}", job.id)
}

impl Status {
    pub fn of(store: &Store, job: &SyncJob) -> Result<Self> {
        Ok(store.note(&note_name(job))?.unwrap_or_default())
    }

    /// The caller holds the job's lock.
    pub fn store(status: Option<&Self>, store: &Store, job: &SyncJob) -> Result<()> {
        let (name, old) = (note_name(job), store.note::<Self>(&note_name(job))?);
        if old.as_ref() != status {
            store.swap_note(&name, old.as_ref(), status, false)?;
        }
        Ok(())
    }
}

pub(crate) fn cursor_name(job: &SyncJob) -> String {
    [SYNC_CURSOR_PREFIX, &job.name].concat()
}

/// One process at a time works on a job's tables.
pub(crate) fn lock(store: &Store, job: &str, wait: Duration) -> Result<Lock> {
    if let Some(lock) = try_lock(store, job)? {
        return Ok(lock);
    }
    let _queued = store.lock(&queue_lock(job), wait)?;
    let lock = store.lock(&format!("sync/{job}"), wait)?;
    lock.ok_or_else(|| Error::busy(format!("sync job {job:?} is running elsewhere")))
}

/// `None` if another has the job's lock, or waits for it.
pub(crate) fn try_lock(store: &Store, job: &str) -> Result<Option<Lock>> {
    match store.is_locked(&queue_lock(job))? {
        true => Ok(None),
        false => store.lock(&format!("sync/{job}"), Duration::ZERO),
    }
}

/// Whoever waits for a job's lock holds this one, which tells one who would keep it to let go.
pub(crate) fn queue_lock(job: &str) -> String {
    format!("sync-queue/{job}")
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Status>("SyncStatus");
}
