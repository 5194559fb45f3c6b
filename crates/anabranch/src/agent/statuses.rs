//! A thread's status, and the index that finds threads by it.
//!
//! Only threads that are not done are listed, so a run changes the index when it starts and when it
//! stops. Every version of every agent volume has the same schema, so the index has no table of its
//! own. It is in `part_hashes`, under numbers that no thread has: the status, and then the name.

use std::str::FromStr;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};

use super::checkpoint::TaskWrite;
use super::runs::RETRY_TASKS;
use super::stored::Stored;
use super::tables::{Tables, ThreadId};

pub(super) const ERROR_CHANNEL: &str = "__error__";
pub(super) const INTERRUPT_CHANNEL: &str = "__interrupt__";

/// The numbers are part of the storage format. The row under 0 says that the index is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Done = 0,
    Running = -1,
    Interrupted = -2,
    Failed = -3,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Done, Self::Running, Self::Interrupted, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Failed => "failed",
        }
    }

    /// The write that gives a checkpoint this status, if it takes one. `value` says why.
    pub(crate) fn mark(self, task: &str, value: Stored) -> Option<TaskWrite> {
        let (index, channel) = match self {
            Self::Interrupted => (-3, INTERRUPT_CHANNEL.to_owned()),
            Self::Failed => (-1, ERROR_CHANNEL.to_owned()),
            Self::Done | Self::Running => return None,
        };
        Some(TaskWrite {
            task: task.to_owned(),
            path: String::new(),
            index,
            channel,
            value,
            data: None,
        })
    }

    pub(crate) fn marked_by(write: &TaskWrite) -> Option<Self> {
        match write.channel.as_str() {
            INTERRUPT_CHANNEL => Some(Self::Interrupted),
            ERROR_CHANNEL => Some(Self::Failed),
            _ => None,
        }
    }

    fn from_column(number: i64) -> Self {
        Self::ALL.into_iter().find(|it| *it as i64 == number).unwrap_or(Self::Done)
    }
}

impl FromStr for Status {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|it| it.as_str() == text).ok_or_else(|| {
            Error::invalid(format!(
                "a status is done, running, interrupted or failed, not {text:?}"
            ))
        })
    }
}

/// The status under which the thread `t` is listed.
macro_rules! listed {
    () => {
        "coalesce((SELECT -1 FROM part_hashes WHERE thread = -1 AND hash = +t.name),
            (SELECT -2 FROM part_hashes WHERE thread = -2 AND hash = +t.name),
            (SELECT -3 FROM part_hashes WHERE thread = -3 AND hash = +t.name), 0)"
    };
}

/// A task that was resumed and has finished keeps the marks of its earlier attempts.
const STATUS: &str = "SELECT coalesce(
    (SELECT ifnull(
        (SELECT min(iif(channel = ?2, -3, -2)) FROM writes w
         WHERE (thread, ns, checkpoint) = (?1, '', c.id) AND (channel = ?2 OR channel = ?3)
         AND NOT EXISTS (SELECT 1 FROM writes
            WHERE (thread, ns, checkpoint, task) = (?1, '', c.id, w.task) AND idx >= 0)
         AND NOT (channel = ?2 AND EXISTS (SELECT 1 FROM writes
            WHERE (thread, ns, checkpoint, task) = (?1, '', c.id, ?4 || w.task)))),
        iif(has_next, -1, 0))
     FROM checkpoints c WHERE thread = ?1 AND ns = '' ORDER BY id DESC LIMIT 1),
    (SELECT -1 FROM checkpoints WHERE thread = ?1), 0)";

