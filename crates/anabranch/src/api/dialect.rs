//! A connection for a front end that translates another dialect of SQL into SQLite's.

use std::time::Duration;

use anabranch_store::Result;
use anabranch_store::budget::Budget;

use super::connection::Connection;
use super::database::Database;
use crate::sql::locks::LockOwner;
use crate::sql::{Extension, Isolation, Noting, Params, SchemaId};

#[doc(hidden)]
impl Database {
    pub fn lock_timeout(&self) -> Duration {
        self.options().timeout
    }

    pub fn statement_budget(&self) -> Budget {
        self.options().statement_budget
    }
}

#[doc(hidden)]
impl Connection {
    /// Call it before the first statement.
    pub fn extend(&mut self, extension: &'static Extension) -> Result<()> {
        let session = self.session()?;
        (session.extension, session.isolation_alone) = (Some(extension), Isolation::ReadCommitted);
        Ok(())
    }

    /// Whether its branch keeps the statements that run on it.
    pub fn is_on_a_fork(&mut self) -> Result<bool> {
        self.session()?.is_on_a_fork()
    }

    /// What the client sent for the statements that follow, to be shown in a conflict.
    pub fn set_original(&mut self, original: Option<(String, Params)>) -> Result<()> {
        self.session()?.original = original.map(Into::into);
        Ok(())
    }

    pub fn schema_id(&mut self) -> Result<SchemaId> {
        self.session()?.schema_id()
    }

    /// The statements of `work` fail with `SchemaChanged`, rather than run on another schema.
    pub fn on_schema<T>(
        &mut self,
        schema: SchemaId,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.session()?.expected_schema = Some(schema);
        let result = work(self);
        if let Ok(session) = self.session() {
            session.expected_schema = None;
        }
        result
    }

    pub fn set_lock_timeout(&mut self, wait: Duration) -> Result<()> {
        self.session()?.lock_timeout = wait;
        Ok(())
    }

    pub fn external_columns(
        &mut self,
        table: &str,
    ) -> Result<&'static [(&'static str, &'static str)]> {
        self.session()?.external_columns(table)
    }

    /// The dialect's transaction has ended, which may have read before SQLite's began.
    pub fn forget_reads(&mut self) {
        if let Ok(session) = self.session() {
            session.footprints.clear();
        }
    }

    /// Begins a transaction that locks the rows that it writes, and not the branch.
    pub fn begin_concurrent(&mut self, isolation: Isolation, will_write: bool) -> Result<()> {
        self.session()?.begin_concurrent(isolation, will_write)
    }

    /// Call it before a statement of that transaction that locks rows.
    pub fn prepare_to_lock_rows(&mut self) -> Result<()> {
        self.session()?.prepare_to_lock_rows()
    }

    /// For locks of the dialect's own, which may be part of a deadlock with those on rows.
    pub fn lock_owner(&mut self) -> Result<LockOwner> {
        Ok(self.session()?.owner.clone())
    }

    /// Runs the one statement of `work` as `noting` asks, and fills that in.
    pub fn noting<T>(
        &mut self,
        noting: &mut Noting,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.session()?.noting = std::mem::take(noting);
        let result = work(self);
        if let Ok(session) = self.session() {
            *noting = std::mem::take(&mut session.noting);
        }
        result
    }

    /// Whether a deferred foreign key would refuse to commit the open transaction.
    pub fn has_broken_keys(&mut self) -> Result<bool> {
        self.session()?.has_broken_keys()
    }

    /// Takes the whole branch for the open transaction, which has read or written.
    pub fn lock(&mut self) -> Result<()> {
        self.session()?.take_lock().map(drop)
    }

    /// Runs `work` inside the open transaction, with foreign keys off and renames kept local.
    pub fn without_references<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.session()?.set_rebuilding(true)?;
        let result = work(self);
        self.session()?.set_rebuilding(false)?;
        result
    }

    /// [`Self::without_references`], for `work` that makes a table anew under its name. To a diff
    /// or a merge it stays the same table. It may gain or lose one column.
    pub fn rebuilding(
        &mut self,
        table: &str,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let before = self.session()?.identities(table)?;
        self.without_references(work)?;
        self.session()?.restore_identities(table, before)
    }

    /// Drops its temporary tables, by going on with another SQLite connection.
    pub fn replace(&mut self) -> Result<()> {
        let session = self.session()?;
        session.rollback();
        session.close_connection();
        Ok(())
    }

    /// Lets others use its SQLite connection, unless that has a transaction or temporary tables.
    pub fn rest(&mut self) {
        if let Ok(session) = self.session() {
            session.rest();
        }
    }
}
