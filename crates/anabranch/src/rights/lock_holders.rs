//! Who in this process holds each branch's write lock, so that a `Busy` can say so.

use std::sync::{Arc, Mutex, Weak};

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned};
use quick_cache::sync::Cache;

use super::caller::Caller;

const REMEMBERED_BRANCHES: usize = 1024;

pub(super) struct LockHolders {
    of_branches: Cache<String, Weak<Caller>>,
    /// Oldest first.
    of_rows: Cache<String, Arc<Mutex<Vec<Weak<Caller>>>>>,
}

impl Default for LockHolders {
    fn default() -> Self {
        Self {
            of_branches: Cache::new(REMEMBERED_BRANCHES),
            of_rows: Cache::new(REMEMBERED_BRANCHES),
        }
    }
}

/// Its caller is known as the lock's holder until it is dropped, or another takes the lock.
pub(crate) struct Holding {
    _caller: Arc<Caller>,
}

impl Caller {
    /// `taken` is the outcome of waiting for the branch's write lock.
    pub fn hold<T>(&self, branch: &str, taken: Result<T>) -> Result<(T, Holding)> {
        let (lock, caller) = (self.waited(branch, taken)?, Arc::new(self.clone()));
        self.policies.lock_holders.of_branches.insert(branch.to_owned(), Arc::downgrade(&caller));
        Ok((lock, Holding { _caller: caller }))
    }

    /// The same, for one of the many that lock rows of the branch.
    pub fn hold_rows(&self, branch: &str, taken: Result<()>) -> Result<Holding> {
        self.waited(branch, taken)?;
        let all = &self.policies.lock_holders.of_rows;
        let writers = all.get_or_insert_with(branch, || Ok::<_, Error>(Arc::default()))?;
        let (mut writers, caller) = (writers.lock().unpoisoned(), Arc::new(self.clone()));
        writers.retain(|writer| writer.strong_count() > 0);
        writers.push(Arc::downgrade(&caller));
        Ok(Holding { _caller: caller })
    }

    /// For a wait after which the caller does not have the lock yet.
    pub fn waited<T>(&self, branch: &str, taken: Result<T>) -> Result<T> {
        taken.map_err(|error| self.naming_the_holder(branch, error))
    }

    fn holder(&self, branch: &str) -> Option<Arc<Self>> {
        let LockHolders { of_branches, of_rows } = &self.policies.lock_holders;
        of_branches.get(branch).and_then(|it| it.upgrade()).or_else(|| {
            let writers = of_rows.get(branch)?;
            let writers = writers.lock().unpoisoned();
            // The waiter may be among them.
            let is_other = |it: &Arc<Self>| {
                (it.actor(), &it.identity.token) != (self.actor(), &self.identity.token)
            };
            writers.iter().filter_map(Weak::upgrade).find(is_other)
        })
    }

    /// Only an admin may know of other roles, or of tokens.
    fn naming_the_holder(&self, branch: &str, error: Error) -> Error {
        let is_timeout =
            error.kind() == ErrorKind::Busy && !error.is_restored() && !error.is_stale();
        let Some(holder) = self.holder(branch).filter(|_| is_timeout) else { return error };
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
