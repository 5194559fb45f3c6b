//! The sealed events: one hash chain, in compressed segments under one record.

use std::fmt;
use std::str::FromStr;

use lz4_flex::block;
use serde::{Deserialize, Serialize};

use super::{Event, Link, SYSTEM_ACTOR, StoredEvent, decode_events};
use crate::gc::{Hold, Root};
use crate::history::{Batch, Entry, Tree, records};
use crate::{Error, ErrorKind, Result, Store, Timestamp, decode, encode, interrupt};

pub(crate) const LOG_RECORD: &str = "audit";
/// The outcome of the event that sealing adds when a trail does not match its chain.
pub(super) const BROKEN: &str = "broken";
const EVENTS_PER_SEGMENT: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Log {
    pub segments: Tree,
    first_segment: u64,
    next_segment: u64,
    /// What retention has removed ends here.
    start: Link,
    head: Link,
    /// By trail, how far it is in the log, until the trail itself says so.
    pub(super) taken: Vec<(u64, Link)>,
}

struct Segment {
    events: Vec<StoredEvent>,
    end: Link,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSegment<'a> {
    end: Link,
    /// The events, as an LZ4 block after their length.
    #[serde(with = "serde_bytes")]
    packed: &'a [u8],
}

/// Names an entry and all before it. Kept elsewhere, it shows whether the chain was rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor(Link);

pub struct AuditEntry {
    pub anchor: Anchor,
    pub event: Event,
}

impl Anchor {
    /// Entries count from 1.
    pub fn number(self) -> u64 {
        self.0.count
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:032x}", self.0.count, u128::from_be_bytes(self.0.hash))
    }
}

impl FromStr for Anchor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = |(count, hash): (&str, &str)| {
            let hash = u128::from_str_radix(hash, 16).ok().filter(|_| hash.len() == 32)?;
            Some(Self(Link { count: count.parse().ok()?, hash: hash.to_be_bytes() }))
        };
        let wrong = || Error::invalid("an anchor is a number, a colon and 32 hexadecimal digits");
        text.trim().split_once(':').and_then(read).ok_or_else(wrong)
    }
}

fn tampered(what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the audit trail has been tampered with: {what}"))
}

fn expiry(count: u64) -> Event {
    Event::new(SYSTEM_ACTOR, "expire").about(format!("audit entries 1 to {count}"))
}

/// Changes of the log, which take effect in one swap. Its maker holds the sealing lock.
pub(super) struct LogEdit {
    store: Store,
    before: Option<Log>,
    pub log: Log,
    changes: Vec<(u64, Option<Entry>)>,
    batch: Batch,
    hold: Hold,
}

impl LogEdit {
    pub fn start(store: &Store) -> Result<Self> {
        let (before, hold) = store.hold_log()?;
        let (log, batch) = (before.clone().unwrap_or_default(), Batch::new(store));
        Ok(Self { store: store.clone(), before, log, changes: Vec::new(), batch, hold })
    }

    fn put(&mut self, number: u64, events: &[StoredEvent], end: Link) -> Result<()> {
        let bytes: Vec<_> = events.iter().flat_map(|it| &it.bytes).copied().collect();
        let packed = &block::compress_prepend_size(&bytes);
        let object = self.batch.add(encode(&StoredSegment { end, packed }))?;
        self.changes.push((number, Some(Entry::whole(object))));
        Ok(())
    }

    /// Call it once.
    pub fn append(&mut self, mut events: Vec<StoredEvent>) -> Result<()> {
        let (mut known, &Log { first_segment, next_segment, .. }) = (0, &self.log);
        if events.is_empty() {
            return Ok(());
        }
        // A damaged segment is left as it is, for verification to report.
        if next_segment > first_segment
            && let Ok(last) = self.store.segment(&self.log, next_segment - 1)
            && last.events.len() < EVENTS_PER_SEGMENT
        {
            (known, self.log.next_segment) = (last.events.len(), next_segment - 1);
            events.splice(..0, last.events);
        }
        for chunk in events.chunks(EVENTS_PER_SEGMENT) {
            let new = &chunk[std::mem::take(&mut known)..];
            self.log.head = new.iter().fold(self.log.head, Link::after);
            self.put(self.log.next_segment, chunk, self.log.head)?;
            self.log.next_segment += 1;
        }
        Ok(())
    }

    /// Removes the leading events from before `time` that no cursor has yet to read, and says how
    /// many those are.
    fn remove_before(&mut self, time: Timestamp) -> Result<u64> {
        let (before, read) = (self.log.start.count, self.store.audit_read_by_all()?);
        while self.log.first_segment < self.log.next_segment {
            let number = self.log.first_segment;
            let Segment { events, end } = self.store.checked_segment(&self.log, number)?;
            let numbered = events.iter().zip(self.log.start.count + 1..=read);
            let (old, kept) =
                events.split_at(numbered.take_while(|it| it.0.event.time < time).count());
            self.log.start = old.iter().fold(self.log.start, Link::after);
            if !kept.is_empty() {
                (!old.is_empty()).then(|| self.put(number, kept, end)).transpose()?;
                break;
            }
            self.changes.push((number, None));
            self.log.first_segment += 1;
        }
        let count = self.log.start.count - before;
        // In a segment of its own, since the last one may just have been replaced.
        if count > 0 {
            let event = Event { time: self.store.now(), ..expiry(self.log.start.count) }.into();
            self.log.head = self.log.head.after(&event);
            self.put(self.log.next_segment, &[event], self.log.head)?;
            self.log.next_segment += 1;
        }
        Ok(count)
    }

