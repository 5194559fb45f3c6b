//! The database that a branch follows and writes back to, as a merge sees it.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anabranch_store::{Error, Result, Unpoisoned};

use crate::rights::SyncJob;
use crate::sql::Value;

const MAX_IDLE_SESSIONS: usize = 8;

/// What a merge has read and changed in one followed table.
#[derive(Clone, Debug, Default)]
pub struct OutgoingTable {
    pub name: String,
    pub columns: Arc<[String]>,
    /// By column, whether it has a default here.
    pub has_default: Vec<bool>,
    /// Each row before and after.
    pub changes: Vec<[Option<Vec<Value>>; 2]>,
    /// The rows that it has read by their keys, and does not change.
    pub found: Vec<Vec<Value>>,
    /// Whether it depends on any other row, or on there being none.
    pub is_scanned: bool,
    /// Whether a statement set a key, which shows as a delete and an insert. `None` if unknown.
    pub moves_keys: Option<bool>,
    /// The columns that SQLite has computed from their own values, in lower case.
    pub computed: BTreeSet<String>,
    /// Whether its rows are as they once were there, as in a revert.
    pub is_restored: bool,
}

/// The detail of an error by which the other database refuses a merge's rows.
#[derive(Clone, Debug, Default)]
pub struct Refusal {
    pub sql_state: String,
    pub table: String,
    /// Among the table's changes.
    pub change: Option<usize>,
    pub column: Option<String>,
}

pub struct Locked {
    /// The other database's name for the transaction.
    pub transaction: String,
    /// Whether all that the merge depends on is known to be as it is here.
    pub is_current: bool,
}

/// One session. `Busy` from any call but [`Self::commit`] means that a new transaction may succeed.
pub trait Upstream {
    /// Returns when all that has been committed there is readable here.
    fn catch_up(&mut self, wait: Duration) -> Result<()>;

    /// Begins the transaction of the merge with this id.
    fn lock(&mut self, id: u64, tables: &[OutgoingTable]) -> Result<Locked>;

    /// Writes the changes, and has every constraint checked.
    fn write(&mut self, tables: &[OutgoingTable]) -> Result<()>;

    fn commit(&mut self) -> Result<()>;

    fn roll_back(&mut self);

    /// Waits until the transactions of all earlier merges have ended, one way or the other.
    fn wait_for_earlier(&mut self) -> Result<()>;

    /// It can be wrong about a transaction that was lost in a crash, whose name is given out again.
    fn has_committed(&mut self, transaction: &str) -> Result<bool>;
}

/// Connections that outlive a merge, by job. They close with the database.
#[derive(Clone, Default)]
pub struct IdleSessions(Arc<Mutex<Vec<IdleSession>>>);

type IdleSession = (u64, Box<dyn Any + Send>);

impl IdleSessions {
    pub fn take<T: Any>(&self, job: &SyncJob) -> Option<Box<T>> {
        let mut idle = self.0.lock().unpoisoned();
        let newest = idle.iter().rposition(|it| it.0 == job.id)?;
        idle.remove(newest).1.downcast().ok()
    }

    pub fn put<T: Any + Send>(&self, job: &SyncJob, session: Box<T>) {
        let mut idle = self.0.lock().unpoisoned();
        if idle.len() == MAX_IDLE_SESSIONS {
            idle.remove(0);
        }
        idle.push((job.id, session));
    }
}

type Opener = Box<dyn Fn(&SyncJob, &IdleSessions) -> Result<Box<dyn Upstream>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Upstreams {
    /// The API sets it, since following takes a handle on the database.
    pub opener: OnceLock<Opener>,
    idle: IdleSessions,
}

impl Upstreams {
    pub fn open(&self, job: &SyncJob) -> Result<Box<dyn Upstream>> {
        let unready = || Error::invalid("the database is not open yet");
        self.opener.get().ok_or_else(unready)?(job, &self.idle)
    }

    pub fn forget(&self, job: &SyncJob) {
        self.idle.0.lock().unpoisoned().retain(|it| it.0 != job.id);
    }
}
