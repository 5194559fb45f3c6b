//! Who follows PostgreSQL, and how others wait for it.
//!
//! A slot serves one connection. So whoever holds the job's lock keeps the stream open, and gives
//! both up when somebody asks for the lock. One who only needs the rows waits for the position.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use anabranch_store::backend::Lock;
use anabranch_store::{Error, ErrorKind, Result, Store, interrupt};

use super::connector::connector;
use super::following::Following;
use super::syncing::SyncReport;
use crate::sync_status::{self, Status};

/// How long the stream stays open after a merge, for the next one.
const LINGER: Duration = Duration::from_secs(10);
const STATUS_EVERY: Duration = Duration::from_millis(250);
const SHORTEST_NAP: Duration = Duration::from_micros(200);
const LONGEST_NAP: Duration = Duration::from_millis(50);

/// Applies a source's changes, under the job's lock. It is dropped after an error.
pub trait Follower: Send {
    /// Brings in all that the source has now.
    fn run(&mut self, may_rebuild: bool) -> Result<Applied>;

    /// Applies what has come, or waits a moment. While `is_awaited`, it holds nothing back.
    fn step(&mut self, is_awaited: bool) -> Result<Applied>;

    /// Tells the source how far it has come.
    fn finish(&mut self) -> Result<()>;
}

#[derive(Default)]
pub struct Applied {
    pub rows: u64,
    pub notes: Vec<String>,
    /// All that the source had committed by then is here.
    pub complete_at: Option<Instant>,
}

/// Whether another holds a lock. Asking may take a round trip, so it takes a tenth of the time at most.
struct Watch {
    lock: String,
    every: Duration,
    next: Instant,
    was_held: bool,
}

impl Watch {
    fn new(lock: String, every: Duration) -> Self {
        Self { lock, every, next: Instant::now(), was_held: false }
    }

    fn is_held(&mut self, store: &Store) -> Result<bool> {
        let started = Instant::now();
        if started >= self.next {
            self.was_held = store.is_locked(&self.lock)?;
            self.next = started + self.every.max(started.elapsed() * 10);
        }
        Ok(self.was_held)
    }
}

impl Following {
    fn waiters_lock(&self) -> String {
        format!("sync-awaited/{}", self.job().name)
    }

    /// Stores how it went.
    fn note(&self, outcome: Result<Applied>) -> Result<SyncReport> {
        let (store, job) = (self.store()?, self.job());
        let stored = interrupt::shielded(|| {
            let mut status = Status::of(&store, job)?;
            match &outcome {
                Ok(Applied { complete_at: None, .. }) => {}
                Ok(Applied { complete_at: Some(at), .. }) => {
                    status.synced_at = status.synced_at.max(Some(store.now().minus(at.elapsed())));
                    status.error = None;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => status.error = Some(error.message().to_owned()),
            }
            let shown = |lsn: u64| format!("{:X}/{:X}", lsn >> 32, lsn as u32);
            let position = self.position().ok().flatten().map(|it| shown(it.lsn));
            status.position = position.or(status.position);
            Status::store(Some(&status), &store, job).map(|()| status.position.unwrap_or_default())
        });
        let Applied { rows, notes, .. } =
            outcome.map_err(|error| error.context(format_args!("sync job {:?}", job.name)))?;
        Ok(SyncReport { name: job.name.clone(), position: stored?, rows, notes })
    }

    /// The caller holds the job's lock.
    pub(super) fn run_once(&self, may_rebuild: bool) -> Result<SyncReport> {
        self.note(connector()?.follower(self.clone()).and_then(|mut it| it.run(may_rebuild)))
    }

    /// The job's lock, if nobody has it or waits for it, and the job is still as it was.
    pub(super) fn try_lock(&self) -> Result<Option<Lock>> {
        let Some(lock) = sync_status::try_lock(&self.store()?, &self.job().name)? else {
            return Ok(None);
        };
        match self.db.caller()?.policies.policy()?.syncs.get(&self.job().name) == Some(self.job()) {
            true => Ok(Some(lock)),
            false => Err(Error::busy(format!("sync job {:?} has changed; retry", self.job().name))),
        }
    }

    /// Follows until another asks for the lock, or nobody has waited for `linger`.
    pub(super) fn stream(
        &self,
        _lock: Lock,
        linger: Duration,
        report: &mut dyn FnMut(SyncReport),
    ) -> Result<()> {
        let mut follower = connector()?.follower(self.clone())?;
        let mut waiters = Watch::new(self.waiters_lock(), Duration::from_millis(1));
        let mut queue = Watch::new(sync_status::queue_lock(&self.job().name), LONGEST_NAP);
        let (mut awaited_at, mut noted_at) = (Instant::now(), Instant::now());
        let mut total = Applied::default();
        loop {
            let store = self.store()?;
            let is_awaited = waiters.is_held(&store)?;
            awaited_at = if is_awaited { Instant::now() } else { awaited_at };
            let Applied { rows, notes, complete_at } = match follower.step(is_awaited) {
                Ok(applied) => applied,
                Err(error) => return self.note(Err(error)).map(drop),
            };
            (total.rows, total.complete_at) =
                (total.rows + rows, total.complete_at.max(complete_at));
            total.notes.extend(notes);
            let is_due = noted_at.elapsed() > STATUS_EVERY;
            let is_last = awaited_at.elapsed() > linger
                || queue.is_held(&store)?
                || (is_due && self.has_left_merge()?);
            if is_last || is_due {
                report(self.note(Ok(std::mem::take(&mut total)))?);
                noted_at = Instant::now();
            }
            if is_last {
                return follower.finish();
            }
        }
    }

    /// Returns once each transaction whose commit starts before `lsn` can be read here. If nobody
    /// follows, it starts a thread that does. The caller must not hold the branch's write lock.
    pub fn catch_up(&self, lsn: u64, timeout: Duration) -> Result<()> {
        let (store, started) = (self.store()?, Instant::now());
        let ((failed, failures), mut waiting) = (channel(), None);
        while self.position()?.is_none_or(|it| it.lsn < lsn) {
            if let Ok(error) = failures.try_recv() {
                return Err(error);
            }
            if started.elapsed() > timeout {
                return Err(Error::busy(format!(
                    "sync job {:?} has not caught up with PostgreSQL in time; see its lag in \
                     system.syncs, and retry",
                    self.job().name
                )));
            }
            if waiting.is_none() {
                waiting = store.lock(&self.waiters_lock(), Duration::ZERO)?;
            }
            if let Some(lock) = self.try_lock()? {
                let (own, failed) = (self.clone(), failed.clone());
                let follow = move || {
                    // The waiter may be gone, and `system.syncs` has the error too.
                    let _ = own.stream(lock, LINGER, &mut drop).map_err(|it| failed.send(it));
                };
                let spawned = std::thread::Builder::new().name("sync".into()).spawn(follow);
                spawned.map_err(|error| Error::io("cannot start a thread", &error))?;
            }
            std::thread::sleep((started.elapsed() / 20).clamp(SHORTEST_NAP, LONGEST_NAP));
            interrupt::check()?;
        }
        Ok(())
    }
}
