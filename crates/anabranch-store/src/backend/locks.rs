//! Named locks between the threads of one process, granted in order of arrival.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use crate::process::Process;
use crate::{Result, Unpoisoned, interrupt};

const INTERRUPT_POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct LockTable(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    next_ticket: u64,
    by_key: HashMap<u64, VecDeque<(u64, Thread)>>,
}

/// A place in a lock's queue; the first place is the lock itself.
pub struct Ticket {
    table: Arc<LockTable>,
    pub key: u64,
    number: u64,
    process: Process,
}

/// When a wait ends.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(wait: Duration) -> Self {
        Self(Instant::now().checked_add(wait))
    }

    pub fn remaining(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }
}

pub(super) fn key_of(name: &str) -> u64 {
    xxh3_64(name.as_bytes())
}

impl LockTable {
    pub fn is_taken(&self, name: &str) -> bool {
        self.0.lock().unpoisoned().by_key.contains_key(&key_of(name))
    }

    pub fn acquire(self: &Arc<Self>, name: &str, deadline: Deadline) -> Result<Option<Ticket>> {
        let key = key_of(name);
        let mut queues = self.0.lock().unpoisoned();
        let number = queues.next_ticket;
        queues.next_ticket += 1;
        queues.by_key.entry(key).or_default().push_back((number, thread::current()));
        drop(queues);

        let ticket = Ticket { table: self.clone(), key, number, process: Process::current() };
        while self.0.lock().unpoisoned().by_key[&key][0].0 != number {
            let remaining = deadline.remaining();
            if remaining.is_zero() {
                return Ok(None);
            }
            thread::park_timeout(remaining.min(INTERRUPT_POLL));
            interrupt::check()?;
        }
        Ok(Some(ticket))
    }
}

impl Ticket {
    /// How many hold the lock or wait for it.
    pub fn queue_length(&self) -> usize {
        self.table.0.lock().unpoisoned().by_key.get(&self.key).map_or(0, VecDeque::len)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return;
        }
        let mut queues = self.table.0.lock().unpoisoned();
        let Some(queue) = queues.by_key.get_mut(&self.key) else { return };
        queue.retain(|(number, _)| *number != self.number);
        match queue.front() {
            Some((_, next)) => next.unpark(),
            None => drop(queues.by_key.remove(&self.key)),
        }
    }
}
