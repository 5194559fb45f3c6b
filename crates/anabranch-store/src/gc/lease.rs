//! A process's side of collection: its holds, and the lease through which it reports them.
//!
//! A process that cannot write is a *guest*, and reads without a lease. No collection waits for it, so
//! a long read may lose its snapshot, which gives an error. It takes a lease as soon as it can.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mark::Root;
use crate::backend::{Backend, Lock};
use crate::history::{Objects, VersionId, records};
use crate::process::Process;
use crate::random::{IdMap, IdSet};
use crate::{Error, ErrorKind, Result, Timestamp, Unpoisoned, random_u64};

pub(crate) const LEASE_PREFIX: &str = "lease/";
pub(crate) const COLLECTOR_RECORD: &str = "collector";
/// It never exists, so it fences whatever a guest has begun.
const GUEST_RECORD: &str = "lease/none";
/// A process that finds all writes held up for this long opens the database as a guest.
const JOINING_WAIT: Duration = Duration::from_secs(1);

/// What the collector announces to every process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    /// Advances with each change of phase.
    pub round: u64,
    pub phase: Phase,
    pub last_finished: Timestamp,
    pub bytes_after_last: u64,
    /// Whether a lease may have been revoked since the fences were last enforced.
    pub has_revoked: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Record,
    /// With the versions that are about to be dropped, in ascending order.
    Seal(Vec<VersionId>),
    /// No process may publish; see `purge`.
    Pause,
    /// These versions are being dropped. Whoever announces anything else drops them first.
    Drop(Vec<VersionId>),
}

/// A lease record: one process's latest answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub round: u64,
    pub roots: Vec<Root>,
}

/// The round of a process that left during a collection, and whose answer is final.
pub(super) const LAST_ANSWER: u64 = u64::MAX;

pub(crate) struct Lease {
    objects: Arc<Objects>,
    holds: Arc<Shared>,
    is_paused: AtomicBool,
    is_guest: AtomicBool,
    /// Locked across I/O, so that answers are written in order.
    standing: Mutex<Standing>,
}

enum Standing {
    Member(Membership),
    /// With whether the storage has refused its writes, which makes it pointless to keep trying.
    Guest {
        is_refused: bool,
    },
    Closed,
}

struct Membership {
    record: Arc<str>,
    answer: Answer,
    /// Tells the collector that this process is alive, and so worth waiting for.
    _alive: Lock,
}

#[derive(Default)]
struct Shared {
    holds: Mutex<Holds>,
    /// Holds with a lower number are from an earlier lease.
    first_current: AtomicU64,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Holds> {
        self.holds.lock().unpoisoned()
    }
}

#[derive(Default)]
struct Holds {
    record: Arc<str>,
    /// Advances with each answer and each new lease.
    epoch: u64,
    next_number: u64,
    current: IdMap<u64, Vec<Root>>,
    recorded: Option<IdSet<Root>>,
    doomed: Vec<VersionId>,
}

/// Keeps some roots from collection until its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Hold(Arc<Held>);

struct Held {
    holds: Arc<Shared>,
    number: u64,
    /// The number of the hold that `lease_record` was current for.
    since: u64,
    lease_record: Arc<str>,
    process: Process,
}

impl Hold {
    pub fn oldest(holds: &[Self]) -> Option<&Self> {
        holds.iter().min_by_key(|hold| hold.0.since)
    }

    pub fn lease(&self) -> Arc<str> {
        self.0.lease_record.clone()
    }

    pub fn era(&self) -> u64 {
        self.0.since
    }

    /// Whether the process has taken another lease since.
    pub fn is_outdated(&self) -> bool {
        self.0.since < self.0.holds.first_current.load(Ordering::SeqCst)
    }

    /// An object that is missing under a revoked lease was collected, which is not damage.
    pub fn explain(&self, backend: &dyn Backend, error: Error) -> Error {
        let revoked = || matches!(backend.read_record(&self.0.lease_record), Ok(None));
        if error.kind() == ErrorKind::Corrupt && revoked() { lease_lost() } else { error }
    }
}

pub(crate) fn lease_lost() -> Error {
    Error::stale(
        "this snapshot has ended, since an erasure has run or this process was unresponsive or \
         unable to write; nothing was changed, start again",
    )
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.process.is_current() {
            self.holds.lock().current.remove(&self.number);
        }
    }
}

