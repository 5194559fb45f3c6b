//! A session's advisory locks. They are among the engine's locks, so a deadlock that also goes
//! through a row is found. SQLite's connections serve every session, so a statement's thread holds
//! its session's locks while it runs.

use std::cell::RefCell;
use std::time::Duration;

use anabranch::dialect::{HeldLocks, LockKey, LockMode, LockOwner};

use crate::settings::Settings;
use crate::waiting::Listing;
use crate::{Error, Result};

/// For one session.
const MAX_LOCKS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Session,
    Transaction,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Request {
    pub key: (i64, Option<i64>),
    pub mode: LockMode,
}

pub(crate) struct AdvisoryLocks {
    /// Each branch has its own, as each database does in PostgreSQL.
    branch: String,
    of_session: HeldLocks,
    pub of_transaction: HeldLocks,
    wait: Duration,
    /// Those that the running statement has taken, if it may be undone and run again.
    taken: Option<Vec<Request>>,
    _listing: Listing,
}

thread_local! {
    static IN_USE: RefCell<Option<AdvisoryLocks>> = const { RefCell::new(None) };
}

/// Lends the locks to the functions that `work` calls.
pub(crate) fn lend<T>(
    locks: &mut Option<AdvisoryLocks>,
    (wait, may_run_again): (Duration, bool),
    work: impl FnOnce() -> T,
) -> T {
    /// It gives them back after a panic too, or the thread would keep them.
    struct Loan<'a>(&'a mut Option<AdvisoryLocks>, Option<AdvisoryLocks>);

    impl Drop for Loan<'_> {
        fn drop(&mut self) {
            *self.0 = IN_USE.replace(self.1.take());
        }
    }

    let lent =
        locks.take().map(|it| AdvisoryLocks { wait, taken: may_run_again.then(Vec::new), ..it });
    let _loan = Loan(locks, IN_USE.replace(lent));
    work()
}

pub(crate) fn in_use<T>(work: impl FnOnce(&mut AdvisoryLocks) -> Result<T>) -> Result<T> {
    IN_USE.with_borrow_mut(|locks| {
        work(
            locks
                .as_mut()
                .ok_or_else(|| Error::unsupported("an advisory lock in this statement"))?,
        )
    })
}

impl AdvisoryLocks {
    pub fn new(owner: &LockOwner, settings: &Settings) -> Self {
        Self {
            _listing: Listing::new(settings.session_number(), owner),
            branch: settings.database().to_owned(),
            of_session: owner.holding_nothing(),
            of_transaction: owner.holding_nothing(),
            wait: Duration::ZERO,
            taken: None,
        }
    }

    fn key(&self, request: Request) -> LockKey {
        LockKey::of(("advisory", &self.branch, request.key))
    }

    /// False if another session has it, and this one does not wait.
    pub fn lock(&mut self, request: Request, scope: Scope, waits: bool) -> Result<bool> {
        let taken = self.taken.as_ref().filter(|_| scope == Scope::Session);
        if taken.is_some_and(|taken| taken.contains(&request)) {
            return Ok(true);
        }
        if self.of_session.count() + self.of_transaction.count() >= MAX_LOCKS {
            return Err(Error::new(
                "54000",
                format!("a session can hold {MAX_LOCKS} advisory locks"),
            ));
        }
        let key = self.key(request);
        let held =
            if scope == Scope::Session { &mut self.of_session } else { &mut self.of_transaction };
        if waits {
            let (first, second) = request.key;
            let second = second.map(|it| format!(", {it}")).unwrap_or_default();
            held.take((key, request.mode), self.wait, || {
                format!("the advisory lock ({first}{second})")
            })?;
        } else if !held.try_take(key, request.mode) {
            return Ok(false);
        }
        self.taken.iter_mut().filter(|_| scope == Scope::Session).for_each(|it| it.push(request));
        Ok(true)
    }

    /// False if the session does not have it.
    pub fn unlock(&mut self, request: Request) -> bool {
        self.of_session.release(self.key(request), request.mode)
    }

    pub fn unlock_all(&mut self) {
        self.of_session.truncate(0);
    }
}
