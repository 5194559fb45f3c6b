//! What the front ends show: rows, changes, conflicts, merges, commits and branches, each in the one
//! form that the CLI's `--json`, HTTP, MCP, the SQL functions and Python share.
//!
//! A field that is added here appears in all the JSON and, under the feature `openapi`, in the
//! OpenAPI document. The comments on the fields are that document's descriptions. The Python
//! module lists each type's fields, and does not compile until it has the new one.
//!
//! The engine's own types are separate, because their serialized form is the client's protocol.

mod changes;
mod conflict_file;
mod history;
mod merges;
mod object;
mod values;

pub use changes::{
    Change, Counts, DiffSummary, FeedEntry, ItemChange, ItemValue, SchemaChange, ThreadChange,
};
pub use conflict_file::ConflictFile;
pub use history::{AuditReport, Blame, Branch, Checkpoint, Commit, DiscardedBranch, Reads};
pub use merges::{Conflict, MergeResult, Side};
pub use object::Object;
pub use values::{Id, Infinity, Row, Time, count_values};
