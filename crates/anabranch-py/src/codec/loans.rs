//! Handing out again the clones that an earlier load of a list handed out.
//!
//! A new clone is several objects for Python to allocate, collect and free. So we keep a reference
//! to each, and lend it again once it is the only one and the clone is still as new.
//!
//! Dropping a clone can run any Python code, since a caller may have put anything in it. That must
//! not happen under a lock, which rules out the caches that the rest of the codec uses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use anabranch::checkpoints::Part;
use pyo3::prelude::*;

use super::Decoded;
use super::cache::{CachedValue, put};
use super::frozen::{CurrentClasses, Frozen};

/// A caller often holds one turn's result until the next turn ends.
const CLONES: usize = 2;
/// What a caller has added to a clone has no weight that we know, so only a count can bound it.
const MAX_LISTS: usize = 64;
/// Shorter ones, such as a task's writes, would only push conversations out.
const MIN_ITEMS: usize = 8;

/// The thread, and the digest of the list's first part.
type Key = (u64, u128);

struct Loan {
    digest: u128,
    known: Arc<CachedValue>,
    /// The last to be lent comes first.
    clones: [Option<Py<PyAny>>; CLONES],
    bytes: u64,
}

/// One for each item of a list, as it was last loaded.
#[derive(Default)]
pub(super) struct Loans {
    /// `None` for a list that is not kept.
    key: Option<Key>,
    items: Vec<Loan>,
    bytes: u64,
    /// Dropped with this, or when it is kept.
    ended: Vec<Py<PyAny>>,
}

impl Loans {
    /// A clone of the item at `index`, if that is still `part`.
    pub fn lend<'py>(
        &mut self,
        py: Python<'py>,
        index: usize,
        part: &Part,
        classes: &mut CurrentClasses,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let loan = self.items.get_mut(index).filter(|loan| loan.digest == part.digest());
        let Some(Loan { known, clones, .. }) = loan else { return Ok(None) };
        let Some(frozen) = &known.value else { return Ok(None) };
        let free = clones.iter().position(|clone| {
            clone.as_ref().is_some_and(|clone| frozen.is_as_new(clone.bind(py), classes))
        });
        if free.is_none() {
            let Some(new) = frozen.thaw(py, classes)? else { return Ok(None) };
            self.ended.extend(clones[CLONES - 1].replace(new.unbind()));
        }
        clones[..=free.unwrap_or(CLONES - 1)].rotate_right(1);
        Ok(clones[0].as_ref().map(|clone| clone.bind(py).clone()))
    }

    /// Notes that the item at `index` is another now.
    pub fn start<'py>(&mut self, index: usize, (item, known): Decoded<'py>) -> Bound<'py, PyAny> {
        let mut clones = [const { None }; CLONES];
        clones[0] = known.value.as_ref().map(|_| item.clone().unbind());
        let bytes =
            known.bytes() + CLONES as u64 * known.value.as_ref().map_or(0, Frozen::clone_bytes);
        self.bytes += bytes;
        let loan = Loan { digest: known.part.digest(), known, clones, bytes };
        if let Some(old) = put(&mut self.items, index, loan) {
            self.end(old);
        }
        item
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<CachedValue>> {
        self.items.iter().map(|loan| &loan.known)
    }

    fn end(&mut self, loan: Loan) {
        self.bytes -= loan.bytes;
        self.ended.extend(loan.clones.into_iter().flatten());
    }

    fn shorten_while(&mut self, is_too_long: impl Fn(&Self) -> bool) {
        while is_too_long(self)
            && let Some(last) = self.items.pop()
        {
            self.end(last);
        }
    }
}

/// The loans of the lists that were loaded last, the newest first.
pub(super) struct Lender {
    lists: Mutex<VecDeque<Loans>>,
    max_bytes: u64,
}

impl Lender {
    pub fn new(max_bytes: u64) -> Self {
        Self { lists: Mutex::default(), max_bytes }
    }

    /// Another load of the list gets none until these are given back to [`Self::keep`].
    pub fn take(&self, thread: u64, parts: &[Arc<Part>]) -> Loans {
        if parts.len() < MIN_ITEMS {
            return Loans::default();
        }
        let key = Some((thread, parts[0].digest()));
        let mut lists = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        let found = lists.iter().position(|it| it.key == key).and_then(|index| lists.remove(index));
        drop(lists);
        let mut loans = found.unwrap_or_else(|| Loans { key, ..Loans::default() });
        loans.shorten_while(|loans| loans.items.len() > parts.len());
        loans
    }

    pub fn keep(&self, mut loans: Loans) {
        loans.shorten_while(|loans| loans.bytes > self.max_bytes);
        loans.ended = Vec::new();
        if loans.key.is_none() || loans.items.is_empty() {
            return;
        }
        let mut lists = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        let rival = lists.iter().position(|it| it.key == loans.key).and_then(|at| lists.remove(at));
        lists.push_front(loans);
        let mut bytes = 0;
        let fitting = lists.iter().take(MAX_LISTS).take_while(|loans| {
            bytes += loans.bytes;
            bytes <= self.max_bytes
        });
        let fitting = fitting.count();
        let evicted = lists.split_off(fitting);
        drop(lists);
        drop((rival, evicted));
    }
}
