//! Data as a value in a graph's state, as the adapter of an agent framework needs it.
//!
//! A task works on a [`PrivateFork`] of the commit in its state, and puts the commit that it ends
//! with back into the state. Nothing reaches a branch until it is published.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anabranch_store::{Unpoisoned, VersionId, Volume, interrupt};

use super::branch::{Branch, Snapshot};
use super::connection::Connection;
use super::merging::MergeCheck;
use crate::agent::PublishCall;
use crate::merge::Offer;
use crate::sql::{Access, Confinement, Line, Mode, Session, Target};
use crate::{
    CommitId, CommitInfo, Diff, Error, ErrorKind, MergeOptions, MergeResult, Origin, Params,
    Result, Rows,
};

/// A fork without a name. It leaves nothing behind, unless a checkpoint names one of its commits.
pub struct PrivateFork {
    line: Arc<Line>,
    /// The last commit, which the line has moved on from if it has been written since.
    head: Mutex<Snapshot>,
    branch: Branch,
    info: CommitInfo,
}

/// A state of a [`PrivateFork`] to go back to.
pub struct Savepoint(Snapshot, Volume);

pub struct Publication {
    pub thread: String,
    pub data: Snapshot,
    /// Inside a run: what makes it happen once, however often the task runs.
    pub call: Option<PublishCall>,
    /// Whether the call's step has been completed before, so that this is no recovery from a crash.
    pub is_replay: bool,
    /// Reverts the thread's rival publications, instead of failing as `AlreadyPublished`.
    pub replace: bool,
}

impl Branch {
    fn step_info(&self, origin: Origin, message: Option<&str>) -> CommitInfo {
        CommitInfo { origin, ..self.db.commit_info(message) }
    }

    pub fn private_fork(&self, start: Snapshot, origin: Origin) -> PrivateFork {
        let (line, info) = (Line::new(start.past.volume.clone()), self.step_info(origin, None));
        PrivateFork { line, head: Mutex::new(start), branch: self.clone(), info }
    }

    /// Merges each of `heads` into those before it, as a commit that no branch names.
    pub fn join(
        &self,
        heads: &[Snapshot],
        options: &MergeOptions,
        origin: Origin,
    ) -> Result<Snapshot> {
        let heads = heads.iter().map(Snapshot::current).collect::<Result<Vec<_>>>()?;
        let info = self.step_info(origin, options.message.as_deref());
        let past = self.db.engine()?.merger.join(&heads, &options.on_conflict, info)?;
        Ok(Snapshot { branch: self.clone(), past })
    }

    /// Whether each of `commits` is `head`, or else the branch's head, or an ancestor of it.
    pub fn descends(&self, head: Option<CommitId>, commits: &[CommitId]) -> Result<bool> {
        self.db.engine()?.store.holds_all(head.map_or_else(|| self.head(), Ok)?, commits)
    }

    /// Whether `head` has an unpublished write of `origin` that is in none of `others`.
    pub fn has_write_of(
        &self,
        origin: &Origin,
        head: CommitId,
        others: &[CommitId],
    ) -> Result<bool> {
        let store = &self.db.engine()?.store;
        let (mut ahead, mut seen) = (vec![head], HashSet::new());
        while let Some(id) = ahead.pop() {
            if !seen.insert(id) || store.is_in_history(id, others)? {
                continue;
            }
            let commit = store.commit(id)?;
            if commit.branch.is_empty()
                && commit.parents.len() == 1
                && commit.info.origin == *origin
            {
                return Ok(true);
            }
            ahead.extend(&commit.parents);
        }
        Ok(false)
    }

    /// What `data` has that this branch lacks.
    pub fn unpublished(&self, data: &Snapshot) -> Result<Diff> {
        self.db.engine()?.merger.unpublished(&self.view()?, &data.current()?)
    }

    /// Merges threads' data into this branch as one commit.
    pub fn publish(
        &self,
        publications: Vec<Publication>,
        origin: Origin,
        options: &MergeOptions,
        check: Option<MergeCheck<'_>>,
    ) -> Result<MergeResult> {
        let offer = |Publication { thread, data, call, is_replay, replace }| {
            Ok(Offer { thread, head: data.current()?, call, is_replay, replace })
        };
        let offers = publications.into_iter().map(offer).collect::<Result<_>>()?;
        self.with_merger(options, check, |merger, check, info| {
            merger.publish(self.name(), offers, options, check, CommitInfo { origin, ..info })
        })
    }
}

