//! Deleting a row from one version, with the rows that depend on it and its words in search indexes.
//!
//! Triggers stay off, since one may copy the row elsewhere, except those that only keep virtual
//! tables in step.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use anabranch_store::{CommitId, Draft, Error, ErrorKind, Result, Store, Volume};
use rusqlite::params_from_iter;
use serde::{Deserialize, Serialize};

use super::synced_copies::{ErasedRow, Erasing, Followed, Link};
use super::values::ErasedValues;
use crate::diff::Row;
use crate::diff::reading::{Readers, VolumeReader};
use crate::diff::schema::{Content, Object, Reference, Schema, Table, all};
use crate::sql::{Value, quote_identifier as quote, temporary_trigger, trigger_steps};

/// Tables and columns are known by their ids too, so that versions from before a rename are found.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct RowSubject {
    table: String,
    table_ids: BTreeSet<u64>,
    key: Vec<(String, u64, Value)>,
    cascade: bool,
}

/// Its connections are its own, because they get temporary triggers.
#[derive(Default)]
pub(super) struct RowEraser {
    readers: Arc<Readers>,
    /// What it could not reach.
    pub notes: BTreeSet<String>,
    /// The tables with rows that were left without their parent.
    orphaned: BTreeSet<String>,
    followed: Option<BTreeMap<Link, Vec<Vec<Value>>>>,
    /// The tables and views of every version so far, each with whether the row reaches it in any.
    is_reached: BTreeMap<String, bool>,
    /// Those of the rows that it has deleted from any version so far.
    pub values: ErasedValues,
}

/// The newest version with each schema in the history window, from `head` back.
pub(super) fn schemas_of(store: &Store, head: CommitId) -> Result<Vec<Volume>> {
    let (mut volumes, mut seen) = (Vec::new(), HashSet::new());
    for commit in store.line(head) {
        match store.snapshot(commit?.id).map(|it| it.volume) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            volume => volumes.extend(Some(volume?).filter(|it| seen.insert(it.schema_id()))),
        }
    }
    Ok(volumes)
}

impl RowSubject {
    /// Fails if erasing it would break a foreign key on a branch.
    pub fn find(store: &Store, table: String, key: Row, cascade: bool) -> Result<Self> {
        let (mut eraser, branches) = (RowEraser::default(), store.branches_and_discarded()?);
        let mut found = Vec::new();
        for is_past in [false, true] {
            let mut seen = HashSet::new();
            for branch in &branches {
                let volumes = match is_past {
                    true => schemas_of(store, branch.record.head)?,
                    false => vec![branch.main()?.volume],
                };
                for volume in volumes {
                    if seen.insert(volume.schema_id()) {
                        found.extend(eraser.readers.open(&volume)?.schema.table(&table).cloned());
                    }
                }
            }
            if !found.is_empty() {
                break;
            }
        }
        let first = found
            .first()
            .ok_or_else(|| Error::not_found(format!("there is no table {table:?}")))?;
        (!first.key.is_empty()).then(|| first.key_values(&key)).transpose()?;
        if key.values.is_empty() || key.values.contains(&Value::Null) {
            return Err(Error::invalid("a key to erase has at least one column, and no null"));
        }
        let part = |(name, value): (&str, &Value)| {
            let unknown = || Error::not_found(format!("table {table:?} has no column {name:?}"));
            Ok((
                name.to_owned(),
                first.columns[first.column(name).ok_or_else(unknown)?].id,
                value.clone(),
            ))
        };
        let (key, table_ids) =
            (key.iter().map(part).collect::<Result<_>>()?, found.iter().map(|it| it.id).collect());
        let subject = Self { table, table_ids, key, cascade };
        let mut tried = HashSet::new();
        // Nobody can mend a discarded branch, so it is treated as a past version is.
        for branch in store.branches()?.iter().filter(|branch| tried.insert(branch.record.head)) {
            eraser.delete_rows(&subject, &eraser.readers.open_writable(&branch.main()?.volume)?)?;
            if let Some(child) = eraser.orphaned.first() {
                return Err(Error::new(
                    ErrorKind::Constraint,
                    format!(
                        "rows of table {child:?} refer to it in branch {:?}; erase them first, or with it by cascade",
                        branch.name
                    ),
                ));
            }
        }
        Ok(subject)
    }

