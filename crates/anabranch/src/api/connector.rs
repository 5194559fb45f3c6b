//! How the crate that speaks to Delta Lake and PostgreSQL plugs in, to run sync jobs and to erase
//! from their tables.

use std::sync::OnceLock;

use anabranch_store::{Error, Result};

use super::branch::Branch;
use super::follower::Follower;
use super::following::Following;
use crate::context::Context;
use crate::erasure::{Eraser, Erasing};
use crate::feed::Round;
use crate::rights::SyncJob;
use crate::sync_status::RETAINED_BYTES;
use crate::upstream::{IdleSessions, Upstream};

static CONNECTOR: OnceLock<&'static dyn Connector> = OnceLock::new();

pub trait Connector: Send + Sync {
    /// Checks a job, and gives its location in a form that means the same to every process.
    fn locate(&self, job: &SyncJob) -> Result<String>;

    fn open(&self, job: &SyncJob) -> Result<Box<dyn Worker>>;

    /// Removes the rows from every version of the job's tables, and says what it could not reach.
    /// `note` is what the job's last round was finished with.
    fn erase(&self, job: &SyncJob, note: &[u8], erasing: &Erasing) -> Result<Vec<String>>;

    /// Before a job is stored. `given` is its location as the caller wrote it, with any password.
    fn admit(&self, _job: &SyncJob, _given: &str) -> Result<()> {
        Ok(())
    }

    /// In place of [`Self::open`], for a job that follows PostgreSQL.
    fn follower(&self, _following: Following) -> Result<Box<dyn Follower>> {
        Err(Error::invalid("this connector cannot follow PostgreSQL"))
    }

    /// For a merge that is written back.
    fn upstream(&self, _following: Following, _idle: &IdleSessions) -> Result<Box<dyn Upstream>> {
        Err(Error::invalid("this connector cannot write to PostgreSQL"))
    }

    /// Removes what the job keeps at its source, before it is dropped.
    fn release(&self, _following: &Following) -> Result<()> {
        Ok(())
    }

    /// How much log the source keeps for the job. `None` if it keeps none, or does not say.
    fn retained_bytes(&self, _job: &SyncJob) -> Option<i64> {
        None
    }
}

/// It may be kept between runs, and is dropped after an error.
pub trait Worker: Send {
    fn run(&mut self, run: &mut dyn Run) -> Result<()>;
}

/// One run of a job, which holds the job's lock.
pub trait Run {
    /// Whether it may rewrite tables to get past a change that it would otherwise stop at.
    fn may_rebuild(&self) -> bool;

    /// Only through this can the job's own table be written.
    fn branch(&self) -> Branch;

    /// `None` if nothing has happened since the last round, unless `even_if_idle`.
    fn next_round(&self, even_if_idle: bool) -> Result<Option<Round>>;

    /// Whether the role may read all of a table: its present, and its past.
    fn may_read(&self, role: &str, table: &str) -> Result<[bool; 2]>;

    /// What the last run has left with [`Self::report`]. A crash may undo that.
    fn memo(&self) -> &[u8];

    fn report(&mut self, position: String, rows: u64, memo: Vec<u8>);
}

/// Only the first call counts.
pub fn install(connector: &'static dyn Connector) {
    CONNECTOR.get_or_init(|| connector);
    RETAINED_BYTES.get_or_init(|| |job| CONNECTOR.get()?.retained_bytes(job));
}

pub(super) fn connector() -> Result<&'static dyn Connector> {
    CONNECTOR.get().copied().ok_or_else(|| {
        Error::invalid(
            "this build has no Delta Lake and no sync jobs; install one with the default features or, in Rust, call \
             anabranch_lake::install()",
        )
    })
}

pub(super) fn eraser(context: &Context) -> Eraser<'_> {
    Eraser { context, erase_copies: |job, note, erasing| connector()?.erase(job, note, erasing) }
}