    pub fn publish(mut self) -> Result<()> {
        if self.before.clone().unwrap_or_default() == self.log {
            return Ok(());
        }
        let store = &self.store;
        self.log.segments =
            self.log.segments.update(&store.objects, &mut self.batch, &self.changes)?;
        let values = [self.before.as_ref(), Some(&self.log)];
        match store.swap_durably(LOG_RECORD, values, &mut self.batch, &self.hold)? {
            true => Ok(()),
            false => Err(records::contended(LOG_RECORD)),
        }
    }
}

impl Store {
    fn hold_log(&self) -> Result<(Option<Log>, Hold)> {
        self.lease.hold_what_is_read(|| {
            let log: Option<Log> = records::read(self.backend(), LOG_RECORD)?;
            let roots = log.iter().map(|log| Root::Index(log.segments)).collect();
            Ok((log, roots))
        })
    }

    fn segment(&self, log: &Log, number: u64) -> Result<Segment> {
        let missing = || tampered(format_args!("segment {number} is missing"));
        let entry = log.segments.get(&self.objects, number)?.ok_or_else(missing)?;
        self.objects.read_once(entry.object, |bytes| {
            let StoredSegment { end, packed } = decode(bytes)?;
            let bytes = block::decompress_size_prepended(packed).map_err(Error::corrupt)?;
            Ok(Segment { events: decode_events(&bytes)?, end })
        })
    }

    /// The segment that follows the log's start.
    fn checked_segment(&self, log: &Log, number: u64) -> Result<Segment> {
        let segment = self.segment(log, number)?;
        if segment.events.iter().fold(log.start, Link::after) == segment.end {
            return Ok(segment);
        }
        let (first, last) = (log.start.count + 1, segment.end.count);
        Err(tampered(format_args!("one of the entries {first} to {last} was changed or removed")))
    }

    /// Seals what has happened so far, and gives every entry, oldest first. It fails as `Corrupt`
    /// where the chain is broken.
    pub fn audit_entries(&self) -> Result<impl Iterator<Item = Result<AuditEntry>> + use<>> {
        self.seal_audit()?;
        self.audit_entries_after(0)
    }

    /// Seals what has happened so far, and gives the number of the last entry.
    pub fn audit_length(&self) -> Result<u64> {
        self.seal_audit()?;
        Ok(self.hold_log()?.0.unwrap_or_default().head.count)
    }

    /// The sealed entries with a higher number.
    pub fn audit_entries_after(
        &self,
        seen: u64,
    ) -> Result<impl Iterator<Item = Result<AuditEntry>> + use<>> {
        let ((log, hold), store) = (self.hold_log()?, self.clone());
        let mut log = log.unwrap_or_default();
        for number in (log.first_segment..log.next_segment).rev().filter(|_| seen > 0) {
            let end = self.segment(&log, number)?.end;
            if end.count <= seen {
                (log.first_segment, log.start) = (number + 1, end);
                break;
            }
        }
        let mut rest = Some(log);
        let next_segment = move || {
            let (mut log, _held) = (rest.take()?, &hold);
            if log.first_segment == log.next_segment {
                let cut = || tampered(format_args!("it ends at entry {}", log.start.count));
                return (log.start != log.head).then(|| vec![Err(cut())]);
            }
            let segment =
                interrupt::check().and_then(|()| store.checked_segment(&log, log.first_segment));
            let events = match segment {
                Ok(segment) => segment.events,
                Err(error) => return Some(vec![Err(error)]),
            };
            let entry = |stored: StoredEvent| {
                log.start = log.start.after(&stored);
                Ok(AuditEntry { anchor: Anchor(log.start), event: stored.event })
            };
            let entries = events.into_iter().map(entry).collect();
            rest = Some(Log { first_segment: log.first_segment + 1, ..log });
            Some(entries)
        };
        let is_new = move |entry: &Result<AuditEntry>| {
            entry.as_ref().map_or(true, |it| it.anchor.number() > seen)
        };
        Ok(std::iter::from_fn(next_segment).flatten().filter(is_new))
    }

    /// Follows the whole chain, and gives the number of its entries and the anchor of the last.
    pub fn verify_audit(&self, anchor: Option<Anchor>) -> Result<(u64, Anchor)> {
        let (mut count, mut last, mut removed) = (0, None, None);
        let (mut is_anchored, mut is_expiry_recorded) = (false, false);
        for entry in self.audit_entries()? {
            let AuditEntry { anchor: here, event } = entry?;
            let expected = removed.get_or_insert_with(|| expiry(here.number() - 1));
            if event.outcome.as_deref() == Some(BROKEN) {
                let (record, number) = (event.object.unwrap_or_default(), here.number());
                return Err(tampered(format_args!("entries of {record}, before entry {number}")));
            }
            is_expiry_recorded |=
                (&event.action, &event.object) == (&expected.action, &expected.object);
            is_anchored |= Some(here) == anchor;
            (count, last) = (count + 1, Some(here));
        }
        let last = last.ok_or_else(|| tampered("it is empty"))?;
        let removed = last.number() - count;
        match anchor.map(Anchor::number).filter(|_| !is_anchored) {
            _ if removed > 0 && !is_expiry_recorded => {
                Err(tampered(format_args!("the entries 1 to {removed} were removed")))
            }
            Some(number) if number <= removed => Err(Error::not_found(format!(
                "retention has removed the entries 1 to {removed}, the anchor's among them"
            ))),
            Some(number) => Err(tampered(format_args!("entry {number} does not match the anchor"))),
            None => Ok((count, last)),
        }
    }

    /// Says how many entries are from before `time`.
    pub fn expire_audit(&self, time: Timestamp, dry_run: bool) -> Result<u64> {
        self.seal_audit()?;
        let _sealing = self.lock_sealing()?;
        let mut edit = LogEdit::start(self)?;
        let count = edit.remove_before(time)?;
        (!dry_run).then(|| edit.publish()).transpose().map(|_| count)
    }
}