    pub fn is_in(&self, table: &str) -> bool {
        self.table.eq_ignore_ascii_case(table)
    }

    /// Where it leads on each branch, and under each earlier schema.
    pub fn reach(&self, store: &Store) -> Result<Vec<Followed>> {
        let (mut eraser, mut seen) = (RowEraser::default(), HashSet::new());
        eraser.followed = Some(BTreeMap::new());
        for branch in store.branches_and_discarded()? {
            for volume in schemas_of(store, branch.record.head)? {
                if seen.insert(volume.id()) {
                    eraser.delete_rows(self, &eraser.readers.open_writable(&volume)?)?;
                }
            }
        }
        Ok(eraser.followed.into_iter().flatten().collect())
    }

    /// For copies of the tables that `schemas` have had, the newest first.
    pub fn erasing(&self, schemas: &[VolumeReader], reach: &[Followed]) -> Result<Erasing> {
        let tables =
            || schemas.iter().flat_map(|db| db.schema.tables.iter().map(move |it| (db, it)));
        let own = tables().map(|it| it.1).find(|table| self.is(table));
        let mut links = BTreeSet::new();
        for (db, child) in tables() {
            for (reference, action) in with_actions(db, child)? {
                let parent = db.schema.table(&reference.parent);
                links.extend(parent.and_then(|it| self.link(it, child, reference, &action)));
            }
        }
        Ok(Erasing::Row(ErasedRow {
            table: own.map_or(&self.table, |it| &it.name).clone(),
            table_ids: self.table_ids.clone(),
            key: self.key.clone(),
            ignores_case: own
                .is_some_and(|it| it.key.iter().any(|it| it.1.eq_ignore_ascii_case("nocase"))),
            links,
            known_tables: tables().map(|it| it.1.name.to_ascii_lowercase()).collect(),
            reach: reach.to_vec(),
        }))
    }

    /// `None` if the child's rows stay as they are.
    fn link(
        &self,
        parent: &Table,
        child: &Table,
        reference: &Reference,
        action: &str,
    ) -> Option<Link> {
        let goes = self.cascade || action == "CASCADE";
        (goes || action == "SET NULL").then(|| Link {
            parent: parent.name.clone(),
            parent_columns: match &reference.parent_columns[..] {
                [] => parent.key.iter().map(|part| parent.names[part.0].clone()).collect(),
                named => named.to_vec(),
            },
            child: child.name.clone(),
            columns: reference.columns.iter().map(|at| child.names[*at].clone()).collect(),
            sets_null: !goes,
        })
    }

    fn is(&self, table: &Table) -> bool {
        self.table_ids.contains(&table.id) || table.name.eq_ignore_ascii_case(&self.table)
    }
}

/// A table's foreign keys, each with what a delete does along it.
fn with_actions<'a>(
    db: &VolumeReader,
    table: &'a Table,
) -> Result<impl Iterator<Item = (&'a Reference, String)> + use<'a>> {
    let select =
        "SELECT DISTINCT id, on_delete FROM pragma_foreign_key_list(?, 'main') ORDER BY id";
    let actions: Vec<(i64, String)> = all(db, select, [&table.name])?;
    Ok(table.references.iter().zip(actions.into_iter().map(|it| it.1)))
}

fn all_equal<'a>(columns: impl Iterator<Item = &'a String>) -> String {
    columns.map(|name| format!("{} = ?", quote(name))).collect::<Vec<_>>().join(" AND ")
}

/// The tables that a trigger writes.
fn written_by(trigger: &Object) -> Vec<String> {
    trigger_steps(&trigger.sql).into_iter().filter_map(|step| step.table).collect()
}

/// Such a trigger can raise an error, which must not stop an erasure.
fn has_query(trigger: &Object) -> bool {
    trigger_steps(&trigger.sql).iter().any(|step| step.table.is_none())
}

impl RowEraser {
    /// Whether statements on this table or view can have held none of the row's values. An unknown
    /// name may be one that the row's table had in between.
    pub fn spares(&self, name: &str) -> bool {
        self.is_reached.get(name) == Some(&false)
    }

