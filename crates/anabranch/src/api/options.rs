//! How a database is opened.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::budget::Budget;
use anabranch_store::{Clock, Durability, StoreOptions};

const LEAST_INTERNAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether to create a database that is not there. Default: yes.
    pub create: bool,
    pub durability: Durability,
    /// For pages and checkpoint values. An open transaction may use 3/8 as much again before
    /// it spills. Default: 128 MiB.
    pub cache_bytes: usize,
    /// How long a write waits for another transaction on the same branch. Default: 10 seconds.
    pub timeout: Duration,
    /// The most that one statement may use. Default: half of the memory that the process may use, and
    /// half of the free space in the temporary folder.
    pub statement_budget: Budget,
    /// Recorded in each commit. Default: the name of the operating system's user.
    pub actor: String,
    /// Confines the handle to this role's rights. Default: none, which is the storage's admin.
    pub role: Option<String>,
    /// Whether this process collects garbage in the background. Default: yes.
    pub automatic_gc: bool,
    /// How long a collection waits for a process that is alive but stopped. Default: 30 seconds.
    pub lease_timeout: Duration,
    /// Default: the system's, or the storage's if the two are over 5 seconds apart.
    pub clock: Arc<dyn Clock>,
}

impl Default for Options {
    fn default() -> Self {
        let store = StoreOptions::default();
        Self {
            create: true,
            durability: store.durability,
            cache_bytes: store.cache_bytes,
            timeout: store.timeout,
            statement_budget: Budget::quarters(2, 2),
            actor: std::env::var("USER")
                .or_else(|_| std::env::var("LOGNAME"))
                .unwrap_or_else(|_| "local".into()),
            role: None,
            automatic_gc: store.automatic_collection,
            lease_timeout: store.lease_timeout,
            clock: store.clock,
        }
    }
}

impl Options {
    pub(super) fn value_cache_bytes(&self) -> usize {
        self.cache_bytes / 4
    }

    /// For the locks that are only held for a moment. A caller that will not wait for another's
    /// transaction still waits for these.
    pub(super) fn internal_timeout(&self) -> Duration {
        self.timeout.max(LEAST_INTERNAL_TIMEOUT)
    }

    pub(super) fn for_store(&self) -> StoreOptions {
        StoreOptions {
            durability: self.durability,
            cache_bytes: self.cache_bytes,
            automatic_collection: self.automatic_gc,
            timeout: self.internal_timeout(),
            lease_timeout: self.lease_timeout,
            clock: self.clock.clone(),
        }
    }
}
