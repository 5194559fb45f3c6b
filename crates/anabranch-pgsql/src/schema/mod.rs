//! A branch's schema in PostgreSQL's terms, read from SQLite's through the client's own connection.

mod constraints;
mod definition;
mod objects;
mod rules;
mod table;
mod view;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch::{Connection, ErrorKind, Value};
pub(crate) use objects::{Object, Objects, Part};
pub(crate) use rules::{Constraint, ForeignKey, Index, Rule};
pub(crate) use table::{Attribute, Identity, Table, TableKind, free_name, largest_id};
pub(crate) use view::view_to_sql;

use crate::types::text::plain;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Schema {
    /// Differs for every schema that this process has read.
    pub serial: u64,
    /// By name in lower case, as SQLite finds them.
    tables: BTreeMap<String, Table>,
    objects: OnceLock<Objects>,
}

const DEFINITIONS: &str =
    "SELECT type, name, tbl_name, sql, 0 FROM main.sqlite_schema WHERE sql NOT NULL";
const TEMPORARY: &str =
    "SELECT type, name, tbl_name, sql, 1 FROM temp.sqlite_schema WHERE sql NOT NULL";

impl Schema {
    /// Looking for temporary objects would slow every later transaction of the connection.
    pub fn read(connection: &mut Connection, has_temporary: bool) -> anabranch::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (mut tables, mut dependents) = (BTreeMap::new(), Vec::new());
        let mut rows = connection.execute(DEFINITIONS, ())?.rows;
        if has_temporary {
            rows.extend(connection.execute(TEMPORARY, ())?.rows);
        }
        for row in rows {
            let [kind, name, owner, sql] = [0, 1, 2, 3].map(|at| plain(&row[at]).into_owned());
            if kind == "index" || kind == "trigger" {
                dependents.push((kind, name, owner, sql, row[4] == Value::Integer(1)));
            } else if !name.starts_with("sqlite_") {
                let mut table = definition::table(&name, &kind, &sql);
                table.is_temporary = row[4] == Value::Integer(1);
                if table.columns.is_empty() {
                    table.columns = columns(connection, &table)?;
                }
                tables.insert(name.to_ascii_lowercase(), table);
            }
        }
        for (kind, name, owner, sql, is_temporary) in dependents {
            let table = tables.get_mut(&owner.to_ascii_lowercase());
            let Some(table) = table.filter(|it| it.is_temporary == is_temporary) else { continue };
            match kind.as_str() {
                "index" => table.indexes.push(definition::index(name, sql)),
                _ => table.triggers.push((name, sql)),
            }
        }
        if tables.values().any(|table| table.kind == TableKind::Virtual) {
            let shadows = "SELECT lower(name) FROM pragma_table_list WHERE type = 'shadow'";
            for row in connection.execute(shadows, ())?.rows {
                tables.remove(&*plain(&row[0]));
            }
        }
        Ok(Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            tables,
            objects: OnceLock::new(),
        })
    }

    pub fn estimated_bytes(&self) -> u64 {
        let size =
            |it: &Table| 1024 + 3 * it.sql.len() + 512 * (it.columns.len() + it.indexes.len());
        1024 + self.tables().map(size).sum::<usize>() as u64
    }

    pub fn objects(&self) -> &Objects {
        self.objects.get_or_init(|| Objects::of(self.tables()))
    }

    pub fn table_of(&self, object: &Object) -> &Table {
        let owner = self.objects().get(object.owner).and_then(|owner| self.get(&owner.name));
        owner.expect("objects are made from the tables")
    }

    /// Whether a table, a view or an index has this name.
    pub fn is_taken(&self, name: &str) -> bool {
        self.objects().relation(name).is_some_and(|it| !matches!(it.part, Part::Sequence(_)))
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.values()
    }

    pub fn get(&self, name: &str) -> Option<&Table> {
        self.tables.get(&name.to_ascii_lowercase())
    }

    /// `path` is a name, perhaps with its schema.
    pub fn find(&self, path: &[String]) -> Result<&Table> {
        let found = own_name(path).ok().and_then(|name| self.get(name));
        found.ok_or_else(|| no_relation(&path.join(".")))
    }

    /// The type with this name, as SQL writes it.
    pub fn find_type(&self, text: &str) -> Result<crate::types::Declared> {
        crate::types::Declared::parse(text)
    }

    pub fn index(&self, name: &str) -> Option<(&Table, &Index)> {
        self.tables().find_map(|table| {
            Some((table, table.indexes.iter().find(|it| it.name.eq_ignore_ascii_case(name))?))
        })
    }

    /// The foreign keys that point at a table, each with its own table and its name.
    pub fn references_to(&self, name: &str) -> Vec<(&Table, &str, &ForeignKey)> {
        let keys = self.tables().flat_map(|table| {
            table.constraints.iter().filter_map(move |constraint| match &constraint.rule {
                Rule::ForeignKey(key) => Some((table, constraint.name.as_str(), key)),
                _ => None,
            })
        });
        keys.filter(|(.., key)| key.table.eq_ignore_ascii_case(name)).collect()
    }
}

/// The name of something that is, or is to be, in the one schema that a branch has.
pub(crate) fn own_name(path: &[String]) -> Result<&str> {
    match path {
        [name] => Ok(name),
        [schema, name] if schema == "public" || schema == "pg_temp" => Ok(name),
        _ => {
            Err(Error::unsupported(format!("a schema other than public, as in {}", path.join("."))))
        }
    }
}

pub(crate) fn no_relation(name: &str) -> Error {
    Error::new("42P01", format!("relation \"{name}\" does not exist"))
}

/// For a view or a virtual table, whose definition does not list them.
fn columns(connection: &mut Connection, table: &Table) -> anabranch::Result<Vec<Attribute>> {
    let select = "SELECT name, type, hidden FROM pragma_table_xinfo(?)";
    let rows = match connection.execute(select, [table.name.as_str()]) {
        Ok(result) => result.rows,
        // A view can outlive its tables. Using it says so.
        Err(error) if error.kind() == ErrorKind::Sql => Vec::new(),
        Err(error) => return Err(error),
    };
    let column = |row: &Vec<Value>| {
        // SQLite gives a view's computed column a type that only describes its affinity.
        let declared = plain(&row[1]);
        let is_vague = table.kind == TableKind::View && declared == "NUM";
        let column = Attribute::new(&plain(&row[0]), if is_vague { "" } else { &declared });
        Attribute { is_hidden: row[2] == Value::Integer(1), ..column }
    };
    Ok(rows.iter().map(column).collect())
}
