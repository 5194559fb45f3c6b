//! What locking a table's rows needs to know of it: its columns, its unique keys and its parents.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use anabranch_store::backend::ObjectId;
use anabranch_store::{Result, Volume};
use quick_cache::sync::Cache;
use rusqlite::{Connection, OptionalExtension, params_from_iter};

use super::reapply::Statements;
use super::table::{LockKey, LockOwner, Locks};
use crate::sql::catalog::introspection::{lower, pragma};
use crate::sql::changes::hash_value;
use crate::sql::syntax::{ConstraintKind, TableDefinition, mentions, quote_identifier, tokens};
use crate::sql::value::Value;

const CACHED_TABLES: usize = 1024;

pub(super) struct ShapeCache(Cache<(Option<ObjectId>, String), Arc<Shape>>);

impl Default for ShapeCache {
    fn default() -> Self {
        Self(Cache::new(CACHED_TABLES))
    }
}

/// The tables of one schema.
#[derive(Clone)]
pub(crate) struct Shapes {
    locks: Arc<Locks>,
    schema: Option<ObjectId>,
}

impl Shapes {
    pub fn of(owner: &LockOwner, volume: &Volume) -> Self {
        Self { locks: owner.locks.clone(), schema: volume.schema_id() }
    }

    /// `db` has this schema, and `table` is in lower case.
    pub fn get(&self, db: &Connection, table: &str, is_temporary: bool) -> Result<Arc<Shape>> {
        if is_temporary {
            return Shape::read(db, "temp", table, true).map(Arc::new);
        }
        let read = || Shape::read(db, "main", table, true).map(Arc::new);
        self.locks.shapes.0.get_or_insert_with(&(self.schema, table.to_owned()), read)
    }
}

pub(crate) struct Shape {
    pub table: String,
    pub is_temporary: bool,
    /// The table's definition.
    pub sql: String,
    /// In lower case, each with whether it is generated.
    pub columns: Vec<(String, bool)>,
    /// The primary key, or else all the columns that are not generated.
    pub(super) identity: Key,
    pub(super) has_primary_key: bool,
    /// The column that is the rowid.
    pub id_column: Option<usize>,
    /// The unique keys, with the primary key first.
    pub(super) keys: Vec<Key>,
    pub(super) references: Vec<Reference>,
    pub(super) has_triggers: bool,
    pub(super) statements: OnceLock<Statements>,
    /// Whether its rows cannot be changed apart from each other, as in a search index.
    pub needs_whole_branch: bool,
}

#[derive(Clone)]
pub(super) struct Key {
    /// Of the table and the key's columns.
    tag: u64,
    /// As SQLite names it when it is broken.
    pub label: Arc<str>,
    /// Each is a place in the row, or in the result of `query`, with its collation.
    pub parts: Vec<(usize, String)>,
    /// For an index with expressions or a condition: gives the key of the row in its parameters.
    query: Option<String>,
}

pub(super) struct Reference {
    /// The parent's key, in the columns of this table.
    pub key: Key,
    pub is_deferred: bool,
}

impl Key {
    fn of_columns(table: &str, columns: &[(String, bool)], parts: Vec<(usize, String)>) -> Self {
        let names: Vec<_> = parts.iter().map(|it| format!("{table}.{}", columns[it.0].0)).collect();
        let label = names.join(", ");
        Self { tag: tag(&label), label: label.into(), parts, query: None }
    }

