//! Forking, resetting, discarding, restoring and comparing branches under a caller's rights, for the
//! API and for SQL's `anabranch_*` functions alike.

mod differ;
mod life_cycle;
mod restore;

pub(crate) use differ::Differ;
pub(crate) use life_cycle::Branches;
pub use restore::{DiscardedInfo, RestoreOptions};
