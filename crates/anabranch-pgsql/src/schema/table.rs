//! A table, and its definition in SQLite's dialect. Expressions are kept as SQLite's text.

use std::collections::BTreeSet;

use super::rules::{Constraint, ForeignKey, Index, Rule, mentions};
use super::{Attribute, BoundTables, PUBLIC, TEMPORARY, qualified, stored_name};
use crate::lexer::{Syntax, quote_name, tokens};
use crate::{Error, Result, Type};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TableKind {
    #[default]
    Table,
    View,
    Virtual,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    /// As SQLite has it.
    pub name: String,
    /// Empty for `public`.
    pub namespace: String,
    pub kind: TableKind,
    pub is_temporary: bool,
    pub columns: Vec<Attribute>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<Index>,
    /// Names and definitions.
    pub triggers: Vec<(String, String)>,
    /// SQLite's own definition.
    pub sql: String,
    /// Such as `WITHOUT ROWID`.
    pub options: String,
    /// Whether its definition says more than is kept here, so that it cannot be made anew.
    pub is_opaque: bool,
    /// A view's query in SQLite's dialect.
    pub query: String,
    /// A view's query as a client of the wire wrote it.
    pub original: Option<String>,
    /// The search path that it was written for.
    pub path: Vec<String>,
    pub bound_tables: BoundTables,
}

impl Table {
    pub fn new(namespace: &str, name: String) -> Self {
        let is_temporary = namespace == TEMPORARY;
        let namespace = if matches!(namespace, PUBLIC | TEMPORARY) { "" } else { namespace };
        Self { name, namespace: namespace.to_owned(), is_temporary, ..Self::default() }
    }

    pub fn namespace(&self) -> &str {
        match self.namespace.as_str() {
            _ if self.is_temporary => TEMPORARY,
            "" => PUBLIC,
            other => other,
        }
    }

    /// Without its schema.
    pub fn own_name(&self) -> &str {
        self.own_part(&self.name)
    }

