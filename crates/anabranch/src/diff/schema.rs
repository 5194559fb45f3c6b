//! A volume's schema, as diff and merge need it.

use std::sync::Arc;

use anabranch_store::Result;
use rusqlite::Connection;

use super::change::Row;
use crate::sql::{Catalog, Counter, MergeRule, Value, quote_identifier, vectors};

pub(crate) struct Schema {
    /// In the order of their creation, which renaming keeps.
    pub tables: Vec<Arc<Table>>,
    /// Indexes, views and triggers.
    pub objects: Vec<Object>,
    pub catalog: Catalog,
    /// SQLite's own tables, such as `sqlite_sequence`.
    pub bookkeeping: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Object {
    pub kind: String,
    pub name: String,
    pub table: String,
    pub sql: String,
}

pub(crate) struct Table {
    pub id: u64,
    pub counter: Counter,
    /// Where its generated ids were last told to go on from.
    pub floor: Option<i64>,
    pub name: String,
    pub sql: String,
    pub columns: Vec<Column>,
    pub names: Arc<[String]>,
    /// The table's constraints, or a virtual table's arguments.
    pub constraints: String,
    /// Such as `WITHOUT ROWID`, or a virtual table's module.
    pub options: String,
    /// Columns, each with the collation that compares it. Empty if there is no primary key.
    pub key: Vec<(usize, String)>,
    pub storage: Storage,
    /// What to call the rowid. `None` in a table `WITHOUT ROWID`.
    pub rowid: Option<String>,
    pub key_is_rowid: bool,
    pub references: Vec<Reference>,
    pub(super) select_by_rowid: String,
    pub(super) select_by_key: String,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Storage {
    Tree {
        root: u32,
    },
    Virtual {
        /// The roots of its shadow tables, by the ending of their names.
        shadows: Vec<(String, u32)>,
        content: Content,
    },
}

/// Where the rows of a virtual table are.
#[derive(Clone, PartialEq)]
pub(crate) enum Content {
    /// In this shadow table, one for one.
    Mirrored(u32),
    /// Elsewhere, but this shadow table has their rowids.
    Listed(u32),
    /// In an ordinary table or view, which it only indexes.
    External(String),
    Unreadable,
}

pub(crate) struct Column {
    pub id: u64,
    /// How often a column of its table has given up this name.
    pub vacancies: u32,
    pub name: String,
    /// Without the name.
    pub definition: String,
    /// In upper case. Empty for the `ANY` of a strict table, which converts nothing either.
    pub declared_type: String,
    pub default: Option<String>,
    pub generated: bool,
    pub rule: Option<MergeRule>,
}

/// A foreign key.
#[derive(Clone, PartialEq)]
pub(crate) struct Reference {
    pub parent: String,
    pub columns: Vec<usize>,
    /// Empty if they are the parent's primary key.
    pub parent_columns: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Affinity {
    Numeric,
    Text,
    None,
}

impl Column {
    pub fn affinity(&self) -> Affinity {
        let has = |words: &[&str]| words.iter().any(|word| self.declared_type.contains(word));
        if !has(&["INT"]) && has(&["CHAR", "CLOB", "TEXT"]) {
            Affinity::Text
        } else if !has(&["INT"]) && (has(&["BLOB"]) || self.declared_type.is_empty()) {
            Affinity::None
        } else {
            Affinity::Numeric
        }
    }

    /// Such a column stores a whole number as an integer, and reads it as a float.
    fn is_real(&self) -> bool {
        let has = |words: &[&str]| words.iter().any(|word| self.declared_type.contains(word));
        self.affinity() == Affinity::Numeric && !has(&["INT"]) && has(&["REAL", "FLOA", "DOUB"])
    }

