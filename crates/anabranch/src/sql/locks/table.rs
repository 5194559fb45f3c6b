//! Who holds each lock and who waits for it, with the search for deadlocks.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::Thread;
use std::time::Duration;

use anabranch_store::backend::locks::Deadline;
use anabranch_store::{Error, Result, Unpoisoned, interrupt};
use foldhash::{HashMap, HashSet};

use super::history::History;
use super::shape::ShapeCache;

const INTERRUPT_POLL: Duration = Duration::from_millis(20);

/// A hash of what is locked. Two things with one hash would only wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockKey(u64);

impl LockKey {
    pub fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockMode {
    /// These four are PostgreSQL's, for rows.
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
    /// For a branch or an advisory lock. On a branch, its holder locks rows.
    Shared,
    Exclusive,
    /// On a branch: its holder locks no rows, and takes turns with its like.
    Turn,
    /// On a branch: its holder keeps a snapshot, and must learn which rows are changed after it.
    Snapshot,
}

impl LockMode {
    fn conflicts_with(self, other: Self) -> bool {
        use LockMode::*;
        match (self, other) {
            (Snapshot, _) | (_, Snapshot) => false,
            (Update | Exclusive, _) | (_, Update | Exclusive) => true,
            (KeyShare, _) | (_, KeyShare) => false,
            _ => self != other || self == NoKeyUpdate,
        }
    }

    /// As in PostgreSQL, a row's lock goes to whoever its holders allow, even if others wait.
    fn keeps_order(self) -> bool {
        matches!(self, Self::Shared | Self::Exclusive | Self::Turn)
    }
}

/// The detail of a `Busy` error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockFailure {
    /// It did not come in time, or the statement would not wait.
    NotAvailable,
    Deadlock,
    /// Another transaction has committed a change that this one cannot follow.
    Serialization,
}

impl LockFailure {
    pub(crate) fn error(self, message: impl Into<String>) -> Error {
        Error::busy(message.into()).with_detail(self)
    }
}

type Request = (u64, LockMode);

#[derive(Default)]
struct Lock {
    /// An owner is here once for each time that it took the lock.
    holders: Vec<Request>,
    queue: VecDeque<(Request, Thread)>,
}

impl Lock {
    fn holders_against(&self, (owner, mode): Request) -> impl Iterator<Item = u64> {
        self.holders
            .iter()
            .filter(move |it| it.0 != owner && it.1.conflicts_with(mode))
            .map(|it| it.0)
    }

    /// Those that a request with `ahead` others before it in the queue must wait for.
    fn blockers(
        &self,
        request @ (owner, mode): Request,
        ahead: usize,
    ) -> impl Iterator<Item = u64> {
        let is_holder =
            || self.holders.iter().any(|it| it.0 == owner && it.1 != LockMode::Snapshot);
        let ahead = if ahead > 0 && mode.keeps_order() && !is_holder() { ahead } else { 0 };
        let earlier =
            self.queue.iter().take(ahead).filter(move |(it, _)| it.1.conflicts_with(mode));
        self.holders_against(request).chain(earlier.map(|(it, _)| it.0))
    }
}

#[derive(Default)]
pub(super) struct State {
    locks: HashMap<LockKey, Lock>,
    waiting: HashMap<u64, LockKey>,
    pub history: History,
}

impl State {
    /// Whether one of `owners` waits for `target`, directly or through others.
    fn reaches(&self, mut owners: Vec<u64>, target: u64) -> bool {
        let mut seen = HashSet::default();
        while let Some(owner) = owners.pop() {
            if owner == target {
                return true;
            }
            if seen.insert(owner) {
                owners.extend(self.blockers_of(owner));
            }
        }
        false
    }

    fn blockers_of(&self, owner: u64) -> Vec<u64> {
        let blockers = || {
            let lock = self.locks.get(self.waiting.get(&owner)?)?;
            let place = lock.queue.iter().position(|(it, _)| it.0 == owner)?;
            Some(lock.blockers(lock.queue[place].0, place).collect())
        };
        blockers().unwrap_or_default()
    }

    /// Hands the lock to the waiters that can now have it.
    fn pass_on(&mut self, key: LockKey) {
        let Some(lock) = self.locks.get_mut(&key) else { return };
        let mut place = 0;
        while let Some(&(request, _)) = lock.queue.get(place) {
            if lock.blockers(request, place).next().is_some() {
                place += 1;
            } else if let Some((_, thread)) = lock.queue.remove(place) {
                lock.holders.push(request);
                self.waiting.remove(&request.0);
                thread.unpark();
            }
        }
        if lock.holders.is_empty() {
            self.locks.remove(&key);
        }
    }

    fn release(&mut self, key: LockKey, request: Request) {
        if let Some(lock) = self.locks.get_mut(&key)
            && let Some(place) = lock.holders.iter().rposition(|it| *it == request)
        {
            lock.holders.swap_remove(place);
            self.pass_on(key);
        }
    }
}

/// Those of one open database.
#[derive(Default)]
pub(crate) struct Locks {
    state: Mutex<State>,
    pub(super) shapes: ShapeCache,
}