impl Lease {
    pub fn join(objects: Arc<Objects>) -> Result<Self> {
        let holds = Mutex::new(Holds { record: GUEST_RECORD.into(), ..Holds::default() });
        let lease = Self {
            objects,
            holds: Arc::new(Shared { holds, ..Shared::default() }),
            is_paused: AtomicBool::new(false),
            is_guest: AtomicBool::new(true),
            standing: Mutex::new(Standing::Guest { is_refused: false }),
        };
        lease.visit(&mut lease.standing.lock().unpoisoned(), JOINING_WAIT)?;
        Ok(lease)
    }

    pub fn is_guest(&self) -> bool {
        self.is_guest.load(Ordering::SeqCst)
    }

    /// Before a write. It fails with the reason that keeps a guest from writing.
    pub fn require_membership(&self) -> Result<()> {
        if self.is_guest() { self.admit(&mut self.standing.lock().unpoisoned()) } else { Ok(()) }
    }

    fn admit(&self, standing: &mut Standing) -> Result<()> {
        let Standing::Guest { is_refused } = standing else { return Ok(()) };
        let enrolled = self.enrol(None);
        *is_refused = enrolled.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
        *standing = Standing::Member(enrolled?);
        self.is_guest.store(false, Ordering::SeqCst);
        Ok(())
    }

    /// A guest takes a lease if it can. Otherwise it looks for erasures, which do not wait for it.
    fn visit(&self, standing: &mut Standing, wait: Duration) -> Result<()> {
        if matches!(standing, Standing::Guest { is_refused: false })
            && !self.backend().is_held_up(wait)
        {
            match self.admit(standing) {
                Err(error) if error.forbids_writing() || error.kind() == ErrorKind::Busy => {}
                admitted => return admitted,
            }
        }
        self.follow_erasures()
    }

    fn follow_erasures(&self) -> Result<()> {
        if self.objects.read_replacements()? {
            self.backend().forget_objects();
            let mut holds = self.holds.lock();
            holds.epoch += 1;
            self.holds.first_current.fetch_max(holds.next_number, Ordering::SeqCst);
        }
        Ok(())
    }

    /// No hold is current from now on.
    pub fn outdate_all(&self) {
        self.holds.first_current.store(u64::MAX, Ordering::SeqCst);
    }

    fn backend(&self) -> &dyn Backend {
        &*self.objects.backend
    }