impl Tables<'_> {
    /// A thread without checkpoints counts as done.
    pub(super) fn status(&self, thread: Option<ThreadId>) -> Result<Status> {
        let params = (thread, ERROR_CHANNEL, INTERRUPT_CHANNEL, RETRY_TASKS);
        let number = self.row(STATUS, params, |row| Ok(row.get(0)?))?;
        Ok(Status::from_column(number.unwrap_or(0)))
    }

    fn listed_status(&self, thread: ThreadId) -> Result<Status> {
        let select = concat!("SELECT ", listed!(), " FROM threads t WHERE id = ?");
        Ok(Status::from_column(self.row(select, [thread], |row| Ok(row.get(0)?))?.unwrap_or(0)))
    }

    /// Call it after a change to the thread's checkpoints or writes.
    pub(super) fn index_status(&self, thread: ThreadId) -> Result<()> {
        let (old, new) = (self.listed_status(thread)?, self.status(Some(thread))?);
        let remove = "DELETE FROM part_hashes
                      WHERE thread = ? AND hash = (SELECT +name FROM threads WHERE id = ?)";
        let add = "INSERT INTO part_hashes SELECT ?, name, 0 FROM threads WHERE id = ?";
        for (sql, status) in [(remove, old), (add, new)] {
            if old != new && status != Status::Done {
                self.execute(sql, (status as i64, thread))?;
            }
        }
        Ok(())
    }

    /// Finding the status reads all the writes of a step, so it is done only if it may have changed.
    pub(super) fn index_checkpoint(&self, thread: ThreadId, namespace: &str) -> Result<()> {
        let may_change = namespace.is_empty() || self.listed_status(thread)? == Status::Done;
        if may_change { self.index_status(thread) } else { Ok(()) }
    }

    /// As [`Self::index_checkpoint`].
    pub(super) fn index_writes(&self, thread: ThreadId, writes: &[TaskWrite]) -> Result<()> {
        let may_change = writes.iter().any(|it| Status::marked_by(it).is_some())
            || matches!(self.listed_status(thread)?, Status::Failed | Status::Interrupted);
        if may_change { self.index_status(thread) } else { Ok(()) }
    }

    /// False for a volume that an earlier release has made, until all its threads are listed.
    pub fn has_status_index(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM part_hashes WHERE thread = 0", [])
    }

    /// Lists up to `limit` threads with higher numbers than `after`, and gives the last one's. If
    /// there are no more, the index is complete.
    pub fn build_status_index(&self, after: i64, limit: usize) -> Result<Option<i64>> {
        let select = "SELECT id FROM threads WHERE id > ? ORDER BY id LIMIT ?";
        let threads = self.rows(select, (after, limit as i64), |row| Ok(row.get(0)?))?;
        threads.iter().try_for_each(|thread| self.index_status(*thread))?;
        if threads.len() == limit {
            return Ok(threads.last().copied());
        }
        self.execute("INSERT OR IGNORE INTO part_hashes VALUES (0, '', 0)", []).map(|_| None)
    }

    pub(super) fn check_status(&self, thread: ThreadId) -> Result<()> {
        let (listed, status) = (self.listed_status(thread)?, self.status(Some(thread))?);
        if listed == status || !self.has_status_index()? {
            return Ok(());
        }
        let (listed, status) = (listed.as_str(), status.as_str());
        Err(Error::corrupt(format_args!("a thread that is {status} is listed as {listed}")))
    }

    /// Those that are running or interrupted, and whose names match the pattern as in `GLOB`.
    /// Others may be among them.
    pub fn unfinished_threads(&self, pattern: &str) -> Result<Vec<String>> {
        let select = match self.has_status_index()? {
            true => "SELECT hash FROM part_hashes WHERE thread IN (-1, -2) AND hash GLOB ?",
            false => "SELECT name FROM threads WHERE name GLOB ?",
        };
        self.rows(select, [pattern], |row| Ok(row.get(0)?))
    }

    /// The first threads with checkpoints from the name `first` on. Those with another status than
    /// `status` are left out if the index is complete.
    pub fn threads_from(
        &self,
        first: &str,
        status: Option<Status>,
        limit: usize,
    ) -> Result<Vec<String>> {
        let status = if status.is_some() && self.has_status_index()? { status } else { None };
        let select = match status {
            None | Some(Status::Done) => concat!(
                "SELECT name FROM threads t WHERE name >= ?1 AND (?2 IS NULL OR ",
                listed!(),
                " = 0) AND EXISTS (SELECT 1 FROM checkpoints WHERE thread = t.id) ORDER BY name LIMIT ?3"
            ),
            Some(_) => {
                "SELECT hash FROM part_hashes WHERE thread = ?2 AND hash >= ?1 ORDER BY hash LIMIT ?3"
            }
        };
        self.rows(select, (first, status.map(|it| it as i64), limit as i64), |row| Ok(row.get(0)?))
    }
}
