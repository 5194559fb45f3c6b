//! Changes of the database's policy: roles, grants, protected branches, retention and holds.

use anabranch_store::Result;

use super::branch::Branch;
use super::database::Database;
use crate::rights::{Grant, LegalHold, PolicyChange, Protection, Quota, Retention};

impl Database {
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

    /// Puts reads of the tables that match these patterns into the audit trail. None are at first.
    pub fn audit_reads(&self, tables: Vec<String>) -> Result<()> {
        self.change_policy(PolicyChange::AuditReads(tables))
    }

    /// It is applied at each collection, by any process.
    pub fn set_retention(&self, change: Retention) -> Result<()> {
        self.change_policy(PolicyChange::Retain(change))
    }

    pub fn hold(&self, name: &str, hold: LegalHold) -> Result<()> {
        self.change_policy(PolicyChange::Hold(name.into(), hold))
    }

    pub fn release_hold(&self, name: &str) -> Result<()> {
        self.change_policy(PolicyChange::Release(name.into()))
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
