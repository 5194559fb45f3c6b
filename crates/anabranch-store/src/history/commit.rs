//! Commit headers. They can outlive their data, so the log stays readable after that has expired.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::batch::{BATCH_BITS, Batch, COMMIT_SLOT};
use super::objects::{Cacheable, Objects};
use super::volume::VersionId;
use crate::backend::ObjectId;
use crate::{Error, Result, Store, Timestamp, decode, encode, random_u64};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// Roughly what a name takes in memory.
const NAME_BYTES: usize = 40;

/// The number of the batch that holds the header, under 24 random bits. Those make an id from
/// another database, or a mistyped one, fail instead of naming some other commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct CommitId(u64);

impl TryFrom<u64> for CommitId {
    type Error = &'static str;

    fn try_from(bits: u64) -> Result<Self, &'static str> {
        Self::from_bits(bits).ok_or("a commit has no batch number")
    }
}

impl CommitId {
    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits.trailing_zeros() < BATCH_BITS).then_some(Self(bits))
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub(crate) fn object(self) -> ObjectId {
        ObjectId::new(self.0 % (1 << BATCH_BITS), COMMIT_SLOT)
    }
}

impl fmt::Display for CommitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for CommitId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bits = has_id_shape(text).then(|| u64::from_str_radix(text, 16).ok()).flatten();
        bits.and_then(Self::from_bits)
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a commit id")))
    }
}

pub(super) fn has_id_shape(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The step of an agent that made a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub thread: Option<String>,
    pub checkpoint: Option<String>,
    pub node: Option<String>,
}

/// What the writer says about a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitInfo {
    pub actor: String,
    pub message: Option<String>,
    pub origin: Origin,
    /// The tables that its transaction read, each with the columns.
    pub reads: Vec<(String, Vec<String>)>,
    /// Those that it wrote to.
    pub writes: Vec<String>,
    /// Digests of the keys of the effects that its step relied on.
    #[serde(default)]
    pub effects: Vec<u64>,
    /// Of a merge that was written back: those of its `writes` that only PostgreSQL's triggers made.
    #[serde(default)]
    pub triggered: Vec<String>,
}

impl CommitInfo {
    pub fn validate(&self) -> Result<()> {
        if self.message.as_ref().is_some_and(|message| message.len() > MAX_MESSAGE_BYTES) {
            return Err(Error::limit("a commit message can hold at most 64 KiB"));
        }
        Ok(())
    }
}

/// A merge of some tables only. For those, and no others, `commit` counts as a parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialMerge {
    pub commit: CommitId,
    pub tables: Vec<String>,
}

/// A thread's work that a later commit has undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevertedWork {
    pub commit: CommitId,
    /// If `commit` has published several threads, the parent that is this thread's.
    pub share: Option<CommitId>,
}

/// What a new commit takes in besides its first parent.
#[derive(Default)]
pub struct MergeParents {
    pub whole: Vec<CommitId>,
    pub partial: Vec<PartialMerge>,
    /// Commits of the first parent's history that reach all it shares with those. The parent
    /// itself will do, and the merge bases save a walk through what it has gained since them.
    pub bases: Vec<CommitId>,
    /// See [`Commit::reverted`].
    pub reverted: Option<PartialMerge>,
    /// See [`Commit::reverted_work`].
    pub reverted_work: Vec<RevertedWork>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub id: CommitId,
    /// The first is the previous head of the branch.
    pub parents: Vec<CommitId>,
    /// Always later than the time of every parent.
    pub time: Timestamp,
    /// The name that the branch had when the commit was made on it. Empty for a thread's own.
    pub branch: String,
    pub info: CommitInfo,
    pub(crate) version: VersionId,
    /// The number of first-parent ancestors.
    pub(super) depth: u64,
    /// A distant first-parent ancestor; see `ancestry`.
    pub(super) jump: Option<CommitId>,
    pub(crate) partial: Vec<PartialMerge>,
    /// No commit that this one reaches and its first parent does not is older.
    pub(super) oldest_added: Timestamp,
    /// The same, for its jump in place of its first parent.
    pub(super) oldest_in_jump: Timestamp,
    /// Whether it was stored with a script, which may have been dropped since.
    #[serde(default)]
    pub has_script: bool,
    /// The commit that it undoes, with the tables if it does not undo all.
    #[serde(default)]
    pub reverted: Option<PartialMerge>,
    /// The work of a thread that it undoes or replaces.
    #[serde(default)]
    pub reverted_work: Vec<RevertedWork>,
}

