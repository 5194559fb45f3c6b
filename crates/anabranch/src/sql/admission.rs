//! Compiling a session's statement, and refusing what its mode cannot carry out.

use std::sync::Arc;

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::config::DbConfig;

use super::permission::permit_pragma;
use super::plan::Plan;
use super::verb::Verb;
use super::{Mode, Session};
use crate::rights::Rights;

impl Session {
    pub(super) fn compile(&mut self, sql: &str) -> Result<(Arc<Plan>, Rights)> {
        self.require_expected_schema()?;
        let rights = self.rights()?;
        permit_pragma(sql, &rights)?;
        let plan = self.compile_for_mode(sql)?;
        self.permit(&plan, &rights).map(|()| (plan, rights))
    }

    fn compile_for_mode(&mut self, sql: &str) -> Result<Arc<Plan>> {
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
        connection.confinement = self.confinement;
        let table = |name: &str| match self.confinement {
            Some(limits) if !limits.reads_built_in => Ok(None),
            _ => engine.tables.table(name, caller, &branch),
        };
        let plan = connection
            .plan(sql, &table, &|name| engine.tables.function(name, caller, &branch, info))?;
        let is_ignored = |on| {
            !connection.is_autocommit()
                && connection
                    .db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY)
                    .is_ok_and(|now| now != on)
        };
        let refusal = match (self.mode, plan.verb) {
            _ if let Some(refusal) = self.confinement.and_then(|limits| limits.refusal(&plan)) => {
                refusal
            }
            _ if plan.calls_out && target.line.is_none() && self.confinement.is_some() => {
                "this statement cannot fork, merge or discard a branch"
            }
            _ if plan.calls_out && target.line.is_some() => {
                "a workspace cannot fork, merge or discard a branch, since that could not be undone with its node"
            }
            // SQLite would ignore it, and the DROP TABLE that follows would cascade.
            _ if plan.sets_foreign_keys.is_some_and(is_ignored) => {
                "PRAGMA foreign_keys has no effect inside a transaction; set it before the transaction begins"
            }
            _ if plan.calls_out && (plan.writes || !connection.is_autocommit()) => {
                "a fork, merge or discard commits by itself, so it needs a SELECT outside any transaction"
            }
            (Mode::Single, Verb::Begin | Verb::End | Verb::Savepoint) => {
                "this call commits by itself; use transaction() or connect() for a longer transaction"
            }
            (Mode::Single, _) if plan.personalises => {
                "a setting or a temporary object would end with this call; use connect() to keep it"
            }
            (Mode::Managed, Verb::Begin | Verb::End) => {
                "this transaction ends with its block; use savepoints inside it"
            }
            _ => return Ok(plan),
        };
        Err(Error::new(ErrorKind::Sql, refusal))
    }
}
