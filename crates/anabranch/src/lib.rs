//! A database for AI agents. An agent's checkpoints and the SQL data it works on are stored
//! together, so that they resume, rewind and fork together.
//!
//! ```
//! use anabranch::{Database, Value};
//!
//! # fn main() -> anabranch::Result<()> {
//! let db = Database::open(":memory:")?;
//! let main = db.main();
//! main.execute("create table leads (id integer primary key, score)", ())?;
//! main.execute("insert into leads (score) values (?)", [5])?;
//!
//! let trial = main.fork("trial")?;
//! trial.execute("update leads set score = 9", ())?;
//! assert_eq!(main.execute("select score from leads", ())?.rows, [[Value::Integer(5)]]);
//! trial.discard()?;
//! # Ok(())
//! # }
//! ```
//!
//! From the top, the layers are `ops` (this API), `erasure`, `sync`, `feed`, `views`, `retention`,
//! `lineage` and `branching`, `merge`, `diff`, `effects` and `agent` (checkpoints), `sql`, `tokens` and `rights`.
//! History and storage are in `anabranch-store`.

mod agent;
mod branching;
mod diff;
mod effects;
mod erasure;
mod feed;
mod lineage;
mod merge;
mod ops;
mod retention;
mod rights;
mod sql;
mod sync;
mod tokens;
mod views;

pub use agent::messages::Message;
pub use anabranch_store::{
    Anchor, Clock, Collection, Commit, CommitId, CommitInfo, Durability, Error, ErrorKind, Origin,
    Point, Result, Timestamp, Verification, interrupt,
};
pub use diff::{Change, Dialect, Op, Row, SchemaChange, SchemaOp, TableCounts};
pub use effects::OnceOptions;
pub use erasure::{Erasure, ErasureReport};
pub use feed::{FeedEntry, FeedItem, FeedOptions};
pub use lineage::Blame;
pub use merge::{
    Conflict, ConflictFile, ConflictKind, MergeOptions, MergeResult, OnConflict, Resolution,
    Resolver, Side, Skipped, conflicts_of,
};
pub use ops::{
    Branch, BranchInfo, Changes, Connection, Database, Diff, Feed, ForkOptions, Inspection,
    MergeCheck, Options, Snapshot, State, Step, SyncReport, SyncRunner, Thread, ThreadCheckpoint,
    Transaction, parse_duration, parse_size,
};
pub use retention::RetentionReport;
pub use rights::{
    Direction, Grant, LegalHold, Privilege, Protection, Quota, Retention, SyncJob, SyncMode,
    UnityCatalog,
};
pub use sql::{
    ImportedTable, MergeRule, Params, RowSink, Rows, Value, is_complete, quote_identifier,
    statements,
};
pub use tokens::{TokenInfo, TokenOptions};

/// Checkpoints as bytes, for the adapter of an agent framework. Applications use [`Thread`].
pub mod checkpoints {
    pub use crate::agent::{
        Channel, ChannelHistory, Checkpoint, CheckpointKey, NewCheckpoint, Part, Query, Stored,
        TaskWrite, Transcript, TranscriptEntry, TranscriptWrite,
    };
    pub use crate::ops::{Checkpoints, Reader, StoredState, ThreadLock};
}

/// Long-term memory as bytes, for the adapter of an agent framework.
pub mod items {
    pub use crate::agent::{Item, ItemKey, NamespaceQuery, NewItem, Search};
    pub use crate::ops::Items;
}

/// Data as a value in a graph's state, for the adapter of an agent framework.
pub mod workspace {
    pub use crate::agent::{DataRef, FailedAttempt, PublishCall};
    pub use crate::ops::{PrivateFork, Progress, Publication, Savepoint};
    pub use crate::sql::{Access, Confinement};
}

/// For the front end that translates PostgreSQL's dialect.
#[doc(hidden)]
pub mod dialect {
    pub use crate::sql::{
        Accumulator, Extension, Pairs, Scalar, SchemaChanged, SchemaId, is_administration,
    };
}

#[doc(hidden)]
pub use {
    effects::REPLY_PREFIX,
    ops::{Claim, Effect},
};

/// For the crate that moves data in and out.
#[doc(hidden)]
pub mod lake {
    pub use crate::feed::{ColumnShape, TableShape};
    pub use crate::ops::write_new;
    pub use crate::sync::{Connector, ErasedRow, Erasing, Link, Round, Run, Worker, install};
}

/// The operations over a network, for the crates that supply the transport.
#[doc(hidden)]
pub mod remote {
    pub use crate::ops::{Dial, Guest, Host, Link, SessionLimits, Sessions};
}

/// The longest SQL value or row, and the longest serialized value in a checkpoint.
pub const MAX_VALUE_BYTES: usize = 256 << 20;
/// How deep a value in a checkpoint can nest.
pub const MAX_NESTING: usize = 200;