    /// Also says whether the row was there.
    pub fn erase(&mut self, subject: &RowSubject, volume: &Volume) -> Result<(bool, Draft)> {
        let work = self.readers.open_writable(volume)?;
        let schema = work.schema.clone();
        let affected = affected_tables(&schema, subject);
        let is_virtual =
            |name: &String| schema.table(name).is_some_and(|it| it.content().is_some());
        let views = schema.objects.iter().filter(|it| it.kind == "view").map(|it| &it.name);
        for name in schema.tables.iter().map(|it| &it.name).chain(views) {
            // A search index may show the row's words.
            let is_reached = affected.contains(name) || (is_virtual(name) && !affected.is_empty());
            *self.is_reached.entry(name.to_ascii_lowercase()).or_default() |= is_reached;
        }
        let on_affected = |it: &&Object| {
            it.kind == "trigger"
                && affected.iter().any(|table| table.eq_ignore_ascii_case(&it.table))
        };
        let triggers: Vec<_> =
            schema.objects.iter().filter(on_affected).map(|it| (it, written_by(it))).collect();
        let (syncing, others): (Vec<_>, Vec<_>) =
            triggers.iter().partition(|it| !has_query(it.0) && it.1.iter().all(is_virtual));
        let fed = |triggers: &[&(&Object, Vec<String>)]| -> Vec<String> {
            triggers.iter().flat_map(|it| it.1.clone()).collect()
        };
        for table in fed(&others).iter().filter(|name| schema.table(name).is_some()) {
            let is_rebuilt = matches!(
                schema.table(table).and_then(|it| it.content()),
                Some(Content::External(_))
            );
            self.notes.extend(
                (!is_rebuilt).then(|| format!("what triggers have copied to table {table}")),
            );
        }
        let mut run = || {
            // One for an index with external content could fail on a row that it never indexed.
            let is_needed = |name: &String| {
                !matches!(
                    schema.table(name).and_then(|it| it.content()),
                    Some(Content::External(_))
                )
            };
            let needed: Vec<_> =
                syncing.iter().filter(|it| it.1.iter().any(is_needed)).map(|it| it.0).collect();
            for trigger in &needed {
                work.execute_batch(&temporary_trigger(&trigger.sql))?;
            }
            let was_there = self.delete_rows(subject, &work)?;
            for trigger in &needed {
                work.execute_batch(&format!("DROP TRIGGER temp.{}", quote(&trigger.name)))?;
            }
            self.purge_indexes(&work, &affected, &fed(&syncing))?;
            Ok(was_there)
        };
        let was_there = run().map_err(|error| work.explain(error))?;
        let orphans = self
            .orphaned
            .iter()
            .map(|it| format!("the row's key, in past rows of table {it} that referred to it"));
        self.notes.extend(orphans);
        Ok((was_there, work.commit(None)?))
    }

    fn delete_rows(&mut self, subject: &RowSubject, work: &VolumeReader) -> Result<bool> {
        let mut pending = Vec::new();
        for table in work.schema.tables.iter().filter(|table| subject.is(table)) {
            let name_here = |(name, id, _): &(String, u64, Value)| {
                let at = table
                    .columns
                    .iter()
                    .position(|it| it.id == *id)
                    .or_else(|| table.column(name))?;
                Some(&table.names[at])
            };
            match subject.key.iter().map(name_here).collect::<Option<Vec<_>>>() {
                Some(names) => {
                    let values: Vec<_> = subject.key.iter().map(|it| it.2.clone()).collect();
                    let cell =
                        |name| names.iter().position(|it| *it == name).map(|at| values[at].clone());
                    // Rows may still refer to its key where the row itself is gone.
                    let known = table.names.iter().map(|name| cell(name).into()).collect();
                    pending.push((table, all_equal(names.into_iter()), values, Some(known)));
                }
                None => {
                    _ = self.notes.insert(format!(
                        "versions of table {} that lack the key's columns",
                        table.name
                    ))
                }
            }
        }
        let mut was_there = false;
        while let Some((table, condition, values, known)) = pending.pop() {
            let mut rows: Vec<Vec<Value>> = Vec::new();
            work.scan(&table.select(&condition), &values, |record| {
                rows.push(record.values);
                Ok(true)
            })?;
            was_there |= !rows.is_empty();
            rows.extend(known.filter(|_| rows.is_empty()));
            if rows.is_empty() {
                continue;
            }
            rows.iter().flatten().for_each(|value| self.values.add(value));
            work.execute(
                &format!("DELETE FROM main.{} WHERE {condition}", quote(&table.name)),
                params_from_iter(&values),
            )?;
            for child in &work.schema.tables {
                let references = with_actions(work, child)?
                    .filter(|it| it.0.parent.eq_ignore_ascii_case(&table.name));
                for (reference, action) in references {
                    let names = || reference.columns.iter().map(|at| &child.names[*at]);
                    let (name, condition) = (quote(&child.name), all_equal(names()));
                    for values in rows.iter().filter_map(|row| referred_to(table, reference, row)) {
                        if let Some(followed) = &mut self.followed
                            && let Some(link) = subject.link(table, child, reference, &action)
                        {
                            followed.entry(link).or_default().push(values.clone());
                        }
                        if subject.cascade || action == "CASCADE" {
                            pending.push((child, condition.clone(), values, None));
                            continue;
                        }
                        if action == "SET NULL" {
                            let nulls: Vec<_> =
                                names().map(|it| format!("{} = NULL", quote(it))).collect();
                            work.execute(
                                &format!(
                                    "UPDATE OR IGNORE main.{name} SET {} WHERE {condition}",
                                    nulls.join(", ")
                                ),
                                params_from_iter(&values),
                            )?;
                        }
                        self.orphaned.extend(
                            work.first(&child.select(&condition), &values)?
                                .map(|_| child.name.clone()),
                        );
                    }
                }
            }
        }
        Ok(was_there)
    }

