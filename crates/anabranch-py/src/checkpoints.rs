//! What the LangGraph saver calls. The shapes here are declared in `_records.py`.

use anabranch::checkpoints::{
    self as core, Channel, Checkpoint, CheckpointKey, NewCheckpoint, Query, Resumption, TaskWrite,
    TranscriptEntry, TranscriptWrite,
};
use anabranch::workspace::{DataRef, FailedAttempt};
use anabranch::{Result, Timestamp};
use pyo3::prelude::*;

use crate::arguments::PyDuration;
use crate::call::call;
use crate::codec::Stored;
use crate::exclusive::Exclusive;

/// Thread, namespace and id.
type PyKey = (String, String, String);
/// Task, path, index, channel, value, and the value again if it is a workspace's.
type PyWrite = (String, String, i64, String, Stored, Option<String>);
/// Sequence number, message id and value.
type PyEntry = (i64, String, Stored);
/// By interrupt.
type PyAnswers = Vec<(String, Stored)>;
/// The seed, the task of each write, and the writes.
type PyHistory = (Option<Stored>, Vec<String>, Vec<Stored>);

fn key((thread, namespace, id): PyKey) -> CheckpointKey {
    CheckpointKey { thread, namespace, id }
}

fn writes(writes: Vec<PyWrite>) -> Vec<TaskWrite> {
    let write = |(task, path, index, channel, value, data): PyWrite| TaskWrite {
        task,
        path,
        index,
        channel,
        value: value.0,
        data: data.as_deref().and_then(DataRef::parse),
    };
    writes.into_iter().map(write).collect()
}

#[derive(FromPyObject)]
struct PyNewCheckpoint {
    key: PyKey,
    parent: Option<String>,
    enclosing: Vec<String>,
    time: i64,
    step: Option<i64>,
    run: Option<String>,
    has_next: bool,
    head: Stored,
    metadata: Stored,
    channels: Vec<(String, Option<Stored>, Option<String>)>,
    transcripts: Vec<PyTranscriptWrite>,
    data: Option<String>,
    follows_newest: bool,
}

#[derive(FromPyObject)]
struct PyTranscriptWrite {
    channel: String,
    changed: bool,
    id: String,
    base: i64,
    head: i64,
    entries: Vec<PyEntry>,
    fork: Option<(String, i64)>,
}

impl PyNewCheckpoint {
    fn convert(self) -> Result<NewCheckpoint> {
        let time = Timestamp::from_micros(self.time);
        let mut new = NewCheckpoint::new(key(self.key), time, self.metadata.into_part()?);
        (new.parent, new.enclosing, new.step) = (self.parent, self.enclosing, self.step);
        (new.run, new.has_next, new.head) = (self.run, self.has_next, Some(self.head.into_part()?));
        new.data = self.data.as_deref().and_then(DataRef::parse);
        new.follows_newest = self.follows_newest;
        for (name, value, version) in self.channels {
            new.channels.push(Channel { name, value: value.map(|value| value.0), version });
        }
        for PyTranscriptWrite { channel, changed, id, base, head, entries, fork } in
            self.transcripts
        {
            let entry = |(seq, message_id, value): PyEntry| TranscriptEntry {
                seq,
                message_id,
                value: value.0,
            };
            let entries = entries.into_iter().map(entry).collect();
            new.transcripts.push(TranscriptWrite {
                channel,
                changed,
                id,
                base,
                head,
                entries,
                fork,
            });
        }
        Ok(new)
    }
}

#[derive(IntoPyObject)]
pub struct PyCheckpoint {
    key: PyKey,
    parent: Option<String>,
    time: i64,
    data_commit: Option<String>,
    head: Option<Stored>,
    metadata: Stored,
    channels: Vec<(String, Stored)>,
    writes: Vec<(String, String, Stored)>,
    data: Option<String>,
}

