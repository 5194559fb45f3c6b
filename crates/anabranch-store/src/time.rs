//! Wall-clock time, behind a trait so that tests can move it.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::process::Process;
use crate::{Error, Result, Unpoisoned};

/// Above what a storage's whole seconds and a slow reply can explain.
pub(crate) const TOLERATED_SKEW: Duration = Duration::from_secs(5);

/// Microseconds since 1970, UTC. Prints as RFC 3339 with a fixed width, so that text sorts by time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    #[must_use]
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(whole_micros(duration)))
    }

    #[must_use]
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(whole_micros(duration)))
    }
}

fn whole_micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        write!(f, "{:.6}", jiff::Timestamp::from_microsecond(self.0).unwrap_or(limit))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time: jiff::Timestamp = text.parse().map_err(|_| {
            Error::invalid(format!(
                "{text:?} is not a time with a zone, such as 2026-03-01T09:30:00Z"
            ))
        })?;
        Ok(Self(time.as_microsecond()))
    }
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;

    /// A file system's clock may overrule the system's, but none that the caller has chosen.
    #[doc(hidden)]
    fn is_system(&self) -> bool {
        false
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(jiff::Timestamp::now().as_microsecond())
    }

    fn is_system(&self) -> bool {
        true
    }
}

/// It goes by `local` while that agrees with what the storage last said.
pub struct CorrectedClock {
    local: Arc<dyn Clock>,
    said: RwLock<Option<(Timestamp, Instant)>>,
    process: Process,
}

impl CorrectedClock {
    pub fn new(local: Arc<dyn Clock>) -> Self {
        Self { local, said: RwLock::default(), process: Process::current() }
    }

    /// The storage's clock showed `time` at that instant.
    pub fn note(&self, time: Timestamp, at: Instant) {
        if self.process.is_current() {
            *self.said.write().unpoisoned() = Some((time, at));
        }
    }

    /// What the storage's clock should show now.
    pub fn storage_time(&self) -> Option<Timestamp> {
        // After `fork()`, the thread that writes it is gone, and may have held its lock.
        let (time, at) = match self.process.is_current() {
            true => *self.said.read().unpoisoned(),
            false => *self.said.try_read().ok()?,
        }?;
        Some(time.plus(at.elapsed()))
    }

    pub fn is_off(&self) -> bool {
        self.correction(self.local.now()).is_some()
    }

    /// The storage's time, if the local one is far from it.
    fn correction(&self, local: Timestamp) -> Option<Timestamp> {
        let now = self.storage_time()?;
        (now < local.minus(TOLERATED_SKEW) || now > local.plus(TOLERATED_SKEW)).then_some(now)
    }
}

impl Clock for CorrectedClock {
    fn now(&self) -> Timestamp {
        let local = self.local.now();
        self.correction(local).unwrap_or(local)
    }
}
