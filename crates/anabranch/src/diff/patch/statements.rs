//! The statement that changes one row, if it still has its old values.

use anabranch_store::{Error, Result};

use super::Dialect;
use crate::diff::change::hex;
use crate::diff::pairing::TablePair;
use crate::diff::reading::Record;
use crate::diff::schema::{Affinity, Column, Table};
use crate::sql::{Extension, Value, quote_identifier as quote};

/// Names a row in the report of a miss.
pub(super) fn label(pair: &TablePair, before: Option<&Record>, after: Option<&Record>) -> String {
    let row = pair.to.as_ref().zip(after).or(pair.from.as_ref().zip(before));
    let key = row.and_then(|(table, record)| table.key_row(&record.values));
    format!("{} {}", pair.table().name, key.map(|key| key.to_string()).unwrap_or_default())
}

/// In groups, because SQLite refuses an expression that is 1000 deep.
fn all_of(conditions: &[String]) -> String {
    const GROUP: usize = 50;
    if conditions.len() <= GROUP {
        return conditions.join(" AND ");
    }
    let groups = conditions.chunks(GROUP).map(|group| format!("({})", group.join(" AND ")));
    all_of(&groups.collect::<Vec<_>>())
}

/// SQLite can read a decimal as a neighbour of the nearest float, and its versions differ in
/// when. So all but short ones are spelled as an integer and powers of two.
fn exact(number: f64) -> String {
    let decimal = format!("{number:?}");
    if decimal
        .split_once('.')
        .is_some_and(|(whole, fraction)| whole.len() <= 11 && fraction.len() <= 4)
        && !decimal.contains('e')
    {
        return decimal;
    }
    let (biased, fraction) = (number.to_bits() >> 52 & 0x7ff, number.to_bits() % (1 << 52));
    let mantissa = fraction | u64::from(biased > 0) << 52;
    let exponent = biased.max(1) as i64 - 1075;
    let (sign, operator) =
        (if number < 0.0 { "-" } else { "" }, if exponent < 0 { '/' } else { '*' });
    let steps = (0..exponent.abs()).step_by(62).map(|done| (exponent.abs() - done).min(62));
    let powers: String = steps.map(|step| format!(" {operator} {}", 1_u64 << step)).collect();
    format!("(/* {decimal} */ {sign}{mantissa} * 1.0{powers})")
}