    /// What a row reads here that was written before the column was added.
    pub fn default_value(&self) -> Result<Value> {
        let Some(default) = &self.default else { return Ok(Value::Null) };
        let scratch = Connection::open_in_memory()?;
        scratch.execute_batch("CREATE TABLE t (old); INSERT INTO t VALUES (0)")?;
        let kind = quote_identifier(&self.declared_type);
        let kind = if self.declared_type.is_empty() { "" } else { &kind };
        let adds = |default: &str| {
            scratch.execute(&format!("ALTER TABLE t ADD x {kind} DEFAULT {default}"), []).is_ok()
        };
        // SQLite reports an expression without its parentheses, and a bare word cannot have any.
        if !adds(default) && !adds(&format!("({default})")) {
            // Such a default is no constant, so no row can lack the column.
            return Ok(Value::Null);
        }
        scratch.query_row("SELECT x FROM t", [], |row| Ok(Value::from_sqlite(row.get_ref(0)?)))?
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|column| column.eq_ignore_ascii_case(name))
    }

    pub fn content(&self) -> Option<&Content> {
        if let Storage::Virtual { content, .. } = &self.storage { Some(content) } else { None }
    }

    pub fn holds_vectors(&self) -> bool {
        self.content().is_some() && self.options.eq_ignore_ascii_case("vec0")
    }

    /// The SQL for a parameter that goes into a column.
    pub fn marker(&self, column: &str) -> &'static str {
        if self.holds_vectors() { vectors::marker(&self.constraints, column) } else { "?" }
    }

    /// Whether a cell of its b-tree holds every column, in order.
    pub(super) fn stores_plain_rows(&self) -> bool {
        self.content().is_none() && self.columns.iter().all(|column| !column.generated)
    }

    /// Turns a cell's values into those that SQL would read.
    pub(super) fn as_read(&self, rowid: i64, mut values: Vec<Value>) -> Vec<Value> {
        for (value, column) in values.iter_mut().zip(&self.columns) {
            if let Value::Integer(number) = *value
                && column.is_real()
            {
                *value = Value::Real(number as f64);
            }
        }
        if self.key_is_rowid {
            values[self.key[0].0] = Value::Integer(rowid);
        }
        values
    }

    pub fn has_shadows(&self) -> bool {
        matches!(&self.storage, Storage::Virtual { shadows, .. } if !shadows.is_empty())
    }

    /// `None` without a primary key, or with a NULL in it, which SQLite lets any number of rows have.
    pub fn key_of(&self, values: &[Value]) -> Option<Vec<Value>> {
        let key: Vec<_> = self.key.iter().map(|(column, _)| values[*column].clone()).collect();
        (!key.is_empty() && !key.contains(&Value::Null)).then_some(key)
    }

    pub fn key_row(&self, values: &[Value]) -> Option<Row> {
        let names = self.key.iter().map(|(column, _)| self.names[*column].clone());
        Some(names.zip(self.key_of(values)?).collect())
    }

    pub fn row(&self, values: Vec<Value>) -> Row {
        Row { columns: self.names.clone(), values }
    }

    /// Selects the rowid, or 0, and then every column.
    pub fn select(&self, condition: &str) -> String {
        let columns: Vec<_> = self.names.iter().map(|name| quote_identifier(name)).collect();
        let (rowid, table) = (self.rowid.as_deref().unwrap_or("0"), quote_identifier(&self.name));
        format!(
            "SELECT {rowid}, {} FROM main.{table} AS this WHERE {condition}",
            columns.join(", ")
        )
    }

    /// Takes the values of the key as parameters.
    pub fn key_condition(&self) -> String {
        let equal = |(column, collation): &(usize, String)| {
            format!(
                "{} = ? COLLATE {}",
                quote_identifier(&self.names[*column]),
                quote_identifier(collation)
            )
        };
        self.key.iter().map(equal).collect::<Vec<_>>().join(" AND ")
    }
}

pub(crate) fn all<T>(db: &Connection, sql: &str, params: impl rusqlite::Params) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    Ok(db
        .prepare_cached(sql)?
        .query_map(params, |row| T::try_from(row))?
        .collect::<Result<_, _>>()?)
}

impl Schema {
    pub fn table(&self, name: &str) -> Option<&Arc<Table>> {
        self.tables.iter().find(|table| table.name.eq_ignore_ascii_case(name))
    }
}
