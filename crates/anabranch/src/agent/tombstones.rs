//! Forgetting deleted threads. A tombstone refuses the late writes of a run, and takes the deletion
//! to other branches when they merge.

use anabranch_store::{Result, Timestamp};

use super::stamps::Stamp;
use super::tables::{THREAD_TABLES, Tables, ThreadId};

/// The row of a deleted thread whose id has not been used again.
#[derive(Clone)]
pub(crate) struct DeletedThread {
    name: String,
    stamp: Stamp,
}

impl Tables<'_> {
    /// Those that have refused no write since `time`.
    pub fn threads_deleted_before(&self, time: Timestamp) -> Result<Vec<DeletedThread>> {
        let select = "SELECT name, writer, tick FROM threads t WHERE refused_until < ?
                      AND NOT EXISTS (SELECT 1 FROM checkpoints WHERE thread = t.id)";
        let mut deleted = Vec::new();
        for (name, writer, tick) in self.rows(select, [time.micros()], |row| Ok(row.try_into()?))? {
            let thread = DeletedThread { name, stamp: (writer, tick) };
            deleted.extend((!self.has_rows_of(&thread.name)?).then_some(thread));
        }
        Ok(deleted)
    }

    pub fn is_deleted(&self, name: &str) -> Result<bool> {
        let select = "SELECT 1 FROM threads WHERE name = ? AND deleted_at NOT NULL";
        Ok(self.exists(select, [name])? && !self.has_rows_of(name)?)
    }

    pub fn has_rows_of(&self, name: &str) -> Result<bool> {
        let Some(thread) = self.find_thread(name)? else { return Ok(false) };
        for (table, _) in THREAD_TABLES {
            if self.exists(&format!("SELECT 1 FROM {table} WHERE thread = ?"), [thread])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether this volume has the thread, and has yet to learn of its deletion on another branch.
    pub fn needs_tombstone(&self, thread: &DeletedThread) -> Result<bool> {
        let (writer, tick) = thread.stamp;
        Ok(self.has_rows_of(&thread.name)? && self.tick_of("ticks", writer)? < tick)
    }

    /// Unless the thread has been written to since it was listed.
    pub fn forget_thread(&self, thread: &DeletedThread, before: Timestamp) -> Result<()> {
        let select =
            "SELECT id FROM threads WHERE (name, writer, tick) = (?, ?, ?) AND refused_until < ?";
        let params = (&thread.name, thread.stamp.0, thread.stamp.1, before.micros());
        let found: Option<ThreadId> = self.row(select, params, |row| Ok(row.get(0)?))?;
        if found.is_some() && !self.has_rows_of(&thread.name)? {
            self.execute("DELETE FROM threads WHERE id = ?", [found])?;
        }
        Ok(())
    }
}
