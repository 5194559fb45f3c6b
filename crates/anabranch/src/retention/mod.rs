//! How long things are kept: what expires, and what a legal hold keeps all the same.

mod attempts;
mod discarded;
mod effects;
mod expiry;
mod holds;
mod tombstones;

pub(crate) use attempts::{begin_attempt, is_running_attempt};
pub(crate) use discarded::{Fate, fate_of};
pub(crate) use effects::delete_effects_of;
pub use expiry::RetentionReport;
pub(crate) use expiry::apply_retention;
pub(crate) use holds::{history_window, hold_against_expiry, hold_on_branch, log_window};
pub(crate) use tombstones::tombstones_kept_since;
