//! Which nodes are alive. Each keeps rewriting a record, and the storage's clock tells its age, so
//! no two machines' clocks are ever compared.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use anabranch::{Clock, Error, ErrorKind, Result, Timestamp, interrupt};
use anabranch_store::fixed::encode;
use anabranch_store::{CorrectedClock, Unpoisoned, random_u64};

use crate::opening::Settings;
use crate::storage::{MARK, Storage};

pub(crate) const LIVE_PREFIX: &str = "~live/";
const BEATS_PER_LEASE: u32 = 5;

#[derive(Clone, Copy)]
struct Life {
    id: u64,
    beats: u64,
    /// When the storage acknowledged the last beat.
    beaten_at: Instant,
    /// When this node last came back from a silence of its own.
    returned_at: Option<Instant>,
}

pub(super) struct Presence {
    storage: Arc<dyn Storage>,
    pub lease: Duration,
    life: Mutex<Option<Life>>,
    /// Held across the requests that change it.
    changing: Mutex<()>,
    clock: Arc<CorrectedClock>,
    /// It tells this database from a later one at the same URL, whose ids mean other objects.
    marked_at: OnceLock<Option<Timestamp>>,
    is_replaced: AtomicBool,
}

fn record(id: u64) -> String {
    format!("{LIVE_PREFIX}{id:016x}")
}

fn beat_until_gone(presence: &Weak<Presence>, id: u64, interval: Duration) {
    loop {
        std::thread::sleep(interval);
        // After a failure, the next beat tries again.
        if presence.upgrade().is_none_or(|it| it.beat(id).is_ok_and(|is_alive| !is_alive)) {
            return;
        }
    }
}

impl Presence {
    pub fn new(storage: Arc<dyn Storage>, settings: &Settings) -> Arc<Self> {
        let clock = Arc::new(CorrectedClock::new(settings.clock.clone()));
        Arc::new(Self {
            storage,
            lease: settings.lease,
            life: Mutex::default(),
            changing: Mutex::default(),
            marked_at: OnceLock::new(),
            is_replaced: AtomicBool::new(false),
            clock,
        })
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(Ordering::Relaxed)
    }

    fn look_at_the_mark(&self) -> Result<()> {
        let now = self.storage.read(MARK)?.map(|it| it.time);
        self.is_replaced.fetch_or(*self.marked_at.get_or_init(|| now) != now, Ordering::Relaxed);
        Ok(())
    }

    fn life(&self) -> Option<Life> {
        *self.life.lock().unpoisoned()
    }

    pub fn current_id(&self) -> Option<u64> {
        self.life().map(|it| it.id)
    }

    /// A node that was taken for dead comes back under a new one.
    pub fn id(self: &Arc<Self>) -> Result<u64> {
        if let Some(id) = self.current_id() {
            return Ok(id);
        }
        let _changing = self.changing.lock().unpoisoned();
        if let Some(id) = self.current_id() {
            return Ok(id);
        }
        self.look_at_the_mark()?;
        if self.is_replaced() {
            return Err(Error::restored());
        }
        let (id, weak, interval) =
            (random_u64(), Arc::downgrade(self), self.lease / BEATS_PER_LEASE);
        self.storage.swap(&record(id), [None, Some(encode(&0u64))], true)?;
        let thread = std::thread::Builder::new().name("anabranch-beat".into());
        let started = thread.spawn(move || beat_until_gone(&weak, id, interval));
        started.map_err(|error| Error::io("cannot start a thread", &error))?;
        *self.life.lock().unpoisoned() =
            Some(Life { id, beats: 0, beaten_at: Instant::now(), returned_at: None });
        Ok(id)
    }

    pub fn clock(self: &Arc<Self>) -> Result<Arc<dyn Clock>> {
        match self.id() {
            // A node that cannot write expires nothing for the others.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            alive => _ = alive.and_then(|_| self.storage_time())?,
        }
        Ok(self.clock.clone())
    }

    /// False once this life is over.
    fn beat(&self, id: u64) -> Result<bool> {
        let changing = self.changing.lock().unpoisoned();
        let Some(mut life) = self.life().filter(|it| it.id == id) else { return Ok(false) };
        let looked = self.look_at_the_mark();
        if self.is_replaced() || self.storage.is_restored() {
            *self.life.lock().unpoisoned() = None;
            return Ok(false);
        }
        looked?;
        let mut expected = Some(encode(&life.beats));
        life.beats = random_u64();
        // An earlier beat may have been stored though it failed.
        while !self.storage.swap(&record(id), [expected, Some(encode(&life.beats))], true)? {
            expected = self.storage.read(&record(id))?.map(|it| it.bytes);
            if expected.is_none() {
                *self.life.lock().unpoisoned() = None;
                return Ok(false);
            }
        }
        if life.beaten_at.elapsed() > self.lease / 2 {
            life.returned_at = Some(Instant::now());
        }
        *self.life.lock().unpoisoned() = Some(Life { beaten_at: Instant::now(), ..life });
        drop(changing);
        if self.clock.is_off() {
            self.storage_time()?;
        }
        Ok(true)
    }

    /// Never later than the truth, by more than S3's rounding.
    fn storage_time(&self) -> Result<Option<Timestamp>> {
        let Some(id) = self.current_id() else { return Ok(None) };
        let _no_beat = self.changing.lock().unpoisoned();
        let Some((own, life)) = self.storage.read(&record(id))?.zip(self.life()) else {
            return Ok(None);
        };
        self.clock.note(own.time, life.beaten_at);
        Ok(Some(own.time.plus(life.beaten_at.elapsed())))
    }

    /// Whether the node has left, or has been silent for `limit`. After a whole lease, that is
    /// made final.
    pub fn is_gone(&self, id: u64, limit: Duration) -> Result<bool> {
        let Some(seen) = self.storage.read(&record(id))? else { return Ok(true) };
        let is_steady = |it: Life| {
            it.beaten_at.elapsed() < self.lease / 2
                && it.returned_at.is_none_or(|at| at.elapsed() > limit)
        };
        // If the storage was away, everyone has been silent.
        if !self.life().is_some_and(is_steady) {
            return Ok(false);
        }
        let is_due = |now: Timestamp| seen.time.plus(limit) < now;
        if self.clock.storage_time().is_some_and(|now| !is_due(now))
            || !self.storage_time()?.is_some_and(is_due)
        {
            return Ok(false);
        }
        match limit < self.lease {
            true => Ok(true),
            false => self.storage.swap(&record(id), [Some(seen.bytes), None], true),
        }
    }

    pub fn remove_the_dead(&self) -> Result<()> {
        for (name, _) in self.storage.list(LIVE_PREFIX)? {
            let id = u64::from_str_radix(&name[LIVE_PREFIX.len()..], 16).ok();
            id.map(|id| self.is_gone(id, self.lease)).transpose()?;
        }
        Ok(())
    }

    /// If this fails, the others notice after a lease.
    pub fn leave(&self) {
        let _changing = self.changing.lock().unpoisoned();
        let Some(Life { id, beats, .. }) = self.life.lock().unpoisoned().take() else { return };
        let _ = interrupt::shielded(|| {
            self.storage.swap(&record(id), [Some(encode(&beats)), None], true)
        });
    }
}
