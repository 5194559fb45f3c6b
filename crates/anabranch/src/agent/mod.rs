//! Agent state: checkpoints and store items as rows of a branch's `agent` volume.
//!
//! Because they are ordinary pages, they fork with the branch and need no storage of their own.
//! Payloads are opaque bytes here. They are split to be stored once and shown as JSON, never run.

mod batch_delay;
mod checkpoint;
mod checkpoint_id;
pub(crate) mod data_ref;
mod deferred;
mod delta;
mod items;
pub(crate) mod json;
mod message_formats;
pub(crate) mod messages;
mod parts;
mod prune;
mod read;
mod runs;
mod split;
mod stamps;
mod statuses;
mod stored;
mod tables;
mod task_records;
mod tombstones;
mod transcript;
mod transfer;
mod volume;
mod write;

pub use checkpoint::{
    Channel, ChannelHistory, Checkpoint, CheckpointKey, NewCheckpoint, Query, TaskWrite,
};
pub(crate) use checkpoint_id::{new_checkpoint_id, time_of};
pub use data_ref::DataRef;
pub(crate) use deferred::Deferrable;
pub use items::{Item, ItemKey, NamespaceQuery, NewItem, Search};
pub(crate) use read::{Outline, ThreadSummary};
pub(crate) use runs::{Run, RunNote};
pub use statuses::Status;
pub use stored::{Part, Stored};
pub(crate) use tables::{SCHEMA, Tables, validate_thread_name};
pub(crate) use task_records::Published;
pub use task_records::{CallSite, FailedAttempt, PublishCall};
pub use transcript::{Transcript, TranscriptEntry, TranscriptWrite};
pub(crate) use transfer::ContentCache;
pub(crate) use volume::{AgentVolumes, Writer};
