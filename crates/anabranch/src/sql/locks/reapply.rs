//! Making a statement's changes again, on a later version of the branch.
//!
//! Foreign keys stay on, so SQLite checks them against that version and repeats their actions. Triggers
//! are off, since they might now do something else: what they did is among the changes.

use std::fmt::Write as _;
use std::sync::Arc;

use anabranch_store::{ErrorKind, Result};
use foldhash::HashMap;
use rusqlite::config::DbConfig;
use rusqlite::params_from_iter;

use super::shape::Shape;
use crate::sql::changes::{Changes, RowChange};
use crate::sql::connection::VolumeConnection;
use crate::sql::syntax::quote_identifier;
use crate::sql::value::Value;

/// A change that can be made again. A row that is only locked has the same values on both sides.
pub(crate) struct Kept {
    pub table: Arc<Shape>,
    pub change: RowChange,
}

impl Kept {
    pub fn is_change(&self) -> bool {
        self.change.old != self.change.new
    }
}

/// Gives the table of a row that is no longer as the statement found it, if there is one.
pub(crate) fn reapply<'a>(db: &VolumeConnection, changes: &'a [Kept]) -> Result<Option<&'a str>> {
    let set_triggers = |is_on| db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, is_on);
    // Switching them makes SQLite compile every statement anew.
    if !changes.iter().any(|it| it.table.has_triggers) {
        return in_any_order(db, changes);
    }
    set_triggers(false)?;
    let result = in_any_order(db, changes);
    set_triggers(true)?;
    result
}

/// A statement may add a child before its parent, so a change that fails is tried again later.
fn in_any_order<'a>(db: &VolumeConnection, changes: &'a [Kept]) -> Result<Option<&'a str>> {
    let mut cascaded = HashMap::<u64, usize>::default();
    let mut left: Vec<_> = changes.iter().collect();
    while let Some(&first) = left.first() {
        let mut failed = Vec::new();
        for &kept in &left {
            if !cascaded.is_empty()
                && let Some(count @ 1..) = cascaded.get_mut(&kept.change.fingerprint())
            {
                *count -= 1;
                continue;
            }
            // Only an update or a delete can cascade.
            let room = if kept.change.old.is_some() { usize::MAX } else { 0 };
            match Changes::up_to(room, false).note(db, || apply(db, kept)) {
                (Ok(true), made) => (made.rows.iter().skip(1))
                    .for_each(|it| *cascaded.entry(it.fingerprint()).or_default() += 1),
                (Err(error), _) if error.kind() != ErrorKind::Constraint => {
                    return Err(db.explain(error));
                }
                _ => failed.push(kept),
            }
        }
        if failed.len() == left.len() {
            return Ok(Some(&first.table.table));
        }
        failed.reverse();
        left = failed;
    }
    let has_reached_more = cascaded.values().any(|count| *count > 0);
    Ok(changes.first().filter(|_| has_reached_more).map(|it| it.table.table.as_str()))
}

/// False if the old row is not there.
fn apply(db: &VolumeConnection, Kept { table, change }: &Kept) -> Result<bool> {
    let (name, mut values) = (table.quoted(), Vec::new());
    let stored =
        || table.columns.iter().enumerate().filter(|(_, it)| !it.1).map(|(at, it)| (at, &it.0));
    let Some(old) = &change.old else {
        let new = change.new.as_deref().unwrap_or_default();
        let names: Vec<_> = stored().map(|(_, name)| quote_identifier(name)).collect();
        let marks = vec!["?"; names.len()].join(", ");
        let insert = format!("INSERT OR ABORT INTO {name} ({}) VALUES ({marks})", names.join(", "));
        db.prepare_cached(&insert)?.execute(params_from_iter(stored().map(|(at, _)| &new[at])))?;
        return Ok(true);
    };
    let mut sql = match &change.new {
        None => format!("DELETE FROM {name}"),
        Some(new) => {
            let changed: Vec<_> = stored().filter(|(at, _)| old[*at] != new[*at]).collect();
            let list: Vec<_> = changed.iter().map(|it| quote_identifier(it.1) + " = ?").collect();
            values.extend(changed.iter().map(|(at, _)| &new[*at]));
            match list.is_empty() {
                true => format!("SELECT 1 FROM {name}"),
                false => format!("UPDATE OR ABORT {name} SET {}", list.join(", ")),
            }
        }
    };
    // The plus keeps SQLite from using another index than the key's.
    let is_same: Vec<_> =
        stored().map(|it| format!("+{} IS ? COLLATE BINARY", quote_identifier(it.1))).collect();
    let (is_same, rowid) = (is_same.join(" AND "), Value::Integer(change.rowid));
    let all = || stored().map(|(at, _)| &old[at]);
    if table.has_primary_key {
        let _ = write!(sql, " WHERE {} AND {is_same}", table.key_condition());
        values.extend(table.identity.values(old).chain(all()));
    } else {
        // The transaction's own rows have moved to the end.
        let _ = write!(
            sql,
            " WHERE _rowid_ = ifnull((SELECT _rowid_ FROM {name} WHERE _rowid_ = ? AND {is_same}),
                (SELECT _rowid_ FROM {name} WHERE {is_same} ORDER BY _rowid_ DESC))"
        );
        values.extend([&rowid].into_iter().chain(all()).chain(all()));
    }
    let mut statement = db.prepare_cached(&sql)?;
    Ok(match statement.readonly() {
        true => statement.exists(params_from_iter(values))?,
        false => statement.execute(params_from_iter(values))? == 1,
    })
}

impl Shape {
    fn quoted(&self) -> String {
        format!(
            "{}.{}",
            if self.is_temporary { "temp" } else { "main" },
            quote_identifier(&self.table)
        )
    }

    fn key_condition(&self) -> String {
        let part = |(at, collation): &(usize, String)| {
            format!(
                "{} IS ? COLLATE {}",
                quote_identifier(&self.columns[*at].0),
                quote_identifier(collation)
            )
        };
        self.identity.parts.iter().map(part).collect::<Vec<_>>().join(" AND ")
    }

    /// The row with this identity, as one that is only locked.
    pub(super) fn find(
        self: &Arc<Self>,
        db: &VolumeConnection,
        identity: &[Value],
    ) -> Result<Option<Kept>> {
        let select = format!("SELECT * FROM {} WHERE {}", self.quoted(), self.key_condition());
        let mut select = db.prepare_cached(&select)?;
        let mut rows = select.query(params_from_iter(identity))?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let cells = (0..self.columns.len()).map(|at| Value::from_sqlite(row.get_ref(at)?));
        let old = Some(cells.collect::<Result<Vec<_>>>()?);
        let (table, new) = (self.table.clone(), old.clone());
        let change = RowChange { table, is_temporary: false, old, new, rowid: 0 };
        Ok(Some(Kept { table: self.clone(), change }))
    }
}
