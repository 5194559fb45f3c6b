//! An open database, as the history layer sees it.

use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::audit::Journal;
use crate::backend::{Backend, Lock};
use crate::gc::{Lease, Maintenance};
use crate::history::{BatchNumbers, LastTarget, Objects, Overlays, Pipelines, records};
use crate::process::{self, Process};
use crate::{
    BranchView, Clock, CommitInfo, Draft, Error, ErrorKind, PAGE_SIZE, RangeSet, Result,
    SystemClock, Timestamp, Volume,
};

const SETTINGS_RECORD: &str = "settings";
pub(crate) const NOTE_PREFIX: &str = "note/";
/// A backup leaves out the notes whose names start with this.
pub const UNCOPIED_NOTES: &str = "uncopied/";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// A write returns once it is on the disk.
    #[default]
    Full,
    /// A write survives the death of its process. A power cut may undo the last ones, in order.
    Relaxed,
}

#[derive(Clone)]
pub struct StoreOptions {
    pub durability: Durability,
    pub cache_bytes: usize,
    pub automatic_collection: bool,
    /// How long to wait for a lock under which no caller's code runs.
    pub timeout: Duration,
    /// How long a collection waits for a live process that does not answer.
    pub lease_timeout: Duration,
    pub clock: Arc<dyn Clock>,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            durability: Durability::Full,
            cache_bytes: 128 << 20,
            automatic_collection: true,
            timeout: Duration::from_secs(10),
            lease_timeout: Duration::from_secs(30),
            clock: Arc::new(SystemClock),
        }
    }
}

impl StoreOptions {
    /// How many written pages a transaction keeps in memory before it spills some.
    pub(crate) fn max_dirty_pages(&self) -> usize {
        (self.cache_bytes / 8 * 3 / PAGE_SIZE).max(16)
    }
}

/// What a new database starts with: one branch, and an image of each of its volumes.
pub struct Seed {
    pub branch: &'static str,
    pub main: Vec<u8>,
    pub agent: Vec<u8>,
    pub info: CommitInfo,
}

/// Written last when a database is created, so it also marks creation as complete.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    created_at: Timestamp,
}

/// What the layers above decide for the store, and do in its background.
pub trait StoreHooks: Send + Sync {
    /// How far back every branch can be read.
    fn history_window(&self) -> Result<Duration>;

    /// How long a commit stays in the log, even without its data.
    fn log_window(&self) -> Result<Duration>;

    /// Deletes what has expired, before each collection.
    fn expire(&self) -> Result<()>;

    /// Whether a fork whose `ttl` is over stays all the same.
    fn outlasts_ttl(&self, fork: &BranchView) -> Result<bool>;

    /// Finishes what another process has left half done.
    fn resume(&self) -> Result<()>;

    /// How many bytes of its own a fork with an owner may have, if there is a limit.
    fn room_for(&self, fork: &BranchView) -> Result<Option<u64>>;

    /// Applies what was given to [`crate::Update::defer`], oldest first.
    fn apply_deferred(&self, volume: Volume, entries: &[&[u8]]) -> Result<Option<Draft>>;
}

/// Cheap to clone, and safe to share between threads.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

pub struct Shared {
    pub(crate) objects: Arc<Objects>,
    pub(crate) overlays: Overlays,
    pub(crate) journal: Journal,
    pub(crate) batch_numbers: BatchNumbers,
    pub(crate) pipelines: Pipelines,
    pub(crate) last_target: LastTarget,
    pub(crate) lease: Lease,
    pub(crate) maintenance: Maintenance,
    pub(crate) options: StoreOptions,
    pub(crate) hooks: OnceLock<Box<dyn StoreHooks>>,
    process: Process,
}

pub(crate) struct WeakStore(Weak<Shared>);

impl WeakStore {
    pub fn upgrade(&self) -> Option<Store> {
        self.0.upgrade().map(Store)
    }
}

impl Deref for Store {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Store {
    /// Opens the database in `backend`, creating it from `seed` if there is none.
    pub fn open(
        backend: Arc<dyn Backend>,
        options: StoreOptions,
        seed: impl FnOnce() -> Result<Seed>,
    ) -> Result<Self> {
        process::initialize();
        let objects = Arc::new(Objects::new(backend, options.cache_bytes));
        let store = Self(Arc::new(Shared {
            objects: objects.clone(),
            overlays: Overlays::new(options.cache_bytes),
            journal: Journal::default(),
            batch_numbers: BatchNumbers::default(),
            pipelines: Pipelines::default(),
            last_target: LastTarget::default(),
            lease: Lease::join(objects)?,
            maintenance: Maintenance::default(),
            options,
            hooks: OnceLock::new(),
            process: Process::current(),
        }));
        if store.settings()?.is_none() {
            store.create(seed()?)?;
        }
        store
            .maintenance
            .start(WeakStore(Arc::downgrade(&store.0)), store.backend().timings().tick)?;
        Ok(store)
    }

