//! Where a job that follows PostgreSQL meets the merges that are written back to it.

use anabranch_store::{ErrorKind, Result, SourcePosition, Volume};

use super::connection::Connection;
use super::following::Following;
use crate::merge::Landing;
use crate::sql::{Mode, PrivateVolume, Recorder, Target};

impl Following {
    /// Makes one commit of the prepared merge `id`, of what `write` commits on its connection, and of
    /// `position`. False if that is not the branch's prepared merge.
    pub fn land(
        &self,
        id: u64,
        position: &SourcePosition,
        write: &mut dyn FnMut(&mut Connection) -> Result<()>,
    ) -> Result<bool> {
        let (context, branch) = (self.db.context()?, self.branch());
        let add_rows = |head: &Volume| {
            let volume = PrivateVolume::new(head.clone());
            let target = Target {
                private_fork: Some(volume.clone()),
                rights_source: context.caller.rights_source(&branch.view()?, false),
                recorder: Recorder::None,
                ..branch.target()
            };
            write(&mut Connection::local(&self.db, target, Mode::Autocommit, None)?)?;
            volume.volume()
        };
        Landing { context: &context, branch: branch.name() }.land(id, Some(position), add_rows)
    }

    /// The branch may be gone, and then has no prepared merge.
    fn with_landing<T: Default>(&self, work: impl FnOnce(Landing<'_>) -> Result<T>) -> Result<T> {
        let (context, branch) = (&self.db.context()?, &self.job().branch);
        match context.store.branch(branch) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            view => view.and_then(|_| work(Landing { context, branch })),
        }
    }

    /// Whether the branch has a prepared merge whose process has died, or has given up on it.
    pub(super) fn has_left_merge(&self) -> Result<bool> {
        self.with_landing(|it| it.is_left())
    }

    /// Makes such a merge whole, or drops it. Call this and the next without the job's lock.
    pub(super) fn settle_left_merge(&self) -> Result<()> {
        self.with_landing(|it| if it.is_left()? { it.settle() } else { Ok(()) })
    }

    /// Also waits for one that is still running.
    pub(super) fn settle_merge(&self) -> Result<()> {
        self.with_landing(|it| it.settle())
    }
}
