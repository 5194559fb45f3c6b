//! Checkpoints without a framework: load a state, work, save the next one.

use std::sync::{Arc, Mutex};

use anabranch_store::{CommitId, Error, Point, Result, Timestamp, Unpoisoned, random_u64};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::branch::{Branch, ForkOptions};
use super::operations::BranchPermit;
use super::reader::permit_past;
use crate::agent::{
    Channel, Checkpoint, CheckpointKey, DataRef, NewCheckpoint, Part, RunNote, Status, Stored,
    Tables, Writer, json, new_checkpoint_id, validate_thread_name,
};
use crate::points::Points;
use crate::rights::{CHECKPOINTS, Rights};
use crate::workers::{WorkerLock, holds_any};

pub type State = serde_json::Map<String, Json>;

/// A state and its metadata, already serialized.
#[derive(Serialize, Deserialize)]
pub struct StoredState {
    pub channels: Vec<(String, Stored)>,
    pub metadata: Arc<Part>,
    /// Without one the thread shows as done, but a workspace does not take its run to have ended.
    #[serde(default)]
    pub status: Option<Status>,
    /// What an interrupted thread asks: a list of objects with an `id` and a `value`.
    #[serde(default)]
    pub interrupts: Option<Stored>,
    /// Without any, the thread keeps what it has in a workspace.
    #[serde(default)]
    pub data: Option<DataRef>,
    /// Whether a worker holds the thread's lock, so that it has died if that is free.
    #[serde(skip)]
    pub(super) has_worker: bool,
}

impl StoredState {
    pub fn new(channels: Vec<(String, Stored)>, metadata: Arc<Part>) -> Self {
        Self { channels, metadata, status: None, interrupts: None, data: None, has_worker: false }
    }

    pub(super) fn ends_run(&self) -> bool {
        self.status == Some(Status::Done)
    }

    pub fn from_json(state: &State, metadata: &State) -> Result<Self> {
        let channels =
            state.iter().map(|(name, value)| Ok((name.clone(), json::to_stored(value)?)));
        Ok(Self::new(channels.collect::<Result<_>>()?, json::to_part(&metadata.clone().into())?))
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
    pub newest: Option<String>,
    /// The parent of the next checkpoint: the newest, unless an earlier one was loaded.
    pub loaded: Option<String>,
}

impl Position {
    pub fn after_saving(id: &str) -> Self {
        Self { newest: Some(id.to_owned()), loaded: Some(id.to_owned()) }
    }
}

/// One thread of checkpoints. Clones share their position.
#[derive(Clone)]
pub struct Thread {
    pub(super) branch: Branch,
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

    pub(super) fn move_to(&self, position: Position) {
        *self.position.lock().unpoisoned() = Some(position);
    }

