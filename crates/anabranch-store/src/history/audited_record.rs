//! Records that carry the audit events of their own changes. One that has lost its value stays
//! until those are sealed.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::Bytes;

use super::batch::Batch;
use super::branch::REF_PREFIX;
use super::records::{self, MAX_SWAP_ATTEMPTS};
use crate::audit::{Event, Trail};
use crate::backend::{Backend, Object, Outcome, Swap, Write};
use crate::gc::{Hold, lease_lost};
use crate::{Durability, Result, Store, decode, encode, fixed};

pub(crate) const JOURNAL_PREFIX: &str = "journal/";
const KEPT_PREFIX: &str = "kept/";
pub(crate) const PREFIXES: [&str; 3] = [JOURNAL_PREFIX, KEPT_PREFIX, REF_PREFIX];

/// A record's two halves, still encoded. An empty one is absent.
#[derive(Default)]
pub(crate) struct AuditedRecord<'a> {
    trail: &'a [u8],
    value: &'a [u8],
}

fn half<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    (!bytes.is_empty()).then(|| decode(bytes)).transpose()
}

impl<'a> AuditedRecord<'a> {
    pub fn parse(name: &str, bytes: &'a [u8]) -> Result<Self> {
        let (trail, value) = fixed::decode(records::payload(name, bytes)?)?;
        Ok(Self { trail, value })
    }

    fn parse_if_any(name: &str, bytes: Option<&'a [u8]>) -> Result<Self> {
        bytes.map_or_else(|| Ok(Self::default()), |bytes| Self::parse(name, bytes))
    }

    pub fn trail(&self) -> Result<Option<Trail>> {
        half(self.trail)
    }

    pub fn value<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        half(self.value)
    }
}

fn to_bytes(name: &str, trail: Option<&Trail>, value: &[u8]) -> Option<Vec<u8>> {
    let trail = trail.map(encode).unwrap_or_default();
    let halves = || fixed::encode(&(Bytes::new(&trail), Bytes::new(value)));
    (!trail.is_empty() || !value.is_empty()).then(|| records::sealed(name, halves()))
}

