//! Deleting threads and checkpoints. What stays keeps its state, and the rest frees its room.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anabranch_store::{Result, encode};

use super::checkpoint::{Body, CheckpointKey};
use super::parts::Ref;
use super::tables::{THREAD_TABLES, Tables, ThreadId, commit_from_column, decode_column};
use crate::sql::Value;

/// A namespace and a checkpoint id.
pub(super) type Place = (String, String);

impl Tables<'_> {
    pub fn delete_thread(&self, name: &str) -> Result<()> {
        // Even an unknown thread gets a tombstone: its first checkpoint may be on its way.
        let thread = self.ensure_thread(name)?;
        self.clear_thread(thread)?;
        self.stamp(thread)?;
        let mark = "UPDATE threads SET deleted_at = ?1, refused_until = ?1 WHERE id = ?2";
        self.execute(mark, (self.now.micros(), thread)).map(drop)
    }

    /// Leaves its stamp as it is: every version loses the thread, so no merge has news of that.
    /// False if there was nothing of it.
    pub fn erase_thread(&self, name: &str) -> Result<bool> {
        let Some(thread) = self.find_thread(name)? else { return Ok(false) };
        let changes_before = self.db.total_changes();
        self.clear_thread(thread)?;
        let was_there = self.db.total_changes() > changes_before;
        let mark = "UPDATE threads SET deleted_at = ?1, refused_until = ?1 WHERE id = ?2 AND ?3";
        self.execute(mark, (self.now.micros(), thread, was_there)).map(|_| was_there)
    }

    pub fn threads_of_runs(&self, runs: &[String]) -> Result<BTreeSet<String>> {
        let select =
            "SELECT name FROM threads WHERE id IN (SELECT thread FROM checkpoints WHERE run = ?)";
        let each = runs.iter().map(|run| self.rows(select, [run], |row| Ok(row.get(0)?)));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub(super) fn clear_thread(&self, thread: ThreadId) -> Result<()> {
        self.touch_pins(thread)?;
        for (table, _) in THREAD_TABLES {
            self.execute(&format!("DELETE FROM {table} WHERE thread = ?"), [thread])?;
        }
        self.execute("DELETE FROM parts WHERE id BETWEEN ? AND ?", Self::row_ids(thread))?;
        self.index_status(thread)
    }

    /// Keeps the newest checkpoint of each namespace.
    pub fn keep_latest(&self, name: &str) -> Result<()> {
        let Some(thread) = self.find_thread(name)? else { return Ok(()) };
        let older = "SELECT ns, id FROM checkpoints c WHERE thread = ?1
                     AND id < (SELECT max(id) FROM checkpoints WHERE thread = ?1 AND ns = c.ns)";
        self.delete_checkpoints(thread, &self.rows(older, [thread], |row| Ok(row.try_into()?))?)
    }

    pub fn delete_runs(&self, runs: &[String]) -> Result<()> {
        let mut by_thread = BTreeMap::<ThreadId, Vec<Place>>::new();
        for run in runs {
            let select = "SELECT thread, ns, id FROM checkpoints WHERE run = ?";
            for (thread, namespace, id) in self.rows(select, [run], |row| Ok(row.try_into()?))? {
                by_thread.entry(thread).or_default().push((namespace, id));
            }
        }
        by_thread.iter().try_for_each(|(thread, places)| self.delete_checkpoints(*thread, places))
    }

    /// Makes `key` the thread's newest checkpoint, by deleting every later one.
    pub fn rewind(&self, key: &CheckpointKey) -> Result<()> {
        let Some(thread) = self.find_thread(&key.thread)? else { return Ok(()) };
        let later = "SELECT ns, id FROM checkpoints WHERE thread = ? AND id > ?";
        let later: Vec<Place> = self.rows(later, (thread, &key.id), |row| Ok(row.try_into()?))?;
        // The newest keeps what its step has done so far: finished tasks, subgraphs, interrupts.
        if !later.iter().any(|(namespace, _)| *namespace == key.namespace) {
            return Ok(());
        }
        self.delete_checkpoints(thread, &later)?;
        // Or the step that followed would count as done, and never run again.
        self.execute("DELETE FROM writes WHERE thread = ? AND checkpoint >= ?", (thread, &key.id))?;
        self.sweep(thread)
    }

    pub(super) fn delete_checkpoints(&self, thread: ThreadId, places: &[Place]) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        self.stamp(thread)?;
        let doomed: HashSet<&Place> = places.iter().collect();
        let select = "SELECT ns, id, parent FROM checkpoints WHERE thread = ?";
        let parents: HashMap<Place, Option<String>> = self
            .rows(select, [thread], |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))?
            .into_iter()
            .collect();
        let parent_of = |place: &Place| Some((place.0.clone(), parents.get(place)?.clone()?));

        for place in parents.keys().filter(|place| !doomed.contains(place)) {
            let (namespace, id) = place;
            if parent_of(place).is_some_and(|parent| doomed.contains(&parent))
                && let Some((_, body)) = self.body(thread, namespace, id)?
            {
                let inherited =
                    Some(self.inheritance(thread, namespace, id)?.into_iter().collect());
                let mut ancestors =
                    std::iter::successors(parent_of(place), parent_of).take(parents.len());
                let parent =
                    ancestors.find(|ancestor| !doomed.contains(ancestor)).map(|(_, id)| id);
                let update = "UPDATE checkpoints SET parent = ?, body = ? WHERE (thread, ns, id) = (?, ?, ?)";
                self.execute(
                    update,
                    (parent, encode(&Body { inherited, ..body }), thread, namespace, id),
                )?;
            }
        }
        for (namespace, id) in places {
            let delete =
                "DELETE FROM checkpoints WHERE (thread, ns, id) = (?, ?, ?) RETURNING data_commit";
            let commits = self
                .rows(delete, (thread, namespace, id), |row| Ok(commit_from_column(row.get(0)?)))?;
            self.pins_touched.borrow_mut().extend(commits.into_iter().flatten());
            for table in ["writes", "attempts"] {
                let delete =
                    format!("DELETE FROM {table} WHERE (thread, ns, checkpoint) = (?, ?, ?)");
                self.execute(&delete, (thread, namespace, id))?;
            }
        }
        self.sweep(thread)
    }

    fn sweep(&self, thread: ThreadId) -> Result<()> {
        let mut transcripts = Vec::new();
        for (namespace, body) in self.bodies(thread)? {
            transcripts.extend(body.into_refs().filter_map(|value| match value {
                Ref::Transcript(id, head) => Some((namespace.clone(), id, head)),
                _ => None,
            }));
        }
        self.keep_transcripts(thread, transcripts)?;
        self.sweep_pins(thread)?;
        self.index_status(thread)?;
        self.delete_rows_except(thread, &self.rows_in_use(thread, self.all_refs(thread)?)?)
    }

    /// Checks that every value that a checkpoint, a write or a transcript names is there. With
    /// `changed`, it checks only the threads that those rows bear on.
    pub fn check(&self, changed: Option<&[(String, Vec<Value>)]>) -> Result<()> {
        let threads = match changed.map(|rows| self.threads_of(rows)).transpose()?.flatten() {
            Some(threads) => threads,
            None => self.rows("SELECT id FROM threads", [], |row| Ok(row.get(0)?))?,
        };
        for thread in threads {
            anabranch_store::interrupt::check()?;
            self.rows_in_use(thread, self.all_refs(thread)?)?;
            self.check_status(thread)?;
        }
        Ok(())
    }

    /// The threads that rows with these tables and keys belong to. `None` if they may bear on any.
    fn threads_of(&self, rows: &[(String, Vec<Value>)]) -> Result<Option<Vec<ThreadId>>> {
        let mut threads = BTreeSet::new();
        for (table, key) in rows {
            let is_by_thread = THREAD_TABLES.iter().any(|it| it.0 == table);
            let (column, value) = match (table.as_str(), &key[..]) {
                ("parts", [Value::Integer(id)]) => ("id", Value::Integer(id >> 32)),
                ("threads", [id]) => ("id", id.clone()),
                // The index of statuses.
                ("part_hashes", [Value::Integer(..=-1), name]) => ("name", name.clone()),
                (_, [id @ Value::Integer(1..), ..]) if is_by_thread => ("id", id.clone()),
                _ if is_by_thread => return Ok(None),
                _ => continue,
            };
            let select = format!("SELECT id FROM threads WHERE {column} = ?");
            threads.extend(self.row(&select, [value], |row| Ok(row.get::<_, ThreadId>(0)?))?);
        }
        Ok(Some(threads.into_iter().collect()))
    }

    fn bodies(&self, thread: ThreadId) -> Result<Vec<(String, Body)>> {
        let select = "SELECT ns, body FROM checkpoints WHERE thread = ?";
        self.rows(select, [thread], |row| Ok((row.get(0)?, decode_column(row, 1)?)))
    }

    fn all_refs(&self, thread: ThreadId) -> Result<Vec<Ref>> {
        self.refs_with_writes(thread, "true")
    }

    /// Those of the checkpoints, the transcripts, and the writes that meet the condition.
    pub(super) fn refs_with_writes(&self, thread: ThreadId, condition: &str) -> Result<Vec<Ref>> {
        let select = &format!(
            "SELECT value FROM writes WHERE thread = ?1 AND {condition}
             UNION ALL SELECT value FROM transcript_entries WHERE thread = ?1"
        );
        let mut values = self.rows(select, [thread], |row| decode_column(row, 0))?;
        values.extend(self.bodies(thread)?.into_iter().flat_map(|(_, body)| body.into_refs()));
        Ok(values)
    }
}
