//! Reading a branch's checkpoints, as they were at one moment.

use anabranch_store::{BranchView, Result};
use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::remote::Located;
use crate::agent::{CheckpointKey, DataRef, Query, Tables};
use crate::protocol::Handle;
use crate::rights::{CHECKPOINTS, Columns, Object, Privilege, Rights, Within};

/// How far a thread had come at a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub has_next: bool,
    /// Whether its step has been completed since.
    pub has_child: bool,
    pub data: Option<DataRef>,
}

impl Progress {
    pub(super) fn at(tables: &Tables<'_>, key: &CheckpointKey) -> Result<Option<Self>> {
        let Some(outline) = tables.outline(key)? else { return Ok(None) };
        Ok(Some(Self {
            has_next: outline.has_next,
            has_child: tables.has_child(key)?,
            data: outline.data,
        }))
    }
}

/// The checkpoints as they were when it was made or, on a server, first used.
pub struct Reader {
    pub(super) branch: Branch,
    pub(super) view: Located<BranchView, Handle>,
}

/// Loading a checkpoint that is not the newest of its namespace is time travel.
pub(super) fn permit_past(rights: &Rights, tables: &Tables<'_>, key: &CheckpointKey) -> Result<()> {
    permit_unless(rights, &key.thread, || Ok(!tables.is_superseded(key)?))
}

/// Requires `time_travel` on the thread, unless what is read belongs to its present state.
pub(super) fn permit_unless(
    rights: &Rights,
    thread: &str,
    is_present: impl FnOnce() -> Result<bool>,
) -> Result<()> {
    let thread = Object::thread(thread);
    if rights.allows(Privilege::TimeTravel, thread) || is_present()? {
        return Ok(());
    }
    rights.require(Privilege::TimeTravel, thread)
}

pub(super) fn threads_of(query: &Query) -> Object<'_> {
    let within = query.thread.as_deref().map_or(Within::AnyRows, Within::Thread);
    Object::Table(CHECKPOINTS, Columns::Every, within)
}

impl Reader {
    pub(super) fn read_thread<T>(
        &self,
        id: &str,
        work: impl FnOnce(&Tables<'_>, &Rights) -> Result<T>,
    ) -> Result<T> {
        let view = self.view.here()?;
        let rights = self.branch.db.caller()?.on(view)?;
        rights.read(&view.name, Object::thread(id))?;
        self.read(|tables| work(tables, &rights))
    }

    pub(super) fn read_at<T>(
        &self,
        rights: &Rights,
        key: &CheckpointKey,
        work: impl FnOnce(&Tables<'_>) -> Result<T>,
    ) -> Result<T> {
        self.read(|tables| permit_past(rights, tables, key).and_then(|()| work(tables)))
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(&Tables<'_>) -> Result<T>) -> Result<T> {
        self.branch.db.engine()?.agents.read(self.view.here()?, work)
    }

    pub(super) fn readable_keys(
        &self,
        rights: &Rights,
        query: &Query,
    ) -> Result<Vec<CheckpointKey>> {
        self.read(|tables| {
            let is_narrowed = query.thread.is_none()
                && !rights.allows(Privilege::Read, Object::table(CHECKPOINTS));
            let mut keys = tables
                .keys(&Query { limit: query.limit.filter(|_| !is_narrowed), ..query.clone() })?;
            keys.retain(|key| rights.allows(Privilege::Read, Object::thread(&key.thread)));
            keys.truncate(query.limit.map_or(usize::MAX, |limit| limit as usize));
            keys.iter().try_for_each(|key| permit_past(rights, tables, key)).map(|()| keys)
        })
    }
}
