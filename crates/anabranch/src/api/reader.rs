//! Reading a branch's checkpoints, as they were at one moment.

use std::sync::Arc;

use anabranch_store::{BranchView, CommitId, Result};
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::remote::calls::{self, ReaderName};
use super::remote::{Located, forward};
use crate::agent::data_ref::{foreign, is_foreign};
use crate::agent::{
    ChannelHistory, Checkpoint, CheckpointKey, DataRef, Part, Query, Tables, Transcript,
};
use crate::rights::{CHECKPOINTS, Columns, Object, Privilege, Rights, Within};

/// How far a thread had come at a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub has_next: bool,
    /// Whether its step has been completed since.
    pub has_child: bool,
    pub data: Option<DataRef>,
}

/// The checkpoints as they were when it was made or, on a server, first used.
pub struct Reader {
    pub(super) db: Database,
    pub(super) view: Located<BranchView, ReaderName>,
}

/// Loading a checkpoint that is not the newest of its namespace is time travel.
pub(super) fn permit_past(rights: &Rights, tables: &Tables<'_>, key: &CheckpointKey) -> Result<()> {
    let thread = Object::thread(&key.thread);
    if rights.allows(Privilege::TimeTravel, thread) || !tables.is_superseded(key)? {
        return Ok(());
    }
    rights.require(Privilege::TimeTravel, thread)
}

impl Reader {
    pub(super) fn permit(&self, object: Object<'_>) -> Result<Rights> {
        let view = self.view()?;
        let rights = self.db.caller()?.on(view)?;
        rights.read(&view.name, object).map(|()| rights)
    }

    pub(super) fn read_thread<T>(
        &self,
        id: &str,
        work: impl FnOnce(&Tables<'_>, &Rights) -> Result<T>,
    ) -> Result<T> {
        let rights = self.permit(Object::thread(id))?;
        self.read(|tables| work(tables, &rights))
    }

    fn read_at<T>(
        &self,
        key: &CheckpointKey,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<T> {
        self.read_thread(&key.thread, |tables, rights| {
            permit_past(rights, tables, key).and_then(|()| work(tables))
        })
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&Tables<'_>) -> Result<T>) -> Result<T> {
        self.db.engine()?.agents.read(self.view()?, work)
    }

    pub(super) fn view(&self) -> Result<&BranchView> {
        self.view.here()
    }

    pub(super) fn name(&self) -> Result<ReaderName> {
        self.view.there().cloned()
    }

    /// Newest first.
    pub fn keys(&self, query: &Query) -> Result<Vec<CheckpointKey>> {
        forward!(self.db, calls::Keys { reader: self.name()?, query: query.clone() });
        let within = query.thread.as_deref().map_or(Within::AnyRows, Within::Thread);
        let rights = self.permit(Object::Table(CHECKPOINTS, Columns::Every, within))?;
        self.read(|tables| {
            let is_narrowed = query.thread.is_none()
                && !rights.allows(Privilege::Read, Object::table(CHECKPOINTS));
            let mut keys = tables
                .keys(&Query { limit: query.limit.filter(|_| !is_narrowed), ..query.clone() })?;
            keys.retain(|key| rights.allows(Privilege::Read, Object::thread(&key.thread)));
            keys.truncate(query.limit.map_or(usize::MAX, |limit| limit as usize));
            keys.iter().try_for_each(|key| permit_past(&rights, tables, key)).map(|()| keys)
        })
    }

    pub fn latest(&self, thread: &str, namespace: &str) -> Result<Option<CheckpointKey>> {
        forward!(
            self.db,
            calls::Latest {
                reader: self.name()?,
                thread: thread.into(),
                namespace: namespace.into()
            }
        );
        self.read_thread(thread, |tables, _| tables.latest(thread, namespace))
    }

    pub fn get(&self, key: &CheckpointKey) -> Result<Option<Checkpoint>> {
        forward!(self.db, calls::ReadCheckpoint { reader: self.name()?, key: key.clone() });
        self.read_at(key, |tables| tables.checkpoint(key))
    }

    pub fn progress(&self, key: &CheckpointKey) -> Result<Option<Progress>> {
        forward!(self.db, calls::ReadProgress { reader: self.name()?, key: key.clone() });
        self.read_thread(&key.thread, |tables, _| {
            let Some(outline) = tables.outline(key)? else { return Ok(None) };
            Ok(Some(Progress {
                has_next: outline.has_next,
                has_child: tables.has_child(key)?,
                data: outline.data,
            }))
        })
    }

    /// Fails if the commit is the unpublished work of another thread, and was not copied with it.
    pub fn require_own(&self, thread: &str, commit: CommitId) -> Result<()> {
        forward!(
            self.db,
            calls::RequireOwn { reader: self.name()?, thread: thread.into(), commit }
        );
        self.permit(Object::thread(thread))?;
        let store = &self.db.engine()?.store;
        match store.find_commit(commit)?.filter(|found| is_foreign(found, thread)) {
            Some(found)
                if !self.read(|tables| tables.has_pinned(thread, commit))?
                    && !store.is_in_history(commit, &[self.view()?.record.head])? =>
            {
                Err(foreign(&found, thread))
            }
            _ => Ok(()),
        }
    }

    pub fn metadata(&self, key: &CheckpointKey) -> Result<Option<Arc<Part>>> {
        forward!(self.db, calls::Metadata { reader: self.name()?, key: key.clone() });
        self.read_at(key, |tables| tables.metadata(key))
    }

    /// The id of the newest checkpoint that is `key` or descends from it.
    pub fn tip(&self, key: &CheckpointKey) -> Result<Option<String>> {
        forward!(self.db, calls::Tip { reader: self.name()?, key: key.clone() });
        self.read_thread(&key.thread, |tables, _| tables.tip(key))
    }

    /// For each channel, what rebuilds its value at `key`.
    pub fn channel_histories(
        &self,
        key: &CheckpointKey,
        channels: &[String],
    ) -> Result<Vec<ChannelHistory>> {
        forward!(
            self.db,
            calls::ChannelHistories {
                reader: self.name()?,
                key: key.clone(),
                channels: channels.into()
            }
        );
        self.read_at(key, |tables| tables.channel_histories(key, channels))
    }

    pub fn transcript(
        &self,
        thread: &str,
        namespace: &str,
        id: &str,
        head: i64,
    ) -> Result<Transcript> {
        forward!(
            self.db,
            calls::ReadTranscript {
                reader: self.name()?,
                thread: thread.into(),
                namespace: namespace.into(),
                id: id.into(),
                head
            }
        );
        self.read_thread(thread, |tables, _| tables.transcript(thread, namespace, id, head))
    }
}
