//! Checking the foreign keys of the rows that a merge has changed, on its result.
//!
//! Keys compare as SQLite's own checks compare them: by the parent's affinity and collation.

use std::collections::HashSet;

use anabranch_store::Result;
use rusqlite::{StatementStatus, params_from_iter};

use super::conflict::{Conflict, ConflictHandler, ConflictKind};
use crate::diff::Comparison;
use crate::diff::bag::digest;
use crate::diff::pairing::TablePair;
use crate::diff::reading::{Record, VolumeReader};
use crate::diff::rows::RowChange;
use crate::diff::schema::{Reference, Table};
use crate::sql::{Value, quote_identifier as quote};

/// One foreign key, ready to be asked about.
struct Link<'a> {
    child: &'a Table,
    reference: &'a Reference,
    /// Holds for a row of the child, called `this`, whose parent is missing.
    is_orphan: String,
    /// Finds the children of a parent's key, if an index on the child could.
    by_parent_key: Option<String>,
}

fn parent_columns(reference: &Reference, parent: &Table) -> Option<Vec<usize>> {
    let columns: Vec<_> = match &reference.parent_columns[..] {
        [] => parent.key.iter().map(|(column, _)| *column).collect(),
        names => names.iter().map(|name| parent.column(name)).collect::<Option<_>>()?,
    };
    (columns.len() == reference.columns.len()).then_some(columns)
}

impl<'a> Link<'a> {
    fn new(db: &VolumeReader, child: &'a Table, reference: &'a Reference) -> Result<Self> {
        let own: Vec<_> = reference
            .columns
            .iter()
            .map(|column| format!("this.{}", quote(&child.names[*column])))
            .collect();
        let mut is_orphan =
            own.iter().map(|column| format!("{column} NOT NULL")).collect::<Vec<_>>().join(" AND ");
        let mut by_parent_key = None;
        let parent = db.schema.table(&reference.parent);
        if let Some((parent, columns)) =
            parent.and_then(|parent| Some((parent, parent_columns(reference, parent)?)))
        {
            // The `+` takes away the child's affinity, and the left side's collation is the one used.
            let equal = |(column, own): (&usize, &String)| {
                format!("parent.{} = +{own}", quote(&parent.names[*column]))
            };
            let equal = columns.iter().zip(&own).map(equal).collect::<Vec<_>>().join(" AND ");
            is_orphan += &format!(
                " AND NOT EXISTS (SELECT 1 FROM main.{} AS parent WHERE {equal})",
                quote(&parent.name)
            );
            if columns
                .iter()
                .zip(&reference.columns)
                .all(|(a, b)| parent.columns[*a].affinity() == child.columns[*b].affinity())
            {
                let mut conditions = Vec::new();
                for (column, own) in columns.iter().zip(&own) {
                    let collation = db
                        .column_metadata(
                            Some("main"),
                            parent.name.as_str(),
                            parent.names[*column].as_str(),
                        )?
                        .1;
                    let collation = collation
                        .map_or("BINARY".to_owned(), |name| name.to_string_lossy().into_owned());
                    conditions.push(format!("{own} = ? COLLATE {}", quote(&collation)));
                }
                by_parent_key =
                    Some(child.select(&format!("{} AND {is_orphan}", conditions.join(" AND "))));
            }
        }
        Ok(Self { child, reference, is_orphan, by_parent_key })
    }

    fn is_orphan(&self, db: &VolumeReader, record: &Record) -> Result<bool> {
        let (place, params) = match (&self.child.rowid, self.child.key_of(&record.values)) {
            (Some(rowid), _) => (format!("{rowid} = ?"), vec![record.rowid.into()]),
            (None, key) => (self.child.key_condition(), key.unwrap_or_default()),
        };
        let select = format!(
            "SELECT 1 FROM main.{} AS this WHERE {place} AND {}",
            quote(&self.child.name),
            self.is_orphan
        );
        db.prepare_cached(&select)?
            .exists(params_from_iter(params))
            .map_err(|error| db.explain(error.into()))
    }

    fn orphans(
        &self,
        db: &VolumeReader,
        select: &str,
        params: &[Value],
        found: &mut Vec<Record>,
    ) -> Result<()> {
        db.scan(select, params, |record| {
            found.push(record);
            Ok(true)
        })
    }

    /// The orphans among the rows that the merge wrote.
    fn among_written(
        &self,
        merged: &Comparison,
        pair: usize,
        found: &mut Vec<Record>,
    ) -> Result<()> {
        for change in merged.rows(pair)? {
            let RowChange { before, after: Some(after) } = change? else { continue };
            let is_same = |before: &Record| {
                self.reference.columns.iter().all(|&column| {
                    merged.pairs[pair]
                        .old_value(&before.values, column)
                        .is_same(&after.values[column])
                })
            };
            if !before.is_some_and(|before| is_same(&before))
                && self.is_orphan(&merged.sides[1], &after)?
            {
                found.push(after);
            }
        }
        Ok(())
    }

