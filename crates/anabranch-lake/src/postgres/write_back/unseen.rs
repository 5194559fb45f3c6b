//! Writes that PostgreSQL would take, and that would do something else than the merge's diff shows.

use std::collections::BTreeSet;

use anabranch::{Result, Value, quote_identifier as quote};
use anabranch_backends::PostgresSource;
use anabranch_pgsql::Type;

use super::catalog::ForeignKey;
use super::locks::is_among;
use super::order::Step;
use super::rows::{Cells, Mapped, TableRows, Write};
use super::writing::explain;
use crate::postgres::layout::Layout;

/// A number with more has not been through a float.
const FLOAT_DIGITS: usize = 17;

fn is_number(value: &Value) -> bool {
    match value {
        Value::Text(text) => text.parse::<f64>().is_ok_and(f64::is_finite),
        other => matches!(other, Value::Integer(_) | Value::Real(_)),
    }
}

impl TableRows<'_> {
    /// SQLite computes with any text, by reading its first digits as a floating-point number.
    pub fn require_exact_values(&self) -> Result<()> {
        for (change, [before, after]) in self.outgoing.changes.iter().enumerate() {
            let Some(after) = after.as_ref().filter(|_| !self.outgoing.is_restored) else {
                continue;
            };
            for mapped @ Mapped { column, at, .. } in self.stored().map(|it| &self.columns[it]) {
                let is_new = before.as_ref().is_none_or(|it| !it[*at].is_same(&after[*at]));
                if is_new && self.is_inexact(mapped, &after[*at], before.is_some()) {
                    let why = format!(
                        "SQLite's arithmetic does not give an exact {}; write the value out as \
                         PostgreSQL does",
                        column.declared
                    );
                    return Err(self.refused(Some(change), Some(&column.name), why));
                }
            }
        }
        Ok(())
    }

    fn is_inexact(
        &self,
        Mapped { column, kind, .. }: &Mapped<'_>,
        value: &Value,
        is_update: bool,
    ) -> bool {
        let category = self.facts.column(&column.name).map_or("", |it| &it.category);
        match (kind, category, value) {
            (Type::Bool, _, Value::Integer(number)) => !matches!(number, 0 | 1),
            (_, "D" | "T", _) => is_number(value),
            (Type::Text, "N", Value::Text(text)) => {
                let is_computed =
                    is_update && self.outgoing.computed.contains(&column.name.to_ascii_lowercase());
                let digits = text
                    .trim_start_matches(['-', '0', '.'])
                    .bytes()
                    .filter(u8::is_ascii_digit)
                    .count();
                is_number(value)
                    && (text.contains(['e', 'E']) || (is_computed && digits <= FLOAT_DIGITS))
            }
            _ => false,
        }
    }

    /// Fails if PostgreSQL would pass a write on to children that the merge leaves alone. Call it under
    /// the locks, which keep new children away.
    pub fn require_no_hidden_cascade(
        &self,
        source: &mut PostgresSource,
        layout: &Layout,
        all: &[TableRows<'_>],
    ) -> Result<()> {
        for key in self.children() {
            let columns = self.places(&key.parent_columns).unwrap_or_default();
            let value = |row: &Option<Cells>| Some(self.tuple(row.as_ref()?, &columns));
            let changed = || self.writes.iter().filter(|it| it.changes_any(&columns));
            let taken: BTreeSet<_> = changed().filter_map(|it| value(&it.after)).collect();
            let is_followed = layout.tables.iter().any(|it| it.oid == key.child);
            // Children here can only stay with a value that another row takes over. Those that are not
            // followed rightly go with an update, unless it has changed which row has which key.
            let is_doubtful = |write: &&Write| {
                let is_taken = value(&write.before).is_some_and(|it| taken.contains(&it));
                match write.after {
                    None => key.spreads_deletes && (is_taken || !is_followed),
                    Some(_) => {
                        key.spreads_updates
                            && is_taken
                            && (is_followed || self.outgoing.moves_keys == Some(true))
                    }
                }
            };
            let doubtful: Vec<_> = changed().filter(is_doubtful).collect();
            let Some(first) = doubtful.first() else { continue };
            let values = doubtful.iter().filter_map(|it| value(&it.before)).collect();
            if !has_other_children(source, key, &values, all)? {
                continue;
            }
            let advice = if is_followed {
                ""
            } else {
                "Follow that table too, or change its rows in PostgreSQL. "
            };
            let why = format!(
                "The change would cascade to table {}, to rows that are not in the merge. {advice}If \
                 rows have got new keys, change those in a merge of their own",
                key.child_name
            );
            return Err(self.refused((doubtful.len() == 1).then_some(first.change), None, why));
        }
        Ok(())
    }
}

