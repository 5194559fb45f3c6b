//! Everything in a schema that has an OID. An OID follows from the object's name, so it outlasts
//! other changes of the schema and is the same on every branch.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use xxhash_rust::xxh3::xxh3_64;

use super::{Index, Rule, Table};
use crate::lexer::quote_name;

/// PostgreSQL's first OID for a user's object.
const FIRST_OID: i64 = 16_384;
const OIDS: u64 = 1 << 30;

/// For the kinds of object that are not listed here. Each has a range of its own.
pub(crate) fn oid_from(first: i64, name: &str) -> i64 {
    first + (xxh3_64(name.as_bytes()) % (1 << 27)) as i64
}

#[derive(Debug)]
pub(crate) struct Object {
    pub oid: i64,
    /// That of a table or an index is the one that SQLite has.
    pub name: String,
    /// The OID of its table, which for a table is its own.
    pub owner: i64,
    pub part: Part,
}

/// The numbers are positions in the table's lists.
#[derive(Debug)]
pub(crate) enum Part {
    Table,
    /// With the constraint that it stands for, if any.
    Index(Index, Option<usize>),
    Default(usize),
    Constraint(usize),
    Trigger(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Objects {
    all: Vec<Object>,
    by_oid: HashMap<i64, usize>,
    /// Tables and indexes, by name in lower case.
    relations: HashMap<String, usize>,
}

impl Objects {
    pub(super) fn of<'a>(tables: impl Iterator<Item = &'a Table>) -> Self {
        let mut objects = Self::default();
        for table in tables {
            let owner = objects.add(0, table.name.clone(), Part::Table);
            let mut add = |name: &str, part| _ = objects.add(owner, name.to_owned(), part);
            for (at, column) in table.columns.iter().enumerate() {
                add(&column.name, Part::Default(at));
            }
            for (at, constraint) in table.constraints.iter().enumerate() {
                add(&constraint.name, Part::Constraint(at));
                if let Rule::PrimaryKey(key) | Rule::Unique(key) = &constraint.rule {
                    let keys = key.iter().map(|name| (quote_name(name), false)).collect();
                    let index = Index { is_unique: true, keys, ..Index::default() };
                    add(&table.beside(&constraint.name), Part::Index(index, Some(at)));
                }
            }
            table.indexes.iter().for_each(|it| add(&it.name, Part::Index(it.clone(), None)));
            table.triggers.iter().enumerate().for_each(|(at, it)| add(&it.0, Part::Trigger(at)));
        }
        objects
    }

    fn add(&mut self, owner: i64, name: String, part: Part) -> i64 {
        let is_relation = matches!(part, Part::Table | Part::Index(..));
        let hash = xxh3_64(format!("{owner} {is_relation} {name}").as_bytes());
        let mut oid = FIRST_OID + (hash % OIDS) as i64;
        while self.by_oid.contains_key(&oid) {
            oid += 1;
        }
        self.by_oid.insert(oid, self.all.len());
        match self.relations.entry(name.to_ascii_lowercase()) {
            // A name that we made up yields to a table's.
            Entry::Occupied(mut taken) if owner == 0 => _ = taken.insert(self.all.len()),
            Entry::Vacant(free) if is_relation => _ = free.insert(self.all.len()),
            _ => {}
        }
        self.all.push(Object { oid, name, owner: if owner == 0 { oid } else { owner }, part });
        oid
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.all.iter()
    }

    pub fn get(&self, oid: i64) -> Option<&Object> {
        self.by_oid.get(&oid).map(|&at| &self.all[at])
    }

    pub fn relation(&self, name: &str) -> Option<&Object> {
        self.relations.get(&name.to_ascii_lowercase()).map(|&at| &self.all[at])
    }

    /// A table and all that belongs to it.
    pub fn of_table(&self, oid: i64) -> impl Iterator<Item = &Object> {
        let first = self.by_oid.get(&oid).copied().unwrap_or(self.all.len());
        self.all[first..].iter().take_while(move |object| object.owner == oid)
    }
}
