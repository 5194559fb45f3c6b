//! `pg_catalog` and `information_schema`. A relation's rows are made from the schema and spelled out
//! in the query that names it, so the catalog is never stale and stores nothing.

mod definitions;
mod fixed;
mod functions;
mod standard;
mod tables;

use anabranch::Value;
pub(crate) use definitions::default_text;
pub(crate) use functions::{function, scalars, with_session};

use crate::Type;
use crate::lexer::quote_text;
use crate::schema::Schema;
use crate::types::Declared;
use crate::types::text::plain;

const CATALOG_NAMESPACE: i64 = 11;
const PUBLIC_NAMESPACE: i64 = 2200;
const TEMPORARY_NAMESPACE: i64 = 2201;
const STANDARD_NAMESPACE: i64 = 2202;
const NAMESPACES: &[(i64, &str)] = &[
    (CATALOG_NAMESPACE, "pg_catalog"),
    (PUBLIC_NAMESPACE, "public"),
    (TEMPORARY_NAMESPACE, "pg_temp"),
    (STANDARD_NAMESPACE, "information_schema"),
];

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
    tables::DEFINITIONS.iter().chain(fixed::DEFINITIONS)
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
