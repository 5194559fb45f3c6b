//! Checkpoints without a framework: load a state, work, save the next one.

use std::sync::{Arc, Mutex};

use anabranch_store::{CommitId, Error, Point, Result, Timestamp, Unpoisoned, Update, random_u64};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::branch::{Branch, ForkOptions};
use super::connection::Transaction;
use super::reader::permit_past;
use super::remote::calls::{self, ThreadName};
use super::remote::forward;
use crate::agent::{
    Channel, Checkpoint, CheckpointKey, NewCheckpoint, Part, Query, Stored, Tables, Writer, json,
    new_checkpoint_id, validate_thread_name,
};
use crate::points::Points;
use crate::rights::{CHECKPOINTS, Rights};
use crate::sql::{Params, Rows};

pub type State = serde_json::Map<String, Json>;

/// A state and its metadata, already serialized.
#[derive(Serialize, Deserialize)]
pub struct StoredState {
    pub channels: Vec<(String, Stored)>,
    pub metadata: Arc<Part>,
}

impl StoredState {
    fn from_json(state: &State, metadata: &State) -> Result<Self> {
        let channels =
            state.iter().map(|(name, value)| Ok((name.clone(), json::to_stored(value)?)));
        Ok(Self {
            channels: channels.collect::<Result<_>>()?,
            metadata: json::to_part(&metadata.clone().into())?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ThreadCheckpoint {
    pub id: String,
    pub parent: Option<String>,
    pub time: Timestamp,
    pub state: State,
    pub metadata: Json,
    /// The branch's data as it was at this checkpoint.
    pub data_commit: Option<CommitId>,
}

impl From<Checkpoint> for ThreadCheckpoint {
    fn from(checkpoint: Checkpoint) -> Self {
        let Checkpoint { key, parent, time, data_commit, metadata, channels, .. } = checkpoint;
        let state =
            channels.into_iter().map(|(name, value)| (name, json::from_stored(&value))).collect();
        Self { id: key.id, parent, time, state, metadata: json::from_part(&metadata), data_commit }
    }
}

/// What a handle has last seen of its thread.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    newest: Option<String>,
    /// The parent of the next checkpoint: the newest, unless an earlier one was loaded.
    loaded: Option<String>,
}

/// One thread of checkpoints. Clones share their position.
#[derive(Clone)]
pub struct Thread {
    branch: Branch,
    id: String,
    position: Arc<Mutex<Option<Position>>>,
}

impl Thread {
    pub(super) fn new(branch: &Branch, id: &str) -> Result<Self> {
        validate_thread_name(id)?;
        Ok(Self { branch: branch.clone(), id: id.to_owned(), position: Arc::default() })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn branch(&self) -> &Branch {
        &self.branch
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.position.lock().unpoisoned().clone()
    }

    pub(super) fn at_position(self, position: Option<Position>) -> Self {
        Self { position: Arc::new(Mutex::new(position)), ..self }
    }

    fn name(&self) -> ThreadName {
        ThreadName { branch: self.branch.named(), id: self.id.clone(), position: self.position() }
    }

    fn move_to(&self, newest: Option<String>, loaded: Option<String>) {
        *self.position.lock().unpoisoned() = Some(Position { newest, loaded });
    }

    /// The newest checkpoint, or the one with id `at`.
    fn find(
        &self,
        tables: &Tables<'_>,
        rights: &Rights,
        at: Option<&str>,
    ) -> Result<Option<Checkpoint>> {
        let Some(id) = at else {
            return Ok(tables
                .latest(&self.id, "")?
                .map(|key| tables.checkpoint(&key))
                .transpose()?
                .flatten());
        };
        let unknown = || Error::not_found(format!("thread {:?} has no checkpoint {id:?}", self.id));
        permit_past(rights, tables, &root_key(&self.id, id))?;
        tables.checkpoint(&root_key(&self.id, id))?.ok_or_else(unknown).map(Some)
    }

    /// The newest state, or the one at a checkpoint. The next save continues from it.
    pub fn load(&self, at: Option<&str>) -> Result<Option<State>> {
        Ok(self.load_stored(at)?.map(|checkpoint| ThreadCheckpoint::from(checkpoint).state))
    }

    pub fn load_stored(&self, at: Option<&str>) -> Result<Option<Checkpoint>> {
        if let Some(client) = self.branch.db.client() {
            let (found, position) =
                client.call(calls::LoadThread { thread: self.name(), at: at.map(Into::into) })?;
            *self.position.lock().unpoisoned() = position;
            return Ok(found);
        }
        let reader = self.branch.checkpoints().reader()?;
        let (newest, found) = reader.read_thread(&self.id, |tables, rights| {
            Ok((tables.latest(&self.id, "")?, self.find(tables, rights, at)?))
        })?;
        self.move_to(newest.map(|key| key.id), found.as_ref().map(|found| found.key.id.clone()));
        Ok(found)
    }

    /// Adds a checkpoint and returns its id. Fails as `Busy` if another writer has moved the
    /// thread since this handle last loaded or saved it.
    pub fn save(&self, state: &State, metadata: &State) -> Result<String> {
        self.save_stored(StoredState::from_json(state, metadata)?)
    }

    pub fn save_stored(&self, state: StoredState) -> Result<String> {
        let (thread, position) = (self.id.clone(), self.position());
        let id = match self.branch.db.client() {
            Some(client) => client.call(calls::SaveThread { thread: self.name(), state })?,
            None => {
                let (checkpoints, (_, event)) = (
                    self.branch.checkpoints(),
                    self.branch.checkpoints().permit(&thread, CHECKPOINTS)?,
                );
                checkpoints.write(vec![event], move |tables| {
                    append(tables, &thread, position.as_ref(), None, &state, tables.data_head)
                })?
            }
        };
        self.move_to(Some(id.clone()), Some(id.clone()));
        Ok(id)
    }

    /// Begins a transaction whose SQL and next checkpoint commit together or not at all.
    /// It starts from the thread's newest state, unless an earlier one was just loaded.
    pub fn step(&self, message: Option<&str>) -> Result<Step> {
        if let Some(client) = self.branch.db.client() {
            let (step, message) = (client.new_firm_handle(), message.map(Into::into));
            let start = client.call(calls::BeginStep {
                step: step.clone(),
                thread: self.name(),
                message,
            })?;
            let transaction = Transaction::begun_remotely(&self.branch.db, step);
            return Ok(Step { thread: self.clone(), transaction, next: None, start });
        }
        self.branch.checkpoints().permit(&self.id, CHECKPOINTS)?;
        let mut transaction = self.branch.transaction(message)?;
        let rewound = self.position().filter(|at| at.loaded != at.newest);
        let at = rewound.as_ref().and_then(|position| position.loaded.as_deref());
        let start = self
            .branch
            .checkpoints()
            .reader()?
            .read_thread(&self.id, |tables, rights| self.find(tables, rights, at))?;
        let loaded = start.as_ref().map(|start| start.key.id.clone());
        let newest = rewound.map_or_else(|| loaded.clone(), |position| position.newest);
        let id = new_checkpoint_id(self.branch.db.engine()?.store.now(), newest.as_deref());
        let origin = &mut transaction.0.session()?.info.origin;
        (origin.thread, origin.checkpoint) = (Some(self.id.clone()), Some(id.clone()));
        let position = Position { loaded, newest };
        Ok(Step { thread: self.clone(), transaction, next: Some((id, position)), start })
    }

    /// The checkpoints, newest first.
    pub fn history(&self, limit: Option<u32>) -> Result<Vec<ThreadCheckpoint>> {
        Ok(self.history_stored(limit)?.into_iter().map(Into::into).collect())
    }

    pub fn history_stored(&self, limit: Option<u32>) -> Result<Vec<Checkpoint>> {
        forward!(self.branch.db, calls::ThreadHistory { thread: self.name(), limit });
        let query = Query {
            thread: Some(self.id.clone()),
            namespace: Some(String::new()),
            limit,
            ..Query::default()
        };
        let reader = self.branch.checkpoints().reader()?;
        let keys = reader.keys(&query)?;
        reader.read(|tables| {
            keys.iter().filter_map(|key| tables.checkpoint(key).transpose()).collect()
        })
    }

    /// This thread on a new branch, with its state and the data as they were at checkpoint `at`.
    /// Without `at`, both are as they are now.
    pub fn fork(
        &self,
        name: Option<&str>,
        at: Option<&str>,
        ttl: Option<std::time::Duration>,
    ) -> Result<Self> {
        if let Some(client) = self.branch.db.client() {
            let (name, at) = (name.map(Into::into), at.map(Into::into));
            let name = client.call(calls::ForkThread { thread: self.name(), name, at, ttl })?;
            return Self::new(&Branch::new(&self.branch.db, &name), &self.id);
        }
        let (context, (view, rights)) = (self.branch.db.context()?, self.branch.open()?);
        rights.read(&view.name, crate::rights::Object::thread(&self.id))?;
        let writer = Writer { id: random_u64(), data_head: view.record.head };
        let (point, draft) =
            self.branch.db.engine()?.agents.edit(view.agent()?, writer, |tables| {
                let Some(start) = at.map(|at| self.find(tables, &rights, Some(at))).transpose()?.flatten()
                else {
                    return Ok(None);
                };
                tables.rewind(&start.key)?;
                let outline = tables.outline(&start.key)?.expect("it was just read");
                let commit = Points(&self.branch.db.engine()?.context).data_commit(&outline)?;
                if commit.is_none() && outline.data.is_some() {
                    return Err(Error::invalid(
                        "the data of that checkpoint's parallel tasks is not merged yet; fork it through its workspace",
                    ));
                }
                // A framework's checkpoint may name no commit, and may be older than the database.
                Ok(Some(commit.map_or(Point::Time(start.time), Point::Commit)))
            })?;
        let start = point.map_or_else(
            || Points(&context).present(&view),
            |point| Points(&context).resolve_for_work(&view, &point, &[]),
        )?;
        let options = ForkOptions { name: name.map(str::to_owned), at: None, ttl };
        Self::new(&self.branch.fork_view(&view, start, options, writer.id, draft)?, &self.id)
    }
}

fn root_key(thread: &str, id: &str) -> CheckpointKey {
    CheckpointKey { thread: thread.to_owned(), namespace: String::new(), id: id.to_owned() }
}

/// A handle with no position has read nothing that could be outdated, and simply appends.
fn append(
    tables: &Tables<'_>,
    thread: &str,
    position: Option<&Position>,
    id: Option<&str>,
    state: &StoredState,
    data_commit: CommitId,
) -> Result<String> {
    let newest = tables.latest(thread, "")?.map(|key| key.id);
    if position.is_some_and(|position| position.newest != newest) {
        return Err(Error::busy(format!(
            "another writer has moved thread {thread:?} since it was loaded; load it again and retry"
        )));
    }
    if let Some(id) = &newest
        && tables.is_from_a_framework(&root_key(thread, id))?
    {
        return Err(Error::invalid(format!(
            "thread {thread:?} belongs to a framework, which could not go on from this checkpoint; \
             change its state through the framework"
        )));
    }
    let id = id.map_or_else(|| new_checkpoint_id(tables.now, newest.as_deref()), str::to_owned);
    let parent = position.map_or(newest, |position| position.loaded.clone());
    let previous = parent
        .as_ref()
        .map(|parent| tables.outline(&root_key(thread, parent)))
        .transpose()?
        .flatten();
    let channel = |(name, value): &(String, Stored)| Channel {
        name: name.clone(),
        value: Some(value.clone()),
        version: None,
    };
    let checkpoint = NewCheckpoint {
        parent,
        step: Some(previous.and_then(|previous| previous.step).map_or(0, |step| step + 1)),
        channels: state.channels.iter().map(channel).collect(),
        data_commit: Some(data_commit),
        ..NewCheckpoint::new(root_key(thread, &id), tables.now, state.metadata.clone())
    };
    // The position shows that this is no late write to a deleted thread.
    tables.import(&checkpoint, &[])?;
    Ok(id)
}

/// A transaction that ends in a checkpoint. Dropping it undoes both.
pub struct Step {
    thread: Thread,
    transaction: Transaction,
    /// The id of its checkpoint, and where the thread must still be by then. A server keeps its own.
    next: Option<(String, Position)>,
    start: Option<Checkpoint>,
}

impl Step {
    /// The state that the step starts from; empty in a new thread.
    pub fn state(&self) -> State {
        self.start.clone().map(|start| ThreadCheckpoint::from(start).state).unwrap_or_default()
    }

    pub fn stored_state(&self) -> Option<&Checkpoint> {
        self.start.as_ref()
    }

    pub fn execute(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.transaction.execute(sql, params)
    }

    pub fn transaction(&mut self) -> &mut Transaction {
        &mut self.transaction
    }

    /// Commits the SQL with a checkpoint of `state`, and returns the checkpoint's id.
    pub fn commit(self, state: &State, metadata: &State) -> Result<String> {
        self.commit_stored(StoredState::from_json(state, metadata)?)
    }

    pub fn commit_stored(self, state: StoredState) -> Result<String> {
        let Self { thread, mut transaction, next, .. } = self;
        let Some((id, position)) = next else {
            let step = transaction.0.0.there()?.handle().clone();
            let id = thread.branch.db.remote()?.call(calls::CommitStep { step, state })?;
            thread.move_to(Some(id.clone()), Some(id.clone()));
            return Ok(id);
        };
        let (engine, (_, event)) = (
            thread.branch.db.engine()?,
            thread.branch.checkpoints().permit(&thread.id, CHECKPOINTS)?,
        );
        transaction.0.session()?.commit_with(|mut update: Update| {
            let _lock = engine.agents.lock(thread.branch.name())?;
            let view = thread.branch.view()?;
            let (_, draft) = engine.agents.edit(view.agent()?, Writer::of(&view), |tables| {
                append(tables, &thread.id, Some(&position), Some(&id), &state, update.head())
            })?;
            draft.map(|draft| update.set_agent(draft)).transpose()?;
            update.record(event);
            update.publish()
        })?;
        thread.move_to(Some(id.clone()), Some(id.clone()));
        Ok(id)
    }
}
