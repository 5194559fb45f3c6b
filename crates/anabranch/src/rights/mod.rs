//! Who may do what.
//!
//! One record, the [`Policy`], holds the roles with their grants, and the database's other rules.
//! A [`Caller`] is whoever an operation runs for, and [`Rights`] are a caller's on one branch. Every
//! layer above asks those before it reads or writes, and a refusal goes into the audit trail.

mod caller;
mod change;
mod grant;
mod lock_holders;
mod object;
mod policy;
mod policy_cache;
mod scope;
mod sync_job;

pub(crate) use caller::{Caller, Identity, RightsSource};
pub(crate) use change::PolicyChange;
pub(crate) use grant::matches_table;
pub use grant::{Grant, Privilege};
pub(crate) use lock_holders::Holding;
pub(crate) use object::{
    AUDIT, CHECKPOINTS, Columns, EFFECTS, Object, STORE, THREAD_TABLES, THREADS, Within,
};
pub use policy::{LegalHold, Protection, Quota, Retention};
pub(crate) use policy::{Policy, Role};
pub(crate) use policy_cache::PolicyCache;
pub(crate) use scope::Rights;
pub use sync_job::{Direction, FollowedTable, SyncJob, SyncMode, UnityCatalog};