impl From<Checkpoint> for PyCheckpoint {
    fn from(checkpoint: Checkpoint) -> Self {
        let Checkpoint {
            key,
            parent,
            time,
            data_commit,
            head,
            metadata,
            channels,
            writes,
            data,
            ..
        } = checkpoint;
        Self {
            key: (key.thread, key.namespace, key.id),
            parent,
            time: time.micros(),
            data_commit: data_commit.map(|commit| commit.to_string()),
            data: data.map(|data| data.to_string()),
            head: head.map(Into::into),
            metadata: metadata.into(),
            channels: channels.into_iter().map(|(name, value)| (name, Stored(value))).collect(),
            writes: writes
                .into_iter()
                .map(|write| (write.task, write.channel, Stored(write.value)))
                .collect(),
        }
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Checkpoints(pub core::Checkpoints);

#[pymethods]
impl Checkpoints {
    fn put(&self, py: Python<'_>, checkpoint: PyNewCheckpoint) -> PyResult<()> {
        call(py, || self.0.put(checkpoint.convert()?))
    }

    fn put_writes(
        &self,
        py: Python<'_>,
        checkpoint: PyKey,
        task_writes: Vec<PyWrite>,
    ) -> PyResult<()> {
        call(py, || self.0.put_writes(key(checkpoint), writes(task_writes)))
    }

    fn add_missing(
        &self,
        py: Python<'_>,
        checkpoints: Vec<(PyNewCheckpoint, Vec<PyWrite>)>,
    ) -> PyResult<usize> {
        let converted = checkpoints
            .into_iter()
            .map(|(new, task_writes)| Ok((new.convert()?, writes(task_writes))));
        call(py, || self.0.import(converted.collect::<Result<_>>()?))
    }

    fn add_attempt(
        &self,
        py: Python<'_>,
        checkpoint: PyKey,
        task: String,
        node: String,
        error: String,
        wrote: bool,
    ) -> PyResult<()> {
        call(py, || {
            self.0.add_attempt(FailedAttempt {
                checkpoint: key(checkpoint),
                task,
                node,
                error,
                wrote,
            })
        })
    }

    fn delete_threads(&self, py: Python<'_>, threads: Vec<String>) -> PyResult<()> {
        call(py, || self.0.delete_threads(threads))
    }

    fn keep_latest(&self, py: Python<'_>, threads: Vec<String>) -> PyResult<()> {
        call(py, || self.0.keep_latest(threads))
    }

    fn delete_runs(&self, py: Python<'_>, runs: Vec<String>) -> PyResult<()> {
        call(py, || self.0.delete_runs(runs))
    }

    fn copy_thread(&self, py: Python<'_>, source: String, target: String) -> PyResult<()> {
        call(py, || self.0.copy_thread(source, target))
    }

    fn lock(&self, py: Python<'_>, thread: &str, wait: PyDuration) -> PyResult<ThreadLock> {
        Ok(ThreadLock(Exclusive::new(
            call(py, || self.0.lock(thread, wait.0))?,
            "the lock is released",
        )))
    }

    fn claim(&self, py: Python<'_>, thread: &str) -> PyResult<RunClaim> {
        Ok(RunClaim(Exclusive::new(call(py, || self.0.claim(thread))?, "the run has ended")))
    }

    fn attend(&self, py: Python<'_>, thread: &str) -> PyResult<RunClaim> {
        Ok(RunClaim(Exclusive::new(call(py, || self.0.attend(thread))?, "the run has ended")))
    }

    fn note_run(&self, py: Python<'_>, checkpoint: PyKey, is_going: bool) -> PyResult<()> {
        call(py, || self.0.note_run(key(checkpoint), is_going))
    }

    fn resumable(&self, py: Python<'_>, pattern: &str) -> PyResult<Vec<String>> {
        call(py, || self.0.resumable(pattern))
    }

    /// The answers if it has begun, and whether it was given up.
    fn begin_resumption(
        &self,
        py: Python<'_>,
        checkpoint: PyKey,
        max_attempts: u32,
        may_have_stopped: bool,
    ) -> PyResult<(Option<PyAnswers>, bool)> {
        Ok(
            match call(py, || {
                self.0.begin_resumption(key(checkpoint), max_attempts, may_have_stopped)
            })? {
                Resumption::Begun(all) => {
                    (Some(all.into_iter().map(|it| (it.0, it.1.into())).collect()), false)
                }
                Resumption::Unneeded => (None, false),
                Resumption::GivenUp => (None, true),
            },
        )
    }

    fn confirm_claim(&self, py: Python<'_>, claim: &RunClaim, checkpoint: PyKey) -> PyResult<()> {
        claim.0.with(py, |claim| self.0.confirm_claim(claim, key(checkpoint)))
    }

    fn reader(&self, py: Python<'_>) -> PyResult<Reader> {
        call(py, || self.0.reader()).map(Reader)
    }

    /// The checkpoint with this id or the newest, and the time that new ids must be later than.
    fn load(
        &self,
        py: Python<'_>,
        thread: String,
        namespace: String,
        id: Option<String>,
    ) -> PyResult<(Option<PyCheckpoint>, Option<i64>)> {
        let (found, newest) = call(py, || self.0.load(thread, namespace, id))?;
        Ok((found.map(Into::into), newest.map(Timestamp::micros)))
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct ThreadLock(Exclusive<core::ThreadLock>);

#[pymethods]
impl ThreadLock {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct RunClaim(Exclusive<core::RunClaim>);

#[pymethods]
impl RunClaim {
    fn release(&self, py: Python<'_>) -> PyResult<()> {
        self.0.close(py)
    }
}

#[pyclass(frozen, module = "anabranch._native")]
pub struct Reader(core::Reader);

#[pymethods]
impl Reader {
    fn keys(
        &self,
        py: Python<'_>,
        thread: Option<String>,
        namespace: Option<String>,
        id: Option<String>,
        before: Option<String>,
        limit: Option<u32>,
    ) -> PyResult<Vec<PyKey>> {
        let keys = call(py, || self.0.keys(&Query { thread, namespace, id, before, limit }))?;
        Ok(keys.into_iter().map(|key| (key.thread, key.namespace, key.id)).collect())
    }

    fn latest(&self, py: Python<'_>, thread: &str, namespace: &str) -> PyResult<Option<String>> {
        Ok(call(py, || self.0.latest(thread, namespace))?.map(|key| key.id))
    }

    fn get(&self, py: Python<'_>, checkpoint: PyKey) -> PyResult<Option<PyCheckpoint>> {
        Ok(call(py, || self.0.get(&key(checkpoint)))?.map(Into::into))
    }

    fn metadata(&self, py: Python<'_>, checkpoint: PyKey) -> PyResult<Option<Stored>> {
        Ok(call(py, || self.0.metadata(&key(checkpoint)))?.map(Into::into))
    }

    /// Whether the graph has more to do, whether that has been done, and the workspace's value.
    fn progress(
        &self,
        py: Python<'_>,
        checkpoint: PyKey,
    ) -> PyResult<Option<(bool, bool, Option<String>)>> {
        let progress = call(py, || self.0.progress(&key(checkpoint)))?;
        Ok(progress.map(|it| (it.has_next, it.has_child, it.data.map(|data| data.to_string()))))
    }

    fn require_own(&self, py: Python<'_>, thread: &str, commit: &str) -> PyResult<()> {
        call(py, || self.0.require_own(thread, commit.parse()?))
    }

    fn tip(&self, py: Python<'_>, checkpoint: PyKey) -> PyResult<Option<String>> {
        call(py, || self.0.tip(&key(checkpoint)))
    }

    fn channel_histories(
        &self,
        py: Python<'_>,
        checkpoint: PyKey,
        channels: Vec<String>,
    ) -> PyResult<Vec<PyHistory>> {
        let histories =
            call(py, || self.0.channel_histories(&key(checkpoint), &channels))?.into_iter();
        let convert = |found: core::ChannelHistory| {
            let writes = found.writes.into_iter();
            let (tasks, values) = writes.map(|(task, value)| (task, Stored(value))).unzip();
            (found.seed.map(Stored), tasks, values)
        };
        Ok(histories.map(convert).collect())
    }

    /// The entries up to `head`, and whether there are later ones.
    fn transcript(
        &self,
        py: Python<'_>,
        transcript: PyKey,
        head: i64,
    ) -> PyResult<(Vec<PyEntry>, bool)> {
        let (thread, namespace, id) = transcript;
        let found = call(py, || self.0.transcript(&thread, &namespace, &id, head))?;
        let entries = found
            .entries
            .into_iter()
            .map(|entry| (entry.seq, entry.message_id, Stored(entry.value)));
        Ok((entries.collect(), found.has_later_entries))
    }
}
