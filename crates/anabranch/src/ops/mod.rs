//! The operations layer: the one API that every front end calls.

mod branch;
mod checkpoints;
mod connection;
mod database;
mod duration;
mod engine;
mod merging;
mod options;
mod thread;

pub use branch::{Branch, BranchInfo, ForkOptions, Snapshot};
pub use checkpoints::{Checkpoints, Reader, ThreadLock};
pub use connection::{Connection, Transaction};
pub use database::Database;
pub use duration::parse_duration;
pub use merging::MergeCheck;
pub use options::Options;
pub use thread::{State, Step, StoredState, Thread, ThreadCheckpoint};
