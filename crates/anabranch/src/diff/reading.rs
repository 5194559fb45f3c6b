//! One version of a volume, open for reading its rows or for writing a private successor.

use std::ops::Deref;
use std::sync::Arc;

use anabranch_store::backend::ObjectId;
use anabranch_store::{Draft, Error, Result, Store, Volume};
use quick_cache::sync::Cache;
use rusqlite::config::DbConfig;
use rusqlite::params_from_iter;

use super::schema::{Schema, Table};
use crate::sql::{Catalog, Pool, Value, VolumeConnection};

const CACHED_SCHEMAS: usize = 32;

/// A row as it is stored. Its rowid is 0 in a table without them.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub rowid: i64,
    pub values: Vec<Value>,
}

/// Connections with triggers and foreign keys off: a merge repeats the effects of each side's
/// writes, not their causes. Even a deferred key would still cascade.
pub(crate) struct Readers {
    pool: Pool<VolumeConnection>,
    schemas: Cache<Option<ObjectId>, Arc<Schema>>,
    /// For a merge whose rows draw from sequences.
    pub store: Option<Store>,
}

impl Default for Readers {
    fn default() -> Self {
        Self { pool: Pool::default(), schemas: Cache::new(CACHED_SCHEMAS), store: None }
    }
}

pub(crate) struct VolumeReader {
    readers: Arc<Readers>,
    inner: Option<VolumeConnection>,
    pub volume: Volume,
    /// Of the volume, whatever has been written since.
    pub schema: Arc<Schema>,
}

impl Readers {
    pub fn on(store: Store) -> Self {
        Self { store: Some(store), ..Self::default() }
    }

    pub fn open(self: &Arc<Self>, volume: &Volume) -> Result<VolumeReader> {
        let inner = match self.pool.take(volume) {
            Some(inner) => inner,
            None => {
                let inner = crate::sql::open_for_users(volume.clone())?;
                inner.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
                inner.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
                inner
            }
        };
        inner.point_at(volume.clone())?;
        inner.run("BEGIN")?;
        let read = || {
            Schema::read(&inner, Catalog::of(volume)?)
                .map(Arc::new)
                .map_err(|error| inner.explain(error))
        };
        let schema = self.schemas.get_or_insert_with(&volume.schema_id(), read)?;
        Ok(VolumeReader {
            readers: self.clone(),
            inner: Some(inner),
            volume: volume.clone(),
            schema,
        })
    }

    /// What is written is thrown away, unless [`VolumeReader::commit`] is called.
    pub fn open_writable(self: &Arc<Self>, volume: &Volume) -> Result<VolumeReader> {
        let reading = self.open(volume)?;
        reading.allow_writes();
        Ok(reading)
    }
}

impl VolumeReader {
    pub fn readers(&self) -> &Arc<Readers> {
        &self.readers
    }

    pub fn by_rowid(&self, table: &Table, rowid: i64) -> Result<Option<Record>> {
        self.first(&table.select_by_rowid, &[rowid.into()])
    }

    pub fn by_key(&self, table: &Table, key: &[Value]) -> Result<Option<Record>> {
        self.first(&table.select_by_key, key)
    }

    /// `select` is from [`Table::select`].
    pub fn first(&self, select: &str, params: &[Value]) -> Result<Option<Record>> {
        let mut first = None;
        self.scan(select, params, |record| {
            first = Some(record);
            Ok(false)
        })?;
        Ok(first)
    }

    /// Calls `visit` with each row for as long as it returns true.
    pub fn scan(
        &self,
        select: &str,
        params: &[Value],
        mut visit: impl FnMut(Record) -> Result<bool>,
    ) -> Result<()> {
        let mut scan = || {
            let mut statement = self.prepare_cached(select)?;
            let mut rows = statement.query(params_from_iter(params))?;
            while let Some(row) = rows.next()? {
                let values = (1..row.as_ref().column_count())
                    .map(|index| Value::from_sqlite(row.get_ref(index)?));
                if !visit(Record { rowid: row.get(0)?, values: values.collect::<Result<_>>()? })? {
                    break;
                }
            }
            Ok(())
        };
        scan().map_err(|error: Error| self.explain(error))
    }

    /// The draft of what was written, with `catalog` as its notes if the schema has changed.
    pub fn commit(self, catalog: Option<&Catalog>) -> Result<Draft> {
        self.run("COMMIT").map_err(|error| self.explain(error))?;
        let mut draft = self.release().unwrap_or_else(|| Draft::new(self.volume.clone()));
        if let Some(catalog) = catalog {
            draft.set_schema_notes(catalog.to_notes());
        }
        Ok(draft)
    }
}

impl Deref for VolumeReader {
    type Target = VolumeConnection;

    fn deref(&self) -> &VolumeConnection {
        self.inner.as_ref().expect("only taken on drop")
    }
}

impl Drop for VolumeReader {
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            inner.release();
            self.readers.pool.put(inner);
        }
    }
}
