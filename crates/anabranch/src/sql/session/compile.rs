//! Compiling a session's statement, and refusing what its mode cannot carry out.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::config::DbConfig;

use super::{Mode, Session};
use crate::rights::Rights;
use crate::sql::compiler::Plan;
use crate::sql::ids::Sources;
use crate::sql::permissions::permit_pragma;
use crate::sql::syntax::StatementKind;

impl Session {
    pub(super) fn compile(&mut self, sql: &str) -> Result<(Arc<Plan>, Rights)> {
        self.require_expected_schema()?;
        let rights = self.rights()?;
        permit_pragma(sql, &rights)?;
        let plan = self.compile_for_mode(sql, self.id_sources(&rights)?)?;
        self.permit(&plan, &rights).map(|()| (plan, rights))
    }

    fn compile_for_mode(&mut self, sql: &str, sources: Option<Sources>) -> Result<Arc<Plan>> {
        let Self {
            engine,
            target,
            caller,
            info,
            connection: Some(connection),
            open: Some(open),
            ..
        } = self
        else {
            unreachable!("a transaction has been started");
        };
        let branch = || open.view.clone().map_or_else(|| engine.store.branch(&target.branch), Ok);
        let table = |name: &str| match self.confinement {
            Some(limits) if !limits.reads_built_in => Ok(None),
            _ => engine.tables.table(name, caller, &branch),
        };
        let function = |name: &str| {
            engine.tables.function(name, caller, &branch, info, target.recorder.watcher())
        };
        let is_drawn = |table: &str| sources.as_ref().is_some_and(|it| it.job_of(table).is_some());
        let plan = connection.plan(sql, &table, &function, &is_drawn)?;
        let is_ignored = |on| {
            !connection.is_autocommit()
                && connection
                    .db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY)
                    .is_ok_and(|now| now != on)
        };
        let refusal = match (self.mode, plan.kind) {
            _ if let Some(refusal) = self.confinement.and_then(|limits| limits.refusal(&plan)) => {
                refusal
            }
            _ if plan.calls_branch_function
                && target.private_fork.is_none()
                && self.confinement.is_some() =>
            {
                "this statement cannot fork, merge or discard a branch"
            }
            _ if plan.calls_branch_function && target.private_fork.is_some() => {
                "a workspace cannot fork, merge or discard a branch, since that could not be undone with its node"
            }
            // SQLite would ignore it, and a DELETE that follows would cascade.
            _ if plan.sets_foreign_keys.is_some_and(is_ignored) => {
                "PRAGMA foreign_keys has no effect inside a transaction; set it before the transaction begins"
            }
            _ if plan.calls_branch_function && (plan.writes || !connection.is_autocommit()) => {
                "a fork, merge or discard commits by itself, so it needs a SELECT outside any transaction"
            }
            (
                Mode::Single,
                StatementKind::Begin | StatementKind::End | StatementKind::Savepoint,
            ) => {
                "this call commits by itself; use transaction() or connect() for a longer transaction"
            }
            (Mode::Single, _) if plan.leaves_session_state => {
                "a setting or a temporary object would end with this call; use connect() to keep it"
            }
            (mode, _)
                if plan.needs_earlier_write && (mode == Mode::Single || target.past.is_some()) =>
            {
                "last_insert_rowid() and changes() know nothing of an earlier call; use that call's lastrowid or rowcount, RETURNING, or a transaction"
            }
            (Mode::Managed, StatementKind::Begin | StatementKind::End) => {
                "this transaction ends with its block; use savepoints inside it"
            }
            _ => return Ok(plan),
        };
        Err(Error::new(ErrorKind::Sql, refusal))
    }
}
