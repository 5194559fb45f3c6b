//! Checkpoints and task writes, as a framework's adapter hands them over and gets them back.

use std::sync::Arc;

use anabranch_store::{CommitId, Timestamp};
use serde::{Deserialize, Serialize};

use super::data_ref::DataRef;
use super::parts::Ref;
use super::stored::{Part, Stored};
use super::transcript::TranscriptWrite;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointKey {
    pub thread: String,
    /// Empty for the outermost graph.
    pub namespace: String,
    /// Within a thread and namespace, a later checkpoint has a greater id.
    pub id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Channel {
    pub name: String,
    pub value: Option<Stored>,
    /// If the parent stored this channel under the same version, its value is taken over.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NewCheckpoint {
    pub key: CheckpointKey,
    pub time: Timestamp,
    pub metadata: Arc<Part>,
    pub parent: Option<String>,
    /// The checkpoints of enclosing graphs that this one runs under.
    pub enclosing: Vec<String>,
    pub step: Option<i64>,
    pub run: Option<String>,
    /// Whether the graph has more to do after this checkpoint.
    pub has_next: bool,
    /// The framework's own bookkeeping.
    pub head: Option<Arc<Part>>,
    pub channels: Vec<Channel>,
    pub transcripts: Vec<TranscriptWrite>,
    /// The data that a workspace's state names.
    pub data: Option<DataRef>,
    #[serde(skip)]
    pub(crate) data_commit: Option<CommitId>,
    /// Whether its run began at the thread's newest checkpoint, and not at one that it named. Of two
    /// such runs at once, only one can go on.
    #[serde(default)]
    pub follows_newest: bool,
}

impl NewCheckpoint {
    pub fn new(key: CheckpointKey, time: Timestamp, metadata: Arc<Part>) -> Self {
        Self {
            key,
            time,
            metadata,
            parent: None,
            enclosing: Vec::new(),
            step: None,
            run: None,
            has_next: false,
            head: None,
            channels: Vec::new(),
            transcripts: Vec::new(),
            data: None,
            data_commit: None,
            follows_newest: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskWrite {
    pub task: String,
    /// Orders the tasks of one step.
    pub path: String,
    /// The first write at an index stays, except that one below zero is replaced.
    pub index: i64,
    pub channel: String,
    pub value: Stored,
    /// The data that the value names, if it is a workspace's.
    pub data: Option<DataRef>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    pub key: CheckpointKey,
    pub parent: Option<String>,
    pub time: Timestamp,
    pub step: Option<i64>,
    /// The commit of the branch's data that goes with this state.
    pub data_commit: Option<CommitId>,
    pub head: Option<Arc<Part>>,
    pub metadata: Arc<Part>,
    pub channels: Vec<(String, Stored)>,
    /// In the order in which they apply.
    pub writes: Vec<TaskWrite>,
    /// The data that a workspace keeps with this state.
    #[serde(default)]
    pub data: Option<DataRef>,
}

/// Which checkpoints to list. A field left at `None` matches all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub thread: Option<String>,
    pub namespace: Option<String>,
    pub id: Option<String>,
    pub before: Option<String>,
    pub limit: Option<u32>,
}

/// What rebuilds a channel: the last value that an ancestor stored, and the writes since.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelHistory<V = Stored> {
    pub seed: Option<V>,
    /// Each with its task, oldest first.
    pub writes: Vec<(String, V)>,
}

/// The `body` column of a checkpoint.
#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    pub head: Option<Ref>,
    pub metadata: Ref,
    /// Name, value, and the version if one was given.
    pub channels: Vec<(String, Ref, Option<String>)>,
    /// Set once ancestors have been deleted: all that they contributed to its channels.
    pub inherited: Option<Vec<(String, ChannelHistory<Ref>)>>,
    /// See [`NewCheckpoint::follows_newest`].
    #[serde(default)]
    pub follows_newest: bool,
}

impl Body {
    pub fn channel(&self, name: &str) -> Option<&Ref> {
        self.channels.iter().find(|channel| channel.0 == name).map(|channel| &channel.1)
    }

    pub fn into_refs(self) -> impl Iterator<Item = Ref> {
        let inherited = self.inherited.into_iter().flatten().flat_map(|(_, history)| {
            history.seed.into_iter().chain(history.writes.into_iter().map(|(_, value)| value))
        });
        let channels = self.channels.into_iter().map(|channel| channel.1);
        self.head.into_iter().chain([self.metadata]).chain(channels).chain(inherited)
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Body>("CheckpointBody");
}
