//! Telling which side has changed a thread, with no merge base.
//!
//! Each change to a thread is stamped with its writer, a branch, and that writer's next tick. A
//! volume lists the highest tick of each writer that it has taken in. A thread is news to another
//! volume if its stamp is beyond that volume's list, and a conflict if that holds both ways.

use std::collections::HashMap;

use anabranch_store::Result;
use rusqlite::params_from_iter;

use super::tables::{THREAD_TABLES, Tables, ThreadId};

/// A look-up costs as much as reading this many rows in order.
const ROWS_PER_LOOKUP: usize = 8;

pub(super) type Stamp = (i64, i64);

/// The highest tick of each writer that a volume has taken in.
pub(super) struct Ticks(HashMap<i64, i64>);

impl Ticks {
    /// Those of a merge's target, and then of its source. The target's are good only for the
    /// source's stamps, since it gains a writer with each fork that it takes in.
    pub fn of_sides(target: &Tables<'_>, source: &Tables<'_>, table: &str) -> Result<[Self; 2]> {
        let select = format!("SELECT writer, tick FROM {table} LIMIT ?");
        let read = |side: &Tables<'_>, limit: i64| {
            side.rows(&select, [limit], |row| Ok(Stamp::try_from(row)?))
        };
        let theirs = read(source, -1)?;
        let limit = (theirs.len() + 1) * ROWS_PER_LOOKUP;
        let mut ours = read(target, limit as i64)?;
        if ours.len() == limit {
            let look_up = |&(writer, _): &Stamp| Ok((writer, target.tick_of(table, writer)?));
            ours = theirs.iter().map(look_up).collect::<Result<_>>()?;
        }
        Ok([ours, theirs].map(|stamps| Self(stamps.into_iter().collect())))
    }

    pub fn lacks(&self, (writer, tick): Stamp) -> bool {
        tick > self.0.get(&writer).copied().unwrap_or(0)
    }

    pub fn lacks_any_of(&self, other: &Self) -> bool {
        other.0.iter().any(|(writer, tick)| self.lacks((*writer, *tick)))
    }
}

impl Tables<'_> {
    pub(super) fn stamp(&self, thread: ThreadId) -> Result<()> {
        let writer = self.writer as i64;
        self.execute(
            "INSERT INTO ticks VALUES (?, 1) ON CONFLICT DO UPDATE SET tick = tick + 1",
            [writer],
        )?;
        let stamp = "UPDATE threads SET writer = ?1, tick = (SELECT tick FROM ticks WHERE writer = ?1) WHERE id = ?2";
        self.execute(stamp, (writer, thread)).map(drop)
    }

    pub(super) fn tick_of(&self, table: &str, writer: i64) -> Result<i64> {
        let select = format!("SELECT tick FROM {table} WHERE writer = ?");
        Ok(self.row(&select, [writer], |row| Ok(row.get(0)?))?.unwrap_or(0))
    }

    /// Makes a thread count as changed here.
    pub fn stamp_anew(&self, name: &str) -> Result<()> {
        self.stamp(self.ensure_thread(name)?)
    }

    /// The threads that `source` has changed, each with whether it has changed here too.
    pub fn changes_in(&self, source: &Tables<'_>) -> Result<Vec<(String, bool)>> {
        let [ours, theirs] = Ticks::of_sides(self, source, "ticks")?;
        let mut news = Vec::new();
        if ours.lacks_any_of(&theirs) {
            let mut select = source.db.prepare_cached("SELECT writer, tick, name FROM threads")?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                if ours.lacks((row.get(0)?, row.get(1)?)) {
                    let name: String = row.get(2)?;
                    let own = self.row(
                        "SELECT writer, tick FROM threads WHERE name = ?",
                        [&name],
                        |row| Ok(row.try_into()?),
                    )?;
                    news.push((name, own.is_some_and(|stamp| theirs.lacks(stamp))));
                }
            }
        }
        Ok(news)
    }

    pub fn merge_stamps(&self, source: &Tables<'_>) -> Result<()> {
        let learn =
            "INSERT INTO ticks VALUES (?1, ?2) ON CONFLICT DO UPDATE SET tick = ?2 WHERE tick < ?2";
        self.copy_rows(source, "SELECT * FROM ticks", [], learn)
    }

    /// Replaces a thread by the source's, with its stamp and its tombstone.
    pub fn take_thread(&self, source: &Tables<'_>, name: &str) -> Result<()> {
        let Some(from) = source.find_thread(name)? else { return Ok(()) };
        let to = self.ensure_thread(name)?;
        self.clear_thread(to)?;
        let select =
            "SELECT deleted_at, refused_until, writer, tick, ?2 FROM threads WHERE id = ?1";
        let update = "UPDATE threads SET (deleted_at, refused_until, writer, tick) = (?, ?, ?, ?) WHERE id = ?";
        self.copy_rows(source, select, [from, to], update)?;
        self.copy_contents(source, from, to)
    }

    pub(super) fn copy_contents(
        &self,
        source: &Tables<'_>,
        from: ThreadId,
        to: ThreadId,
    ) -> Result<()> {
        for (table, columns) in THREAD_TABLES {
            let (select, marks) = (
                format!("SELECT ?2, {columns} FROM {table} WHERE thread = ?1"),
                ", ?".repeat(columns.split(',').count()),
            );
            self.copy_rows(
                source,
                &select,
                [from, to],
                &format!("INSERT INTO {table} VALUES (?{marks})"),
            )?;
        }
        let ((first, last), (new_first, _)) = (Self::row_ids(from), Self::row_ids(to));
        let select = "SELECT id - ?1 + ?3, hash, body FROM parts WHERE id BETWEEN ?1 AND ?2";
        self.copy_rows(
            source,
            select,
            [first, last, new_first],
            "INSERT INTO parts VALUES (?, ?, ?)",
        )?;
        self.index_status(to)?;
        self.touch_pins(to)
    }

    pub(super) fn copy_rows<const N: usize>(
        &self,
        source: &Tables<'_>,
        select: &str,
        params: [i64; N],
        write: &str,
    ) -> Result<()> {
        let (mut select, mut write) =
            (source.db.prepare_cached(select)?, self.db.prepare_cached(write)?);
        let mut rows = select.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            for index in 0..write.parameter_count() {
                write.raw_bind_parameter(index + 1, row.get_ref(index)?)?;
            }
            write.raw_execute()?;
        }
        Ok(())
    }
}