    /// The newest checkpoint, or the one with id `at`.
    pub(super) fn find(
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

    /// A handle of its own for a step, and the checkpoint that the step starts from.
    pub(super) fn for_step(&self) -> Result<(Self, Option<Checkpoint>)> {
        let rewound = self.position().filter(|at| at.loaded != at.newest);
        let (start, position) =
            self.read_state(rewound.as_ref().and_then(|at| at.loaded.as_deref()))?;
        Ok((self.clone().at_position(rewound.or(Some(position))), start))
    }

    /// Saves the checkpoint at its position again, with the same status and other data.
    pub(super) fn copy_with_data(&self, data: DataRef) -> Result<String> {
        let missing = || Error::not_found(format!("thread {:?} has no checkpoints", self.id));
        let Checkpoint { key, channels, metadata, writes, .. } =
            self.read_state(None)?.0.ok_or_else(missing)?;
        let has_next =
            self.branch.checkpoints().reader()?.progress(&key)?.is_some_and(|it| it.has_next);
        let mark =
            writes.into_iter().find_map(|write| Some((Status::marked_by(&write)?, write.value)));
        let (status, interrupts) = mark.unzip();
        let status = status.or(has_next.then_some(Status::Running));
        let state = StoredState::new(channels, metadata);
        self.save_stored(StoredState { status, interrupts, data: Some(data), ..state })
    }

    /// The newest state, or the one at a checkpoint. The next save continues from it.
    pub fn load(&self, at: Option<&str>) -> Result<Option<State>> {
        Ok(self.load_stored(at)?.map(|checkpoint| ThreadCheckpoint::from(checkpoint).state))
    }

    pub fn load_stored(&self, at: Option<&str>) -> Result<Option<Checkpoint>> {
        let (found, position) = self.read_state(at)?;
        self.move_to(position);
        Ok(found)
    }

    pub(super) fn find_with_position(
        &self,
        permit: &BranchPermit,
        at: Option<&str>,
    ) -> Result<(Option<Checkpoint>, Position)> {
        permit.context.agents.read(&permit.view()?, |tables| {
            let newest = tables.latest(&self.id, "")?.map(|key| key.id);
            let found = self.find(tables, &permit.rights, at)?;
            let loaded = found.as_ref().map(|found| found.key.id.clone());
            Ok((found, Position { newest, loaded }))
        })
    }

    /// Adds a checkpoint and returns its id. Fails as `Busy` if another writer has moved the
    /// thread since this handle last loaded or saved it.
    pub fn save(&self, state: &State, metadata: &State) -> Result<String> {
        self.save_stored(StoredState::from_json(state, metadata)?)
    }

    pub fn save_stored(&self, state: StoredState) -> Result<String> {
        self.append_state(state).inspect(|id| self.move_to(Position::after_saving(id)))
    }

    /// Checks a state that is about to be saved, and adds what only the database knows of it.
    pub(super) fn admit(&self, permit: &BranchPermit, state: StoredState) -> Result<StoredState> {
        self.branch.checkpoints().permit_data(&permit.rights, [&state.data].into_iter())?;
        let has_worker = state.status == Some(Status::Running)
            && holds_any(&permit.context.store, &permit.view()?, &self.id, &[WorkerLock::Thread])?;
        Ok(StoredState { has_worker, ..state })
    }

    pub(super) fn append(&self, permit: &BranchPermit, state: StoredState) -> Result<String> {
        let (thread, position, state) =
            (self.id.clone(), self.position(), self.admit(permit, state)?);
        let events = vec![permit.write_event(CHECKPOINTS, &thread)];
        self.branch.checkpoints().write(events, move |tables| {
            append(tables, &thread, position.as_ref(), None, &state, tables.data_head)
        })
    }

    /// The checkpoints, newest first.
    pub fn history(&self, limit: Option<u32>) -> Result<Vec<ThreadCheckpoint>> {
        Ok(self.history_stored(limit)?.into_iter().map(Into::into).collect())
    }

    pub(super) fn fork_at(
        &self,
        permit: &BranchPermit,
        at: Option<&str>,
        options: ForkOptions,
    ) -> Result<Self> {
        let (context, rights, view) = (&permit.context, &permit.rights, permit.view()?.folded()?);
        let writer = Writer { id: random_u64(), data_head: view.record.head };
        let (point, draft) =
            context.agents.edit(view.agent()?, writer, |tables| {
                let Some(start) = at.map(|at| self.find(tables, rights, Some(at))).transpose()?.flatten()
                else {
                    return Ok(None);
                };
                tables.rewind(&start.key)?;
                let outline = tables.outline(&start.key)?.expect("it was just read");
                let commit = Points(context).data_commit(&outline)?;
                if commit.is_none() && outline.data.is_some() {
                    return Err(Error::invalid(
                        "the data of that checkpoint's parallel tasks is not merged yet; fork it through its workspace",
                    ));
                }
                // A framework's checkpoint may name no commit, and may be older than the database.
                Ok(Some(commit.map_or(Point::Time(start.time), Point::Commit)))
            })?;
        let start = point.map_or_else(
            || Points(context).present(&view),
            |point| Points(context).resolve_for_work(&view, &point, &[]),
        )?;

        Self::new(
            &self.branch.fork_view(context, &view, start, options, writer.id, draft)?,
            &self.id,
        )
    }
}

fn root_key(thread: &str, id: &str) -> CheckpointKey {
    CheckpointKey { thread: thread.to_owned(), namespace: String::new(), id: id.to_owned() }
}

/// A handle with no position has read nothing that could be outdated, and simply appends.
pub(super) fn append(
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
    let is_step = id.is_some();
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
    let data = state.data.clone().or_else(|| previous.as_ref()?.data.clone());
    // An import would not look at whose it is.
    for head in state.data.iter().flat_map(|it| &it.heads) {
        tables.require_own(thread, *head)?;
    }
    let status = state.status.unwrap_or(Status::Done);
    let checkpoint = NewCheckpoint {
        parent,
        step: Some(previous.and_then(|previous| previous.step).map_or(0, |step| step + 1)),
        has_next: status != Status::Done,
        channels: state.channels.iter().map(channel).collect(),
        data_commit: (is_step || data.is_none()).then_some(data_commit),
        data,
        ..NewCheckpoint::new(root_key(thread, &id), tables.now, state.metadata.clone())
    };
    let unnamed = || json::to_stored(&serde_json::json!([{"id": "interrupt", "value": null}]));
    let why = || state.interrupts.clone().map_or_else(unnamed, Ok);
    let mark = match state.has_worker {
        true => Some(RunNote { is_going: true, attempts: 0 }.to_write()?),
        false => (status != Status::Done).then(why).transpose()?.and_then(|it| status.mark("", it)),
    };
    // The position shows that this is no late write to a deleted thread.
    tables.import(&checkpoint, mark.as_slice())?;
    Ok(id)
}
