//! A branch's life: it is forked, perhaps reset, and discarded.

use std::time::Duration;

use anabranch_store::backend::Lock;
use anabranch_store::{BranchView, CommitId, Error, Head, NewBranch, Point, Result};

use crate::context::Context;
use crate::merge::{Landing, require_followed_rows_kept};
use crate::points::Points;
use crate::retention::hold_on_branch;
use crate::rights::{Object, Privilege, Rights, RightsSource};
use crate::sql::locks::{LockMode, RowLocks};

const QUOTA_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Branches<'a>(pub &'a Context);

impl Branches<'_> {
    /// Returns the new branch's name.
    pub fn fork(
        &self,
        view: &BranchView,
        new: NewBranch<'_>,
        rights_source: &RightsSource,
    ) -> Result<String> {
        let (caller, rights) = (&self.0.caller, self.0.caller.on(view)?);
        rights.require(Privilege::Fork, Object::Anything)?;
        Points(self.0).admit(view, &rights, (new.start, rights_source))?;
        let Some(role) = caller.role().filter(|_| !rights.is_full()) else {
            return view.fork(new, caller.actor(), None);
        };
        let _counting = self.count_fork(&rights, role, &view.name)?;
        view.fork(new, caller.actor(), Some(role)).inspect(|_| caller.policies.note_fork_of(role))
    }

    /// Fails unless the role's quota has room for one more fork. Keep the lock until that is made.
    pub(super) fn count_fork(
        &self,
        rights: &Rights,
        role: &str,
        source: &str,
    ) -> Result<Option<Lock>> {
        let Context { store, caller, .. } = self.0;
        let Some(most) = rights.policy.role(role)?.quota.forks else { return Ok(None) };
        let lock = store.lock(&format!("forks/{role}"), QUOTA_WAIT)?;
        if caller.policies.list_forks_of(role)?.len() as u64 >= most {
            store.record(caller.event("fork").about(source).refused());
            return Err(Error::limit(format!(
                "role {role:?} has used its quota of {most} forks; discard one, or have the quota raised"
            )));
        }
        Ok(lock)
    }

    /// With `purge`, it cannot be restored.
    pub fn discard(&self, name: &str, purge: bool) -> Result<()> {
        let (view, rights) = self.0.open(name)?;
        let event = self.0.caller.event("discard").on(name);
        let event = if purge { event.about("purge") } else { event };
        let event = if rights.is_owner() { event } else { self.0.caller.require_admin(event)? };
        rights.require_unprotected(name, "discard")?;
        if let Some(job) =
            rights.policy.syncs.values().find(|it| it.branch == name && it.has_slot())
        {
            return Err(Error::invalid(format!(
                "branch {name:?} follows PostgreSQL, which would go on keeping its log for it; drop \
                 sync job {:?} first",
                job.name
            )));
        }
        rights.require_no_hold(hold_on_branch(self.0, &rights.policy, &view)?, || event.clone())?;
        let ended = if purge { view.purge(event) } else { view.discard(event, rights.is_owner()) };
        ended.map(|()| self.0.watches.forget(view.record.id))
    }

    /// `rights` are the caller's on the branch. Returns the new head.
    pub fn reset(&self, name: &str, rights: &Rights, point: &Point) -> Result<CommitId> {
        let Context { store, caller, lock_timeout, .. } = self.0;
        rights.require_unprotected(name, "reset")?;
        Landing { context: self.0, branch: name }.settle()?;
        let mut all_rows = RowLocks::new(&self.0.locks.new_owner(), &name.into());
        caller.waited(name, all_rows.take_branch(LockMode::Turn, *lock_timeout))?;
        let _lock = caller.hold(name, store.lock_head(name, Head::Main, *lock_timeout))?;
        let view = store.branch(name)?;
        let (target, rights_source) = Points(self.0).resolve(&view, point)?;
        Points(self.0).admit(&view, rights, (&target, &rights_source))?;
        require_followed_rows_kept(self.0, rights, &view, &target.volume)?;
        view.reset(&target, caller.actor())?;
        Ok(target.commit.id)
    }
}
