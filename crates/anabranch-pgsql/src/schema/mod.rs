//! A branch's schema in PostgreSQL's terms, read from SQLite's through the client's own connection.

mod column;
mod constraints;
mod definition;
mod names;
mod objects;
mod records;
mod rules;
mod sequence;
mod table;
mod view;
mod view_names;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anabranch::{Connection, ErrorKind, Value};
pub(crate) use column::{Attribute, Identity};
pub(crate) use names::{
    PUBLIC, TEMPORARY, namespace_oid, no_schema, path_in, qualified, stored_name,
};
pub(crate) use objects::{Object, Objects, Part, oid_from};
use records::Records;
pub(crate) use records::{Comment, RESERVED_PREFIX, Record, Subject, enum_of};
pub(crate) use rules::{Constraint, ForeignKey, Index, IndexNote, Rule, mentions};
pub(crate) use sequence::{
    NEXT_VALUE_STAND_IN, Sequence, SequenceDefinition, next_value_call, next_value_calls,
};
pub(crate) use table::{Table, TableKind, free_name, largest_id};
pub(crate) use view::{BoundTable, BoundTables, view_to_sql};
pub(crate) use view_names::{Named, names_in};

use crate::types::text::plain;
use crate::{Error, Type};

/// A branch's schema, as it looks along one search path.
#[derive(Debug)]
pub(crate) struct Schema {
    /// Differs for every schema that this process has read, and for every path.
    pub serial: u64,
    contents: Arc<Contents>,
    path: Vec<String>,
    /// The same along the paths of sessions, and along those that views were made under.
    variants: Mutex<HashMap<Vec<String>, Arc<Schema>>>,
    inside_views: OnceLock<Vec<Schema>>,
}

#[derive(Debug)]
struct Contents {
    /// By name in lower case, as SQLite finds them.
    tables: BTreeMap<String, Table>,
    records: Records,
    objects: OnceLock<Objects>,
}

const DEFINITIONS: &str =
    "SELECT type, name, tbl_name, sql, 0 FROM main.sqlite_schema WHERE sql NOT NULL";
const TEMPORARY_DEFINITIONS: &str =
    "SELECT type, name, tbl_name, sql, 1 FROM temp.sqlite_schema WHERE sql NOT NULL";

