//! Running `GRANT`, `REVOKE`, `CREATE ROLE` and `DROP ROLE`.

use anabranch_store::{Error, ErrorKind, Result};

use super::Session;
use crate::sql::syntax::policy_changes;
use crate::sql::value::Rows;

impl Session {
    pub(super) fn administer(&mut self, sql: &str) -> Result<Rows> {
        if self.confinement.is_some() {
            return Err(Error::new(ErrorKind::Sql, "this statement cannot change roles or grants"));
        }
        if self.in_transaction() || self.target.private_fork.is_some() {
            return Err(Error::new(
                ErrorKind::Sql,
                "a change of roles or grants commits by itself, so it cannot run in a transaction or a workspace",
            ));
        }
        if self.target.past.is_some() {
            return Err(Error::new(ErrorKind::PermissionDenied, "a snapshot is read-only"));
        }
        let changes = policy_changes(sql, &self.target.branch)?;
        crate::tokens::change_policy(&self.caller, &changes).map(|()| Rows::default())
    }
}
