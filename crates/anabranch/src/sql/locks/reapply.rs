//! Making a statement's changes again, on a later version of the branch.
//!
//! Foreign keys stay on, so SQLite checks them against that version and repeats their actions. Triggers
//! are off, since they might now do something else: what they did is among the changes.

use std::iter::repeat;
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

/// The statements that change one row of a table. Each names the old row in its last parameters.
pub(super) struct Statements {
    insert: String,
    delete: String,
    select: String,
    /// The start of an update, the assignment to each column, and its end.
    update: (String, Vec<String>, String),
}

impl Statements {
    fn of(table: &Shape) -> Self {
        let (name, column) = (table.quoted(), |at: usize| quote_identifier(&table.columns[at].0));
        let names: Vec<_> = table.stored_columns().map(column).collect();
        // The plus keeps SQLite from using another index than the key's.
        let is_same: Vec<_> = names.iter().map(|it| format!("+{it} IS ? COLLATE BINARY")).collect();
        let (is_same, marks) = (is_same.join(" AND "), vec!["?"; names.len()].join(", "));
        let condition = match table.has_primary_key {
            true => format!(" WHERE {} AND {is_same}", table.key_condition()),
            // The transaction's own rows have moved to the end.
            false => format!(
                " WHERE _rowid_ = ifnull((SELECT _rowid_ FROM {name} WHERE _rowid_ = ? AND {is_same}),
                    (SELECT _rowid_ FROM {name} WHERE {is_same} ORDER BY _rowid_ DESC))"
            ),
        };
        let assignments = (0..table.columns.len()).map(|at| column(at) + " = ?").collect();
        Self {
            insert: format!("INSERT OR ABORT INTO {name} ({}) VALUES ({marks})", names.join(", ")),
            delete: format!("DELETE FROM {name}{condition}"),
            select: format!("SELECT 1 FROM {name}{condition}"),
            update: (format!("UPDATE OR ABORT {name} SET "), assignments, condition),
        }
    }

    fn update(&self, columns: impl Iterator<Item = usize>) -> String {
        let (start, assignments, end) = &self.update;
        let mut sql = String::with_capacity(start.len() + 2 * end.len());
        for (at, separator) in columns.zip([start.as_str()].into_iter().chain(repeat(", "))) {
            sql.extend([separator, &assignments[at]]);
        }
        sql + end
    }
}

/// False if the old row is not there.
fn apply(db: &VolumeConnection, Kept { table, change }: &Kept) -> Result<bool> {
    let statements = table.statements.get_or_init(|| Statements::of(table));
    let (stored, new) = (|| table.stored_columns(), change.new.as_deref().unwrap_or_default());
    let Some(old) = &change.old else {
        let values = params_from_iter(stored().map(|at| &new[at]));
        return Ok(db.prepare_cached(&statements.insert)?.execute(values)? == 1);
    };
    let changed = || stored().filter(|at| new.get(*at).is_some_and(|new| *new != old[*at]));
    let mut statement = match &change.new {
        None => db.prepare_cached(&statements.delete),
        Some(_) if changed().next().is_none() => db.prepare_cached(&statements.select),
        Some(_) => db.prepare_cached(&statements.update(changed())),
    }?;
    let (all, rowid) = (|| stored().map(|at| &old[at]), Value::Integer(change.rowid));
    let mut values = Vec::with_capacity(statement.parameter_count());
    values.extend(changed().map(|at| &new[at]));
    match table.has_primary_key {
        true => values.extend(table.identity.values(old).chain(all())),
        false => values.extend([&rowid].into_iter().chain(all()).chain(all())),
    }
    Ok(match statement.readonly() {
        true => statement.exists(params_from_iter(values))?,
        false => statement.execute(params_from_iter(values))? == 1,
    })
}

impl Shape {
    fn stored_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|at| !self.columns[*at].1)
    }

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
