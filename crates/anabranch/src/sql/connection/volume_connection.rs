//! A SQLite connection that can be pointed at any version of a volume.

use std::ops::Deref;
use std::sync::MutexGuard;

use anabranch_store::{Draft, Error, PAGE_SIZE, Result, Unpoisoned, Volume, budget, interrupt};
use rusqlite::config::DbConfig;
use rusqlite::limits::Limit;
use rusqlite::{Connection, MAIN_DB};

use super::build_options::explain_missing_function;
use super::built_ins::{self, LikeFunctions};
use super::{stable_math, vectors};
use crate::limits::MAX_VALUE_BYTES;
use crate::sql::inputs;
use crate::sql::vfs::{self, Pager, SharedPager};

pub(crate) const CACHED_STATEMENTS: usize = 128;
/// About a tenth of a millisecond of work.
const STEPS_BETWEEN_INTERRUPT_CHECKS: i32 = 10_000;
/// For a statement with large values, on which one step can take that long and more.
const STEPS_BETWEEN_CLOSE_CHECKS: i32 = 100;

/// Freed pages are zeroed, so that they take no room and deleted rows leave nothing in them.
/// Any `mmap_size` makes SQLite read pages in place, in the shared cache.
const SETTINGS: &str = "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF;
    PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON; PRAGMA main.mmap_size = 1";

pub(crate) struct VolumeConnection {
    pub(in crate::sql) db: Connection,
    pub(in crate::sql) shared_pager: SharedPager,
    like_functions: LikeFunctions,
}

impl VolumeConnection {
    pub fn open(volume: Volume) -> Result<Self> {
        volume.require_valid()?;
        let shared_pager = SharedPager::default();
        let (db, like_functions) = (vfs::connect(&shared_pager)?, LikeFunctions::default());
        let connection = Self { db, shared_pager, like_functions };
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        // Otherwise a partial index on a table makes SQLite compile its queries again for each value.
        connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.pager().point_at(volume);
        vectors::register(&connection)?;
        connection.execute_batch(SETTINGS).map_err(|error| connection.explain(error.into()))?;
        Ok(connection)
    }

    /// For a volume with a user's schema, whose expressions run on the connection.
    pub fn open_for_users(volume: Volume) -> Result<Self> {
        let mut connection = Self::open(volume)?;
        stable_math::register(&connection)?;
        inputs::register(&connection)?;
        connection.like_functions = built_ins::register(&connection, &connection.shared_pager)
            .map_err(|error| connection.explain(error))?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES as i32)?;
        let mut steps = 0;
        let should_stop = move || {
            steps = (steps + STEPS_BETWEEN_CLOSE_CHECKS) % STEPS_BETWEEN_INTERRUPT_CHECKS;
            budget::should_stop(steps == 0)
        };
        connection.db.progress_handler(STEPS_BETWEEN_CLOSE_CHECKS, Some(should_stop))?;
        Ok(connection)
    }

    /// Call it before each of the user's statements.
    pub(in crate::sql) fn reinstate_like(&self) {
        self.like_functions.reinstate();
    }

    pub(in crate::sql) fn pager(&self) -> MutexGuard<'_, Pager> {
        self.shared_pager.lock().unpoisoned()
    }

    /// Shows `volume`, read-only. True if the schema was parsed anew.
    pub fn point_at(&self, volume: Volume) -> Result<bool> {
        volume.require_valid()?;
        let new_schema = self.pager().point_at(volume);
        if new_schema {
            // SQLite notices only when a statement runs, but we look at statements before that.
            self.flush_prepared_statement_cache();
            self.execute_batch("SELECT 1 FROM main.sqlite_schema WHERE 0").map_err(|error| {
                self.pager().cached_schema = None;
                self.explain(error.into())
            })?;
        }
        Ok(new_schema)
    }

    pub fn allow_writes(&self) {
        self.pager().writable = true;
    }

    /// Rolls back what is open and lets go of the volume. Returns the writes that were committed.
    pub fn release(&self) -> Option<Draft> {
        if !self.is_autocommit() {
            // SQLite ends the transaction even if undoing it fails, and the draft is dropped anyway.
            let _ = self.run("ROLLBACK");
        }
        self.pager().release()
    }

    /// Drops an open transaction without undoing it in SQLite's cache, which is then not used again.
    pub fn abandon(&self) {
        self.pager().abandon();
        drop(self.release());
    }

    /// Runs one of our own statements, which takes no parameters and returns no rows.
    /// It is never interrupted: SQLite may report that after the statement has taken effect.
    pub fn run(&self, sql: &str) -> Result<()> {
        interrupt::shielded(|| Ok(self.prepare_cached(sql)?.execute([]).map(drop)?))
    }

    /// Whether a deferred foreign key would refuse a commit.
    #[allow(unsafe_code)]
    pub fn has_broken_keys(&self) -> bool {
        let (mut now, mut most) = (0, 0);
        let status = rusqlite::ffi::SQLITE_DBSTATUS_DEFERRED_FKS;
        // SAFETY: the handle is open, and this only writes the two numbers.
        unsafe { rusqlite::ffi::sqlite3_db_status(self.handle(), status, &mut now, &mut most, 0) };
        now != 0
    }

    /// Gives the storage's failure instead, which SQLite may have reported as anything.
    pub fn explain(&self, error: Error) -> Error {
        self.pager().failure.take().unwrap_or_else(|| explain_missing_function(error))
    }

    pub fn check_integrity(&self) -> Result<()> {
        let verdict: String =
            self.query_row("PRAGMA main.integrity_check(1)", [], |row| row.get(0))?;
        if verdict == "ok" { Ok(()) } else { Err(Error::corrupt(verdict)) }
    }
}

impl Deref for VolumeConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.db
    }
}

/// A connection with no tables, whose functions are those that a user's connection has.
pub(in crate::sql) fn open_scratch(pager: &SharedPager) -> Result<Connection> {
    let db = Connection::open_in_memory()?;
    db.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    db.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES as i32)?;
    vectors::register(&db)?;
    built_ins::register(&db, pager)?;
    Ok(db)
}

/// The pages of a new volume with this schema. Its pointer map gives each page's parent.
pub(crate) fn new_image(schema: &str) -> Result<Vec<u8>> {
    let mut db = Connection::open_in_memory()?;
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL; {schema}"
    ))?;
    Ok(db.serialize(MAIN_DB)?.to_vec())
}
