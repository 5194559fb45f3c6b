//! `pg_catalog` and `information_schema`. A relation's rows are made from the schema and spelled out
//! in the query that names it, so the catalog is never stale and stores nothing.

mod call;
mod definitions;
mod fixed;
mod functions;
mod indexes;
mod sequences;
mod standard;
mod tables;
mod types;

use anabranch::Value;
pub(crate) use call::with_session;
pub(crate) use definitions::{operand, stored_default_text};
pub(crate) use functions::{function, scalars};
pub(crate) use indexes::operator_class;
pub(crate) use sequences::{SequenceUse, has_ended, state as sequence_state};

use crate::Type;
use crate::lexer::quote_text;
use crate::schema::{Schema, TEMPORARY};
use crate::types::Declared;
use crate::types::text::plain;

/// The relations of `pg_catalog` are numbered from here.
const FIRST_CATALOG_OID: i64 = 12_000;

type Rows = Vec<Vec<Value>>;

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(anabranch::Value::from($value)),*] };
}
use row;

struct Definition {
    name: &'static str,
    /// Separated by semicolons. `name type` takes the next value of a row, and `name type = sql`
    /// does not.
    columns: &'static str,
    rows: Source,
}

enum Source {
    /// Nothing of its kind can exist here.
    Empty,
    Rows(fn(&Schema) -> Rows),
    /// What follows `FROM`, in SQLite's dialect.
    From(&'static str),
}

pub(crate) struct Relation {
    pub columns: Vec<(&'static str, Type)>,
    /// A query in SQLite's dialect, without parameters, whose columns have those names.
    pub sql: String,
}

fn catalog_definitions() -> impl Iterator<Item = &'static Definition> {
    let all = [
        tables::DEFINITIONS,
        indexes::DEFINITIONS,
        sequences::DEFINITIONS,
        types::DEFINITIONS,
        fixed::DEFINITIONS,
    ];
    all.into_iter().flatten()
}

/// That of a relation of `pg_catalog`.
fn catalog_oid(name: &str) -> Option<i64> {
    catalog_definitions().zip(FIRST_CATALOG_OID..).find(|it| it.0.name == name).map(|it| it.1)
}

fn namespaces(schema: &Schema) -> impl Iterator<Item = &str> {
    let has_temporary = schema.tables().any(|table| table.is_temporary);
    let own = schema.namespaces().chain(has_temporary.then_some(TEMPORARY));
    ["pg_catalog", "information_schema"].into_iter().chain(own)
}

pub(crate) fn relation(schema_name: &str, name: &str, schema: &Schema) -> Option<Relation> {
    let is_wanted = |definition: &&Definition| definition.name == name;
    let definition = match schema_name {
        "pg_catalog" => catalog_definitions().find(is_wanted)?,
        "information_schema" => standard::DEFINITIONS.iter().find(is_wanted)?,
        _ => return None,
    };
    let from = match definition.rows {
        Source::Empty => None,
        Source::Rows(rows) => values(&rows(schema)),
        Source::From(sql) => Some(sql.to_owned()),
    };
    let (mut columns, mut selected, mut taken) = (Vec::new(), Vec::new(), 0);
    for column in definition.columns.split(';') {
        let (head, fixed) = column.split_once('=').map_or((column, None), |it| (it.0, Some(it.1)));
        let (name, kind) = head.trim().split_once(' ').expect("a column has a type");
        let kind = Declared::parse(kind).expect("the catalog uses known types").0;
        // Without a length, it is the catalog's own type of one byte.
        columns.push((name, if kind == Type::Bpchar { Type::Char } else { kind }));
        taken += usize::from(fixed.is_none());
        selected.push(match fixed {
            _ if from.is_none() => format!("NULL AS \"{name}\""),
            Some(sql) => format!("{} AS \"{name}\"", sql.trim()),
            None => format!("column{taken} AS \"{name}\""),
        });
    }
    let ending = from.map_or("WHERE 0".into(), |from| format!("FROM {from}"));
    Some(Relation { columns, sql: format!("SELECT {} {ending}", selected.join(", ")) })
}

fn values(rows: &Rows) -> Option<String> {
    let literal = |value: &Value| match value {
        Value::Null => "NULL".into(),
        Value::Integer(number) => number.to_string(),
        other => quote_text(&plain(other)),
    };
    let row = |row: &Vec<Value>| row.iter().map(literal).collect::<Vec<_>>().join(",");
    let rows: Vec<_> = rows.iter().map(row).collect();
    (!rows.is_empty()).then(|| format!("(VALUES ({}))", rows.join("),(")))
}
