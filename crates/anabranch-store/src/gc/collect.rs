//! The collector's side of collection.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lease::{Announcement, Answer, COLLECTOR_RECORD, LAST_ANSWER, LEASE_PREFIX, Phase};
use super::mark::Marker;
use crate::audit::LOG_RECORD;
use crate::backend::{Lock, ObjectId};
use crate::history::{CURSOR_PREFIX, REF_PREFIX, REPLACEMENTS_RECORD, Ref, records, tracked};
use crate::{
    Error, ErrorKind, Event, Result, SYSTEM_ACTOR, Store, Timestamp, VersionId, interrupt,
};

const ANSWER_POLL: Duration = Duration::from_millis(5);
/// Marking is redone when a process dies during it, taking its recorded holds along.
const MAX_MARKINGS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Collection {
    pub objects_removed: u64,
    pub bytes_before: u64,
    pub bytes_after: u64,
}

impl Store {
    /// Collects now, after any collection that is already running.
    pub fn collect(&self) -> Result<Collection> {
        let _collector = self.stop_collection()?;
        self.run_collection(true)
    }

    pub(super) fn try_stop_collection(&self, wait: Duration) -> Result<Option<Lock>> {
        self.backend().lock(COLLECTOR_RECORD, wait)
    }

    /// No object is dropped while the lock lives.
    pub(super) fn stop_collection(&self) -> Result<Lock> {
        let lock = self.try_stop_collection(Duration::MAX)?;
        lock.ok_or_else(|| Error::busy("a collection is running; retry"))
    }

    /// The caller holds the collector's lock.
    pub(super) fn run_collection(&self, thorough: bool) -> Result<Collection> {
        let bytes_before = self.backend().stored_bytes()?;
        // It goes on if these fail, since it may free the very room that was lacking.
        let expired = self.steward.get().map_or(Ok(()), |steward| steward.expire());
        let prepared = expired.and(self.remove_expired_forks()).and(self.seal_audit());
        let prepared = prepared.and(self.remove_stray_cursors());
        let collection = self.sweep(thorough)?;
        prepared.map(|()| Collection { bytes_before, ..collection })
    }

    fn remove_expired_forks(&self) -> Result<()> {
        for (name, found) in tracked::list::<Ref>(self.backend(), REF_PREFIX)? {
            let has_expired =
                |it: &Ref| matches!(it, Ref::Branch(it) if it.has_expired(self.now()));
            if !has_expired(&found) {
                continue;
            }
            let mut pending =
                self.pending(Event::new(SYSTEM_ACTOR, "expire").on(&name), Vec::new());
            pending.is_relaxed = true;
            let gone = || Error::not_found("another branch has taken the name");
            let remove =
                |found: Option<Ref>| found.filter(has_expired).map(|_| None).ok_or_else(gone);
            match self.swap_ref(&name, pending, remove) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        Ok(())
    }

    /// The caller holds the collector's lock.
    pub(super) fn sweep(&self, thorough: bool) -> Result<Collection> {
        let backend = self.backend();
        let bytes_before = backend.stored_bytes()?;
        let swept = self.find_garbage().and_then(|garbage| {
            let (versions, rest): (Vec<_>, Vec<_>) =
                garbage.iter().partition(|id| VersionId::of_object(**id).is_some());
            let bytes_marked = backend.stored_bytes()?;
            backend.drop_objects(&versions)?;
            backend.drop_objects(&rest)?;
            garbage.iter().for_each(|id| self.objects.forget(*id));
            Ok((garbage.len() as u64, bytes_marked.saturating_sub(backend.stored_bytes()?)))
        });
        let idle = interrupt::shielded(|| self.announce(Phase::Idle));
        let (objects_removed, bytes_freed) = swept?;
        idle?;
        backend.reclaim(thorough)?;
        let bytes_after = backend.stored_bytes()?;
        // What was written meanwhile has not been looked at, so it counts towards the next one.
        let bytes_kept = bytes_after.min(bytes_before.saturating_sub(bytes_freed));
        records::modify(backend, COLLECTOR_RECORD, false, |state: &mut Announcement| {
            (state.last_finished, state.bytes_after_last) = (self.now(), bytes_kept);
            Ok(())
        })?;
        Ok(Collection { objects_removed, bytes_before, bytes_after })
    }

    fn find_garbage(&self) -> Result<Vec<ObjectId>> {
        let mut garbage = self.backend().list_objects()?;
        let mut marker = Marker::new(&self.objects, self.horizon()?);
        for _ in 0..MAX_MARKINGS {
            self.mark_holds(&mut marker, Phase::Record)?;
            self.mark_records(&mut marker)?;
            garbage.retain(|id| !marker.keeps(*id));
            let doomed = garbage.iter().filter_map(|id| VersionId::of_object(*id)).collect();
            if self.mark_holds(&mut marker, Phase::Seal(doomed))? {
                garbage.retain(|id| !marker.keeps(*id));
                return Ok(garbage);
            }
        }
        Err(Error::busy("processes kept dying during the collection; nothing was removed, retry"))
    }

    /// Whether another process, or another handle in this one, may have the database open.
    pub fn has_company(&self) -> Result<bool> {
        Ok(self.backend().list_records(LEASE_PREFIX)?.len() > 1)
    }

    /// The start of the history window.
    pub(super) fn horizon(&self) -> Result<Timestamp> {
        Ok(self.now().minus(self.history_window()?))
    }

    pub(super) fn mark_records(&self, marker: &mut Marker<'_>) -> Result<()> {
        // Cursors first: one that moves on meanwhile then still lies behind its branch's head.
        let mut all = self.backend().list_records(CURSOR_PREFIX)?;
        all.extend(tracked::list_all(self.backend())?);
        for name in [LOG_RECORD, REPLACEMENTS_RECORD] {
            all.extend(self.backend().read_record(name)?.map(|bytes| (name.to_owned(), bytes)));
        }
        marker.mark_records(&all)
    }

    pub(super) fn announce(&self, phase: Phase) -> Result<u64> {
        let round = records::modify(
            self.backend(),
            COLLECTOR_RECORD,
            false,
            |state: &mut Announcement| {
                state.round += 1;
                state.phase = phase.clone();
                Ok(state.round)
            },
        )?;
        self.lease.renew()?;
        Ok(round)
    }

    /// Announces `phase` and marks every answer. False if some process never gave one.
    pub(super) fn mark_holds(&self, marker: &mut Marker<'_>, phase: Phase) -> Result<bool> {
        let backend = self.backend();
        let round = self.announce(phase)?;
        let started = Instant::now();
        let mut all_answered = true;
        loop {
            let mut waiting = false;
            for (name, answer) in records::list::<Answer>(backend, LEASE_PREFIX)? {
                let record = [LEASE_PREFIX, &name].concat();
                let revoke = || records::replace(backend, &record, Some(&answer), None);
                if answer.round >= round {
                    answer.roots.iter().try_for_each(|root| marker.mark_held(*root))?;
                    if answer.round == LAST_ANSWER {
                        revoke()?;
                    }
                } else if (started.elapsed() >= self.options.lease_timeout
                    || backend.lock(&record, Duration::ZERO)?.is_some())
                    && revoke()?
                {
                    all_answered = false;
                } else {
                    waiting = true;
                }
            }
            if !waiting {
                return Ok(all_answered);
            }
            interrupt::check()?;
            std::thread::sleep(ANSWER_POLL);
        }
    }
}
