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
//! `docs/architecture.md` has a tour of the layers. History and storage are in `anabranch-store`.

mod agent;
mod api;
mod atomic_file;
mod branching;
mod context;
mod deferred_table;
mod delivery;
mod diff;
mod effects;
mod erasure;
mod feed;
mod limits;
mod lineage;
mod merge;
pub mod output;
mod points;
mod protocol;
mod publishing;
mod retention;
mod rights;
mod sql;
mod sync_status;
mod system_tables;
mod tokens;
mod units;
mod upstream;
mod workers;

pub use agent::Status;
pub use agent::messages::Message;
pub use anabranch_store::budget::Budget;
pub use anabranch_store::{
    Anchor, Clock, Collection, Commit, CommitId, CommitInfo, Durability, Error, ErrorKind, Origin,
    Point, Result, Timestamp, Verification, interrupt,
};
pub use api::{
    AnswerOptions, Branch, BranchInfo, Changes, Connection, Database, DeliveryOptions,
    DeliveryReport, Diff, Feed, ForkOptions, Inspection, MergeCheck, Options, Snapshot, State,
    Statements, Step, SyncReport, SyncRunner, Thread, ThreadCheckpoint, Transaction,
};
pub use branching::{DiscardedInfo, RestoreOptions};
pub use diff::{
    Change, Dialect, ItemChange, Op, Row, SchemaChange, SchemaOp, TableCounts, ThreadChange,
};
#[doc(hidden)]
pub use diff::{SEQUENCE_OF_COLUMN, SequenceAdvance};
pub use effects::{EffectStep, OnceOptions};
pub use erasure::{Erasure, ErasureReport};
pub use feed::{FeedEntry, FeedItem, FeedOptions};
pub use limits::{MAX_NESTING, MAX_VALUE_BYTES};
pub use lineage::Blame;
pub use merge::{
    Conflict, ConflictKind, MergeOptions, MergeResult, OnConflict, Resolution, Resolver, Side,
    Skipped, Stale, conflicts_of,
};
pub use output::ConflictFile;
pub use retention::RetentionReport;
pub use rights::{
    Direction, Grant, LegalHold, Privilege, Protection, Quota, Retention, SyncJob, SyncMode,
    UnityCatalog,
};
pub use sql::{
    ImportedTable, MergeRule, Params, QueryInputs, RowSink, Rows, SqlState, TypedValue, Value,
    is_complete, quote_identifier, statements,
};
pub use tokens::{TokenInfo, TokenOptions};
pub use units::{parse_duration, parse_size};

/// Checkpoints as bytes, for the adapter of an agent framework. Applications use [`Thread`].
pub mod checkpoints {
    pub use crate::agent::{
        Channel, ChannelHistory, Checkpoint, CheckpointKey, NewCheckpoint, Part, Query, Stored,
        TaskWrite, Transcript, TranscriptEntry, TranscriptWrite,
    };
    pub use crate::api::{Checkpoints, Reader, Resumption, RunClaim, StoredState, ThreadLock};
}

/// Long-term memory as bytes, for the adapter of an agent framework.
pub mod items {
    pub use crate::agent::{Item, ItemKey, NamespaceQuery, NewItem, Search};
    pub use crate::api::Items;
}

/// Data that belongs to a thread until it is published, for the adapter of an agent framework.
pub mod workspace {
    pub use crate::agent::{CallSite, DataRef, FailedAttempt, PublishCall};
    pub use crate::api::{
        Attempt, PrivateFork, Progress, Publication, Published, Ref, Savepoint, Workspace,
        WorkspaceStep,
    };
    pub use crate::merge::Joining;
    pub use crate::sql::{Access, Confinement};
}

/// For the front end that translates PostgreSQL's dialect.
#[doc(hidden)]
pub mod dialect {
    pub use crate::api::{Report, Rules, Translator, install_translator};
    pub use crate::merge::{
        COMMENT_PREFIX, CONVERSIONS, ENUM_PREFIX, FIRST_DEFAULT, SCHEMA_PREFIX, SEPARATE_DATABASE,
    };
    /// For sequences.
    pub mod sequences {
        pub use crate::sql::{
            Drawn, NEXT_VALUE, Numbers, SEQUENCE_PREFIX, SequenceEnded, Steps, last_value,
            next_value, watch_draws,
        };
    }

    pub use crate::sql::locks::{
        HeldLocks, LockFailure, LockKey, LockMode, LockOwner, WhenLocked, is_row_locked,
        request_row_lock,
    };
    pub use crate::sql::{
        Accumulator, ColumnDefinition, Constraint, ConstraintKind, EXPRESSION_FUNCTIONS, Extension,
        ForeignKey, Isolation, KEEPS_PRECISION, Noting, ONLY_TEXT, Pairs, RowChange, Scalar,
        SchemaChanged, SchemaId, TableDefinition, calls_branch_function, install,
        is_administration, unrounded,
    };
}

#[doc(hidden)]
pub use {
    anabranch_store::{budget, stack},
    api::{AttemptFork, Claim, Effect},
    effects::REPLY_PREFIX,
    sql::is_query,
};

/// For the crate that moves data in and out.
#[doc(hidden)]
pub mod lake {
    pub use crate::api::{Applied, Connector, Follower, Following, Run, Worker, install};
    pub use crate::atomic_file::write_new;
    pub use crate::erasure::{ErasedRow, Erasing, Link};
    pub use crate::feed::{ColumnShape, Round, TableShape};
    pub use crate::rights::FollowedTable;
    pub use crate::sql::{SourceSequences, install_sequences};
    pub use crate::upstream::{IdleSessions, Locked, OutgoingTable, Refusal, Upstream};
}

/// The operations over a network, for the crates that supply the transport.
#[doc(hidden)]
pub mod remote {
    pub use crate::protocol::{Dial, Host, Link, ServerConnection, SessionLimits, Sessions};
}