    /// `None` if the row is not in the index, or has a NULL in the key.
    pub fn of_row(
        &self,
        db: &Connection,
        branch: LockKey,
        row: &[Value],
    ) -> Result<Option<LockKey>> {
        let computed = match &self.query {
            None => Some(Cow::Borrowed(row)),
            Some(query) => {
                let mut select = db.prepare_cached(query)?;
                let mut rows = select.query(params_from_iter(row))?;
                let read = |row: &rusqlite::Row<'_>| -> Result<Vec<Value>> {
                    (0..self.parts.len()).map(|at| Value::from_sqlite(row.get_ref(at)?)).collect()
                };
                rows.next()?.map(read).transpose()?.map(Cow::Owned)
            }
        };
        let is_whole = |row: &Cow<'_, [Value]>| self.values(row).all(|it| *it != Value::Null);
        Ok(computed.filter(is_whole).map(|row| self.of_values(branch, self.values(&row))))
    }

    pub fn can_be_referred_to(&self) -> bool {
        self.query.is_none()
    }

    pub fn values<'a>(&self, row: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        self.parts.iter().map(|part| row.get(part.0).unwrap_or(&Value::Null))
    }

    /// Values that the index holds equal give one key.
    pub fn of_values<'a>(
        &self,
        branch: LockKey,
        values: impl Iterator<Item = &'a Value>,
    ) -> LockKey {
        let mut hasher = DefaultHasher::new();
        for ((_, collation), value) in self.parts.iter().zip(values) {
            match (collation.as_str(), value) {
                ("nocase", Value::Text(text)) => text.to_ascii_lowercase().hash(&mut hasher),
                ("rtrim", Value::Text(text)) => text.trim_end_matches(' ').hash(&mut hasher),
                // Under a dialect's collation, any two texts may be equal.
                (other, Value::Text(_)) if other != "binary" => {}
                _ => hash_value(value, &mut hasher),
            }
        }
        LockKey::of((branch, self.tag, hasher.finish()))
    }
}

fn tag(name: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name.as_bytes())
}

impl Shape {
    fn read(db: &Connection, schema: &str, table: &str, with_parents: bool) -> Result<Self> {
        let definition = |kind: &str, column: &str, name: &str| -> Result<Option<String>> {
            let select = format!(
                "SELECT sql FROM {schema}.sqlite_schema
                 WHERE type = '{kind}' AND {column} = ? COLLATE NOCASE AND sql NOT NULL"
            );
            Ok(db.prepare(&select)?.query_row([name], |row| row.get(0)).optional()?)
        };
        let sql = definition("table", "name", table)?.unwrap_or_default();
        let described = pragma(db, &format!("{schema}.table_xinfo"), table, |row| {
            Ok((
                (lower(row, 1)?.unwrap_or_default(), row.get::<_, i64>(6)? > 1),
                row.get::<_, i64>(5)?,
            ))
        })?;
        let (columns, key_places): (Vec<_>, Vec<_>) = described.into_iter().unzip();
        let indexes = pragma(db, &format!("{schema}.index_list"), table, |row| {
            let (is_unique, is_partial) = (row.get::<_, bool>(2)?, row.get::<_, bool>(4)?);
            let is_primary = row.get::<_, String>(3)? == "pk";
            Ok(is_unique.then_some((row.get::<_, String>(1)?, is_primary, is_partial)))
        })?;
        let (mut keys, mut has_key_index) = (Vec::new(), false);
        for (index, is_primary, is_partial) in indexes.into_iter().flatten() {
            let parts = pragma(db, &format!("{schema}.index_xinfo"), &index, |row| {
                let part = (
                    usize::try_from(row.get::<_, i64>(1)?).ok(),
                    lower(row, 4)?.unwrap_or_default(),
                );
                Ok(row.get::<_, bool>(5)?.then_some(part))
            })?;
            let parts: Vec<_> = parts.into_iter().flatten().collect();
            let plain =
                parts.iter().map(|(place, collation)| Some((*place.as_ref()?, collation.clone())));
            let plain = plain.collect::<Option<_>>().map(|it| Key::of_columns(table, &columns, it));
            let key = match plain {
                Some(key) if !is_partial => key,
                _ => Key {
                    tag: tag(&index),
                    label: plain.map_or_else(|| format!("index '{index}'").into(), |it| it.label),
                    parts: parts.into_iter().map(|part| part.1).enumerate().collect(),
                    query: definition("index", "name", &index)?
                        .map(|it| key_query(&it, table, &columns)),
                },
            };
            keys.insert(if is_primary { 0 } else { keys.len() }, key);
            has_key_index |= is_primary;
        }
        let binary = |place| (place, "binary".to_owned());
        let id_column = key_places.iter().position(|it| *it == 1).filter(|_| !has_key_index);
        if let Some(place) = id_column {
            keys.insert(0, Key::of_columns(table, &columns, vec![binary(place)]));
        }
        let has_primary_key = has_key_index || id_column.is_some();
        let stored = (0..columns.len()).filter(|place| !columns[*place].1).map(binary);
        let mut shape = Self {
            table: table.to_owned(),
            is_temporary: schema == "temp",
            identity: match has_primary_key {
                true => keys[0].clone(),
                false => Key::of_columns(&format!("all of {table}"), &columns, stored.collect()),
            },
            has_triggers: definition("trigger", "tbl_name", table)?.is_some(),
            // `ON CONFLICT FAIL` keeps a part of a statement that fails.
            needs_whole_branch: tokens(&sql).nth(1).is_some_and(|it| it.is("virtual"))
                || (mentions(&sql, &["conflict"]) && mentions(&sql, &["fail"])),
            statements: OnceLock::new(),
            references: Vec::new(),
            sql,
            columns,
            has_primary_key,
            id_column,
            keys,
        };
        if with_parents {
            shape.references = shape.read_references(db, schema)?;
        }
        Ok(shape)
    }

