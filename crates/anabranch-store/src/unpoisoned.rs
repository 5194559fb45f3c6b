//! Standard locks are used throughout, because they keep no global state that `fork()` could tear.

use std::sync::{LockResult, PoisonError};

/// Ignores poisoning: a panic in one call must not take every other thread down with it.
pub trait Unpoisoned<T> {
    fn unpoisoned(self) -> T;
}

impl<T> Unpoisoned<T> for LockResult<T> {
    fn unpoisoned(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}
