//! A volume's schema, as diff and merge need it.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::Connection;

use super::change::Row;
use super::definition;
use crate::sql::catalog::{Catalog, Counter};
use crate::{Error, ErrorKind, MergeRule, Result, Value, quote_identifier};

pub(crate) struct Schema {
    /// In the order of their creation, which renaming keeps.
    pub tables: Vec<Arc<Table>>,
    /// Indexes, views and triggers.
    pub objects: Vec<Object>,
    pub catalog: Catalog,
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
    pub name: String,
    /// Without the name.
    pub definition: String,
    /// In upper case.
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

    /// What a row reads here that was written before the column was added.
    pub fn default_value(&self) -> Result<Value> {
        let Some(default) = &self.default else { return Ok(Value::Null) };
        let (scratch, kind) =
            (Connection::open_in_memory()?, quote_identifier(&self.declared_type));
        let kind = if self.declared_type.is_empty() { "" } else { &kind };
        // SQLite reports an expression without its parentheses, and a bare word cannot have any.
        let made = [format!("({default})"), default.clone()].iter().any(|default| {
            let create = format!("CREATE TABLE t (x {kind} DEFAULT {default})");
            scratch
                .execute(&create, [])
                .and_then(|_| scratch.execute("INSERT INTO t DEFAULT VALUES", []))
                .is_ok()
        });
        if !made {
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

    pub fn read(db: &Connection, catalog: Catalog) -> Result<Self> {
        let entries: Vec<(String, String, String, u32, String)> = all(
            db,
            "SELECT type, name, tbl_name, rootpage, sql FROM main.sqlite_schema
             WHERE sql NOT NULL AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' ORDER BY rowid",
            [],
        )?;
        let kinds: HashMap<String, String> =
            all(db, "SELECT name, type FROM pragma_table_list WHERE schema = 'main'", [])?
                .into_iter()
                .collect();
        let kind_of = |name: &str| kinds.get(name).map_or("table", String::as_str);
        let (mut tables, mut objects) = (Vec::new(), Vec::new());
        for (kind, name, table, root, sql) in entries.iter().cloned() {
            let storage = match (kind.as_str(), kind_of(&table)) {
                (_, "shadow") => continue,
                ("table", "virtual") => {
                    let shadows = entries
                        .iter()
                        .filter(|entry| kind_of(&entry.1) == "shadow")
                        .filter_map(|entry| {
                            let (owner, ending) = entry.1.rsplit_once('_')?;
                            (owner == name).then(|| (ending.to_owned(), entry.3))
                        });
                    virtual_storage(&sql, shadows.collect())
                }
                ("table", _) => Storage::Tree { root },
                _ => {
                    objects.push(Object { kind, name, table, sql });
                    continue;
                }
            };
            tables.push(Arc::new(read_table(db, &catalog, name, sql, storage)?));
        }
        Ok(Self { tables, objects, catalog })
    }
}

fn virtual_storage(sql: &str, shadows: Vec<(String, u32)>) -> Storage {
    let root =
        |ending: &str| shadows.iter().find(|shadow| shadow.0 == ending).map(|shadow| shadow.1);
    let content = match (definition::argument(sql, "content"), root("content"), root("rowid")) {
        (Some(""), ..) | (None, None, None) => Content::Unreadable,
        (Some(table), ..) => Content::External(table.to_owned()),
        (None, Some(root), _) => Content::Mirrored(root),
        (None, None, Some(root)) => Content::Listed(root),
    };
    Storage::Virtual { shadows, content }
}

fn read_table(
    db: &Connection,
    catalog: &Catalog,
    name: String,
    sql: String,
    storage: Storage,
) -> Result<Table> {
    let lower = name.to_ascii_lowercase();
    let is_virtual = matches!(storage, Storage::Virtual { .. });
    let found: Vec<(String, String, Option<String>, u32, u32)> = all(
        db,
        "SELECT name, upper(type), dflt_value, pk, hidden FROM pragma_table_xinfo(?, 'main') WHERE hidden != 1",
        [&name],
    )?;
    let (mut pieces, options) = definition::pieces(&sql);
    let constraints =
        pieces.split_off(if is_virtual { 0 } else { found.len().min(pieces.len()) }).join(", ");
    let options =
        if is_virtual { definition::module(&sql).unwrap_or_default() } else { options.to_owned() };
    let column =
        |(index, (name, declared_type, default, _, hidden)): (usize, (String, _, _, u32, u32))| {
            Column {
                id: catalog.column_id(&lower, &name.to_ascii_lowercase()),
                rule: catalog.rule(&lower, &name.to_ascii_lowercase()),
                definition: pieces
                    .get(index)
                    .map_or("", |piece| definition::after_name(piece))
                    .to_owned(),
                name,
                declared_type,
                default,
                generated: hidden != 0,
            }
        };
    let columns: Vec<_> = found.iter().cloned().enumerate().map(column).collect();
    let names: Arc<[String]> = columns.iter().map(|column| column.name.clone()).collect();

    let indexed: Vec<(u32, String)> = all(
        db,
        "SELECT x.cid, upper(x.coll) FROM pragma_index_list(?, 'main') l, pragma_index_xinfo(l.name, 'main') x
         WHERE l.origin = 'pk' AND x.key ORDER BY x.seqno",
        [&name],
    )?;
    let rowid_column = match &storage {
        Storage::Tree { .. } => {
            found.iter().position(|column| column.3 == 1).filter(|_| indexed.is_empty())
        }
        Storage::Virtual { content, .. } => matches!(content, Content::Listed(_)).then_some(0),
    };
    let indexed = indexed.into_iter().map(|(column, collation)| (column as usize, collation));
    let key = indexed.chain(rowid_column.map(|column| (column, "BINARY".into()))).collect();
    let is_free = |alias: &&str| !names.iter().any(|name| name.eq_ignore_ascii_case(alias));
    let rowid = match rowid_column {
        Some(column) => Some(quote_identifier(&names[column])),
        None if crate::sql::lexer::tokens(&options).any(|word| word.is("rowid")) => None,
        None => Some(["rowid", "_rowid_", "oid"].into_iter().find(is_free).map(str::to_owned).ok_or_else(|| {
            Error::new(ErrorKind::Sql, format!("table {name:?} hides its rowid behind the columns rowid, _rowid_ and oid; rename one"))
        })?),
    };
    let mut table = Table {
        id: catalog.table_id(&lower),
        counter: catalog.counter(&lower),
        references: read_references(db, &name, &names)?,
        key_is_rowid: rowid_column.is_some(),
        select_by_rowid: String::new(),
        select_by_key: String::new(),
        name,
        sql,
        columns,
        names,
        constraints,
        options,
        key,
        storage,
        rowid,
    };
    table.select_by_rowid = table.select(&format!("{} = ?", table.rowid.as_deref().unwrap_or("0")));
    table.select_by_key = table.select(&table.key_condition());
    Ok(table)
}

fn read_references(db: &Connection, table: &str, names: &[String]) -> Result<Vec<Reference>> {
    let select = r#"SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?, 'main') ORDER BY id, seq"#;
    let found: Vec<(i64, String, String, Option<String>)> = all(db, select, [table])?;
    let reference = |parts: &[(i64, String, String, Option<String>)]| Reference {
        parent: parts[0].1.clone(),
        columns: parts
            .iter()
            .filter_map(|part| names.iter().position(|name| *name == part.2))
            .collect(),
        parent_columns: parts.iter().filter_map(|part| part.3.clone()).collect(),
    };
    Ok(found.chunk_by(|a, b| a.0 == b.0).map(reference).collect())
}