impl PrivateFork {
    fn target(&self) -> Target {
        Target { line: Some(self.line.clone()), ..self.branch.target() }
    }

    fn session(&self, mode: Mode) -> Result<Session> {
        self.branch.db.session(self.target(), mode, None)
    }

    pub fn execute(&self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.session(Mode::Single)?.execute(sql, &params.into())
    }

    pub fn execute_many(
        &self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.session(Mode::Autocommit)?.execute_many(sql, rows.into_iter())
    }

    pub fn execute_script(&self, script: &str) -> Result<()> {
        self.session(Mode::Single)?.execute_script(script, |_| Ok(()))
    }

    pub fn connect(&self) -> Result<Connection> {
        Connection::new(&self.branch.db, self.target())
    }

    /// Runs one statement within limits. If it fails, it has changed nothing.
    pub fn execute_confined(
        &self,
        sql: &str,
        params: impl Into<Params>,
        limits: Confinement,
    ) -> Result<Rows> {
        let before = self.savepoint()?;
        let result = confined(self.session(Mode::Single)?, sql, &params.into(), limits);
        if result.is_err() && limits.access != Access::Read {
            self.roll_back(&before)?;
        }
        result
    }

    /// The data as it is now, read-only.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let mut snapshot = self.head.lock().unpoisoned().clone();
        snapshot.past.volume = self.line.volume()?;
        Ok(snapshot)
    }

    pub fn savepoint(&self) -> Result<Savepoint> {
        Ok(Savepoint(self.head.lock().unpoisoned().clone(), self.line.volume()?))
    }

    pub fn roll_back(&self, Savepoint(head, volume): &Savepoint) -> Result<()> {
        self.line.set_volume(volume.clone())?;
        *self.head.lock().unpoisoned() = head.clone();
        Ok(())
    }

    /// Goes on from another commit, and drops what has not been committed.
    pub fn move_to(&self, head: Snapshot) -> Result<()> {
        let volume = head.past.volume.clone();
        self.roll_back(&Savepoint(head, volume))
    }

    /// Equal for two moments only if the data is the same.
    pub fn version(&self) -> Result<u64> {
        Ok(self.line.volume()?.id().map_or(0, VersionId::bits))
    }

    /// Makes one commit of the changes so far, if there are any, and returns the head.
    pub fn commit(&self) -> Result<Snapshot> {
        let (volume, mut head) = (self.line.volume()?, self.head.lock().unpoisoned());
        if volume.id() != head.past.volume.id() {
            let store = &self.branch.db.engine()?.store;
            head.past = store.commit_unnamed(vec![head.commit().id], &volume, self.info.clone())?;
        }
        Ok(head.clone())
    }

    /// After this its SQL fails, so that nothing is written where nobody will look.
    pub fn close(&self) {
        self.line.close();
    }
}

impl Snapshot {
    pub fn execute_confined(
        &self,
        sql: &str,
        params: impl Into<Params>,
        limits: Confinement,
    ) -> Result<Rows> {
        confined(
            self.branch.db.session(self.target(), Mode::Single, None)?,
            sql,
            &params.into(),
            limits,
        )
    }
}

fn confined(mut session: Session, sql: &str, params: &Params, limits: Confinement) -> Result<Rows> {
    let started = Instant::now();
    session.confinement = Some(limits);
    let is_late = move || started.elapsed() > limits.timeout;
    match interrupt::also(is_late, || session.execute(sql, params)) {
        Err(error) if error.kind() == ErrorKind::Interrupted && is_late() => Err(Error::limit(
            format!("the statement ran for more than {:?}, and was stopped", limits.timeout),
        )),
        Ok(Rows { changed: Some(count), .. }) if count > limits.max_changes => {
            Err(Error::limit(format!(
                "the statement would change {count} rows, and the limit is {}",
                limits.max_changes
            )))
        }
        result => result,
    }
}
