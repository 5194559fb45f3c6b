//! SQL: stock SQLite on a copy-on-write file system of our own.
//!
//! A [`VolumeConnection`] is a SQLite connection that can be pointed at any version of a volume.
//! A [`Session`] decides which: it follows a branch, takes its write lock, and turns each
//! transaction that SQLite commits into a commit of the branch.
//!
//! Its folders are layers, whose order is in `docs/architecture.md`.

mod catalog;
mod changes;
mod compiler;
mod connection;
mod executor;
mod external;
mod ids;
mod inputs;
pub(crate) mod locks;
mod permissions;
mod replay;
pub(crate) mod script;
mod session;
mod syntax;
mod value;
mod vfs;

pub use catalog::MergeRule;
pub(crate) use catalog::{Catalog, Counter};
pub use changes::RowChange;
pub(crate) use compiler::{
    Footprint, RecordedStatement, declared_precision, declared_scale, require_precision,
    round_to_scale,
};
pub use compiler::{KEEPS_PRECISION, ONLY_TEXT, unrounded};
pub(crate) use connection::{Pool, VolumeConnection, new_image, vectors};
pub(crate) use external::open_for_users;
pub use external::{Accumulator, EXPRESSION_FUNCTIONS, Extension, Pairs, Scalar, install};
pub(crate) use external::{Cells, ExternalFunction, ExternalTable, Narrowing, Ordering, Scan};
pub(crate) use ids::{Counters, IdMark, last_drawn_by, with_sequences};
pub use ids::{
    Drawn, NEXT_VALUE, Numbers, SEQUENCE_PREFIX, SequenceEnded, Steps, last_value, next_value,
    watch_draws,
};
pub use ids::{SourceSequences, install_sequences};
pub use inputs::QueryInputs;
pub use permissions::{Access, Confinement};
pub(crate) use replay::{Replay, Replayer, Unrepeatable};
pub use session::{ImportedTable, Isolation, Noting, SchemaChanged, SchemaId};
pub(crate) use session::{
    LogMark, Mode, PrivateVolume, Recorder, Session, SqlEngine, TableSource, Target, copy_source,
};
pub use syntax::{
    ColumnDefinition, Constraint, ConstraintKind, ForeignKey, TableDefinition,
    calls_branch_function, is_administration, is_complete, is_query, quote_identifier, statements,
};
pub(crate) use syntax::{
    Constant, RowFilter, VirtualTableDefinition, is_query_in_postgres, is_same_sql,
    leaves_settings, may_leave_settings_in_postgres, row_filters, temporary_trigger, tokens,
    trigger_steps,
};
pub use value::{Params, RowSink, Rows, SqlState, TypedValue, Value};
