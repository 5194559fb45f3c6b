//! What a thread's tasks have done besides their writes: publications, and failed attempts.

use anabranch_store::{CommitId, Result, Timestamp, encode};
use serde::{Deserialize, Serialize};

use super::checkpoint::CheckpointKey;
use super::tables::{Tables, ThreadId, decode_column};

/// One call of `publish` inside a run. A rerun of its task makes the same call again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishCall {
    /// The step and the task in each enclosing graph, outermost first.
    pub path: Vec<(String, String)>,
    /// How many calls the task has made before.
    pub number: u32,
    #[serde(default)]
    pub site: Option<CallSite>,
}

/// What tells a call from the task's others, so that a rerun need not make them all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallSite {
    /// A name that the caller has given it.
    Key(String),
    Code {
        /// Changes when the code around the call does.
        version: String,
        place: String,
        is_in_loop: bool,
    },
}

impl PublishCall {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.path, self.number) == (&other.path, other.number)
    }

    /// Whether they are from one step of the outermost graph.
    pub(crate) fn shares_step(&self, other: &Self) -> bool {
        self.path.first().zip(other.path.first()).is_some_and(|(a, b)| a.0 == b.0)
    }

    /// Whether they are from parallel tasks of one step.
    pub(crate) fn is_parallel_to(&self, other: &Self) -> bool {
        self.path.iter().zip(&other.path).find(|(a, b)| a != b).is_some_and(|(a, b)| a.0 == b.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Published {
    pub call: Option<PublishCall>,
    /// The thread's data that was merged.
    pub source: CommitId,
    pub commit: CommitId,
    /// The branch's head before `commit`.
    pub before: CommitId,
    /// The merge base, if `commit` holds the work of other threads too.
    pub base: Option<CommitId>,
    /// The marks of the effects that its steps relied on.
    #[serde(default)]
    pub effects: Vec<u64>,
}

impl Published {
    pub(super) fn commits(&self) -> impl Iterator<Item = CommitId> {
        [self.source, self.commit, self.before].into_iter().chain(self.base)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedAttempt {
    pub checkpoint: CheckpointKey,
    pub task: String,
    pub node: String,
    /// The name of the error's type. Its message could hold data.
    pub error: String,
    /// Whether it had written rows, which were dropped.
    pub wrote: bool,
}

impl Tables<'_> {
    /// Newest first, for as long as `visit` returns true.
    pub(super) fn each_publication(
        &self,
        thread: ThreadId,
        mut visit: impl FnMut(Published) -> Result<bool>,
    ) -> Result<()> {
        let mut select = self
            .db
            .prepare_cached("SELECT body FROM publications WHERE thread = ? ORDER BY seq DESC")?;
        let mut rows = select.query([thread])?;
        while let Some(row) = rows.next()?
            && visit(decode_column(row, 0)?)?
        {}
        Ok(())
    }

    pub fn publications(
        &self,
        thread: &str,
        visit: impl FnMut(Published) -> Result<bool>,
    ) -> Result<()> {
        self.find_thread(thread)?.map_or(Ok(()), |thread| self.each_publication(thread, visit))
    }

    pub fn publication_count(&self, thread: &str) -> Result<i64> {
        let select = "SELECT seq FROM publications WHERE thread = ? ORDER BY seq DESC LIMIT 1";
        Ok(self.row(select, [self.find_thread(thread)?], |row| Ok(row.get(0)?))?.unwrap_or(0))
    }

    /// It leaves the thread's stamp alone: its checkpoints may be on another branch, and a merge
    /// with that one must not see a change on both sides.
    pub fn add_publication(&self, name: &str, publication: &Published) -> Result<()> {
        let (thread, seq) = (self.ensure_thread(name)?, self.publication_count(name)? + 1);
        self.execute(
            "INSERT INTO publications VALUES (?, ?, ?)",
            (thread, seq, encode(publication)),
        )?;
        publication.commits().try_for_each(|commit| self.pin(thread, commit))
    }

    pub fn add_attempt(&self, attempt: &FailedAttempt) -> Result<()> {
        let FailedAttempt { checkpoint: key, task, node, error, wrote } = attempt;
        let thread = self.thread_for_writes(key)?;
        self.execute(
            "INSERT INTO attempts SELECT ?1, ?2, ?3, count(*), ?4, ?5, ?6, ?7,
             max(?8, ifnull((SELECT max(time) + 1 FROM attempts WHERE thread = ?1), ?8))
             FROM attempts WHERE (thread, ns, checkpoint) = (?1, ?2, ?3)",
            (thread, &key.namespace, &key.id, task, node, error, wrote, self.now.micros()),
        )?;
        self.stamp(thread)
    }

    /// Oldest first.
    pub fn attempts(&self, name: &str) -> Result<Vec<(FailedAttempt, Timestamp)>> {
        let select = "SELECT ns, checkpoint, task, node, error, wrote, time FROM attempts WHERE thread = ? ORDER BY time";
        self.rows(select, [self.find_thread(name)?], |row| {
            let (namespace, id, task, node, error, wrote, time) = row.try_into()?;
            let checkpoint = CheckpointKey { thread: name.to_owned(), namespace, id };
            Ok((
                FailedAttempt { checkpoint, task, node, error, wrote },
                Timestamp::from_micros(time),
            ))
        })
    }
}

#[test]
fn reads_format_1() {
    use anabranch_store::migration::assert_reads_format_1;
    assert_reads_format_1::<Published>("Publication");
}
