//! The sealed events: one hash chain, in compressed segments under one record.

use std::fmt;
use std::str::FromStr;

use lz4_flex::block;
use serde::{Deserialize, Serialize};

use super::{Event, Link, SYSTEM_ACTOR, StoredEvent, decode_events};
use crate::backend::ObjectId;
use crate::gc::{Hold, Root};
use crate::history::{Batch, Entry, Tree, records};
use crate::{Error, ErrorKind, Result, Store, Timestamp, decode, encode};

pub(crate) const LOG_RECORD: &str = "audit";
/// The outcome of the event that sealing adds when a trail does not match its chain.
pub(super) const BROKEN: &str = "broken";
const EVENTS_PER_SEGMENT: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Log {
    pub segments: Tree,
    pub(super) first_segment: u64,
    pub(super) next_segment: u64,
    /// What retention has removed ends here.
    pub(super) start: Link,
    pub(super) head: Link,
    /// By trail, how far it is in the log, until the trail itself says so.
    pub(super) taken: Vec<(u64, Link)>,
}

pub(super) struct Segment {
    pub events: Vec<StoredEvent>,
    pub end: Link,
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
pub struct Anchor(pub(super) Link);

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

pub(super) fn tampered(what: impl fmt::Display) -> Error {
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
            let Segment { events, end } =
                self.store.checked_segment(&self.log, number, self.log.start)?;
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
    pub(super) fn hold_log(&self) -> Result<(Option<Log>, Hold)> {
        self.lease.hold_what_is_read(|| {
            let log: Option<Log> = records::read(self.backend(), LOG_RECORD)?;
            let roots = log.iter().map(|log| Root::Index(log.segments)).collect();
            Ok((log, roots))
        })
    }

    fn segment_object(&self, log: &Log, number: u64) -> Result<ObjectId> {
        let missing = || tampered(format_args!("segment {number} is missing"));
        Ok(log.segments.get(&self.objects, number)?.ok_or_else(missing)?.object)
    }

    fn segment(&self, log: &Log, number: u64) -> Result<Segment> {
        self.objects.read_once(self.segment_object(log, number)?, |bytes| {
            let StoredSegment { end, packed } = decode(bytes)?;
            let bytes = block::decompress_size_prepended(packed).map_err(Error::corrupt)?;
            Ok(Segment { events: decode_events(&bytes)?, end })
        })
    }

    /// The link of a segment's last event, which costs less than its events.
    pub(super) fn end_of_segment(&self, log: &Log, number: u64) -> Result<Link> {
        self.objects.read_once(self.segment_object(log, number)?, |bytes| {
            Ok(decode::<StoredSegment<'_>>(bytes)?.end)
        })
    }

    /// A segment that must follow `start`.
    pub(super) fn checked_segment(&self, log: &Log, number: u64, start: Link) -> Result<Segment> {
        let segment = self.segment(log, number)?;
        if segment.events.iter().fold(start, Link::after) == segment.end {
            return Ok(segment);
        }
        let (first, last) = (start.count + 1, segment.end.count);
        Err(tampered(format_args!("one of the entries {first} to {last} was changed or removed")))
    }

    /// Seals what has happened so far, and gives the number of the last entry.
    pub fn audit_length(&self) -> Result<u64> {
        self.seal_audit()?;
        Ok(self.hold_log()?.0.unwrap_or_default().head.count)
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
