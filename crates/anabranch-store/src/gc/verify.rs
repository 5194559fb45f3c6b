//! Reading everything that is alive: to check it, or to copy it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lease::{COLLECTOR_RECORD, LEASE_PREFIX, announcement};
use super::mark::Marker;
use crate::backend::{Backend, Object, ObjectId, Outcome, Swap, Write};
use crate::history::{CURSOR_PREFIX, Objects, REF_PREFIX, records};
use crate::store::{NOTE_PREFIX, UNCOPIED_NOTES};
use crate::{Error, ErrorKind, Result, Store, interrupt};

const COPY_BYTES_PER_WRITE: usize = 4 << 20;
const SCAN_CACHE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    pub objects: u64,
    pub bytes: u64,
}

type Records = Vec<(String, Vec<u8>)>;

/// `None` if the storage is full or read-only.
fn if_writable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.forbids_writing() => Ok(None),
        other => other.map(Some),
    }
}

impl Store {
    /// Checks that every live object is present and passes its checksum.
    pub fn verify(&self) -> Result<Verification> {
        self.beside_no_collection(|| self.verify_objects())
    }

    /// A process that cannot write may be unable to take the collector's lock, and goes on without.
    fn beside_no_collection<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _lock = if_writable(self.stop_collection())?;
        let round = announcement(self.backend())?.round;
        work().map_err(|error| self.explain_takeover(error, round))
    }

    fn verify_objects(&self) -> Result<Verification> {
        self.backend().verify()?;
        let mut totals = Verification { objects: 0, bytes: 0 };
        for id in self.live()?.1 {
            interrupt::check()?;
            totals.objects += 1;
            totals.bytes += self.objects.read_verified(id)?.len() as u64;
        }
        Ok(totals)
    }

    /// Copies the database as it is now, with its history, into an empty back end.
    /// Writers go on meanwhile.
    pub fn copy_to(&self, target: &dyn Backend) -> Result<()> {
        self.beside_no_collection(|| self.copy_objects_and_records(target))
    }

    fn copy_objects_and_records(&self, target: &dyn Backend) -> Result<()> {
        if_writable(self.flush_journal())?;
        let (mut records, live) = self.live()?;
        let uncopied = [NOTE_PREFIX, UNCOPIED_NOTES].concat();
        records.retain(|(name, _)| !name.starts_with(&uncopied));
        let (mut objects, mut bytes) = (Vec::new(), 0);
        for batch in live.chunk_by(|a, b| a.batch() == b.batch()) {
            interrupt::check()?;
            for &id in batch {
                let object = Object { id, bytes: self.objects.read_verified(id)? };
                bytes += object.bytes.len();
                objects.push(object);
            }
            if bytes >= COPY_BYTES_PER_WRITE {
                let _ = target
                    .write(Write { objects: std::mem::take(&mut objects), ..Write::default() })?;
                bytes = 0;
            }
        }
        let last = records.len();
        for (count, (name, bytes)) in (1..).zip(records) {
            let swap = Some(Swap { name, expected: None, new: Some(bytes) });
            let objects = std::mem::take(&mut objects);
            if target.write(Write { objects, swap, durable: count == last, ..Write::default() })?
                != Outcome::Done
            {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    "the target already holds a database",
                ));
            }
        }
        Ok(())
    }

    /// The lasting records, and the objects that they keep alive.
    fn live(&self) -> Result<(Records, Vec<ObjectId>)> {
        // A listing need not be a snapshot. So a cursor is read before its branch, and that before
        // the counters of its ids, while no event moves from a trail to the log.
        let sealing = if_writable(self.lock_sealing())?;
        let mut all = self.backend().list_records(CURSOR_PREFIX)?;
        all.extend(self.backend().list_records(REF_PREFIX)?);
        let is_left_out = |name: &str| {
            [CURSOR_PREFIX, REF_PREFIX, LEASE_PREFIX, COLLECTOR_RECORD]
                .iter()
                .any(|it| name.starts_with(it))
        };
        all.extend(self.backend().list_records("")?.into_iter().filter(|it| !is_left_out(&it.0)));
        drop(sealing);
        // A cache of its own, because the shared one would hide damage.
        let objects = Arc::new(Objects::new(self.objects.backend.clone(), SCAN_CACHE_BYTES));
        objects.read_replacements()?;
        let mut marker = Marker::new(&objects, self.horizon()?);
        all.iter().try_for_each(|(name, bytes)| records::payload(name, bytes).map(drop))?;
        marker.mark_records(&all)?;
        Ok((all, marker.into_sorted()))
    }
}
