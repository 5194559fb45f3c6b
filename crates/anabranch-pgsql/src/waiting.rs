//! Which sessions wait for which, by the numbers that `pg_backend_pid()` gives them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anabranch::dialect::LockOwner;

/// By the id of its owner of locks, each with its number.
type Sessions = BTreeMap<u64, (i64, LockOwner)>;

fn sessions() -> MutexGuard<'static, Sessions> {
    static SESSIONS: Mutex<Sessions> = Mutex::new(BTreeMap::new());
    SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Its session can be asked about until it is dropped.
pub(crate) struct Listing(u64);

impl Listing {
    pub fn new(number: i64, owner: &LockOwner) -> Self {
        sessions().insert(owner.id(), (number, owner.clone()));
        Self(owner.id())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        sessions().remove(&self.0);
    }
}

/// A writer that is no such session, as a merge is, has the number 0.
pub(crate) fn blockers(number: i64) -> Vec<i64> {
    let sessions = sessions();
    let owners = sessions.values().filter(|it| it.0 == number).flat_map(|it| it.1.blockers());
    let mut numbers: Vec<_> = owners.map(|id| sessions.get(&id).map_or(0, |it| it.0)).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}
