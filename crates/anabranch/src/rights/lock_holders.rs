//! Who in this process holds each branch's write lock, so that a `Busy` can say so.

use std::sync::{Arc, Weak};

use anabranch_store::{Error, ErrorKind, Result};
use quick_cache::sync::Cache;

use super::caller::Caller;

const REMEMBERED_BRANCHES: usize = 1024;

pub(super) struct LockHolders(Cache<String, Weak<Caller>>);

impl Default for LockHolders {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED_BRANCHES))
    }
}

/// Its caller is known as the lock's holder until it is dropped, or another takes the lock.
pub(crate) struct Holding {
    _caller: Arc<Caller>,
}

impl Caller {
    /// `taken` is the outcome of waiting for the branch's write lock.
    pub fn hold<T>(&self, branch: &str, taken: Result<T>) -> Result<(T, Holding)> {
        let lock = taken.map_err(|error| self.naming_the_holder(branch, error))?;
        let caller = Arc::new(self.clone());
        self.policies.lock_holders.0.insert(branch.to_owned(), Arc::downgrade(&caller));
        Ok((lock, Holding { _caller: caller }))
    }

    /// Only an admin may know of other roles, or of tokens.
    fn naming_the_holder(&self, branch: &str, error: Error) -> Error {
        let is_timeout =
            error.kind() == ErrorKind::Busy && !error.is_restored() && !error.is_stale();
        let holder = self.policies.lock_holders.0.get(branch).and_then(|it| it.upgrade());
        let Some(holder) = holder.filter(|_| is_timeout) else { return error };
        let is_admin = self.is_admin().unwrap_or(false);
        let is_colleague = self.identity.fork.is_none() && holder.role() == self.role();
        if !is_admin && !is_colleague {
            return error;
        }
        let token = holder.identity.token.as_ref().filter(|_| is_admin);
        let token = token.map(|id| format!(", with token {id}")).unwrap_or_default();
        let message = format!("{error}; the lock is held by {:?}{token}", holder.actor());
        if error.message().starts_with("deadlock") { error } else { Error::busy(message) }
    }
}
