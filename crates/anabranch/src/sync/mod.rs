//! What a sync job needs of the database: its progress, and the rounds in which it takes the feed.
//!
//! Delta Lake itself is in a crate of its own, which plugs in as the [`Connector`].

mod round;
mod status;

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use anabranch_store::Store;
use anabranch_store::backend::Lock;
use serde::{Deserialize, Serialize};

pub use self::round::Round;
pub(crate) use self::round::{cursor_name, next_round};
pub(crate) use self::status::Status;
use crate::{Error, Result, SyncJob, Value};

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
    fn branch(&self) -> crate::Branch;

    /// `None` if nothing has happened since the last round, unless `even_if_idle`.
    fn next_round(&self, even_if_idle: bool) -> Result<Option<Round>>;

    /// Whether the role may read all of a table: its present, and its past.
    fn may_read(&self, role: &str, table: &str) -> Result<[bool; 2]>;

    /// What the last run has left with [`Self::report`]. A crash may undo that.
    fn memo(&self) -> &[u8];

    fn report(&mut self, position: String, rows: u64, memo: Vec<u8>);
}

/// What an erasure removes.
pub enum Erasing {
    Thread(String),
    Namespace(Vec<String>),
    Row(ErasedRow),
}

pub struct ErasedRow {
    pub table: String,
    pub table_ids: BTreeSet<u64>,
    /// Each part with its column's name and id.
    pub key: Vec<(String, u64, Value)>,
    pub ignores_case: bool,
    /// Those of every schema that the job's branch has had, and the names of their tables.
    pub links: BTreeSet<Link>,
    pub known_tables: BTreeSet<String>,
    pub reach: Vec<Followed>,
}

/// A foreign key that an erasure has followed in the database, with the values that it looked for.
/// The copies cannot tell those, unless they have every table on the way.
pub type Followed = (Link, Vec<Vec<Value>>);

/// A foreign key along which an erasure spreads.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub child: String,
    pub columns: Vec<String>,
    /// Otherwise the child's rows go too.
    pub sets_null: bool,
}

/// Only the first call counts.
pub fn install(connector: &'static dyn Connector) {
    CONNECTOR.get_or_init(|| connector);
}

pub(crate) fn connector() -> Result<&'static dyn Connector> {
    CONNECTOR.get().copied().ok_or_else(|| {
        Error::invalid(
            "this build has no Delta Lake; install one with the default features or, in Rust, call \
             anabranch_lake::install()",
        )
    })
}

/// One process at a time works on a job's tables.
pub(crate) fn lock(store: &Store, job: &str, wait: Duration) -> Result<Lock> {
    let lock = store.lock(&format!("sync/{job}"), wait)?;
    lock.ok_or_else(|| Error::busy(format!("sync job {job:?} is running elsewhere")))
}
