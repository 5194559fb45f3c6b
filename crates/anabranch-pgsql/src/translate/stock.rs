//! Spellings that use only what SQLite has by itself: for a view as SQLite's dialect reads it, and for
//! the simple expressions in a table's definition.

use std::collections::BTreeSet;

use anabranch::Value;

use super::overload::Resolved;
use super::term::Form;
use super::{Environment, Output, Translator, commas, parse};
use crate::functions::{STOCK_UUID, like_as_glob};
use crate::lexer::{quote_name, quote_text};
use crate::schema::{BoundTables, Named, Table, names_in};
use crate::types::Declared;
use crate::types::interval::{DAY_MICROS, Interval};
use crate::{Column, Error, Result, Type};

/// SQLite's clock has milliseconds. A stored time has six decimals or none.
const NOW: &[(Type, &str, &str)] = &[
    (Type::Timestamptz, "now()", "replace(strftime('%F %R:%f000+00:00', 'now'), '.000000', '')"),
    (Type::Timestamp, "now()", "replace(strftime('%F %R:%f000', 'now'), '.000000', '')"),
    (Type::Date, "CURRENT_DATE", "date('now')"),
    (Type::Time, "LOCALTIME", "replace(strftime('%R:%f000', 'now'), '.000000', '')"),
];

pub(super) fn now(kind: Type) -> &'static str {
    NOW.iter().find(|now| now.0 == kind).unwrap_or(&NOW[0]).2
}

pub(super) fn kind_of_now(stored: &str) -> Option<Type> {
    NOW.iter().find(|now| now.2 == stored).map(|now| now.0)
}

/// PostgreSQL's spelling of a default that SQLite spells at length. Any other comes back as it is.
pub(crate) fn original_default(stored: &str) -> &str {
    let other = if stored == STOCK_UUID { "gen_random_uuid()" } else { stored };
    NOW.iter().find(|now| now.2 == stored).map_or(other, |now| now.1)
}

pub(super) fn lacks(what: &str) -> Error {
    Error::unsupported(format!("{what} in a default, a check, a generated column or an index"))
}

pub(super) fn cast(sql: &str, from: Type, to: Type) -> Result<String> {
    Ok(match (from, to) {
        _ if from.is_integer() && to.is_integer() => sql.into(),
        _ if from.is_float() && to == Type::Numeric => sql.into(),
        _ if (from.is_integer() || from == Type::Date) && to.is_text() => {
            format!("CAST({sql} AS TEXT)")
        }
        (_, Type::Float8) if from.is_number() => format!("CAST({sql} AS REAL)"),
        (Type::Numeric, _) if to.is_integer() => format!("CAST(round({sql}) AS INTEGER)"),
        (Type::Bool, Type::Int4) => sql.into(),
        (_, Type::Bpchar) if from.is_text() => format!("rtrim({sql})"),
        (_, Type::Date) if from.is_moment() => format!("substr({sql}, 1, 10)"),
        (Type::Date, Type::Timestamp) => format!("({sql} || ' 00:00:00')"),
        (Type::Date, Type::Timestamptz) => format!("({sql} || ' 00:00:00+00:00')"),
        (Type::Timestamp, Type::Timestamptz) => format!("({sql} || '+00:00')"),
        (Type::Timestamptz, Type::Timestamp) => format!("replace({sql}, '+00:00', '')"),
        _ => return Err(lacks(&format!("a cast from {from} to {to}"))),
    })
}

pub(super) fn fit(sql: &str, to: Declared, is_cast: bool) -> Result<String> {
    Ok(match (to.0, to.precision_and_scale()) {
        _ if to.1 < 0 => sql.into(),
        (Type::Numeric, Some((_, scale))) => format!("round({sql}, {scale})"),
        (Type::Varchar | Type::Bpchar, _) if is_cast => {
            format!("substr({sql}, 1, {})", to.length().unwrap_or(0))
        }
        (Type::Varchar | Type::Bpchar, _) => sql.into(),
        (Type::Timestamp | Type::Timestamptz, _) if to.1 == 6 => sql.into(),
        // The call keeps an `INSERT` from putting in the transaction's time, which has more digits.
        (Type::Timestamp | Type::Timestamptz, _) if to.1 >= 3 && sql == now(to.0) => {
            format!("coalesce({sql}, NULL)")
        }
        (Type::Timestamp, _) if to.1 == 0 => format!("datetime({sql})"),
        (Type::Timestamptz, _) if to.1 == 0 => format!("(datetime({sql}) || '+00:00')"),
        _ => return Err(lacks(&format!("rounding to {to}"))),
    })
}