    /// A search index keeps the words of deleted rows, and the planner's statistics keep sample
    /// rows. So this is done even in a version that no longer has the row.
    fn purge_indexes(
        &mut self,
        work: &VolumeReader,
        affected: &[String],
        fed: &[String],
    ) -> Result<()> {
        let is_affected =
            |name: &str| affected.iter().chain(fed).any(|it| it.eq_ignore_ascii_case(name));
        for table in
            work.schema.tables.iter().filter(|it| it.options.starts_with("fts") && it.has_shadows())
        {
            let is_view = |name: &str| {
                !affected.is_empty()
                    && work.schema.table(name).is_none()
                    && work.schema.objects.iter().any(|it| it.name.eq_ignore_ascii_case(name))
            };
            let command = match table.content() {
                Some(Content::External(source)) if is_affected(source) || is_view(source) => {
                    "rebuild"
                }
                Some(Content::Mirrored(_)) if is_affected(&table.name) => "rebuild",
                Some(Content::Unreadable) if !affected.is_empty() => {
                    self.notes.insert(format!(
                        "words in the search index {}, which has no content to be rebuilt from",
                        table.name
                    ));
                    "optimize"
                }
                _ => continue,
            };
            work.execute(
                &format!("INSERT INTO main.{0} ({0}) VALUES (?)", quote(&table.name)),
                [command],
            )?;
        }
        if work.schema.bookkeeping.iter().any(|name| name == "sqlite_stat4") {
            let mut delete =
                work.prepare_cached("DELETE FROM main.sqlite_stat4 WHERE tbl = ? COLLATE NOCASE")?;
            affected.iter().try_for_each(|table| delete.execute([table]).map(drop))?;
        }
        Ok(())
    }
}

/// The subject's table, and those that refer to it, however indirectly.
fn affected_tables(schema: &Schema, subject: &RowSubject) -> Vec<String> {
    let mut names: Vec<_> =
        schema.tables.iter().filter(|it| subject.is(it)).map(|it| it.name.clone()).collect();
    let mut next = 0;
    while let Some(parent) = names.get(next).cloned() {
        for child in &schema.tables {
            let refers = child.references.iter().any(|it| it.parent.eq_ignore_ascii_case(&parent));
            names.extend((refers && !names.contains(&child.name)).then(|| child.name.clone()));
        }
        next += 1;
    }
    names
}

fn referred_to(parent: &Table, reference: &Reference, row: &[Value]) -> Option<Vec<Value>> {
    let values = match &reference.parent_columns[..] {
        [] => parent.key_of(row),
        names => names.iter().map(|name| Some(row[parent.column(name)?].clone())).collect(),
    };
    values.filter(|values| values.len() == reference.columns.len())
}
