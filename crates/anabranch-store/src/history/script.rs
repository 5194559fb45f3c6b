//! A commit's script: bytes in which the SQL layer notes the statements that led to it.
//!
//! It is in the header's batch, but does not live as long. Collection drops it once the commit has
//! reached a branch without a parent, and an erasure drops it if it may hold what is erased.

use std::collections::HashSet;

use super::batch::{Batch, COMMIT_SLOT, SCRIPT_SLOT};
use super::commit::{Commit, CommitId};
use super::objects::Objects;
use crate::backend::ObjectId;
use crate::{Error, Result, Store};

impl ObjectId {
    pub(crate) fn is_commit(self) -> bool {
        self.slot() == COMMIT_SLOT
    }

    pub(crate) fn is_script(self) -> bool {
        self.slot() == SCRIPT_SLOT
    }

    pub(crate) fn commit_of_script(self) -> Self {
        Self::new(self.batch(), COMMIT_SLOT)
    }
}

impl Commit {
    pub(crate) fn script_object(&self) -> Option<ObjectId> {
        self.has_script.then(|| ObjectId::new(self.id.object().batch(), SCRIPT_SLOT))
    }
}

impl Batch {
    pub(super) fn add_script(&mut self, script: &[u8]) -> Result<ObjectId> {
        self.add_at(SCRIPT_SLOT, lz4_flex::compress_prepend_size(script))
    }
}

impl Objects {
    /// It is never cached, so one that has been dropped is gone for every process.
    pub(crate) fn script(&self, id: ObjectId) -> Result<Option<Vec<u8>>> {
        let expand =
            |bytes: &[u8]| lz4_flex::decompress_size_prepended(bytes).map_err(Error::corrupt);
        match self.read_once(id, expand) {
            Err(_) if !self.exists(id)? => Ok(None),
            found => found.map(Some),
        }
    }
}

impl Store {
    /// `None` if it never had one, or no longer has.
    pub fn script(&self, commit: &Commit) -> Result<Option<Vec<u8>>> {
        commit.script_object().map_or(Ok(None), |id| self.objects.script(id))
    }

    /// The commits that `heads` come down to, without a thread's own commits that only join others
    /// or only note what was read. Some may be ancestors of others.
    pub fn newest_writes(&self, heads: &[CommitId]) -> Result<Vec<CommitId>> {
        let (mut ahead, mut seen, mut writes) = (heads.to_vec(), HashSet::new(), Vec::new());
        while let Some(id) = ahead.pop() {
            if !seen.insert(id) {
                continue;
            }
            let commit = self.commit(id)?;
            match commit.branch.is_empty() && !self.is_write(&commit)? {
                true => ahead.extend(commit.parents.iter().rev()),
                false => writes.push(id),
            }
        }
        Ok(writes)
    }

    /// Whether it has one parent, and other data than that.
    pub fn is_write(&self, commit: &Commit) -> Result<bool> {
        let [parent] = commit.parents[..] else { return Ok(false) };
        let (before, current) = (self.commit(parent)?.version, |id| self.objects.current(id));
        Ok(current(before)? != current(commit.version)?)
    }
}
