//! Events that come with no write, such as logins and refusals. They are stored within a tick of
//! the background thread, without a sync of their own.

use std::collections::HashMap;
use std::sync::Mutex;

use super::Event;
use crate::history::audited_record::{JOURNAL_PREFIX, Pending};
use crate::{Result, Store, Timestamp, Unpoisoned, random_u64};

/// With this many waiting, whoever adds one stores them.
const MAX_WAITING: usize = 1024;
const MAX_COMPARED: usize = 8;

pub(crate) struct Journal {
    record: String,
    /// Each without its time, with its place in the order, its first time and its repeats.
    waiting: Mutex<HashMap<Event, (usize, Timestamp, u32)>>,
    /// So that a flush returns only when all earlier events are stored.
    flushing: Mutex<()>,
}

impl Default for Journal {
    fn default() -> Self {
        let record = format!("{JOURNAL_PREFIX}{:016x}", random_u64());
        Self { record, waiting: Mutex::default(), flushing: Mutex::default() }
    }
}

impl Store {
    pub fn record(&self, event: Event) {
        let mut waiting = self.journal.waiting.lock().unpoisoned();
        let place = waiting.len();
        waiting.entry(event).and_modify(|it| it.2 += 1).or_insert_with(|| (place, self.now(), 0));
        drop(waiting);
        if place % MAX_WAITING == MAX_WAITING - 1 {
            // They stay, for the next attempt.
            let _ = self.flush_journal();
        }
    }

    /// Counts a waiting event once more, which is cheaper than making it again. False if it finds none.
    pub fn repeat(&self, is_it: impl Fn(&Event) -> bool) -> bool {
        let mut waiting = self.journal.waiting.lock().unpoisoned();
        let found = waiting.iter_mut().take(MAX_COMPARED).find(|(event, _)| is_it(event));
        found.map(|(_, (.., repeats))| *repeats += 1).is_some()
    }

    /// For a change that cannot carry its event. Call it first: the event is then durable whenever
    /// the change is.
    pub fn record_now(&self, event: Event) -> Result<()> {
        let event = Event { time: self.now(), ..event };
        self.store_events(vec![event])
    }

    /// For a read that must also work where nothing can be written. The event then waits.
    pub fn record_now_if_possible(&self, event: Event) -> Result<()> {
        match self.record_now(event.clone()) {
            Err(error) if error.forbids_writing() => self.record(event),
            recorded => recorded?,
        }
        Ok(())
    }

    pub(crate) fn flush_journal(&self) -> Result<()> {
        let _flushing = self.journal.flushing.lock().unpoisoned();
        let taken = std::mem::take(&mut *self.journal.waiting.lock().unpoisoned());
        if taken.is_empty() {
            return Ok(());
        }
        let mut ordered: Vec<_> = taken.iter().collect();
        ordered.sort_by_key(|(_, (place, ..))| *place);
        let complete = |(event, &(_, time, repeats)): (&Event, &(usize, Timestamp, u32))| Event {
            time,
            repeats,
            ..event.clone()
        };
        self.store_events(ordered.into_iter().map(complete).collect()).inspect_err(|_| {
            let mut waiting = self.journal.waiting.lock().unpoisoned();
            for (event, older) in taken {
                waiting.entry(event).and_modify(|it| it.2 += older.2 + 1).or_insert(older);
            }
        })
    }

    fn store_events(&self, events: Vec<Event>) -> Result<()> {
        let pending = Pending { events, is_relaxed: true, ..Pending::default() };
        self.swap_audited::<()>(&self.journal.record, pending, |_| Ok(None))
    }
}