pub(crate) fn is_audited(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub(crate) fn list_all(backend: &dyn Backend) -> Result<Vec<(String, Vec<u8>)>> {
    let lists = PREFIXES.iter().map(|prefix| backend.list_records(prefix));
    Ok(lists.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

pub(crate) fn read<T: DeserializeOwned>(backend: &dyn Backend, name: &str) -> Result<Option<T>> {
    AuditedRecord::parse_if_any(name, backend.read_record(name)?.as_deref())?.value()
}

/// Those that have a value, each with the rest of its name.
pub(crate) fn list<T: DeserializeOwned>(
    backend: &dyn Backend,
    prefix: &str,
) -> Result<Vec<(String, T)>> {
    let mut found = Vec::new();
    for (name, bytes) in backend.list_records(prefix)? {
        let value = AuditedRecord::parse(&name, &bytes)?.value()?;
        found.extend(value.map(|value| (name[prefix.len()..].to_owned(), value)));
    }
    Ok(found)
}

pub(crate) fn change_trail(
    backend: &dyn Backend,
    name: &str,
    change: impl Fn(Trail) -> Option<Trail>,
) -> Result<()> {
    for _ in 0..MAX_SWAP_ATTEMPTS {
        let expected = backend.read_record(name)?;
        let old = AuditedRecord::parse_if_any(name, expected.as_deref())?;
        let new = to_bytes(name, old.trail()?.and_then(&change).as_ref(), old.value);
        if records::swap_bytes(backend, name, expected, new, false)? {
            return Ok(());
        }
    }
    Err(records::contended(name))
}

/// For a value that has lost its meaning, so that removing it is no event.
pub(crate) fn clear_value_if<T: DeserializeOwned>(
    backend: &dyn Backend,
    name: &str,
    is_wanted: impl Fn(T) -> bool,
) -> Result<()> {
    for _ in 0..MAX_SWAP_ATTEMPTS {
        let expected = backend.read_record(name)?;
        let old = AuditedRecord::parse_if_any(name, expected.as_deref())?;
        if !old.value()?.is_some_and(&is_wanted) {
            return Ok(());
        }
        let new = to_bytes(name, old.trail()?.as_ref(), &[]);
        if records::swap_bytes(backend, name, expected, new, false)? {
            return Ok(());
        }
    }
    Err(records::contended(name))
}

/// What goes with a swap: new objects, the holds on what they refer to, and its events.
#[derive(Default)]
pub(crate) struct Pending {
    pub batches: Vec<Batch>,
    pub holds: Vec<Hold>,
    pub events: Vec<Event>,
    /// Whether it needs no sync, whatever the database's setting.
    pub is_relaxed: bool,
    /// Whether its commits use fewer pages than those before them.
    pub frees_pages: bool,
    /// Whether it only stores the same contents in another way, which is no event.
    pub keeps_contents: bool,
}

impl Pending {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.batches.iter().flat_map(Batch::objects)
    }
}

impl Store {
    pub(crate) fn pending(&self, event: Event, holds: Vec<Hold>) -> Pending {
        Pending { holds, events: vec![Event { time: self.now(), ..event }], ..Pending::default() }
    }

    /// Swaps in what `change` makes of the record's value.
    pub(crate) fn swap_audited<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        mut pending: Pending,
        change: impl Fn(Option<T>) -> Result<Option<T>>,
    ) -> Result<()> {
        assert!(pending.keeps_contents || !pending.events.is_empty(), "a change has an event");
        // If any hold is from a revoked lease, the oldest is.
        let oldest = Hold::oldest(&pending.holds).cloned();
        oldest.as_ref().map(|hold| self.require_current(hold)).transpose()?;
        let has_objects = !pending.batches.is_empty();
        if !has_objects {
            pending.batches.push(Batch::new(self));
        }
        let mut recalled = self.backend().recall_record(name);
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let is_guess = recalled.is_some();
            let expected = recalled
                .take()
                .map_or_else(|| self.backend().read_record(name), |it| Ok(Some(it)))?;
            let old = AuditedRecord::parse_if_any(name, expected.as_deref())?;
            let value = match change(old.value()?) {
                Err(_) if is_guess => continue,
                value => value?.as_ref().map(encode).unwrap_or_default(),
            };
            let mut trail = old.trail()?.unwrap_or_else(Trail::start);
            trail.append(&pending.events, &mut pending.batches[0])?;
            let new = to_bytes(name, Some(&trail), &value);
            // Discarding a branch and changing retention are ways out of a full disk.
            let is_setting = name.starts_with(KEPT_PREFIX) || !old.value.is_empty();
            let outcome = self.backend().write(Write {
                may_use_reserve: pending.frees_pages || (is_setting && !has_objects),
                objects: pending.batches.iter_mut().flat_map(Batch::take).collect(),
                swap: Some(Swap { name: name.to_owned(), expected, new }),
                fence: oldest.as_ref().map(Hold::lease),
                durable: !pending.is_relaxed && self.options.durability == Durability::Full,
            })?;
            if self.is_done(outcome)? {
                return Ok(());
            }
        }
        Err(records::contended(name))
    }

    /// For a record without a trail. False if the swap was lost.
    pub(crate) fn swap_durably<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        [expected, new]: [Option<&T>; 2],
        batch: &mut Batch,
        hold: &Hold,
    ) -> Result<bool> {
        records::swap(self.backend(), name, [expected, new], |swap| {
            let (objects, swap, fence) = (batch.take(), Some(swap), Some(hold.lease()));
            let may_use_reserve = objects.is_empty();
            let write = Write { objects, swap, fence, durable: true, may_use_reserve };
            self.is_done(self.backend().write(write)?)
        })
    }

    /// Makes a record without a trail, unless it exists. It names what `hold` holds.
    pub(crate) fn create_fenced<T: Serialize>(
        &self,
        name: &str,
        value: &T,
        hold: &Hold,
    ) -> Result<()> {
        let new = Some(records::to_bytes(name, value));
        let swap = Some(Swap { name: name.to_owned(), expected: None, new });
        let write = Write { swap, fence: Some(hold.lease()), ..Write::default() };
        self.is_done(self.backend().write(write)?).map(drop)
    }

    fn is_done(&self, outcome: Outcome) -> Result<bool> {
        if outcome == Outcome::Fenced {
            self.lease.require_membership().and_then(|()| self.lease.renew())?;
            self.wait_out_pause()?;
            return Err(lease_lost());
        }
        self.note_write();
        Ok(outcome == Outcome::Done)
    }

    /// A database-wide record of the layers above, whose changes are audited.
    pub fn audited_record<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        read(self.backend(), &[KEPT_PREFIX, name].concat())
    }

    /// `change` may run more than once.
    pub fn change_audited_record<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        events: Vec<Event>,
        change: impl Fn(Option<T>) -> Result<Option<T>>,
    ) -> Result<()> {
        let events = events.into_iter().map(|event| Event { time: self.now(), ..event }).collect();
        let pending = Pending { events, ..Pending::default() };
        self.swap_audited(&[KEPT_PREFIX, name].concat(), pending, change)
    }
}