impl Dialect {
    pub(super) fn statement(
        self,
        pair: &TablePair,
        before: Option<&Record>,
        after: Option<&Record>,
    ) -> Result<String> {
        let (table, is_sqlite) = (pair.table(), self == Dialect::Sqlite);
        let (name, or_abort) = (quote(&table.name), if is_sqlite { " OR ABORT" } else { "" });
        let old = |before: &'_ Record, column: usize| {
            if pair.to.is_some() {
                pair.old_value(&before.values, column)
            } else {
                &before.values[column]
            }
            .clone()
        };
        let is_index = table.content().is_some() && !table.key_is_rowid;
        let Some(before) = before else {
            let after = after.expect("a change has a row");
            let cell = |column: usize| {
                let value = self.cell(&table.columns[column], &after.values[column])?;
                Ok((quote(&table.names[column]), value))
            };
            let rowid = is_index.then(|| Ok(("rowid".to_owned(), after.rowid.to_string())));
            let (names, values): (Vec<_>, Vec<_>) =
                pair.stored_columns().map(cell).chain(rowid).collect::<Result<_>>()?;
            let overriding = if is_sqlite { "" } else { " OVERRIDING SYSTEM VALUE" };
            return Ok(format!(
                "INSERT{or_abort} INTO {name} ({}){overriding} VALUES ({})",
                names.join(", "),
                values.join(", ")
            ));
        };
        let conditions = pair
            .stored_columns()
            .map(|column| self.has(table, &table.columns[column], &old(before, column)));
        let conditions =
            conditions.chain(is_index.then(|| Ok(format!("rowid = {}", before.rowid))));
        let mut condition = all_of(&conditions.collect::<Result<Vec<_>>>()?);
        if pair.from.as_ref().is_some_and(|from| from.key_of(&before.values).is_none()) && !is_index
        {
            let place = table.rowid.as_deref().filter(|_| is_sqlite).unwrap_or("ctid");
            condition = format!("{place} = (SELECT {place} FROM {name} WHERE {condition} LIMIT 1)");
        }
        let Some(after) = after else { return Ok(format!("DELETE FROM {name} WHERE {condition}")) };
        let changed = pair
            .stored_columns()
            .filter(|&column| !old(before, column).is_same(&after.values[column]));
        let sets = changed.map(|column| {
            Ok(format!(
                "{} = {}",
                quote(&table.names[column]),
                self.cell(&table.columns[column], &after.values[column])?
            ))
        });
        Ok(format!(
            "UPDATE{or_abort} {name} SET {} WHERE {condition}",
            sets.collect::<Result<Vec<_>>>()?.join(", ")
        ))
    }

    fn has(self, table: &Table, column: &Column, value: &Value) -> Result<String> {
        // Qualified, or SQLite would read the name of a missing column as a string.
        let (name, literal) =
            (format!("{}.{}", quote(&table.name), quote(&column.name)), self.cell(column, value)?);
        let is_key = || table.key.iter().any(|key| table.columns[key.0].name == column.name);
        let kind = &column.declared_type;
        Ok(match (value, self) {
            (Value::Null, _) => format!("{name} IS NULL"),
            (Value::Text(_), Dialect::Sqlite) => {
                format!("{name} = {literal} AND {name} = {literal} COLLATE BINARY")
            }
            // Any other column converts 1 and 1.0 to one of them.
            (Value::Integer(_) | Value::Real(_), Dialect::Sqlite)
                if column.affinity() == Affinity::None =>
            {
                let kind = if matches!(value, Value::Real(_)) { "real" } else { "integer" };
                format!("{name} = {literal} AND typeof({name}) = '{kind}'")
            }
            // Text here may be of any type there. Some have no `=`, and that of a box compares areas.
            (_, Dialect::Postgres) if (kind == "TEXT" || kind.contains("JSON")) && !is_key() => {
                format!("pg_temp.anabranch_same({name}, {literal})")
            }
            // `=` alone does not tell a composite literal its type.
            (Value::Text(text), Dialect::Postgres) if text.starts_with('(') => {
                format!("{name} = coalesce({literal}, {name})")
            }
            _ => format!("{name} = {literal}"),
        })
    }

    /// PostgreSQL would misread some stored forms: an array is JSON, and a time without a zone is UTC.
    fn cell(self, column: &Column, value: &Value) -> Result<String> {
        let kind = &column.declared_type;
        let is_array = kind.contains(" ARRAY");
        let may_differ = is_array || kind.starts_with("TIMESTAMPTZ") || kind == "BLOB";
        if self == Dialect::Sqlite || !may_differ || !matches!(value, Value::Text(_)) {
            return self.literal(value);
        }
        let text = match Extension::installed() {
            Some(dialect) => (dialect.column_text)(kind, value),
            None if is_array => {
                let message = "call anabranch_pgsql::install() before making a patch with arrays";
                return Err(Error::invalid(message));
            }
            None => None,
        };
        // What is no value of the type here is left for PostgreSQL to judge.
        self.literal(text.map(Value::from).as_ref().unwrap_or(value))
    }

    /// For PostgreSQL everything is quoted, so that the column's own type reads it.
    pub(super) fn literal(self, value: &Value) -> Result<String> {
        let text = match (value, self) {
            // The shell drops a carriage return at the end of a line, even inside quotes.
            (Value::Text(text), Dialect::Sqlite) if text.contains('\r') => {
                return Ok(format!("CAST(x'{}' AS TEXT)", hex(text.as_bytes())));
            }
            (Value::Real(number), Dialect::Sqlite) if number.is_finite() => {
                return Ok(exact(*number));
            }
            (_, Dialect::Sqlite) | (Value::Null, _) => return Ok(value.to_string()),
            (Value::Text(text), _) if text.contains('\0') => {
                return Err(Error::invalid("PostgreSQL cannot hold text with a NUL character"));
            }
            (Value::Text(text), _) => text.clone(),
            (Value::Blob(bytes), _) => format!("\\x{}", hex(bytes)),
            (Value::Real(number), _) if number.is_infinite() => {
                if *number > 0.0 { "Infinity" } else { "-Infinity" }.into()
            }
            (number, _) => number.to_string(),
        };
        let prefix = if text.contains('\\') { "E" } else { "" };
        Ok(format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''")))
    }
}
