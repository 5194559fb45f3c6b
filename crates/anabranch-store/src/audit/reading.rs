//! Reading a range of entries from either end. Only the segments in it are read, and each is checked
//! against the one before it, so a read fails as `Corrupt` where the chain is broken.

use std::ops::RangeInclusive;

use super::log::{Anchor, AuditEntry, Log, tampered};
use super::{Link, StoredEvent};
use crate::gc::Hold;
use crate::{Result, Store, interrupt};

type Entries = Box<dyn Iterator<Item = Result<AuditEntry>> + Send>;

/// The log as it was at one moment.
struct Reader {
    store: Store,
    log: Log,
    _hold: Hold,
}

impl Reader {
    fn open(store: &Store) -> Result<Self> {
        let (log, hold) = store.hold_log()?;
        Ok(Self { store: store.clone(), log: log.unwrap_or_default(), _hold: hold })
    }

    fn link_before(&self, segment: u64) -> Result<Link> {
        match segment == self.log.first_segment {
            true => Ok(self.log.start),
            false => self.store.end_of_segment(&self.log, segment - 1),
        }
    }

    /// The first segment that ends with this entry or a later one, or else the end of the log.
    fn segment_of(&self, entry: u64) -> Result<u64> {
        let Log { first_segment: mut low, next_segment: mut high, start, head, .. } = self.log;
        if entry <= start.count + 1 || entry > head.count {
            return Ok(if entry > head.count { high } else { low });
        }
        while low < high {
            let middle = low.midpoint(high);
            match self.store.end_of_segment(&self.log, middle)?.count < entry {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok(low)
    }

    /// The end of the log counts as an empty segment, which must follow the last entry.
    fn entries_in(&self, segment: u64) -> Result<Vec<AuditEntry>> {
        interrupt::check()?;
        let mut link = self.link_before(segment)?;
        if segment == self.log.next_segment {
            let cut = || tampered(format_args!("it ends at entry {}", link.count));
            return (link == self.log.head).then(Vec::new).ok_or_else(cut);
        }
        let events = self.store.checked_segment(&self.log, segment, link)?.events;
        let entry = |stored: StoredEvent| {
            link = link.after(&stored);
            AuditEntry { anchor: Anchor(link), event: stored.event }
        };
        Ok(events.into_iter().map(entry).collect())
    }

    /// It ends with its first error.
    fn entries(self, numbers: RangeInclusive<u64>, newest_first: bool) -> Result<Entries> {
        let mut segments = self.segment_of(*numbers.start())?..=self.segment_of(*numbers.end())?;
        let mut reader = Some(self);
        let next_segment = move || {
            let segment = if newest_first { segments.next_back() } else { segments.next() }?;
            Some(match reader.as_ref()?.entries_in(segment) {
                Ok(mut entries) => {
                    entries.retain(|it| numbers.contains(&it.anchor.number()));
                    if newest_first {
                        entries.reverse();
                    }
                    entries.into_iter().map(Ok).collect()
                }
                Err(error) => {
                    reader = None;
                    vec![Err(error)]
                }
            })
        };
        Ok(Box::new(std::iter::from_fn(next_segment).flatten()))
    }
}

impl Store {
    /// Seals what has happened so far, and gives every entry, oldest first.
    pub fn audit_entries(&self) -> Result<Entries> {
        self.seal_audit()?;
        self.audit_entries_after(0)
    }

    /// The sealed entries with a higher number.
    pub fn audit_entries_after(&self, seen: u64) -> Result<Entries> {
        Reader::open(self)?.entries(seen.saturating_add(1)..=u64::MAX, false)
    }

    /// The entries with these numbers. Sealing reads the record of every branch, so it is put off
    /// until the reader gets to the end of what is sealed.
    pub fn audit_range(&self, numbers: RangeInclusive<u64>, newest_first: bool) -> Result<Entries> {
        let (reader, (first, last)) = (Reader::open(self)?, numbers.into_inner());
        let (store, sealed) = (self.clone(), reader.log.head.count);
        let read_anew = move |first| {
            store.seal_audit()?;
            Reader::open(&store)?.entries(first..=last, newest_first)
        };
        if last <= sealed {
            return reader.entries(first..=last, newest_first);
        }
        if newest_first || first > sealed {
            return read_anew(first);
        }
        let failed = |error| -> Entries { Box::new(std::iter::once(Err(error))) };
        let later = std::iter::once_with(move || read_anew(sealed + 1).unwrap_or_else(failed));
        Ok(Box::new(reader.entries(first..=last, false)?.chain(later.flatten())))
    }
}