impl Schema {
    fn new(contents: Arc<Contents>, path: Vec<String>) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (serial, (variants, inside_views)) =
            (SERIAL.fetch_add(1, Ordering::Relaxed), Default::default());
        Self { serial, contents, path, variants, inside_views }
    }

    /// Looking for temporary objects would slow every later transaction of the connection.
    pub fn read(connection: &mut Connection, has_temporary: bool) -> anabranch::Result<Self> {
        let (mut views, mut relations, mut dependents) = (Vec::new(), Vec::new(), Vec::new());
        let mut rows = connection.execute(DEFINITIONS, ())?.rows;
        if has_temporary {
            rows.extend(connection.execute(TEMPORARY_DEFINITIONS, ())?.rows);
        }
        for row in rows {
            let [kind, name, owner, sql] = [0, 1, 2, 3].map(|at| plain(&row[at]).into_owned());
            let is_temporary = row[4] == Value::Integer(1);
            if kind == "index" || kind == "trigger" {
                dependents.push((kind, name, owner, sql, is_temporary));
            } else if kind == "view" && name.starts_with(RESERVED_PREFIX) {
                views.push((name, sql));
            } else if !name.starts_with("sqlite_") {
                relations.push((kind, name, sql, is_temporary));
            }
        }
        let (mut records, mut tables) = (Records::read(&views), BTreeMap::new());
        for (kind, name, sql, is_temporary) in relations {
            let mut table =
                Table { is_temporary, ..definition::table(&name, &kind, &sql, &records) };
            if table.columns.is_empty() {
                table.columns = columns(connection, &table)?;
            }
            // SQLite's dialect can make a table there at any time.
            records.is_public_dropped &= table.namespace() != PUBLIC;
            tables.insert(name.to_ascii_lowercase(), table);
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
        for table in tables.values() {
            let key = table.generated_key().map(|column| Sequence::of_key(table, column));
            // A name that we made up yields to any other.
            if let Some(key) = key.filter(|it| !tables.contains_key(&it.name.to_ascii_lowercase()))
            {
                records.sequences.entry(key.name.to_ascii_lowercase()).or_insert(key);
            }
        }
        let path = Vec::from_iter((!records.is_public_dropped).then(|| PUBLIC.to_owned()));
        Ok(Self::new(Arc::new(Contents { tables, records, objects: OnceLock::new() }), path))
    }

    pub fn estimated_bytes(&self) -> u64 {
        let size =
            |it: &Table| 1024 + 3 * it.sql.len() + 512 * (it.columns.len() + it.indexes.len());
        1024 + (self.contents.records.bytes + self.tables().map(size).sum::<usize>()) as u64
    }

    pub fn objects(&self) -> &Objects {
        self.contents.objects.get_or_init(|| Objects::of(self.tables()))
    }

    pub fn table_of(&self, object: &Object) -> &Table {
        let owner = self.objects().get(object.owner).and_then(|owner| self.get(&owner.name));
        owner.expect("objects are made from the tables")
    }

    fn has_relation(&self, name: &str) -> bool {
        self.objects().relation(name).is_some() || self.sequence(name).is_some()
    }

    /// Whether a table, a view, an index or a stored sequence has this name.
    pub fn is_taken(&self, name: &str) -> bool {
        self.objects().relation(name).is_some() || self.sequence(name).is_some_and(|it| !it.is_key)
    }

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.contents.tables.values()
    }

    pub fn get(&self, name: &str) -> Option<&Table> {
        self.contents.tables.get(&name.to_ascii_lowercase())
    }

    pub fn sequences(&self) -> impl Iterator<Item = &Sequence> {
        self.contents.records.sequences.values()
    }

    pub fn sequence(&self, name: &str) -> Option<&Sequence> {
        self.contents.records.sequences.get(&name.to_ascii_lowercase())
    }

    /// The one that belongs to a serial or an identity column.
    pub fn sequence_of(&self, table: &Table, column: &Attribute) -> Option<&Sequence> {
        let is_owned = |it: &&Sequence| it.is_owned_by(&table.name, &column.name);
        let used = column.sequences().iter().find_map(|name| self.sequence(name));
        used.filter(is_owned).or_else(|| self.sequences().find(is_owned))
    }

    pub fn enums(&self) -> impl Iterator<Item = Type> {
        self.contents.records.enums.values().copied()
    }

    pub fn enumeration(&self, name: &str) -> Option<Type> {
        self.contents.records.enums.get(&name.to_ascii_lowercase()).copied()
    }

    /// A type of ours or of the branch's.
    pub fn type_with_oid(&self, oid: u32) -> Option<Type> {
        let mut own = self.enums().flat_map(|kind| [kind, kind.array()]);
        Type::from_oid(oid).or_else(|| own.find(|kind| kind.oid() == oid))
    }

    pub fn comments(&self) -> impl Iterator<Item = &Comment> {
        self.contents.records.comments.values()
    }

    pub fn comment(&self, on: &Subject) -> Option<&str> {
        let name = Record::comment(on).name().to_ascii_lowercase();
        self.contents.records.comments.get(&name).map(|comment| comment.text.as_str())
    }

    /// The catalog that lists it, its OID, and its number if it is a column. `None` if it is gone.
    pub fn address(&self, subject: &Subject) -> Option<(&'static str, i64, i64)> {
        let relation = |name: &str| self.objects().relation(name).map(|object| object.oid);
        Some(match subject {
            Subject::Schema(name) => ("pg_namespace", namespace_oid(self.namespace(name)?), 0),
            Subject::Type(name) => ("pg_type", self.enumeration(name)?.oid().into(), 0),
            Subject::Relation(name) => {
                ("pg_class", relation(name).or(self.sequence(name).map(|it| it.oid))?, 0)
            }
            Subject::Column(table, name) => {
                ("pg_class", relation(table)?, self.get(table)?.position(name)? as i64 + 1)
            }
            Subject::Constraint(table, name) => {
                let mut parts = self.objects().of_table(relation(table)?);
                let found =
                    parts.find(|it| matches!(it.part, Part::Constraint(_)) && it.name == *name);
                ("pg_constraint", found?.oid, 0)
            }
        })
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
