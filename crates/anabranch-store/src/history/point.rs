//! Points in history, and the snapshots that they name.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::branch::{BranchView, Ref};
use super::commit::{Commit, CommitId};
use super::volume::Volume;
use crate::gc::{Hold, Root};
use crate::{Error, Result, Store, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Point {
    /// A branch or a tag.
    Name(String),
    Commit(CommitId),
    /// A branch as it was at this time.
    Time(Timestamp),
}

impl From<&str> for Point {
    /// No name looks like a commit id or a time, so the text alone decides.
    fn from(text: &str) -> Self {
        if let Ok(commit) = text.parse() {
            Self::Commit(commit)
        } else if let Some(time) = text.contains(':').then(|| text.parse().ok()).flatten() {
            Self::Time(time)
        } else {
            Self::Name(text.to_owned())
        }
    }
}

impl From<CommitId> for Point {
    fn from(commit: CommitId) -> Self {
        Self::Commit(commit)
    }
}

impl From<Timestamp> for Point {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Commit(commit) => commit.fmt(f),
            Self::Time(time) => time.fmt(f),
        }
    }
}

/// A commit with its data, safe from collection for as long as this lives.
#[derive(Clone)]
pub struct Snapshot {
    pub commit: Arc<Commit>,
    pub volume: Volume,
}

impl Snapshot {
    /// As `store` has it now: it may have been inherited through `fork()`, or have outlived an erasure or
    /// a restore.
    pub fn refreshed(&self, store: &Store) -> Result<Self> {
        if !std::ptr::eq::<crate::store::Shared>(&*self.volume.store, &**store) {
            if self.volume.id != Some(self.commit.version) {
                self.volume.require_valid()?;
            }
            return store.snapshot(self.commit.id);
        }
        let volume = self.volume.refreshed_with(Some(Root::Commit(self.commit.id)))?;
        Ok(Self { commit: self.commit.clone(), volume })
    }

    pub(super) fn load(store: &Store, commit: CommitId, hold: &Hold) -> Result<Self> {
        let commit = store.commit(commit).map_err(|error| hold.explain(store.backend(), error))?;
        Ok(Self { volume: Volume::load(store, commit.version, hold)?, commit })
    }
}

impl BranchView {
    /// The snapshot at `point`. A time refers to this branch.
    pub fn resolve(&self, point: &Point) -> Result<Snapshot> {
        let store = &self.store;
        match point {
            Point::Commit(commit) => store.snapshot(*commit),
            Point::Time(time) => match self.commit_at(*time)? {
                Some(commit) => store.snapshot(commit.id).map_err(|error| error.context(time)),
                None if *time >= store.created_at()? => Err(Error::not_found(format!(
                    "the data of {time} has expired: it left the history window"
                ))),
                None => Err(Error::not_found(format!("{time} is before the database was created"))),
            },
            Point::Name(name) => match store.hold_ref(name)? {
                (Some(Ref::Tag(commit)), hold) => Snapshot::load(store, commit, &hold),
                (None | Some(Ref::Discarded(_)), _) => Err(Error::not_found(format!(
                    "{name:?} is not a branch, a tag, a commit id, or a time with a zone such as \
                     2026-03-01T09:30:00Z"
                ))),
                (found, hold) => Snapshot::load(store, store.live_branch(name, found)?.head, &hold),
            },
        }
    }
}

impl Store {
    /// The header of a commit whose id came from outside.
    pub fn find_commit(&self, id: CommitId) -> Result<Option<Arc<Commit>>> {
        match self.objects.commit_at(id.object()) {
            Err(_) if !self.objects.exists(id.object())? => Ok(None),
            found => Ok(Some(found?).filter(|commit| commit.id == id)),
        }
    }

    /// The snapshot of a commit that nothing may be keeping any more.
    pub fn snapshot(&self, id: CommitId) -> Result<Snapshot> {
        let Some(commit) = self.find_commit(id)? else {
            let or = if self.objects.has_freed_commits()? { ", or it has expired" } else { "" };
            return Err(Error::not_found(format!("there is no commit {id}{or}")));
        };
        match self.hold_if_stored(commit.version, vec![Root::Commit(id)])? {
            Some(hold) => Snapshot::load(self, id, &hold),
            None => Err(Error::not_found(format!(
                "the data of commit {id} has expired: it left the history window, or its branch \
                 was discarded. A tag keeps a commit for good"
            ))),
        }
    }
}
