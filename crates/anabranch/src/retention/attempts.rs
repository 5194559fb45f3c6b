//! The fork of an attempt does not expire while the attempt runs, which a lock tells every process.

use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{Error, Result, Store, random_u64};

const PREFIX: &str = "attempt-";

fn try_lock(store: &Store, fork: &str) -> Result<Option<Lock>> {
    store.lock(&format!("running/{fork}"), Duration::ZERO)
}

/// A name for the fork, and the lock that keeps it.
pub(crate) fn begin_attempt(store: &Store) -> Result<(String, Lock)> {
    let name = format!("{PREFIX}{:012x}", random_u64() >> 16);
    let taken = || Error::busy(format!("another attempt has the name {name:?}; retry"));
    let lock = try_lock(store, &name)?.ok_or_else(taken)?;
    Ok((name, lock))
}

pub(crate) fn is_running_attempt(store: &Store, fork: &str) -> Result<bool> {
    Ok(fork.starts_with(PREFIX) && try_lock(store, fork)?.is_none())
}
