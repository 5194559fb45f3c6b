//! Generated ids that never collide between branches.
//!
//! Each table has a database-wide counter: the set of ids that some process has claimed. Before a
//! statement, `sqlite_sequence` is raised to ids that this process owns or that look free. After
//! it, whatever it used beyond our own is claimed. If another process got there first, the
//! statement is undone and runs again inside a block reserved for it. No lock is held meanwhile.
//!
//! The tables that a job writes back to PostgreSQL take their ids from there instead (`source`).

mod allocator;
mod counters;
mod drawing;
mod mark;
mod sequences;
mod source;
mod source_draws;
mod table;

pub(crate) use allocator::{IdAllocator, Ids, Reservation};
pub(crate) use counters::Counters;
pub(crate) use drawing::{DRAWN_KEY, Drawing, drawn_key, with_sequences};
pub use drawing::{Drawn, Numbers, SequenceEnded, last_value, next_value, watch_draws};
pub(crate) use mark::IdMark;
pub(crate) use sequences::last_drawn_by;
pub use sequences::{NEXT_VALUE, SEQUENCE_PREFIX, Steps};
pub(crate) use source::Sources;
pub use source::{SourceSequences, install_sequences};
pub(crate) use table::{IdTable, restore_changes, set_last_rowid, with_autoincrement};
