//! How the crate that speaks Delta Lake plugs in, to run sync jobs and to erase from their tables.

use std::sync::OnceLock;

use anabranch_store::{Error, Result};

use super::branch::Branch;
use crate::context::Context;
use crate::erasure::{Eraser, Erasing};
use crate::feed::Round;
use crate::rights::SyncJob;

static CONNECTOR: OnceLock<&'static dyn Connector> = OnceLock::new();

pub trait Connector: Send + Sync {
    /// Checks a job, and gives its location in a form that means the same to every process.
    fn locate(&self, job: &SyncJob) -> Result<String>;

    fn open(&self, job: &SyncJob) -> Result<Box<dyn Worker>>;

    /// Removes the rows from every version of the job's tables, and says what it could not reach.
    /// `note` is what the job's last round was finished with.
    fn erase(&self, job: &SyncJob, note: &[u8], erasing: &Erasing) -> Result<Vec<String>>;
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
}

pub(super) fn connector() -> Result<&'static dyn Connector> {
    CONNECTOR.get().copied().ok_or_else(|| {
        Error::invalid(
            "this build has no Delta Lake; install one with the default features or, in Rust, call \
             anabranch_lake::install()",
        )
    })
}

pub(super) fn eraser(context: &Context) -> Eraser<'_> {
    Eraser { context, erase_copies: |job, note, erasing| connector()?.erase(job, note, erasing) }
}
