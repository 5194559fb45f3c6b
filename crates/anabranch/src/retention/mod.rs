//! How long things are kept: what expires, and what a legal hold keeps all the same.

mod effects;
mod expiry;
mod holds;

pub(crate) use effects::delete_effects_of;
pub use expiry::RetentionReport;
pub(crate) use expiry::apply_retention;
pub(crate) use holds::{history_window, hold_on_branch};
