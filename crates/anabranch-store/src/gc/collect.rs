//! The collector's side of collection.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lease::{
    Announcement, Answer, COLLECTOR_RECORD, LAST_ANSWER, LEASE_PREFIX, Phase, announcement,
};
use super::mark::Marker;
use crate::audit::LOG_RECORD;
use crate::backend::{Backend, Lock, ObjectId};
use crate::history::{
    CURSOR_PREFIX, DISCARDED_PREFIX, REF_PREFIX, REPLACEMENTS_RECORD, Ref, audited_record, records,
};
use crate::{
    Error, ErrorKind, Event, Result, SYSTEM_ACTOR, Store, Timestamp, VersionId, interrupt,
};

/// Marking is redone when a process dies during it, taking its recorded holds along.
const MAX_MARKINGS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Collection {
    pub objects_removed: u64,
    pub bytes_before: u64,
    pub bytes_after: u64,
}

fn taken_over() -> Error {
    Error::busy("another process has taken the collection over; retry")
}

/// Afterwards no write that was begun under a revoked lease can succeed.
pub(crate) fn enforce_fences(backend: &dyn Backend) -> Result<()> {
    backend.enforce_fences(
        &[&audited_record::PREFIXES[..], &[DISCARDED_PREFIX, LOG_RECORD, REPLACEMENTS_RECORD]]
            .concat(),
    )
}

impl Store {
    /// Collects now, after any collection that is already running.
    pub fn collect(&self) -> Result<Collection> {
        self.lease.require_membership()?;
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
        let prepare = || {
            let expired = self.hooks.get().map_or(Ok(()), |hooks| hooks.expire());
            let prepared = expired.and(self.remove_expired_forks()).and(self.seal_audit());
            prepared.and(self.remove_stray_cursors()).and(self.set_discarded_aside())
        };
        // It goes on if that fails, since it may free the very room that was lacking.
        let prepared = prepare();
        let collection = Collection { bytes_before, ..self.sweep(thorough)? };
        match prepared {
            Err(error) if error.kind() == ErrorKind::Storage && collection.objects_removed > 0 => {
                prepare().map(|()| collection)
            }
            other => other.map(|()| collection),
        }
    }