    /// The orphans of the parents that the merge removed. False if the whole child must be read.
    fn of_removed(&self, merged: &Comparison, found: &mut Vec<Record>) -> Result<bool> {
        let db = &merged.sides[1];
        let is_parent =
            |pair: &TablePair| pair.table().name.eq_ignore_ascii_case(&self.reference.parent);
        for (index, pair) in merged
            .pairs
            .iter()
            .enumerate()
            .filter(|(_, pair)| is_parent(pair) && pair.from.is_some())
        {
            let Some(columns) =
                pair.to.as_ref().and_then(|parent| parent_columns(self.reference, parent))
            else {
                return Ok(false);
            };
            for change in merged.rows(index)? {
                let RowChange { before: Some(before), after } = change? else { continue };
                let key: Vec<_> = columns
                    .iter()
                    .map(|&column| pair.old_value(&before.values, column).clone())
                    .collect();
                if after.is_some_and(|after| {
                    columns.iter().zip(&key).all(|(&column, old)| after.values[column].is_same(old))
                }) {
                    continue;
                }
                let Some(select) = &self.by_parent_key else { return Ok(false) };
                self.orphans(db, select, &key, found)?;
                // Without an index each key would cost a scan, so one scan does for them all.
                if db.prepare_cached(select)?.reset_status(StatementStatus::FullscanStep) > 0 {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// `merged` compares the target with the result. `earlier` are the base and the source.
pub(super) fn check(
    merged: &Comparison,
    earlier: [&VolumeReader; 2],
    handler: &mut ConflictHandler<'_>,
) -> Result<()> {
    let [target, result] = &merged.sides;
    for (index, pair) in merged.pairs.iter().enumerate() {
        let Some(child) = &pair.to else { continue };
        for reference in &child.references {
            let is_involved = |(other, pair): (usize, &TablePair)| {
                merged.may_differ(other)
                    && (other == index || pair.table().name.eq_ignore_ascii_case(&reference.parent))
            };
            let old_columns: Option<Vec<_>> =
                reference.columns.iter().map(|&column| pair.columns[column]).collect();
            let old = pair.from.as_deref().and_then(|old| {
                Some((
                    old,
                    old.references.iter().find(|r| Some(&r.columns) == old_columns.as_ref())?,
                ))
            });
            if old.is_some() && !merged.pairs.iter().enumerate().any(is_involved) {
                continue;
            }
            let (link, mut orphans) = (Link::new(result, child, reference)?, Vec::new());
            link.among_written(merged, index, &mut orphans)?;
            let written = orphans.len();
            if !link.of_removed(merged, &mut orphans)? || (old.is_none() && pair.from.is_some()) {
                link.orphans(result, &child.select(&link.is_orphan), &[], &mut orphans)?;
            }
            let old_link =
                old.map(|(child, reference)| Link::new(target, child, reference)).transpose()?;
            let mut seen = HashSet::new();
            for (position, orphan) in orphans.iter().enumerate() {
                // One that the target had already is not the merge's doing.
                let was_orphan = || {
                    old_link
                        .as_ref()
                        .map_or(Ok(false), |old| was_orphan(old, target, child, orphan))
                };
                if seen.insert((orphan.rowid, digest(orphan.values.iter())))
                    && (position < written || !was_orphan()?)
                {
                    handler.stop(conflict(&link, orphan, [earlier[0], earlier[1], target])?);
                }
            }
        }
    }
    Ok(())
}

/// The row of another version that has the same key, or without one the same rowid.
fn twin(
    db: &VolumeReader,
    table: &Table,
    child: &Table,
    record: &Record,
) -> Result<Option<Record>> {
    match child.key_of(&record.values).filter(|key| key.len() == table.key.len()) {
        Some(key) => db.by_key(table, &key),
        None => db.by_rowid(table, record.rowid),
    }
}

fn was_orphan(
    old: &Link<'_>,
    target: &VolumeReader,
    child: &Table,
    orphan: &Record,
) -> Result<bool> {
    twin(target, old.child, child, orphan)?.map_or(Ok(false), |twin| old.is_orphan(target, &twin))
}

fn conflict(link: &Link<'_>, orphan: &Record, versions: [&VolumeReader; 3]) -> Result<Conflict> {
    let Link { child, reference, .. } = *link;
    let row = |db: &VolumeReader| -> Result<_> {
        let table = db
            .schema
            .tables
            .iter()
            .find(|table| table.id == child.id)
            .or(db.schema.table(&child.name));
        let Some(table) = table else { return Ok(None) };
        Ok(twin(db, table, child, orphan)?.map(|record| table.row(record.values)))
    };
    let missing: crate::diff::Row = reference
        .columns
        .iter()
        .map(|&column| (child.names[column].clone(), orphan.values[column].clone()))
        .collect();
    let hint = format!(
        "After the merge, {missing} would refer to no row of {:?}. Bring that row back or change this one, and merge again.",
        reference.parent
    );
    let rows = [row(versions[0])?, row(versions[1])?, row(versions[2])?];
    Ok(Conflict::new(ConflictKind::ForeignKey, &child.name, hint)
        .about_rows(child.key_row(&orphan.values), rows)
        .in_column(&missing.columns.join(", ")))
}