    fn create(&self, seed: Seed) -> Result<()> {
        self.lease.require_membership()?;
        let lock = self.backend().lock(SETTINGS_RECORD, self.options.timeout)?;
        let _creating =
            lock.ok_or_else(|| Error::busy("another process is creating the database"))?;
        if self.settings()?.is_some() {
            return Ok(());
        }
        let draft = |image: &[u8]| -> Result<Draft> {
            let mut draft = Draft::new(Volume::empty(self));
            (0..)
                .zip(image.as_chunks().0)
                .try_for_each(|(index, page)| draft.write_page(index, page))?;
            Ok(draft)
        };
        match self.create_root(seed.branch, draft(&seed.main)?, draft(&seed.agent)?, seed.info) {
            // An earlier attempt got this far and died.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => other?,
        }
        records::modify(self.backend(), SETTINGS_RECORD, true, |settings: &mut Settings| {
            *settings = Settings { created_at: self.now() };
            Ok(())
        })
    }

    /// Ends the background work and the lease. Dropping the last clone does so too, but this also
    /// gives a collection that is due a moment to run.
    pub fn close(&self) -> Result<()> {
        if !self.process.is_current() {
            return Ok(());
        }
        self.finish_maintenance();
        let left = self.lease.close();
        self.backend().rest();
        left
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.objects.backend
    }

    /// See [`Backend::is_superseded`].
    pub fn is_superseded(&self) -> bool {
        self.backend().is_superseded()
    }

    /// Ends every snapshot and draft of a store that has been superseded.
    pub fn retire(&self) {
        self.lease.outdate_all();
    }

    pub fn timeout(&self) -> Duration {
        self.options.timeout
    }

    /// How long rights that have been read may be relied on. Nobody waits for a guest to see a change.
    pub fn trust(&self) -> Duration {
        if self.lease.is_guest() { Duration::ZERO } else { self.backend().timings().trust }
    }

    /// Leaves `bytes` of the cache's budget to a cache of the layer above.
    pub fn share_cache(&self, bytes: usize) {
        self.objects.set_capacity(self.options.cache_bytes.saturating_sub(bytes));
    }

    pub fn now(&self) -> Timestamp {
        self.options.clock.now()
    }

    fn settings(&self) -> Result<Option<Settings>> {
        records::read(self.backend(), SETTINGS_RECORD)
    }

    fn existing_settings(&self) -> Result<Settings> {
        self.settings()?.ok_or_else(|| Error::corrupt("the settings record is missing"))
    }

    pub fn created_at(&self) -> Result<Timestamp> {
        Ok(self.existing_settings()?.created_at)
    }

    /// Without hooks, all history is kept.
    pub(crate) fn history_window(&self) -> Result<Duration> {
        self.hooks.get().map_or(Ok(Duration::MAX), |hooks| hooks.history_window())
    }

    /// A database-wide lock for the layers above. `None` if it is still taken after `wait`.
    pub fn lock(&self, name: &str, wait: Duration) -> Result<Option<Lock>> {
        self.lease.require_membership()?;
        self.backend().lock(&format!("named/{name}"), wait)
    }

    pub fn is_locked(&self, name: &str) -> Result<bool> {
        self.backend().is_locked(&format!("named/{name}"))
    }

    /// Only the first call counts.
    pub fn set_hooks(&self, hooks: impl StoreHooks + 'static) {
        self.hooks.get_or_init(|| Box::new(hooks));
    }

    /// A database-wide record of the layers above.
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        records::read(self.backend(), &[NOTE_PREFIX, name].concat())
    }

    /// The notes whose names start with `prefix`, in order, each with the rest of its name.
    pub fn notes<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>> {
        records::list(self.backend(), &[NOTE_PREFIX, prefix].concat())
    }

    /// False if the note was not `expected`.
    pub fn swap_note<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        expected: Option<&T>,
        new: Option<&T>,
        durable: bool,
    ) -> Result<bool> {
        self.note_write();
        records::swap(self.backend(), &[NOTE_PREFIX, name].concat(), [expected, new], |swap| {
            records::swap_bytes(self.backend(), &swap.name, swap.expected, swap.new, durable)
        })
    }

    /// The numbers that have been taken from a database-wide counter.
    pub fn counter(&self, name: &str) -> Result<RangeSet> {
        Ok(records::read(self.backend(), &counter_record(name))?.unwrap_or_default())
    }

    /// Changes a counter atomically. The change is durable once any later commit is.
    pub fn modify_counter<T>(
        &self,
        name: &str,
        mut change: impl FnMut(&mut RangeSet) -> T,
    ) -> Result<T> {
        records::modify(self.backend(), &counter_record(name), false, |taken| Ok(change(taken)))
    }
}

fn counter_record(name: &str) -> String {
    format!("counter/{name}")
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.maintenance.stop();
            // A lease that stays behind is removed by the next collection.
            let _ = self.lease.close();
        }
    }
}
