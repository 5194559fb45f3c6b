//! The operations layer: the one API that every front end calls.

mod branch;
mod checkpoints;
mod connection;
mod database;
mod dialect;
mod diff;
mod duration;
mod effects;
mod engine;
mod expiry;
mod items;
mod json;
mod login;
mod merging;
mod options;
mod private_fork;
mod remote;
mod statements;
mod thread;
mod workspace;

pub use branch::{Branch, BranchInfo, ForkOptions, Snapshot};
pub use checkpoints::{Checkpoints, Progress, Reader, ThreadLock};
pub use connection::{Connection, Transaction};
pub use database::Database;
pub use diff::{Changes, Diff};
pub use duration::parse_duration;
pub use effects::{Claim, Effect};
pub use items::Items;
pub use merging::MergeCheck;
pub use options::Options;
pub use private_fork::{PrivateFork, Savepoint};
pub use remote::{Dial, Guest, Host, Link, SessionLimits, Sessions};
pub use thread::{State, Step, StoredState, Thread, ThreadCheckpoint};
pub use workspace::Publication;