    pub fn is_outdated(&self, era: u64) -> bool {
        era < self.holds.first_current.load(Ordering::SeqCst)
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::SeqCst)
    }

    pub fn hold(&self, roots: Vec<Root>) -> Hold {
        self.register(&mut self.holds.lock(), roots)
    }

    /// A hold on something made from what `origin` holds, and so only as good as its lease.
    pub fn hold_derived(&self, origin: &Hold, roots: Vec<Root>) -> Hold {
        let mut hold = self.hold(roots);
        let held = Arc::get_mut(&mut hold.0).expect("the hold is new");
        (held.since, held.lease_record) = (origin.0.since, origin.0.lease_record.clone());
        hold
    }

    pub fn hold_unless_doomed(&self, version: VersionId, roots: Vec<Root>) -> Option<Hold> {
        let mut holds = self.holds.lock();
        holds.doomed.binary_search(&version).is_err().then(|| self.register(&mut holds, roots))
    }

    /// Reads records and holds what they name. An answer or a lost lease between the two would have
    /// left the hold out, so then the read is repeated.
    pub fn hold_what_is_read<T>(
        &self,
        read: impl Fn() -> Result<(T, Vec<Root>)>,
    ) -> Result<(T, Hold)> {
        if self.is_guest() {
            // Another thread may be waiting to write.
            match self.standing.try_lock() {
                Ok(mut standing) => self.visit(&mut standing, Duration::ZERO)?,
                Err(_) => self.follow_erasures()?,
            }
        }
        let mut epoch = self.holds.lock().epoch;
        loop {
            let (value, roots) = read()?;
            let mut holds = self.holds.lock();
            if holds.epoch == epoch {
                return Ok((value, self.register(&mut holds, roots)));
            }
            epoch = holds.epoch;
        }
    }

    fn register(&self, holds: &mut Holds, roots: Vec<Root>) -> Hold {
        if let Some(recorded) = &mut holds.recorded {
            recorded.extend(&roots);
        }
        let number = holds.next_number;
        holds.next_number += 1;
        holds.current.insert(number, roots);
        let (lease_record, process) = (holds.record.clone(), Process::current());
        Hold(Arc::new(Held {
            holds: self.holds.clone(),
            number,
            since: number,
            lease_record,
            process,
        }))
    }

    /// Answers the collector if it has asked. It takes a new lease if this one was revoked, and at
    /// each end of a pause.
    pub fn renew(&self) -> Result<()> {
        let mut standing = self.standing.lock().unpoisoned();
        let member = match &mut *standing {
            Standing::Member(member) => member,
            Standing::Guest { .. } => return self.visit(&mut standing, Duration::ZERO),
            Standing::Closed => return Ok(()),
        };
        let asked = announcement(self.backend())?;
        let is_paused = asked.phase == Phase::Pause;
        // A new round of a pause is another pause, whose start this process may have missed.
        if is_paused != self.is_paused()
            || (is_paused && asked.round != member.answer.round)
            || self.backend().read_record(&member.record)?.is_none()
            || !self.answer(member, asked)?
        {
            *member = self.enrol(Some(member))?;
        }
        Ok(())
    }

    fn enrol(&self, old: Option<&Membership>) -> Result<Membership> {
        let (backend, name) = (self.backend(), format!("{LEASE_PREFIX}{:016x}", random_u64()));
        let refused = || Error::busy("could not take a lease on the database; retry");
        let alive = backend.lock(&name, Duration::ZERO)?.ok_or_else(refused)?;
        let mut member =
            Membership { record: name.into(), answer: Answer::default(), _alive: alive };
        if !records::replace(backend, &member.record, None, Some(&member.answer))? {
            return Err(refused());
        }
        // From here on, nothing that was begun under the old lease can be published.
        old.map(|old| records::replace(backend, &old.record, Some(&old.answer), None))
            .transpose()?;
        let asked = announcement(backend)?;
        let is_paused = asked.phase == Phase::Pause;
        self.is_paused.fetch_or(is_paused, Ordering::SeqCst);
        backend.forget_objects();
        self.objects.read_replacements()?;
        let mut holds = self.holds.lock();
        (holds.record, holds.epoch) = (member.record.clone(), holds.epoch + 1);
        self.holds.first_current.fetch_max(holds.next_number, Ordering::SeqCst);
        drop(holds);
        self.is_paused.store(is_paused, Ordering::SeqCst);
        if self.answer(&mut member, asked)? { Ok(member) } else { Err(refused()) }
    }

    /// False if the lease has been revoked.
    fn answer(&self, member: &mut Membership, asked: Announcement) -> Result<bool> {
        let (Announcement { round, phase, .. }, mut holds) = (asked, self.holds.lock());
        if phase == Phase::Idle {
            (holds.recorded, holds.doomed) = (None, Vec::new());
            return Ok(true);
        }
        if let Phase::Drop(doomed) = phase {
            holds.doomed = doomed;
            return Ok(true);
        }
        if member.answer.round == round {
            return Ok(true);
        }
        let (mut roots, first) =
            (IdSet::<Root>::default(), self.holds.first_current.load(Ordering::SeqCst));
        for (number, held) in &holds.current {
            // What was written under an earlier lease will never be published.
            roots
                .extend(held.iter().filter(|it| *number >= first || !matches!(it, Root::Batch(_))));
        }
        if let Phase::Seal(doomed) = phase {
            roots.extend(holds.recorded.iter().flatten());
            holds.doomed = doomed;
        } else {
            holds.recorded = Some(roots.clone());
        }
        holds.epoch += 1;
        drop(holds);
        let answer = Answer { round, roots: roots.into_iter().collect() };
        let kept =
            records::replace(self.backend(), &member.record, Some(&member.answer), Some(&answer))?;
        member.answer = answer;
        Ok(kept)
    }

    pub fn close(&self) -> Result<()> {
        let standing = std::mem::replace(&mut *self.standing.lock().unpoisoned(), Standing::Closed);
        let Standing::Member(member) = standing else { return Ok(()) };
        // A collector that has been answered once is counting on a second answer.
        let recorded = self.holds.lock().recorded.take();
        let last =
            recorded.map(|roots| Answer { round: LAST_ANSWER, roots: roots.into_iter().collect() });
        records::replace(self.backend(), &member.record, Some(&member.answer), last.as_ref())
            .map(drop)
    }
}

pub(crate) fn announcement(backend: &dyn Backend) -> Result<Announcement> {
    Ok(records::read(backend, COLLECTOR_RECORD)?.unwrap_or_default())
}