impl Commit {
    /// False if it may have other data.
    pub fn has_data_of(&self, other: &Self) -> bool {
        self.version == other.version
    }

    /// Its parents, and then the commits that it has merged in part.
    pub fn sources(&self) -> impl Iterator<Item = CommitId> {
        self.parents.iter().copied().chain(self.partial.iter().map(|merge| merge.commit))
    }
}

impl Cacheable for Commit {
    fn heap_bytes(&self) -> usize {
        let Origin { thread, checkpoint, node } = &self.info.origin;
        let optional = [&self.info.message, thread, checkpoint, node].into_iter().flatten();
        optional.chain([&self.branch, &self.info.actor]).map(String::len).sum::<usize>()
            + size_of_val(&self.parents[..])
            + NAME_BYTES * self.info.writes.len()
            + self
                .info
                .reads
                .iter()
                .map(|(_, columns)| NAME_BYTES * (2 + columns.len()))
                .sum::<usize>()
    }
}

impl Objects {
    pub(crate) fn commit_at(&self, object: ObjectId) -> Result<Arc<Commit>> {
        self.load(object, |bytes| decode(bytes))
    }
}

impl Store {
    /// The header of a commit that a branch, a tag or another commit names.
    pub fn commit(&self, id: CommitId) -> Result<Arc<Commit>> {
        let commit = self.objects.commit_at(id.object())?;
        // After a restore, a later commit may have its batch number.
        let unknown = || Error::not_found(format!("there is no commit {id}"));
        Some(commit).filter(|commit| commit.id == id).ok_or_else(unknown)
    }

    pub(super) fn add_commit(
        &self,
        batch: &mut Batch,
        (first, others): (Option<CommitId>, MergeParents),
        version: VersionId,
        (branch, earliest): (&str, Timestamp),
        info: CommitInfo,
        script: Option<&[u8]>,
    ) -> Result<Arc<Commit>> {
        let MergeParents { whole, partial, bases, reverted, reverted_work } = others;
        let merged: Vec<_> =
            whole.iter().copied().chain(partial.iter().map(|merge| merge.commit)).collect();
        let mut time = self.now().max(earliest);
        for id in first.iter().chain(&merged) {
            time = time.max(self.commit(*id)?.time.plus(Duration::from_micros(1)));
        }
        let parent = first.map(|id| self.commit(id)).transpose()?;
        let oldest_added = self.objects.oldest_missing(&merged, &bases)?.unwrap_or(time);
        let (jump, oldest_skipped) =
            parent.as_ref().map(|parent| self.jump_for_child_of(parent)).transpose()?.unzip();
        let commit = Arc::new(Commit {
            id: CommitId(random_u64() << BATCH_BITS | batch.number()?),
            parents: first.into_iter().chain(whole).collect(),
            time,
            branch: branch.to_owned(),
            info,
            version,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            jump,
            partial,
            oldest_added,
            oldest_in_jump: oldest_skipped
                .flatten()
                .map_or(oldest_added, |skipped| skipped.min(oldest_added)),
            has_script: script.is_some(),
            reverted,
            reverted_work,
        });
        script.map(|script| batch.add_script(script)).transpose()?;
        let object = batch.add_at(COMMIT_SLOT, encode(&*commit))?;
        self.objects.remember(object, commit.clone());
        Ok(commit)
    }
}
