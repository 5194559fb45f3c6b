//! An update that waits for a transaction of another database, and takes effect only if that commits.
//!
//! It is kept in its branch's record, so one swap both makes its commit and forgets it.

use serde::{Deserialize, Serialize};

use super::audited_record::Pending;
use super::branch::{BranchRecord, BranchView, Ref};
use super::commit::CommitId;
use super::volume::{VersionId, Volume};
use crate::gc::Root;
use crate::{Error, Event, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prepared {
    pub terms: Terms,
    /// The head that it was worked out on, and the commit that would have followed that.
    pub before: CommitId,
    pub commit: CommitId,
    /// The same for the agent volume, if it changes that.
    pub(super) agents: Option<[VersionId; 2]>,
    pub(super) events: Vec<Event>,
}

/// What the layer above says about an update that it prepares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub id: u64,
    /// Nobody else may write to these tables meanwhile, since the update can no longer fail.
    pub reserved: Vec<String>,
    /// Other commits whose data it needs.
    pub kept: Vec<CommitId>,
    #[serde(with = "serde_bytes")]
    pub note: Vec<u8>,
}

impl Prepared {
    pub(super) fn roots(&self) -> impl Iterator<Item = Root> {
        let commits = [self.before, self.commit].into_iter().chain(self.terms.kept.iter().copied());
        commits.map(Root::Commit).chain(self.agents.into_iter().flatten().map(Root::Version))
    }
}

impl BranchRecord {
    pub(super) fn has_prepared(&self, id: u64) -> bool {
        self.prepared.as_ref().is_some_and(|it| it.terms.id == id)
    }
}

impl BranchView {
    /// The agent volume before and after its prepared update, if that changes it.
    pub fn prepared_agents(&self) -> Result<Option<[Volume; 2]>> {
        let Some([old, new]) = self.record.prepared.as_ref().and_then(|it| it.agents) else {
            return Ok(None);
        };
        let load = |id| Volume::load(&self.store, id, &self.hold);
        Ok(Some([load(old)?, load(new)?]))
    }

    /// Forgets the prepared update with this id, if it still has it.
    pub fn abandon(&self, id: u64) -> Result<()> {
        let pending = Pending { keeps_contents: true, ..Pending::default() };
        self.store.swap_ref(&self.name, pending, |found| {
            let mut record = self.same_branch(found)?;
            record.prepared.take_if(|it| it.terms.id == id);
            Ok(Some(Ref::Branch(record)))
        })
    }

    pub(super) fn require_unreserved(&self, written: &[String]) -> Result<()> {
        let mut reserved = self.record.prepared.iter().flat_map(|it| &it.terms.reserved);
        match reserved.find(|table| written.iter().any(|it| it.eq_ignore_ascii_case(table))) {
            None => Ok(()),
            Some(table) => Err(Error::busy(format!(
                "a merge that changes table {table:?} of branch {:?} is being committed in \
                 PostgreSQL; retry, and if this lasts, run the branch's sync job",
                self.name
            ))),
        }
    }
}
