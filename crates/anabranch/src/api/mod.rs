//! The one API that every front end calls.
//!
//! `operations` is the table of its calls. The other files hold the handles that the calls are made on,
//! and the longer bodies. `remote` carries a call to a server.

mod backup;
mod branch;
mod checking;
mod checkpoints;
mod connection;
mod connector;
mod database;
mod deferring;
mod dialect;
mod diff;
mod effects;
mod engine;
mod exporting;
mod feed;
mod inspection;
mod items;
mod login;
mod maintenance;
mod merging;
mod operations;
mod options;
mod policy;
mod private_fork;
mod reader;
mod remote;
mod runs;
mod sequences;
mod snapshot;
mod statements;
mod step;
mod syncing;
mod thread;
mod thread_data;
mod to_output;
mod transaction;
mod translation;
mod workspace;

pub use branch::{Branch, BranchInfo, ForkOptions};
pub use checkpoints::{Checkpoints, RunClaim, ThreadLock};
pub use connection::Connection;
pub use connector::{Connector, Run, Worker, install};
pub use database::Database;
pub use deferring::{DeliveryOptions, DeliveryReport};
pub use diff::{Changes, Diff};
pub use effects::{Claim, Effect};
pub use feed::Feed;
pub use inspection::Inspection;
pub use items::Items;
pub use merging::{AttemptFork, MergeCheck};
pub use options::Options;
pub use private_fork::{PrivateFork, Savepoint};
pub use reader::{Progress, Reader};
pub use runs::{AnswerOptions, Resumption};
pub use snapshot::Snapshot;
pub use statements::Statements;
pub use step::Step;
pub use syncing::{SyncReport, SyncRunner};
pub use thread::{State, StoredState, Thread, ThreadCheckpoint};
pub use thread_data::Publication;
pub use transaction::Transaction;
pub use translation::{Report, Rules, Translator, install_translator};
pub use workspace::{Attempt, Published, Ref, Workspace, WorkspaceStep};
