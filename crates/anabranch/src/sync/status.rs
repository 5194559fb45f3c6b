//! How a job's last run went.

use anabranch_store::Store;
use serde::{Deserialize, Serialize};

use crate::{Result, SyncJob, Timestamp};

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
