//! The background work of an open store: answering other collectors, and collecting when due.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::lease::{Phase, announcement};
use crate::store::WeakStore;
use crate::{Error, Result, Store, Unpoisoned, interrupt};

/// How often a process that writes nothing looks for expired history and forks.
const IDLE_CHECK: Duration = Duration::from_secs(60);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// A collection is due when the database has grown by half, and by at least this much, beyond the
/// history that it would have to keep.
const MIN_GROWTH_BYTES: u64 = 4 << 20;
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);
/// How long `close` lets a due collection run. Short-lived processes would never collect otherwise.
const CLOSING_ALLOWANCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Maintenance {
    wrote: AtomicBool,
    /// The room taken by this process's commits since it last saw the collector's `round` change.
    history_bytes: AtomicU64,
    round: AtomicU64,
    stopping: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Maintenance {
    pub fn start(&self, store: WeakStore, tick: Duration) -> Result<()> {
        let stopping = self.stopping.clone();
        let thread = thread::Builder::new().name("anabranch-gc".into()).spawn(move || {
            let flag = stopping.clone();
            interrupt::scope(move || flag.load(Ordering::Relaxed), || run(&store, tick, &stopping));
        });
        let thread = thread.map_err(|error| Error::io("cannot start a thread", &error))?;
        *self.thread.lock().unpoisoned() = Some(thread);
        Ok(())
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        let Some(thread) = self.thread.lock().unpoisoned().take() else { return };
        thread.thread().unpark();
        // The thread itself may be the one that lets go of the store last.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// Errors have nobody to go to here. Lasting ones also fail `gc`, `check` and ordinary writes.
fn run(store: &WeakStore, tick: Duration, stopping: &AtomicBool) {
    let mut next_check = Instant::now() + IDLE_CHECK;
    let started = Instant::now();
    let (mut paused_until, mut next_chores) = (started, started);
    loop {
        thread::park_timeout(tick);
        let Some(store) = store.upgrade().filter(|_| !stopping.load(Ordering::Relaxed)) else {
            return;
        };
        let _ = store.lease.renew();
        if store.is_superseded() {
            return store.retire();
        }
        if store.lease.is_guest() {
            continue;
        }
        let _ = store.flush_journal();
        let now = Instant::now();
        if now >= next_chores && store.options.automatic_collection {
            let _ = store.hooks.get().map(|hooks| hooks.resume());
            // Not at the first tick, which a command that only reads may just live to see.
            let _ = (next_chores > started).then(|| store.seal_audit());
            next_chores = Instant::now() + IDLE_CHECK;
        }
        if now >= paused_until
            && (store.maintenance.wrote.swap(false, Ordering::Relaxed) || now >= next_check)
        {
            next_check = now + IDLE_CHECK;
            if store.collect_if_due().is_err() {
                // The collection is still owed, at the latest by `close`.
                store.note_write();
                paused_until = Instant::now() + RETRY_AFTER_FAILURE;
            }
        }
    }
}

impl Store {
    pub(crate) fn note_write(&self) {
        self.maintenance.wrote.store(true, Ordering::Relaxed);
    }

    pub(crate) fn note_history(&self, object_bytes: usize) {
        // With what the back end adds.
        self.maintenance.history_bytes.fetch_add(object_bytes as u64 * 3 / 2, Ordering::Relaxed);
    }

    pub(crate) fn note_lost_history(&self) {
        self.maintenance.history_bytes.store(0, Ordering::Relaxed);
    }

    fn collection_is_due(&self) -> Result<bool> {
        let (last, Maintenance { history_bytes, round, .. }) =
            (announcement(self.backend())?, &self.maintenance);
        if round.swap(last.round, Ordering::Relaxed) != last.round
            || self.history_window()? < LONGEST_INTERVAL
        {
            self.note_lost_history();
        }
        let kept = last.bytes_after_last + history_bytes.load(Ordering::Relaxed);
        let growth = self.backend().estimated_bytes(last.bytes_after_last)?.saturating_sub(kept);
        // Any phase but idle, with the lock free, was left by a collector that died.
        Ok(last.phase != Phase::Idle
            || growth >= MIN_GROWTH_BYTES.max(last.bytes_after_last / 2)
            || last.last_finished.max(self.created_at()?).plus(LONGEST_INTERVAL) <= self.now())
    }

    fn collect_if_due(&self) -> Result<()> {
        if self.options.automatic_collection
            && self.collection_is_due()?
            && let Some(_collector) = self.try_stop_collection(Duration::ZERO)?
            && self.collection_is_due()?
        {
            self.run_collection(false)?;
        }
        Ok(())
    }

    pub(crate) fn finish_maintenance(&self) {
        self.maintenance.stop();
        // Nobody is left to tell, and a full disk must not fail the close.
        let _ = self.flush_journal();
        // Over a network, a collection would not end in time.
        if self.maintenance.wrote.swap(false, Ordering::Relaxed)
            && !self.backend().timings().is_remote
        {
            let started = Instant::now();
            let _ = interrupt::scope(
                move || started.elapsed() > CLOSING_ALLOWANCE,
                || self.collect_if_due(),
            );
        }
    }
}
