//! What this process has lately committed to which keys.
//!
//! A transaction locks a row only after it has read it, so it asks here whether the row was changed
//! in between. Events are kept while somebody's snapshot is older than they are.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;

use super::table::{LockKey, LockOwner, Locks};

/// Beyond this the oldest are forgotten, and an older snapshot learns of a clash at its commit.
const MAX_EVENTS: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Event {
    /// The row with this key was updated or deleted.
    Changed,
    Added,
    Removed,
    /// A row that refers to this key was added.
    Referenced,
}

#[derive(Default)]
pub(super) struct History {
    /// It counts the commits.
    now: u64,
    latest: HashMap<(LockKey, Event), u64>,
    in_order: VecDeque<(u64, (LockKey, Event))>,
    /// How many snapshots there are of each time.
    snapshots: BTreeMap<u64, usize>,
    /// The time of the last event that was forgotten.
    horizon: u64,
}

impl History {
    /// Call it once the commit can be read, and before its locks are freed.
    pub fn record(&mut self, events: impl Iterator<Item = (LockKey, Event)>) {
        self.now += 1;
        if !self.snapshots.is_empty() {
            for event in events {
                self.latest.insert(event, self.now);
                self.in_order.push_back((self.now, event));
            }
            self.forget();
        }
    }

    fn forget(&mut self) {
        let oldest = self.snapshots.keys().next().copied().unwrap_or(u64::MAX);
        while let Some(&(time, event)) = self.in_order.front()
            && (time <= oldest || self.in_order.len() > MAX_EVENTS)
        {
            self.in_order.pop_front();
            self.horizon = time;
            if self.latest.get(&event) == Some(&time) {
                self.latest.remove(&event);
            }
        }
        if self.in_order.is_empty() {
            self.in_order.shrink_to(1024);
            self.latest.shrink_to(1024);
        }
    }
}

/// The time of a snapshot. Take it before reading the head.
pub(crate) struct Since {
    locks: Arc<Locks>,
    time: u64,
}

impl Since {
    pub fn now(owner: &LockOwner) -> Self {
        let history = &mut owner.locks.state().history;
        *history.snapshots.entry(history.now).or_default() += 1;
        Self { locks: owner.locks.clone(), time: history.now }
    }

    /// When each of these last happened to the key, if that was since.
    pub(super) fn times<const N: usize>(
        &self,
        key: LockKey,
        events: [Event; N],
    ) -> [Option<u64>; N] {
        let history = &self.locks.state().history;
        events.map(|event| history.latest.get(&(key, event)).copied().filter(|it| *it > self.time))
    }

    /// Whether some of what happened since has been forgotten.
    pub fn is_forgotten(&self) -> bool {
        self.locks.state().history.horizon > self.time
    }
}

impl Drop for Since {
    fn drop(&mut self) {
        let history = &mut self.locks.state().history;
        let count = history.snapshots.entry(self.time).or_insert(1);
        *count -= 1;
        if *count == 0 {
            history.snapshots.remove(&self.time);
            history.forget();
        }
    }
}
