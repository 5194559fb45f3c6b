//! Committing small transactions of many writers together.
//!
//! Each must be made again on the commit before it, so they cannot run side by side. Passing the branch
//! from thread to thread costs more than that work does. So one thread makes the commits of all that are
//! waiting, on one connection, and stores them with one write. Each transaction is still a commit of its own.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anabranch_store::backend::ObjectId;
use anabranch_store::group::{BatchTarget, Group};
use anabranch_store::{CommitInfo, Event, Result, Series, Unpoisoned, Update};
use foldhash::HashMap;

use super::Session;
use super::concurrent::{Concurrent, Isolation};
use super::engine::SqlEngine;
use super::journal::Entry;
use super::transaction::BEGIN_WRITING;
use crate::sql::compiler::UserConnection;
use crate::sql::external::Extension;
use crate::sql::locks::reapply;

/// A transaction with more changes would hold up the others.
const MAX_CHANGES: usize = 256;
/// After this, each writer waits for the branch by itself, with its own timeout and interrupts.
const LONGEST_WAIT_FOR_BRANCH: Duration = Duration::from_millis(250);

struct Request {
    entries: Vec<Entry>,
    /// The ids of the branch and the schema that it ran on.
    base: (u64, Option<ObjectId>),
    info: CommitInfo,
    event: Event,
}

/// With whether it was committed. If not, its session commits it alone, and so finds out what is wrong.
type Reply = (Request, bool);

type CommitGroup = Group<Request, Reply>;

/// By branch.
#[derive(Default)]
pub(super) struct CommitGroups(Mutex<HashMap<Arc<str>, Weak<CommitGroup>>>);

impl CommitGroups {
    fn of(&self, branch: &Arc<str>) -> Arc<CommitGroup> {
        let mut groups = self.0.lock().unpoisoned();
        groups.get(branch).and_then(Weak::upgrade).unwrap_or_else(|| {
            let group = Arc::default();
            groups.retain(|_, group| group.strong_count() > 0);
            groups.insert(branch.clone(), Arc::downgrade(&group));
            group
        })
    }
}

impl Session {
    /// Whether any connection can make its changes, and they are all that its commit needs.
    pub(super) fn can_commit_in_group(&self) -> bool {
        let (Some(state), Some(connection)) = (&self.concurrent, &self.connection) else {
            return false;
        };
        let changes = state.journal.entries.iter().map(|it| it.changes.len()).sum::<usize>();
        self.locks_rows()
            && self.in_transaction()
            && state.isolation != Isolation::Serializable
            && changes <= MAX_CHANGES
            && state.journal.has_changes()
            && !self.is_recording()
            && !connection.has_session_state()
            && self.lock_timeout >= LONGEST_WAIT_FOR_BRANCH
            && state.locks.has_company()
    }

    /// False if the transaction is still open, and has to be committed alone.
    pub(super) fn commit_in_group(&mut self) -> Result<bool> {
        self.require_right_to_commit()?;
        let info = self.footprints.all().added_to(&self.info);
        let event = self.write_event(&info);
        let entries = std::mem::take(&mut self.state().journal.entries);
        let (connection, open) = self.parts();
        let branch_id = open.view.as_ref().expect("a branch is read through a view").record.id;
        let request = Request { entries, base: (branch_id, open.volume.schema_id()), info, event };
        connection.abandon();
        let (engine, extension) = (self.engine.clone(), self.extension);
        self.connection.take().into_iter().for_each(|it| engine.pool(extension).put(it));

        let branch = &self.target.branch;
        let serve = |requests, pass_on: &mut dyn FnMut()| {
            Ok(commit_all(&engine, extension, branch, requests, pass_on))
        };
        let group = engine.commit_groups.of(branch);
        let reply = group.submit_in_stages(request, || (), BatchTarget::default(), serve);
        let is_committed = reply.map(|(request, is_committed)| {
            self.state().journal.entries = request.entries;
            is_committed
        });
        if let Ok(false) = is_committed {
            let volume = &self.open.as_ref().expect("it is still open").volume;
            self.connection = Some(engine.connection(volume, extension)?);
            return self.undo_statement().map(|()| false);
        }
        // The ids that it took stay used even if the write failed, since that may have been stored.
        (self.open, self.metadata, self.recording) = Default::default();
        self.footprints.clear();
        self.concurrent
            .take()
            .filter(|_| is_committed.is_ok())
            .into_iter()
            .for_each(Concurrent::end);
        is_committed
    }
}

fn commit_all(
    engine: &SqlEngine,
    extension: Option<&'static Extension>,
    branch: &str,
    mut requests: Vec<Request>,
    pass_on: &mut dyn FnMut(),
) -> Vec<Result<Reply>> {
    let start = || -> Result<_> {
        let series = engine.store.take_turn(branch, LONGEST_WAIT_FOR_BRANCH)?.series()?;
        Ok((engine.connection(&series.branch().main()?.volume, extension)?, series))
    };
    let Ok((mut connection, mut series)) = start() else {
        return requests.into_iter().map(|request| Ok((request, false))).collect();
    };
    let mut are_added = Vec::new();
    for request in &mut requests {
        are_added.push(add_commit(&mut connection, &mut series, request).unwrap_or(false));
        drop(connection.release());
    }
    engine.pool(extension).put(connection);
    let stored = series.publish(pass_on);
    let reply = |(request, is_added)| match &stored {
        Err(error) if is_added => Err(error.clone()),
        _ => Ok((request, is_added)),
    };
    requests.into_iter().zip(are_added).map(reply).collect()
}

/// False if the branch is no longer as the transaction needs it.
fn add_commit(
    connection: &mut UserConnection,
    series: &mut Series,
    Request { entries, base, info, event }: &mut Request,
) -> Result<bool> {
    let (view, volume) = (series.branch(), series.branch().main()?.volume);
    if (view.record.id, volume.schema_id()) != *base {
        return Ok(false);
    }
    connection.point_at(volume)?;
    connection.allow_writes();
    connection.run(BEGIN_WRITING)?;
    for entry in entries {
        if reapply(connection, &entry.changes)?.is_some() {
            return Ok(false);
        }
    }
    connection.run("COMMIT")?;
    let Some(draft) = connection.release() else { return Ok(true) };
    let mut update = Update::new(view);
    update.commit(draft, std::mem::take(info), None)?;
    update.record(std::mem::take(event));
    series.add(update);
    Ok(true)
}
