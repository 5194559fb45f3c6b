//! The queues of deferred effects: what is next in each, and how its delivery has gone so far.
//!
//! Only the first effect of a queue is ever tried, through `once`, and its row goes when it is done.
//! So any number of workers keep the order without a lock of their own.

use std::time::Duration;

use anabranch_store::{
    BranchView, CommitInfo, Error, Head, Origin, Result, Timestamp, Update, Volume,
};
use serde::{Deserialize, Serialize};

use crate::context::Context;
use crate::deferred_table::DEFERRED_TABLE;
use crate::diff::reading::Record;
use crate::effects::{Effects, digest};
use crate::sql::Value;

const FAILURES: &str = "delivery-failure/";
const MAX_BACKOFF: Duration = Duration::from_secs(300);
const MAX_ERROR_CHARS: usize = 200;

/// A row of the table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Deferred {
    pub id: String,
    pub queue: String,
    /// JSON.
    pub payload: String,
    pub origin: Origin,
    pub deferred_at: String,
}

/// Why the first effect of a queue is still there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    key: String,
    pub count: u32,
    pub error: String,
    pub retry_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Status {
    Pending,
    Running,
    /// It has failed without happening.
    Retrying,
    Unknown,
    Done,
}

/// The first effect of a queue that has not happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Next {
    pub effect: Deferred,
    pub status: Status,
    /// Whether the pause after its last failure has passed.
    pub is_due: bool,
}

impl Deferred {
    fn of(record: Record) -> Self {
        let mut cells = record.values.into_iter().map(|value| match value {
            Value::Text(text) => Some(text),
            Value::Blob(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        });
        let [id, queue, payload, thread, node, time] = [(); 6].map(|()| cells.next().flatten());
        let [id, queue, payload, deferred_at] =
            [id, queue, payload, time].map(Option::unwrap_or_default);
        Self { id, queue, payload, origin: Origin { thread, checkpoint: None, node }, deferred_at }
    }

    /// Its key for `once`. A task that runs again repeats its ids, and may give one to another
    /// payload, so the id alone will not do.
    pub fn key(&self) -> String {
        let Self { id, queue, payload, .. } = self;
        format!("{queue}:{}", digest(&format!("{id} {payload}")))
    }
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Retrying => "retrying",
            Self::Unknown => "unknown",
            Self::Done => "done",
        }
    }
}

fn failure_note(queue: &str) -> String {
    format!("{FAILURES}{}", digest(queue))
}

pub(crate) struct Queues<'a>(pub &'a Context);

impl Queues<'_> {
    /// In the order of delivery. `condition` is SQL.
    fn select(
        &self,
        volume: &Volume,
        (condition, params): (&str, &[Value]),
        limit: usize,
    ) -> Result<Vec<(i64, Deferred)>> {
        let (reader, mut found) = (self.0.readers.open(volume)?, Vec::new());
        if reader.schema.table(DEFERRED_TABLE).is_some() {
            let select = format!(
                "SELECT rowid, id, queue, payload, thread_id, node, deferred_at
                 FROM main.{DEFERRED_TABLE} WHERE {condition} ORDER BY rowid LIMIT {limit}"
            );
            reader.scan(&select, params, |record| {
                found.push((record.rowid, Deferred::of(record)));
                Ok(true)
            })?;
        }
        Ok(found)
    }

    fn first(&self, volume: &Volume, queue: &str) -> Result<Option<(i64, Deferred)>> {
        Ok(self.select(volume, ("queue = ?", &[queue.into()]), 1)?.pop())
    }

    /// Up to `limit` of those that come after `rowid`, each with its own.
    pub fn page(&self, volume: &Volume, rowid: i64, limit: usize) -> Result<Vec<(i64, Deferred)>> {
        self.select(volume, ("rowid > ?", &[rowid.into()]), limit)
    }

    pub fn failure(&self, effect: &Deferred) -> Result<Option<Failure>> {
        let last: Option<Failure> = self.0.store.note(&failure_note(&effect.queue))?;
        Ok(last.filter(|it| it.key == effect.key()))
    }

    pub fn status(&self, effect: &Deferred) -> Result<Status> {
        let effects = Effects::of(&self.0.caller);
        Ok(match effects.find(&effect.key())? {
            Some(record) if record.outcome.is_some() => Status::Done,
            Some(record) if effects.is_unknown(&record)? => Status::Unknown,
            Some(_) => Status::Running,
            None if self.failure(effect)?.is_some() => Status::Retrying,
            None => Status::Pending,
        })
    }

    /// First removes the effects at its head that have happened.
    pub fn next(&self, branch: &str, queue: &str, info: &CommitInfo) -> Result<Option<Next>> {
        loop {
            let view = self.0.store.branch(branch)?;
            if view.record.fork_commit().is_some() {
                return Err(Error::invalid(format!(
                    "branch {branch:?} is a fork, and a fork's effects are not delivered"
                )));
            }
            let Some((_, effect)) = self.first(&view.main()?.volume, queue)? else {
                return Ok(None);
            };
            let status = self.status(&effect)?;
            if status != Status::Done {
                let retry_at = self.failure(&effect)?.map(|it| it.retry_at);
                let is_due = retry_at.is_none_or(|time| time <= self.0.store.now());
                return Ok(Some(Next { effect, status, is_due }));
            }
            self.remove(&view, &effect, info.clone())?;
        }
    }

    /// A protection does not stop this: the effect was reviewed when it was merged.
    fn remove(&self, view: &BranchView, done: &Deferred, info: CommitInfo) -> Result<()> {
        let Context { store, caller, readers, lock_timeout, .. } = self.0;
        if let Some(failure) = self.failure(done)? {
            store.swap_note(&failure_note(&done.queue), Some(&failure), None, false)?;
        }
        let taken = store.lock_head(&view.name, Head::Main, *lock_timeout);
        let (_lock, view) = (caller.hold(&view.name, taken)?, store.branch(&view.name)?);
        let volume = view.main()?.volume;
        let first = self.first(&volume, &done.queue)?;
        let Some((rowid, _)) = first.filter(|it| it.1.key() == done.key()) else { return Ok(()) };
        let (work, mut update) = (readers.open_writable(&volume)?, Update::new(&view));
        work.execute(&format!("DELETE FROM main.{DEFERRED_TABLE} WHERE rowid = ?"), [rowid])
            .map_err(|error| work.explain(error.into()))?;
        let info = CommitInfo { writes: vec![DEFERRED_TABLE.to_owned()], ..info };
        update.commit(work.commit(None)?, info, None)?;
        update.record(caller.event("write").about(DEFERRED_TABLE));
        update.publish()
    }

    /// The pause before the next try is `backoff`, doubled for each earlier failure.
    pub fn note_failure(
        &self,
        (queue, key): (&str, &str),
        error: &str,
        backoff: Duration,
    ) -> Result<()> {
        let (store, note) = (&self.0.store, failure_note(queue));
        let last: Option<Failure> = store.note(&note)?;
        let earlier = last.as_ref().filter(|it| it.key == key).map_or(0, |it| it.count);
        let doubled = backoff.saturating_mul(2u32.saturating_pow(earlier));
        let failure = Failure {
            key: key.to_owned(),
            count: earlier.saturating_add(1),
            error: error.chars().take(MAX_ERROR_CHARS).collect(),
            retry_at: store.now().plus(doubled.min(MAX_BACKOFF.max(backoff))),
        };
        store.swap_note(&note, last.as_ref(), Some(&failure), false).map(drop)
    }
}