    fn place_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.0.eq_ignore_ascii_case(column))
    }

    fn read_references(&self, db: &Connection, schema: &str) -> Result<Vec<Reference>> {
        let Some(definition) = TableDefinition::read(&self.sql) else { return Ok(Vec::new()) };
        let of_columns = definition.columns.into_iter().flat_map(|column| column.constraints);
        let mut references = Vec::new();
        for constraint in of_columns.chain(definition.constraints) {
            let ConstraintKind::ForeignKey(foreign) = constraint.kind else { continue };
            let parent = Self::read(db, schema, &foreign.parent.to_ascii_lowercase(), false)?;
            let referred: Vec<_> = match &foreign.parent_columns[..] {
                [] => parent.identity.parts.iter().map(|part| Some(part.0)).collect(),
                names => names.iter().map(|name| parent.place_of(name)).collect(),
            };
            let in_child = |key: &Key| {
                let part = |(place, collation): &(usize, String)| {
                    let nth = referred.iter().position(|it| *it == Some(*place))?;
                    Some((self.place_of(foreign.columns.get(nth)?)?, collation.clone()))
                };
                let parts = key.parts.iter().map(part).collect::<Option<Vec<_>>>()?;
                (parts.len() == referred.len() && key.can_be_referred_to())
                    .then(|| Key { parts, ..key.clone() })
            };
            let key = parent.keys.iter().find_map(in_child);
            references.extend(key.map(|key| Reference { key, is_deferred: foreign.is_deferred }));
        }
        Ok(references)
    }
}

/// From `CREATE UNIQUE INDEX ... (keys) WHERE ...`.
fn key_query(index: &str, table: &str, columns: &[(String, bool)]) -> String {
    let (mut keys, mut depth, mut condition) = (String::new(), 0, "");
    for token in tokens(index).skip_while(|token| !token.is("(")) {
        depth -= i32::from(token.is(")"));
        if depth == 0 && token.is(")") {
            condition = &index[token.end()..];
            break;
        }
        if depth > 1 || (depth == 1 && !token.is_any(&["asc", "desc"])) {
            keys.extend([token.text, " "]);
        }
        depth += i32::from(token.is("("));
    }
    let row: Vec<_> =
        columns.iter().map(|it| format!("? AS {}", quote_identifier(&it.0))).collect();
    format!(
        "SELECT {keys} FROM (SELECT {}) AS {} {condition}",
        row.join(", "),
        quote_identifier(table)
    )
}
