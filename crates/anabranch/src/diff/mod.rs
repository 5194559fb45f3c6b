//! The difference between any two versions of a volume, at a cost that follows the change.
//!
//! The schemas are compared first, since adding a column touches no row. Then the page maps are,
//! skipping what they share (`pages`). The keys in the pages that differ name the rows that may
//! have changed (`candidates`), and only those are read and compared (`rows`). A fork's diff with its
//! parent also has its threads and store items (`agent`).

mod agent;
pub(crate) mod bag;
mod btree;
mod candidates;
mod change;
mod comparison;
mod difference;
mod integrity;
mod introspection;
mod pages;
pub(crate) mod pairing;
mod patch;
pub(crate) mod reading;
mod redaction;
pub(crate) mod renaming;
pub(crate) mod rows;
pub(crate) mod schema;
mod schema_changes;

pub(crate) use agent::{AgentDiff, all_pages, describe_thread};
pub use agent::{ItemChange, ThreadChange};
pub(crate) use change::hex;
pub use change::{Change, Op, Row, TableCounts};
pub(crate) use comparison::Comparison;
pub(crate) use difference::{Diff, require_tables};
pub(crate) use integrity::Checker;
pub(crate) use pages::is_pointer_map;
pub use patch::{Dialect, SEQUENCE_OF_COLUMN, SequenceAdvance};
pub(crate) use redaction::Viewer;
pub use schema_changes::{SchemaChange, SchemaOp};
