//! A branch's life: it is forked, perhaps reset, and discarded.

use std::time::Duration;

use anabranch_store::{BranchView, CommitId, Error, Head, NewBranch, Point, Result};

use crate::context::Context;
use crate::points::Points;
use crate::retention::hold_on_branch;
use crate::rights::{Object, Privilege, Rights, RightsSource};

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
        let quota = rights.policy.role(role)?.quota.forks;
        let _counting =
            quota.map(|_| self.0.store.lock(&format!("forks/{role}"), QUOTA_WAIT)).transpose()?;
        if let Some(most) = quota
            && caller.policies.list_forks_of(role)?.len() as u64 >= most
        {
            self.0.store.record(caller.event("fork").about(&view.name).refused());
            return Err(Error::limit(format!(
                "role {role:?} has used its quota of {most} forks; discard one, or have the quota raised"
            )));
        }
        view.fork(new, caller.actor(), Some(role)).inspect(|_| caller.policies.note_fork_of(role))
    }

    pub fn discard(&self, name: &str) -> Result<()> {
        let (view, rights) = self.0.open(name)?;
        let event = self.0.caller.event("discard").on(name);
        let event = if rights.is_owner() { event } else { self.0.caller.require_admin(event)? };
        rights.require_unprotected(name, "discard")?;
        rights.require_no_hold(hold_on_branch(self.0, &rights.policy, &view)?, || event.clone())?;
        view.discard(event).map(|()| self.0.watches.forget(view.record.id))
    }

    /// `rights` are the caller's on the branch. Returns the new head.
    pub fn reset(&self, name: &str, rights: &Rights, point: &Point) -> Result<CommitId> {
        let Context { store, caller, lock_timeout, .. } = self.0;
        rights.require_unprotected(name, "reset")?;
        let _lock = store.lock_head(name, Head::Main, *lock_timeout)?;
        let view = store.branch(name)?;
        let (target, rights_source) = Points(self.0).resolve(&view, point)?;
        Points(self.0).admit(&view, rights, (&target, &rights_source))?;
        view.reset(&target, caller.actor())?;
        Ok(target.commit.id)
    }
}