    fn remove_expired_forks(&self) -> Result<()> {
        for (name, found) in audited_record::list::<Ref>(self.backend(), REF_PREFIX)? {
            let has_expired = |it: Option<Ref>| match it {
                Some(Ref::Branch(it)) => self.has_expired(&name, &it),
                _ => Ok(false),
            };
            if !has_expired(Some(found))? {
                continue;
            }
            let mut pending =
                self.pending(Event::new(SYSTEM_ACTOR, "expire").on(&name), Vec::new());
            pending.is_relaxed = true;
            let gone = || Error::not_found("another branch has taken the name");
            let remove = |found| has_expired(found)?.then_some(None).ok_or_else(gone);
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
        let mut round = self.take_over()?;
        let swept = self.find_garbage(&mut round).and_then(|garbage| {
            let bytes_marked = backend.stored_bytes()?;
            self.drop_garbage(&garbage, &mut round)?;
            garbage.iter().for_each(|id| self.objects.forget(*id));
            Ok((garbage.len() as u64, bytes_marked.saturating_sub(backend.stored_bytes()?)))
        });
        let swept = swept.map_err(|error| self.explain_takeover(error, round));
        let idle = interrupt::shielded(|| match swept {
            Ok(_) => self.announce(Phase::Idle, &mut round),
            Err(_) => self.end_round(round).map(drop),
        });
        let (objects_removed, bytes_freed) = swept?;
        idle?;
        backend.reclaim(thorough)?;
        let bytes_after = backend.stored_bytes()?;
        // What was written meanwhile has not been looked at, so it counts towards the next one.
        let bytes_kept = bytes_after.min(bytes_before.saturating_sub(bytes_freed));
        self.change_announcement(|state| {
            (state.last_finished, state.bytes_after_last) = (self.now(), bytes_kept);
            Ok(())
        })?;
        Ok(Collection { objects_removed, bytes_before, bytes_after })
    }

    /// What a collector that has lost its lock finds missing, its successor has collected.
    pub(super) fn explain_takeover(&self, error: Error, round: u64) -> Error {
        let is_over = || announcement(self.backend()).is_ok_and(|it| it.round != round);
        if error.kind() == ErrorKind::Corrupt && is_over() { taken_over() } else { error }
    }

    /// `garbage` ascends.
    pub(super) fn drop_garbage(&self, garbage: &[ObjectId], round: &mut u64) -> Result<()> {
        let versions: Vec<_> = garbage.iter().filter_map(|id| VersionId::of_object(*id)).collect();
        let objects: Vec<_> = versions.iter().map(|it| it.object()).collect();
        self.announce(Phase::Drop(versions), round)?;
        self.backend().drop_objects(&objects)?;
        let rest = garbage.iter().filter(|id| VersionId::of_object(**id).is_none());
        self.backend().drop_objects(&rest.copied().collect::<Vec<_>>())
    }

    fn find_garbage(&self, round: &mut u64) -> Result<Vec<ObjectId>> {
        let mut garbage = self.backend().list_objects()?;
        let mut marker = Marker::new(&self.objects, self.horizon()?).knowing(&garbage);
        for _ in 0..MAX_MARKINGS {
            self.mark_holds(&mut marker, Phase::Record, round)?;
            self.mark_records(&mut marker)?;
            garbage.retain(|id| !marker.keeps(*id));
            let doomed = garbage.iter().filter_map(|id| VersionId::of_object(*id)).collect();
            if self.mark_holds(&mut marker, Phase::Seal(doomed), round)? {
                garbage.retain(|id| !marker.keeps(*id));
                garbage.extend(self.release_headers(marker)?);
                garbage.sort_unstable();
                return Ok(garbage);
            }
        }
        Err(Error::busy("processes kept dying during the collection; nothing was removed, retry"))
    }

    /// The headers that are too old for the log, which may be dropped from now on.
    fn release_headers(&self, marker: Marker<'_>) -> Result<Vec<ObjectId>> {
        let window = self.hooks.get().map_or(Ok(Duration::MAX), |hooks| hooks.log_window())?;
        let (headers, log_start) = marker.expired_headers(self.now().minus(window))?;
        match (!headers.is_empty()).then(|| self.move_log_start(log_start)) {
            // They can wait, and the rest of the collection may free the room that is lacking.
            Some(Err(error)) if error.kind() == ErrorKind::Storage => Ok(Vec::new()),
            moved => moved.transpose().map(|_| headers),
        }
    }

    /// Whether another process, or another handle in this one, may have the database open.
    pub fn has_other_handles(&self) -> Result<bool> {
        Ok(self.backend().list_records(LEASE_PREFIX)?.len() > 1)
    }

    /// The start of the history window.
    pub(super) fn horizon(&self) -> Result<Timestamp> {
        Ok(self.now().minus(self.history_window()?))
    }

    pub(super) fn mark_records(&self, marker: &mut Marker<'_>) -> Result<()> {
        // Cursors first: one that moves on meanwhile then still lies behind its branch's head.
        let mut all = self.backend().list_records(CURSOR_PREFIX)?;
        all.extend(audited_record::list_all(self.backend())?);
        all.extend(self.backend().list_records(DISCARDED_PREFIX)?);
        for name in [LOG_RECORD, REPLACEMENTS_RECORD] {
            all.extend(self.backend().read_record(name)?.map(|bytes| (name.to_owned(), bytes)));
        }
        marker.mark_records(&all)
    }

    fn change_announcement(
        &self,
        mut change: impl FnMut(&mut Announcement) -> Result<()>,
    ) -> Result<()> {
        records::modify(self.backend(), COLLECTOR_RECORD, false, &mut change)
    }

    /// Ends whatever an earlier collector has left, and gives the round to go on from.
    pub(super) fn take_over(&self) -> Result<u64> {
        let round = announcement(self.backend())?.round;
        self.end_round(round)
    }

    pub(super) fn end_round(&self, mut round: u64) -> Result<u64> {
        match announcement(self.backend())?.phase {
            Phase::Idle => return Ok(round),
            Phase::Drop(versions) => {
                let objects: Vec<_> = versions.into_iter().map(VersionId::object).collect();
                self.backend().drop_objects(&objects)?;
            }
            _ => {}
        }
        self.announce(Phase::Idle, &mut round).map(|()| round)
    }

    /// Fails unless `round` is still the last, and advances it.
    pub(super) fn announce(&self, phase: Phase, round: &mut u64) -> Result<()> {
        self.change_announcement(|state| {
            if state.round != *round {
                return Err(taken_over());
            }
            (state.round, state.phase) = (*round + 1, phase.clone());
            Ok(())
        })?;
        *round += 1;
        self.lease.renew()
    }

    fn note_revocation(&self, has_revoked: bool) -> Result<()> {
        self.change_announcement(|state| {
            state.has_revoked = has_revoked;
            Ok(())
        })
    }

    /// Announces `phase` and marks every answer. False if some process never gave one.
    pub(super) fn mark_holds(
        &self,
        marker: &mut Marker<'_>,
        phase: Phase,
        round: &mut u64,
    ) -> Result<bool> {
        self.announce(phase, round)?;
        let (backend, round) = (self.backend(), *round);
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
                    && self.note_revocation(true).and_then(|()| revoke())?
                {
                    all_answered = false;
                } else {
                    waiting = true;
                }
            }
            if !waiting {
                if announcement(backend)?.has_revoked {
                    enforce_fences(backend).and_then(|()| self.note_revocation(false))?;
                }
                return Ok(all_answered);
            }
            interrupt::check()?;
            std::thread::sleep(backend.timings().poll);
        }
    }
}
