//! Three-way merge.
//!
//! [`three_way`] takes a base, a source and a target version and makes a fourth that nothing names
//! yet. It plans the merged schema (`plan`), brings the target to it (`ddl`), streams the source's
//! changed rows into it (`rows`, `keyless`), and checks the references of what changed. Everything
//! else is built from that step: several bases, many sources, a revert, and catching up with
//! writers that moved the target meanwhile (`merged`). Only the final swap changes a branch (`job`).
//! Around that step, `check` makes sure that what the source read still holds.

mod bases;
mod cells;
mod check;
mod column_notes;
mod conflict;
mod conversions;
mod ddl;
mod dependents;
mod drops;
mod failure;
mod id_marks;
mod intake;
mod items;
mod job;
mod join;
mod json;
mod keyless;
mod merged;
mod merger;
mod options;
mod permission;
mod plan;
mod records;
mod references;
mod restarts;
mod reverting;
pub(crate) mod revision;
mod row_locking;
mod rows;
mod set_rule;
mod source;
mod threads;
mod three_way;
mod undecided;
mod write_back;
mod writer;

pub(crate) use bases::MergeBases;
pub(crate) use check::{own_blocks, renew_reads, run_again};
pub use column_notes::{CONVERSIONS, FIRST_DEFAULT};
pub(crate) use conflict::stopped_by;
pub use conflict::{Conflict, ConflictKind, Resolution, Side, conflicts_of};
pub(crate) use failure::Failure;
pub(crate) use job::MergeJob;
pub(crate) use join::Join;
pub use join::Joining;
pub(crate) use merger::{Check, Merger, parent_of};
pub use options::{MergeOptions, MergeResult, OnConflict, Resolver, Skipped, Stale};
pub use permission::SEPARATE_DATABASE;
pub(crate) use permission::require_followed_rows_kept;
pub use records::{COMMENT_PREFIX, ENUM_PREFIX, SCHEMA_PREFIX};
pub(crate) use reverting::{Landed, Left, Reverts};
pub(crate) use set_rule::set_rule;
pub(crate) use source::{PublishRequest, Publishing, Source};
pub(crate) use write_back::Landing;
