//! Locks on rows, so that transactions of one process can write to one branch at once.
//!
//! A row is locked through its unique keys. A transaction runs a statement first, and then locks
//! the keys of what that changed (`claims`). The locks keep others of this process off those rows, so
//! its changes can be made again on any later head (`reapply`). What was committed between its
//! snapshot and its lock is in `history`.
//!
//! A writer that locks no rows takes the whole branch, which is one more lock in the same table.

mod claims;
mod history;
mod reapply;
mod requests;
mod row_locks;
mod shape;
mod table;

pub(crate) use claims::{Claim, Role};
pub(crate) use history::Since;
pub(crate) use reapply::{Kept, reapply};
pub use requests::{WhenLocked, is_row_locked, request_row_lock};
pub(crate) use row_locks::RowLocks;
pub(crate) use shape::{Shape, Shapes};
pub(crate) use table::Locks;
pub use table::{HeldLocks, LockFailure, LockKey, LockMode, LockOwner};
