//! Noticing that PostgreSQL has lost what this node has seen: by a restore, or by a failover to a
//! replica that lagged.
//!
//! Every statement fails unless it runs in the *incarnation* that the node knows, which is one run of one
//! server with one copy of the tables. A pooler could otherwise hide the change. Most new incarnations
//! are plain restarts, so the node then looks whether the writes that it has seen are all there.
//!
//! A write is known by its writer's random id and its number, as in the table `writers`. A copy of
//! PostgreSQL that has one write has all earlier ones, so only the latest need to be remembered.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use anabranch::{Error, Result};
use anabranch_store::Unpoisoned;

/// What the function `incarnation` raises.
const CHANGED: &str = "the server or its tables have changed";

/// The highest number that has been seen of each writer.
pub(super) type Writes = HashMap<i64, i64>;

#[derive(Default)]
pub(super) struct Restores {
    known: Mutex<Known>,
    restarts: AtomicU64,
    has_happened: AtomicBool,
}

#[derive(Default)]
struct Known {
    /// `None` until it has been looked up, or if it must be again.
    incarnation: Option<String>,
    has_read: bool,
    /// A node that cannot write has nothing to prove its case with, and takes any change for a restore.
    has_written: bool,
    writes: Writes,
}

impl Restores {
    pub fn has_happened(&self) -> bool {
        self.has_happened.load(Ordering::SeqCst)
    }

    pub fn restarts(&self) -> u64 {
        self.restarts.load(Ordering::SeqCst)
    }

    /// Runs `statement` with an incarnation that has all that this node has seen, and gives that too.
    /// `look_up` gives the present one, and whether it has the writes.
    pub fn run<T>(
        &self,
        look_up: &dyn Fn(&Writes) -> Result<(String, bool)>,
        mut statement: impl FnMut(&str) -> Result<T>,
    ) -> Result<(T, String)> {
        loop {
            let incarnation = self.incarnation(look_up)?;
            match statement(&incarnation) {
                Err(error) if error.message().contains(CHANGED) => {
                    self.known.lock().unpoisoned().incarnation.take_if(|it| *it == incarnation);
                }
                result => return Ok((result?, incarnation)),
            }
        }
    }

    fn incarnation(&self, look_up: &dyn Fn(&Writes) -> Result<(String, bool)>) -> Result<String> {
        let known = self.known.lock().unpoisoned();
        if self.has_happened() {
            return Err(Error::restored());
        }
        if let Some(incarnation) = &known.incarnation {
            return Ok(incarnation.clone());
        }
        let (writes, has_read) = (known.writes.clone(), known.has_read);
        drop(known);
        let (incarnation, has_all) = look_up(&writes)?;
        let mut known = self.known.lock().unpoisoned();
        if has_read && !(has_all && known.has_written) {
            self.has_happened.store(true, Ordering::SeqCst);
        } else if known.incarnation.is_none() && known.writes == writes {
            self.restarts.fetch_add(1, Ordering::SeqCst);
            (known.incarnation, known.has_read) = (Some(incarnation), true);
        }
        drop(known);
        self.incarnation(look_up)
    }

    /// Before a write, for [`Self::note_own_write`].
    pub fn seen_so_far(&self) -> Writes {
        self.known.lock().unpoisoned().writes.clone()
    }

    /// A durable write, which stands for all that was seen `before` it.
    pub fn note_own_write(&self, incarnation: &str, write: (i64, i64), before: &Writes) {
        let mut known = self.known.lock().unpoisoned();
        known.writes.retain(|writer, number| before.get(writer) != Some(number));
        known.has_written = true;
        known.add(incarnation, [write]);
    }

    pub fn note_writes(&self, incarnation: &str, writes: impl IntoIterator<Item = (i64, i64)>) {
        let mut known = self.known.lock().unpoisoned();
        if known.has_written {
            known.add(incarnation, writes);
        }
    }
}

impl Known {
    fn add(&mut self, incarnation: &str, writes: impl IntoIterator<Item = (i64, i64)>) {
        for (writer, number) in writes {
            let highest = self.writes.entry(writer).or_default();
            *highest = number.max(*highest);
        }
        // The reply may have come from the last incarnation, after the next was looked at.
        self.incarnation.take_if(|it| it != incarnation);
    }
}
