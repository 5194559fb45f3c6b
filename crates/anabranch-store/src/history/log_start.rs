//! Where the log begins, once collection has freed the headers of old commits.
//!
//! It frees only commits that lie, by time, below all that two live commits could need as their
//! merge base (`gc/headers.rs`). So a walk may simply end where a parent is missing. A record says
//! which commits may have lost a parent, which tells that from damage.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::commit::{Commit, CommitId};
use super::objects::Objects;
use super::records;
use crate::{ErrorKind, Result, Store, Timestamp};

const LOG_START_RECORD: &str = "log-start";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct LogStart {
    /// A commit that was made before this may have lost its parents.
    time: Timestamp,
}

impl Objects {
    fn log_start(&self) -> Result<Option<Timestamp>> {
        Ok(records::read::<LogStart>(&*self.backend, LOG_START_RECORD)?.map(|it| it.time))
    }

    pub(super) fn has_freed_commits(&self) -> Result<bool> {
        Ok(self.log_start()?.is_some())
    }

    /// `None` if it is missing, and `may_be_freed`.
    fn commit_unless(
        &self,
        id: CommitId,
        may_be_freed: impl FnOnce() -> Result<bool>,
    ) -> Result<Option<Arc<Commit>>> {
        match self.commit_at(id.object()) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                let is_freed = !self.exists(id.object())? && may_be_freed()?;
                if is_freed { Ok(None) } else { Err(error) }
            }
            found => found.map(Some),
        }
    }

    /// One of [`Commit::sources`]. `None` if the log ends with `child`.
    pub(crate) fn source_of(&self, child: &Commit, id: CommitId) -> Result<Option<Arc<Commit>>> {
        self.commit_unless(id, || Ok(self.log_start()? > Some(child.time)))
    }

    /// `None` if it has no jump, or that has been freed. Its parents lead the same way.
    pub(super) fn jump_of(&self, commit: &Commit) -> Result<Option<Arc<Commit>>> {
        commit.jump.map_or(Ok(None), |id| self.commit_unless(id, || Ok(true)))
    }

    /// Its jump, if all that it skips is from after `time`.
    pub(crate) fn jump_within(
        &self,
        commit: &Commit,
        time: Option<Timestamp>,
    ) -> Result<Option<Arc<Commit>>> {
        if Some(commit.oldest_in_jump) > time { self.jump_of(commit) } else { Ok(None) }
    }

    /// A head that a reset has left behind. `None` if it has been freed.
    pub(crate) fn old_head(&self, id: CommitId) -> Result<Option<Arc<Commit>>> {
        self.commit_unless(id, || self.has_freed_commits())
    }
}

impl Store {
    /// One of [`Commit::sources`]. `None` if the log ends with `child`.
    pub fn source_of(&self, child: &Commit, id: CommitId) -> Result<Option<Arc<Commit>>> {
        self.objects.source_of(child, id)
    }

    /// Call it before the parent of a commit from before `time` is dropped.
    pub(crate) fn move_log_start(&self, time: Timestamp) -> Result<()> {
        records::modify(self.backend(), LOG_START_RECORD, true, |start: &mut LogStart| {
            start.time = start.time.max(time);
            Ok(())
        })
    }
}
