//! Roles and their grants, and protected branches.

use anabranch_store::{Error, Result};

use super::branch::Branch;
use super::database::Database;
use super::remote::{calls, forward};
use crate::rights::{Grant, PolicyChange, Protection, Quota};
use crate::tokens;

impl Database {
    pub(super) fn change_policy(&self, change: PolicyChange) -> Result<()> {
        forward!(self, calls::ChangePolicy { change });
        let caller = self.caller()?;
        if let PolicyChange::Protect(name, Some(_)) = &change
            && caller.is_admin()?
            && caller.policies.store.branch(name)?.record.expires_at.is_some()
        {
            return Err(Error::invalid(format!(
                "branch {name:?} has a ttl, so it cannot be protected"
            )));
        }
        tokens::change_policy(&caller, &[change])
    }

    /// A new role has no rights.
    pub fn create_role(&self, name: &str) -> Result<()> {
        self.change_policy(PolicyChange::CreateRole(name.into()))
    }

    /// Its tokens end with it.
    pub fn drop_role(&self, name: &str) -> Result<()> {
        self.change_policy(PolicyChange::DropRole(name.into()))
    }

    pub fn set_quota(&self, role: &str, quota: Quota) -> Result<()> {
        self.change_policy(PolicyChange::SetQuota(role.into(), quota))
    }

    pub fn grant(&self, role: &str, grant: Grant) -> Result<()> {
        self.change_policy(PolicyChange::Grant(role.into(), grant))
    }

    /// Removes every grant that `grant` includes, on open connections too. It fails if the role has
    /// none, or would keep some of it through a wider one.
    pub fn revoke(&self, role: &str, grant: Grant) -> Result<()> {
        self.change_policy(PolicyChange::Revoke(role.into(), grant))
    }
}

impl Branch {
    pub fn protect(&self, protection: Protection) -> Result<()> {
        self.db.change_policy(PolicyChange::Protect(self.named(), Some(protection)))
    }

    pub fn unprotect(&self) -> Result<()> {
        self.db.change_policy(PolicyChange::Protect(self.named(), None))
    }
}
