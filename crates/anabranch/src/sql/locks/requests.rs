//! `SELECT ... FOR UPDATE`. A dialect's statement names each row that it wants locked, through a
//! function, and the locks are taken once it has run.

use std::cell::RefCell;
use std::sync::Arc;

use super::shape::Shape;
use super::table::{LockKey, LockMode, LockOwner};
use crate::sql::value::Value;

/// What to do about a row that another transaction has locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenLocked {
    Wait,
    Fail,
    Skip,
}

pub(super) struct Request {
    pub table: Arc<Shape>,
    pub identity: Vec<Value>,
    pub mode: LockMode,
    pub when_locked: WhenLocked,
}

pub(crate) struct Requests {
    pub(super) owner: LockOwner,
    pub(super) branch: LockKey,
    /// Those that the statement reads.
    pub(super) tables: Vec<Arc<Shape>>,
    pub(super) list: Vec<Request>,
    /// How many more it takes.
    pub(super) room: usize,
    pub is_incomplete: bool,
}

thread_local! {
    static REQUESTS: RefCell<Option<Requests>> = const { RefCell::new(None) };
}

impl Requests {
    pub fn note<T>(self, work: impl FnOnce() -> T) -> (T, Self) {
        let outer = REQUESTS.replace(Some(self));
        let result = work();
        (result, REQUESTS.replace(outer).expect("it was set above"))
    }

    fn table(&self, name: &str) -> Option<&Arc<Shape>> {
        self.tables.iter().find(|table| table.table.eq_ignore_ascii_case(name))
    }
}

/// `identity` is the row's primary key or, without one, all its columns that are not generated. It
/// does nothing for a transaction that has the whole branch.
pub fn request_row_lock(table: &str, identity: &[Value], mode: LockMode, when_locked: WhenLocked) {
    REQUESTS.with_borrow_mut(|requests| {
        let Some(requests) = requests else { return };
        match requests.table(table).cloned() {
            Some(table) if requests.list.len() < requests.room && !table.needs_whole_branch => {
                requests.list.push(Request {
                    table,
                    identity: identity.to_vec(),
                    mode,
                    when_locked,
                })
            }
            table => requests.is_incomplete |= table.is_some(),
        }
    });
}

/// Whether [`request_row_lock`] would have to wait now.
pub fn is_row_locked(table: &str, identity: &[Value], mode: LockMode) -> bool {
    let is_locked = |requests: &Requests| {
        let key = requests.table(table)?.identity.of_values(requests.branch, identity.iter());
        Some(requests.owner.is_blocked(key, mode))
    };
    REQUESTS.with_borrow(|requests| requests.as_ref().and_then(is_locked)).unwrap_or(false)
}
