//! A connection for a front end that translates another dialect of SQL into SQLite's.

use super::connection::Connection;
use crate::Result;
use crate::sql::{Extension, SchemaId};

#[doc(hidden)]
impl Connection {
    /// Call it before the first statement.
    pub fn extend(&mut self, extension: &'static Extension) -> Result<()> {
        self.session()?.extension = Some(extension);
        Ok(())
    }

    pub fn schema_id(&mut self) -> Result<SchemaId> {
        self.session()?.schema_id()
    }

    /// Makes the statements that follow fail with `SchemaChanged`, rather than run on another.
    pub fn expect_schema(&mut self, schema: Option<SchemaId>) -> Result<()> {
        self.session()?.expected_schema = schema;
        Ok(())
    }

    pub fn external_columns(
        &mut self,
        table: &str,
    ) -> Result<&'static [(&'static str, &'static str)]> {
        self.session()?.external_columns(table)
    }

    /// Takes the write lock for the open transaction.
    pub fn lock(&mut self) -> Result<()> {
        self.session()?.take_lock().map(drop)
    }

    /// Runs `work` inside the open transaction, with foreign keys off and renames kept local.
    pub fn rebuilding<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.session()?.set_rebuilding(true)?;
        let result = work(self);
        self.session()?.set_rebuilding(false)?;
        result
    }

    /// Lets others use its SQLite connection, unless that has a transaction or temporary tables.
    pub fn rest(&mut self) {
        if let Ok(session) = self.session() {
            session.rest();
        }
    }
}
