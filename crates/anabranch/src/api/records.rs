//! What is on record and for how long: audit, lineage, retention, holds and erasure.

use anabranch_store::{Anchor, CommitId, Result};
use serde_json::Value as Json;

use super::branch::Branch;
use super::connector::eraser;
use super::database::Database;
use super::remote::{calls, forward};
use crate::diff::Row;
use crate::erasure::{Erasure, ErasureReport};
use crate::lineage::{Blame, Blamer, lineage_events};
use crate::retention::{RetentionReport, apply_retention};
use crate::rights::{LegalHold, PolicyChange, Retention};

impl Database {
    /// Puts reads of the tables that match these patterns into the audit trail. None are at first.
    pub fn audit_reads(&self, tables: Vec<String>) -> Result<()> {
        self.change_policy(PolicyChange::AuditReads(tables))
    }

    /// Gives the number of entries, and the anchor of the last. It fails as `Corrupt` if one has been
    /// changed or removed, or if the trail no longer leads through `anchor`.
    pub fn verify_audit(&self, anchor: Option<Anchor>) -> Result<(u64, Anchor)> {
        forward!(self, calls::VerifyAudit { anchor });
        let caller = self.caller()?;
        if !caller.on_database()?.may_audit(None) {
            caller.require_admin(caller.event("audit"))?;
        }
        caller.policies.store.verify_audit(anchor)
    }

    /// A setting that is `None` keeps things for ever.
    pub fn retention(&self) -> Result<Retention> {
        forward!(self, calls::ReadRetention {});
        Ok(self.caller()?.policies.policy()?.retention)
    }

    /// It is applied at each collection, by any process.
    pub fn set_retention(&self, change: Retention) -> Result<()> {
        self.change_policy(PolicyChange::Retain(change))
    }

    /// What a collection would delete now, after `change`. Nothing is changed.
    pub fn preview_retention(&self, change: Retention) -> Result<RetentionReport> {
        forward!(self, calls::PreviewRetention { change });
        let context = self.context()?;
        context.caller.require_admin(context.caller.event("retention"))?;
        apply_retention(&context, self.retention()?.with(change), true)
    }

    pub fn hold(&self, name: &str, hold: LegalHold) -> Result<()> {
        self.change_policy(PolicyChange::Hold(name.into(), hold))
    }

    pub fn release_hold(&self, name: &str) -> Result<()> {
        self.change_policy(PolicyChange::Release(name.into()))
    }

    /// Removes it from every branch, tag and past version, and from every byte of the storage.
    /// Transactions that are open meanwhile fail as `Busy`.
    pub fn erase(&self, erasure: Erasure) -> Result<ErasureReport> {
        forward!(self, calls::Erase { erasure });
        eraser(&self.context()?).erase(erasure)
    }
}

impl Branch {
    /// The commit that last wrote a row, or one cell of it. If a merge combined cells from several
    /// commits, all of those, newest first.
    pub fn blame(&self, table: &str, key: Row, column: Option<&str>) -> Result<Vec<Blame>> {
        forward!(
            self.db,
            calls::ReadBlame {
                branch: self.named(),
                table: table.into(),
                key,
                column: column.map(Into::into)
            }
        );
        Blamer::new(&self.db.context()?, &self.view()?, table)?.blame(&key, column)
    }

    /// An OpenLineage event for each commit after `since`, oldest first.
    pub fn lineage_events(&self, since: Option<CommitId>, namespace: &str) -> Result<Vec<Json>> {
        forward!(
            self.db,
            calls::LineageEvents { branch: self.named(), since, namespace: namespace.into() },
            |texts: Vec<String>| texts
                .iter()
                .map(|text| text.parse().unwrap_or_default())
                .collect()
        );
        lineage_events(&self.db.context()?, &self.view()?, since, namespace)
    }
}
