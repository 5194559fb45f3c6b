//! The rights of a session's caller, and what the audit trail notes of its statements.

use anabranch_store::Result;

use super::{Mode, Session, Target};
use crate::rights::Rights;
use crate::sql::compiler::Plan;
use crate::sql::permissions::{is_permitted, permit, require_writable};
use crate::sql::syntax::StatementKind;

impl Session {
    /// On what the open transaction reads.
    pub(super) fn rights(&self) -> Result<Rights> {
        let Target { branch, past, private_fork, rights_source, .. } = &self.target;
        match self.open.as_ref().and_then(|open| open.view.as_ref()) {
            Some(view) => self.caller.on(view),
            None if private_fork.is_some() => {
                Ok(self.caller.rights_from(rights_source)?.in_private())
            }
            None if past.is_some() => self.caller.rights_from(rights_source),
            None => self.caller.on_named(branch),
        }
    }

    pub(super) fn may_lock(&self) -> Result<bool> {
        Ok(self.caller.role().is_none() || self.rights()?.may_lock(&self.target.branch))
    }

    pub(super) fn note_footprint(&mut self, plan: &Plan, rights: &Rights) {
        for table in plan.footprint.reads.keys() {
            rights.note_read(&self.target.branch, table, self.info.origin.thread.as_deref());
        }
        // In these modes a transaction begins before SQLite's does.
        let is_kept = plan.writes_branch
            || self.in_transaction()
            || matches!(self.mode, Mode::Implicit | Mode::Script)
            || self.extension.is_some();
        match &self.target.private_fork {
            Some(fork) => fork.note(&plan.footprint),
            None if is_kept => self.footprints.add(&plan.footprint),
            None => self.footprints.clear(),
        }
    }

    pub(super) fn permit(&mut self, plan: &Plan, rights: &Rights) -> Result<()> {
        if plan.writes_branch && self.target.past.is_some() {
            // The snapshot refuses it, whoever asks.
            return Ok(());
        }
        if plan.writes_branch
            && plan.kind != StatementKind::Begin
            && self.target.private_fork.is_none()
        {
            require_writable(plan, &self.target.branch, rights)?;
        }
        if is_permitted(plan, rights) {
            return Ok(());
        }
        let (connection, open) =
            self.connection.as_mut().zip(self.open.as_ref()).expect("it is compiled");
        permit(connection, plan, self.metadata.catalog(&open.volume)?, rights, self.extension)
    }
}
