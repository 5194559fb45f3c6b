//! What a translator from another dialect needs of a session: to know the schema that it
//! translates for, and to be told when a statement would run on another.

use std::sync::Arc;

use anabranch_store::backend::ObjectId;
use anabranch_store::{Error, Result, Volume};
use rusqlite::config::DbConfig;

use super::Session;
use crate::sql::catalog::Catalog;
use crate::sql::catalog::introspection::column_names;
use crate::sql::ids::IdMark;

/// Equal only for equal schemas of one open database. It leaves out temporary objects, and what
/// the open transaction has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SchemaId(u64, Option<ObjectId>);

/// The detail of the error of a statement that was not run, because it expected another schema.
pub struct SchemaChanged;

/// The catalog as a transaction has it, and the columns of one table and its place in its ids.
pub(crate) struct Identities {
    catalog: Arc<Catalog>,
    columns: Vec<String>,
    mark: Option<IdMark>,
}

impl Session {
    fn id_of(&self, volume: &Volume) -> SchemaId {
        SchemaId(self.engine.id, volume.schema_id())
    }

    /// Of the snapshot that the next statement would read, if it ran now.
    pub fn schema_id(&self) -> Result<SchemaId> {
        match self.open.as_ref().filter(|_| self.has_snapshot()) {
            Some(open) => Ok(self.id_of(&open.volume)),
            None => Ok(self.id_of(&self.head(None)?.1)),
        }
    }

    pub fn is_on_a_fork(&self) -> Result<bool> {
        Ok(self.engine.store.branch(&self.target.branch)?.record.fork_commit().is_some())
    }

    pub(super) fn require_expected_schema(&self) -> Result<()> {
        match self.expected_schema.zip(self.open.as_ref()) {
            Some((expected, open)) if expected != self.id_of(&open.volume) => {
                Err(Error::busy("the schema keeps changing; retry").with_detail(SchemaChanged))
            }
            _ => Ok(()),
        }
    }

    /// Those of a table such as `agent.threads`, with their types.
    pub fn external_columns(&self, name: &str) -> Result<&'static [(&'static str, &'static str)]> {
        let branch = || self.engine.store.branch(&self.target.branch);
        let table = self.engine.tables.table(name, &self.caller, &branch);
        Ok(table?.map_or(&[], |table| table.columns()))
    }

    pub fn identities(&mut self, table: &str) -> Result<Identities> {
        let (connection, open) = (self.connection.as_ref().zip(self.open.as_ref()))
            .ok_or_else(|| Error::invalid("no transaction is open"))?;
        let catalog = self.metadata.catalog(&open.volume)?.clone();
        let (columns, mark) = (column_names(connection, table)?, IdMark::of(connection, table)?);
        Ok(Identities { catalog, columns, mark })
    }

    /// Makes it as if one `ALTER TABLE` had brought the table from `before` to its present columns.
    pub fn restore_identities(&mut self, table: &str, mut before: Identities) -> Result<()> {
        let (table, now) = (table.to_ascii_lowercase(), self.identities(table)?);
        Arc::make_mut(&mut before.catalog).follow_columns(&table, &before.columns, &now.columns);
        self.metadata.replace_catalog(before.catalog);
        before
            .mark
            .zip(self.connection.as_ref())
            .map_or(Ok(()), |(mark, db)| mark.restore(db, &table))
    }

    pub fn close_connection(&mut self) {
        self.connection = None;
    }

    /// While this is on, tables can be dropped and renamed with no effect on those that name them.
    /// Unlike the pragmas, it works inside a transaction.
    pub fn set_rebuilding(&mut self, on: bool) -> Result<()> {
        if let Some(connection) = &mut self.connection {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, !on)?;
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_LEGACY_ALTER_TABLE, on)?;
            connection.forget_plans();
        }
        Ok(())
    }
}