/// Whether any row refers to one of `values`, besides those whose reference the merge changes.
fn has_other_children(
    source: &mut PostgresSource,
    key: &ForeignKey,
    values: &BTreeSet<String>,
    all: &[TableRows<'_>],
) -> Result<bool> {
    let names: Vec<_> = key.columns.iter().map(|it| quote(it)).collect();
    let mut condition = is_among(&names, values);
    if let Some(child) = all.iter().find(|it| it.table.oid == key.child && !it.key.is_empty()) {
        let columns = child.places(&key.columns).unwrap_or_default();
        let leaving = child.writes.iter().filter(|it| it.changes_any(&columns));
        let leaving: BTreeSet<_> =
            leaving.filter_map(|it| Some(child.tuple(it.before.as_ref()?, &child.key))).collect();
        if !leaving.is_empty() {
            let names: Vec<_> = child.key.iter().map(|&at| child.name(at)).collect();
            condition.push_str(&format!(" AND NOT {}", is_among(&names, &leaving)));
        }
    }
    let select = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", key.child_name);
    Ok(!source.texts(&select).map_err(|error| explain(error, &[], None))?.is_empty())
}

/// For a revert, how many rows of each table the session has lately written. Otherwise nothing.
pub(super) fn restored_counts(
    source: &mut PostgresSource,
    tables: &[TableRows<'_>],
) -> Result<Vec<usize>> {
    if !tables.iter().any(|it| it.outgoing.is_restored && !it.writes.is_empty()) {
        return Ok(Vec::new());
    }
    let count = |table: &TableRows<'_>| {
        format!(
            "SELECT pg_stat_get_xact_tuples_inserted({0}) + pg_stat_get_xact_tuples_updated({0}) \
             + pg_stat_get_xact_tuples_deleted({0})",
            table.table.oid
        )
    };
    let script = tables.iter().map(count).collect::<Vec<_>>().join("; ");
    let counts = source.texts(&script).map_err(|error| explain(error, tables, None))?.concat();
    Ok(counts.iter().map(|it| it.as_ref().and_then(|it| it.parse().ok()).unwrap_or(0)).collect())
}

/// In a table that both the merge and triggers wrote to, a revert cannot tell their rows apart. If they
/// write there again, something would be undone twice.
pub(super) fn require_no_echo(
    source: &mut PostgresSource,
    tables: &[TableRows<'_>],
    steps: &[Step],
    before: &[usize],
) -> Result<()> {
    for (index, (after, before)) in restored_counts(source, tables)?.iter().zip(before).enumerate()
    {
        let parked =
            steps.iter().filter(|it| matches!(it, Step::Park((table, _), _) if *table == index));
        let table = &tables[index];
        if !table.writes.is_empty()
            && after.saturating_sub(*before) > table.writes.len() + parked.count()
        {
            let why = "PostgreSQL's triggers write to this table too, so the revert could undo something \
                       twice. Make the opposite change on a fork";
            return Err(table.refused(None, None, why.to_owned()));
        }
    }
    Ok(())
}
