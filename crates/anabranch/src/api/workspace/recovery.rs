//! Ways for a thread to go on when its branch has moved.

use anabranch_store::{ErrorKind, Origin, Result};

use super::{Ref, Workspace, refused};
use crate::merge::{Conflict, Joining, MergeOptions, conflicts_of};

impl Workspace {
    /// Whether the branch has changed its schema since the thread last took from it.
    pub fn has_old_schema(&self, data: &Ref) -> Result<bool> {
        self.heads(data)?;
        Ok(self.home_of(data)?.standing(&data.name.heads)?.has_old_schema)
    }

    /// False if the thread has published something since it had this data: it was rewound, or crashed.
    pub fn follows_last_publication(&self, data: &Ref, origin: &Origin) -> Result<bool> {
        let branch = self.branch_of(data)?;
        let Some(last) = branch.last_publication(origin.thread.as_deref().unwrap_or_default())?
        else {
            return Ok(true);
        };
        let has_it = |head| branch.has_writes_of(head, &[last.commit]);
        data.name.heads.iter().try_fold(false, |found, head| Ok(found || has_it(*head)?))
    }

    /// The branch as it is now, with the thread's unpublished work. All that it has read stays watched.
    /// A thread that would come upon its own publication stays where it is, so as not to do that work twice.
    pub fn caught_up(&self, data: &Ref, origin: &Origin) -> Result<Ref> {
        match self.follows_last_publication(data, origin)? {
            true => {
                self.refreshed(data, origin, &MergeOptions::default(), (Joining::CatchUp, false))
            }
            false => Ok(data.clone()),
        }
    }

    /// What would stop its publication now, its stale reads included even if it has written nothing.
    pub fn conflicts(&self, data: &Ref, origin: &Origin) -> Result<Vec<Conflict>> {
        let options = MergeOptions { dry_run: true, ..MergeOptions::default() };
        match self.refreshed(data, origin, &options, (Joining::Check, false)) {
            Err(error) if error.kind() == ErrorKind::MergeConflict => {
                let is_own = !self.follows_last_publication(data, origin)?;
                Ok(if is_own { Vec::new() } else { conflicts_of(&error).to_vec() })
            }
            checked => checked.map(|_| Vec::new()),
        }
    }

    /// The branch as it is now, without the thread's unpublished work. Its reads stay watched, as they
    /// come out there. Whoever made them must be told of those that differ, which it also gives.
    pub fn restarted(&self, data: &Ref, origin: &Origin) -> Result<(Ref, Vec<Conflict>)> {
        let branch = self.branch_of(data)?;
        let (reader, now) = (self.head(data, origin)?, self.head_of(&branch)?);
        let stale = branch.stale_reads(&reader, &now, origin.clone())?;
        let head = branch.with_reads_of(&reader, &now, None, origin.clone())?;
        Ok((Ref { bases: vec![now], ..data.moved(head, false) }, stale))
    }

    /// Decides the conflict between its parallel tasks if they have one, and otherwise that with the
    /// branch. What is stale is accepted for good.
    pub fn resolved(&self, data: &Ref, origin: &Origin, options: &MergeOptions) -> Result<Ref> {
        match self.head(data, origin) {
            Err(error) if error.kind() == ErrorKind::MergeConflict => Ok(data.moved(
                self.join(data, &self.heads(data)?, origin, options, true)?,
                data.name.is_dirty,
            )),
            head => {
                head.and_then(|_| self.refreshed(data, origin, options, (Joining::Check, true)))
            }
        }
    }

    /// Fails unless the thread can be taken back from `newest`, the data of `step`. A rewound thread
    /// cannot, since the current data holds what its other history has published.
    pub fn require_redoable(&self, newest: &Ref, origin: &Origin, step: &str) -> Result<()> {
        let last = self
            .branch_of(newest)?
            .last_publication(origin.thread.as_deref().unwrap_or_default())?;
        if last.is_some_and(|it| it.step.as_deref() == Some(step))
            || self.follows_last_publication(newest, origin)?
        {
            return Ok(());
        }
        Err(refused(
            "the thread has been rewound to before its last publication, so doing its steps again on the \
             current data would apply that work twice; use resolve or reset",
        ))
    }

    /// For doing the steps after a checkpoint again: its data on the branch as it is now. It fails if an
    /// earlier step is stale too, unless `is_earliest` says that none can be done again.
    pub fn for_redo(&self, data: &Ref, origin: &Origin, is_earliest: bool) -> Result<Ref> {
        if is_earliest && self.is_published(data)? {
            return Ok(self.restarted(data, origin)?.0);
        }
        self.refreshed(data, origin, &MergeOptions::default(), (Joining::Check, false))
    }
}