/// The calls that stock SQLite can make only when it knows one argument.
pub(super) fn with_constant(name: &str, call: &Resolved) -> Result<Option<String>> {
    let [first, second] = &call.arguments[..] else { return Ok(None) };
    Ok(Some(match (name, &first.form, &second.form) {
        ("~~" | "!~~", _, Form::Constant(Value::Text(pattern))) => {
            format!(
                "({} {}GLOB {})",
                first.sql,
                super::compare::not(name == "!~~"),
                quote_text(&like_as_glob(pattern)?)
            )
        }
        ("timezone", Form::Constant(Value::Text(zone)), form)
            if zone.eq_ignore_ascii_case("utc") =>
        {
            match form {
                Form::Now => now(call.result).into(),
                _ => cast(&second.sql, second.kind, call.result)?,
            }
        }
        ("+" | "-", _, Form::Constant(value))
            if second.kind == Type::Interval && call.result.is_moment() =>
        {
            let Interval { months, days, micros } =
                Interval::from_value(value)?.times(if name == "-" { -1.0 } else { 1.0 })?;
            let seconds = (f64::from(days) * DAY_MICROS as f64 + micros as f64) / 1e6;
            let moved = format!("{}, '{months} months', 'floor', '{seconds} seconds'", first.sql);
            now(call.result).replace("'now'", &moved)
        }
        _ => return Ok(None),
    }))
}

/// A bad path is the one error that stock SQLite can raise with words of ours.
const FAILURE: &str = "json_extract('{}', 'this view can be read only over the Postgres protocol')";

pub(crate) fn is_stand_in(query: &str) -> bool {
    query.contains(FAILURE)
}

/// Conditions that name the tables, and the columns that `query` reads, so that SQLite follows their renames.
fn uses_of<'t>(tables: impl Iterator<Item = &'t String>, query: &str) -> String {
    let (names, mut uses) = (names_in(query), String::new());
    for table in tables.collect::<BTreeSet<_>>() {
        let is_its = |own: &str| {
            names.iter().any(|(name, named)| {
                matches!(named, Named::Table { alias } if *alias == own) && name.content() == *table
            })
        };
        let read =
            names.iter().filter(|it| matches!(it.1, Named::Column { alias } if is_its(alias)));
        let alias = format!("_{}", uses.len());
        let columns: BTreeSet<_> = read.map(|(name, _)| format!("{alias}.{}", name.text)).collect();
        let list = if columns.is_empty() { "1".into() } else { commas(columns) };
        uses += &format!(" AND EXISTS (SELECT {list} FROM {} AS {alias})", quote_name(table));
    }
    uses
}

pub(crate) struct ViewQuery {
    /// For stock SQLite. Clients of the wire get the original expanded instead. If SQLite cannot run
    /// it, this is a stand-in that names the same tables and fails with the reason.
    pub sql: String,
    pub columns: Vec<Column>,
    pub bound_tables: BoundTables,
}

/// `existing` is the view that it is for, unless that is being defined.
pub(crate) fn view(
    query: &str,
    existing: Option<&Table>,
    environment: Environment<'_>,
) -> Result<ViewQuery> {
    let query = parse::query(query)?;
    let bound_tables = existing.map(|view| view.bound_tables.clone()).unwrap_or_default();
    let mut translator =
        Translator { environment: Some(environment), bound_tables, ..Translator::default() };
    translator.slots.inlines = true;
    let rows = translator.settled_query(&query)?;
    if !translator.parameters.is_empty() {
        return Err(super::literal::no_parameter("$1"));
    }
    let (columns, tables) =
        (rows.outputs.iter().map(Output::column).collect(), translator.tables_read);
    let Translator { environment, bound_tables, found_tables, .. } = translator;
    let mut translator =
        Translator { environment, bound_tables, is_stock: true, ..Translator::default() };
    translator.slots.inlines = true;
    if let Ok(sql) = translator.settled_query(&query).map(|rows| rows.fenced_sql()) {
        return Ok(ViewQuery { sql, columns, bound_tables: found_tables });
    }
    let others = tables.iter().filter(|table| existing.is_none_or(|view| view.name != **table));
    let uses = uses_of(others, &rows.sql());
    let nulls = commas((1..=rows.outputs.len()).map(|number| format!("NULL AS c{number}")));
    let sql = format!("SELECT {nulls} WHERE CASE WHEN {FAILURE} THEN 1{uses} END");
    Ok(ViewQuery { sql, columns, bound_tables: found_tables })
}