impl Locks {
    pub fn new_owner(self: &Arc<Self>) -> LockOwner {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        LockOwner { locks: self.clone(), id: OWNERS.fetch_add(1, Ordering::Relaxed) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unpoisoned()
    }
}

/// A session. It never waits for itself, and waits for one lock at a time.
#[derive(Clone)]
pub struct LockOwner {
    pub(super) locks: Arc<Locks>,
    id: u64,
}

impl LockOwner {
    pub fn holding_nothing(&self) -> HeldLocks {
        HeldLocks { owner: self.clone(), list: Vec::new() }
    }

    /// No other in this process has it.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The ids of those that it is waiting for.
    pub fn blockers(&self) -> Vec<u64> {
        self.locks.state().blockers_of(self.id)
    }

    /// Whether another holds the lock in a way that would make this one wait.
    pub(super) fn is_blocked(&self, key: LockKey, mode: LockMode) -> bool {
        let is_against = |lock: &Lock| lock.holders_against((self.id, mode)).next().is_some();
        self.locks.state().locks.get(&key).is_some_and(is_against)
    }
}

/// Locks in the order in which they were taken. Dropping it frees them.
pub struct HeldLocks {
    pub(super) owner: LockOwner,
    list: Vec<(LockKey, LockMode)>,
}

impl HeldLocks {
    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn try_take(&mut self, key: LockKey, mode: LockMode) -> bool {
        let request = (self.owner.id, mode);
        self.take_if(key, mode, |lock| lock.blockers(request, lock.queue.len()).next().is_none())
    }

    /// Takes a branch for a turn, if nobody there has an interest in rows.
    pub(crate) fn try_turn(&mut self, key: LockKey) -> bool {
        let is_quiet = |lock: &Lock| lock.holders.iter().all(|it| it.1 == LockMode::Turn);
        self.take_if(key, LockMode::Turn, |lock| lock.queue.is_empty() && is_quiet(lock))
    }

    fn take_if(&mut self, key: LockKey, mode: LockMode, is_free: impl Fn(&Lock) -> bool) -> bool {
        let mut state = self.owner.locks.state();
        let lock = state.locks.entry(key).or_default();
        let is_taken = is_free(lock);
        if is_taken {
            lock.holders.push((self.owner.id, mode));
            self.list.push((key, mode));
        }
        is_taken
    }

    /// `what` names the lock in an error.
    pub fn take(
        &mut self,
        (key, mode): (LockKey, LockMode),
        wait: Duration,
        what: impl Fn() -> String,
    ) -> Result<()> {
        let (locks, id) = (&self.owner.locks, self.owner.id);
        let mut state = locks.state();
        let lock = state.locks.entry(key).or_default();
        let holders = lock.holders_against((id, mode)).collect::<Vec<_>>();
        let blockers = lock.blockers((id, mode), lock.queue.len()).collect::<Vec<_>>();
        let (is_free, has_holder) = (blockers.is_empty(), !holders.is_empty());
        if state.reaches(holders, id) {
            let message =
                format!("deadlock detected while waiting for {}; roll back and retry", what());
            return Err(LockFailure::Deadlock.error(message));
        }
        // It goes before waiters that themselves wait for it.
        let goes_first = state.reaches(blockers, id);
        let lock = state.locks.entry(key).or_default();
        if is_free || (goes_first && !has_holder) {
            lock.holders.push((id, mode));
            self.list.push((key, mode));
            return Ok(());
        }
        let place = if goes_first { 0 } else { lock.queue.len() };
        lock.queue.insert(place, ((id, mode), std::thread::current()));
        state.waiting.insert(id, key);
        drop(state);

        let deadline = Deadline::after(wait.saturating_sub(interrupt::time_queued()));
        loop {
            std::thread::park_timeout(deadline.remaining().min(INTERRUPT_POLL));
            let (checked, mut state) = (interrupt::check(), locks.state());
            if !state.waiting.contains_key(&id) {
                self.list.push((key, mode));
                return checked;
            }
            if checked.is_err() || deadline.remaining().is_zero() {
                state.waiting.remove(&id);
                state.locks.entry(key).or_default().queue.retain(|(it, _)| it.0 != id);
                state.pass_on(key);
                return checked.and(Err(LockFailure::NotAvailable.error(format!(
                    "another transaction has been writing to {} for over {wait:?}; finish it, \
                     retry later, or work on a fork",
                    what()
                ))));
            }
        }
    }

    /// Gives up one holding of the lock. False if there is none.
    pub fn release(&mut self, key: LockKey, mode: LockMode) -> bool {
        let place = self.list.iter().rposition(|it| *it == (key, mode));
        place.inspect(|place| self.release_where(*place, |at, _| at == *place)).is_some()
    }

    /// Keeps the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.release_where(count, |_, _| true);
    }

    /// Frees those from the place `first` on that `goes` picks, given each one's place.
    pub(super) fn release_where(
        &mut self,
        first: usize,
        mut goes: impl FnMut(usize, (LockKey, LockMode)) -> bool,
    ) {
        if first >= self.list.len() {
            return;
        }
        let (mut state, mut place) = (self.owner.locks.state(), first..);
        for (key, mode) in self.list.extract_if(first.., |it| goes(place.next().unwrap_or(0), *it))
        {
            state.release(key, (self.owner.id, mode));
        }
        if state.locks.is_empty() {
            state.locks.shrink_to(1024);
        }
    }
}

impl Drop for HeldLocks {
    fn drop(&mut self) {
        self.truncate(0);
    }
}
