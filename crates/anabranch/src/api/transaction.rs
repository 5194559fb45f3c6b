//! A transaction that its owner ends.

use anabranch_store::Result;

use super::branch::Branch;
use super::connection::Connection;
use crate::sql::{Mode, Params, RowSink, Rows};

/// One transaction, which holds its branch's write lock. Dropping it rolls it back.
pub struct Transaction(pub(super) Connection);

impl Transaction {
    pub(super) fn begin(branch: &Branch, message: Option<&str>) -> Result<Self> {
        let mut connection =
            Connection::local(&branch.db, branch.target(), Mode::Managed, message)?;
        connection.session()?.begin()?;
        Ok(Self(connection))
    }

    /// For a caller who may not take the write lock.
    pub(super) fn begin_reading(branch: &Branch) -> Result<Self> {
        let mut connection = Connection::local(&branch.db, branch.target(), Mode::Managed, None)?;
        connection.session()?.begin_reading()?;
        Ok(Self(connection))
    }

    /// See [`Connection::stream`].
    pub fn stream(
        &mut self,
        sql: &str,
        params: impl Into<Params>,
        sink: &mut RowSink<'_>,
    ) -> Result<Rows> {
        self.0.stream(sql, params, sink)
    }

    pub fn execute(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.0.execute(sql, params)
    }

    /// See [`Connection::set_watching`].
    pub fn set_watching(&mut self, is_watching: bool) -> Result<bool> {
        self.0.set_watching(is_watching)
    }

    /// See [`Connection::execute_unwatched`].
    pub fn execute_unwatched(&mut self, sql: &str, params: impl Into<Params>) -> Result<Rows> {
        self.0.execute_unwatched(sql, params)
    }

    pub fn execute_many(
        &mut self,
        sql: &str,
        rows: impl IntoIterator<Item = Result<Params>>,
    ) -> Result<Rows> {
        self.0.execute_many(sql, rows)
    }

    pub fn execute_script(&mut self, script: &str) -> Result<()> {
        self.0.run_script(script)
    }

    pub fn commit(mut self) -> Result<()> {
        self.0.commit()
    }
}