    /// The stored name of something in its schema, without that schema.
    pub fn own_part<'a>(&self, stored: &'a str) -> &'a str {
        let parts = stored.split_once('.').filter(|it| it.0 == self.namespace());
        parts.filter(|_| !self.namespace.is_empty()).map_or(stored, |it| it.1)
    }

    /// The stored name of something in its schema.
    pub fn beside(&self, name: &str) -> String {
        stored_name(self.namespace(), name)
    }

    /// As SQL, whatever the search path.
    pub fn qualified(&self) -> String {
        qualified(self.namespace(), self.own_name())
    }

    /// What PostgreSQL calls the sequence of a serial column.
    pub fn sequence_name(&self, column: &str) -> String {
        format!("{}_{column}_seq", self.own_name())
    }

    pub fn generated_key(&self) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.is_generated_key())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
    }

    pub fn require(&self, name: &str) -> Result<usize> {
        self.position(name).ok_or_else(|| {
            let table = self.own_name();
            let message = format!("column \"{name}\" of relation \"{table}\" does not exist");
            Error::new("42703", message)
        })
    }

    pub fn primary_key(&self) -> &[String] {
        let key = self.constraints.iter().find(|it| matches!(it.rule, Rule::PrimaryKey(_)));
        key.and_then(|key| key.rule.key()).unwrap_or_default()
    }

    /// Whether the column is the whole primary key.
    pub fn is_key(&self, column: &str) -> bool {
        matches!(self.primary_key(), [only] if only.eq_ignore_ascii_case(column))
    }

    /// The position of the column that an index key is, unless it is an expression.
    pub fn key_position(&self, key: &str) -> Option<usize> {
        let mut parts = tokens(key, Syntax::Sqlite);
        let first = parts.next().filter(|_| parts.next().is_none_or(|next| next.is("collate")))?;
        self.position(&first.content())
    }

    /// Whether a constraint or an index makes exactly these columns unique.
    pub fn is_unique(&self, names: &[String]) -> bool {
        let positions = |names: &[String]| names.iter().map(|it| self.position(it)).collect();
        let keys = self.constraints.iter().filter_map(|it| it.rule.key()).map(positions);
        let indexes = self.indexes.iter().filter(|it| it.is_unique && it.predicate.is_none());
        let indexed =
            indexes.map(|it| it.keys.iter().map(|key| self.key_position(&key.0)).collect());
        let wanted: Option<BTreeSet<_>> = positions(names);
        wanted.is_some() && keys.chain(indexed).any(|key| key == wanted)
    }

    /// Its columns that a foreign key points at.
    pub fn referred<'a>(&'a self, key: &'a ForeignKey) -> &'a [String] {
        if key.referred.is_empty() { self.primary_key() } else { &key.referred }
    }

    /// SQLite's schema leaves `TEMP` out of a definition.
    pub fn recreation(&self) -> String {
        if self.is_temporary {
            self.sql.replacen("CREATE", "CREATE TEMP", 1)
        } else {
            self.sql.clone()
        }
    }

    /// The definitions of its indexes and triggers.
    pub fn dependents(&self) -> impl Iterator<Item = String> {
        let indexes = self.indexes.iter().map(|index| index.sql.clone());
        indexes.chain(self.triggers.iter().map(|trigger| trigger.1.clone()))
    }

    /// Whether it is a view that uses this name.
    pub fn reads(&self, name: &str) -> bool {
        // SQLite's query has the views that it uses spelled out.
        let mut original = tokens(self.original.as_deref().unwrap_or(""), Syntax::Postgres);
        let own = name.split_once('.').map_or(name, |parts| parts.1);
        mentions(&self.query, name)
            || original
                .any(|it| [name, own].iter().any(|name| it.content().eq_ignore_ascii_case(name)))
    }

    /// Without a name, it gets the one that PostgreSQL would give it.
    pub fn add_constraint(&mut self, name: Option<String>, rule: Rule) {
        let name = name.unwrap_or_else(|| {
            let used: Vec<_> = self.columns.iter().filter(|it| rule.uses(&it.name)).collect();
            let ending = match (&rule, &used[..]) {
                (Rule::PrimaryKey(_), _) => "pkey".into(),
                (Rule::Unique(columns), _) => format!("{}_key", columns.join("_")),
                (Rule::ForeignKey(key), _) => format!("{}_fkey", key.columns.join("_")),
                (Rule::Check(_), [only]) => format!("{}_check", only.name),
                (Rule::Check(_), _) => "check".into(),
            };
            let is_taken = |name: &str| self.constraints.iter().any(|other| other.name == name);
            free_name(&format!("{}_{ending}", self.own_name()), is_taken)
        });
        self.constraints.push(Constraint { name, rule });
    }

    pub fn to_sql(&self) -> String {
        let constraint = |it: &Constraint| {
            let rule = match (&it.rule, self.generated_key()) {
                // The engine adds this only on a branch. Without it, a deleted row's id is used again.
                (Rule::PrimaryKey(_), Some(key)) if self.is_temporary => {
                    format!("PRIMARY KEY ({} AUTOINCREMENT)", quote_name(&key.name))
                }
                (rule, _) => rule.to_sql(),
            };
            format!("CONSTRAINT {} {rule}", quote_name(&it.name))
        };
        let columns = self.columns.iter().map(Attribute::to_sql);
        let items: Vec<_> = columns.chain(self.constraints.iter().map(constraint)).collect();
        let temporary = if self.is_temporary { "TEMP " } else { "" };
        let (name, items) = (quote_name(&self.name), items.join(",\n  "));
        format!("CREATE {temporary}TABLE {name} (\n  {items}\n) {}", self.options).trim_end().into()
    }
}

/// For a generated key of this integer type.
pub(crate) fn largest_id(kind: Type) -> i64 {
    i64::MAX >> (64 - 8 * kind.size().clamp(1, 8))
}

/// The stem, followed by a number if need be.
pub(crate) fn free_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (stem.to_owned(), 0);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}{number}");
    }
    name
}
