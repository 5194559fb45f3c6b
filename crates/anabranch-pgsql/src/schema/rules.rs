//! Constraints and indexes, and their definitions in SQLite's dialect.

use serde::{Deserialize, Serialize};

use crate::lexer::{Kind, Syntax, Token, quote_name, quote_names, tokens};

#[derive(Clone, Debug)]
pub(crate) struct Constraint {
    pub name: String,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    PrimaryKey(Vec<String>),
    Unique(Vec<String>),
    Check(String),
    ForeignKey(ForeignKey),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ForeignKey {
    pub columns: Vec<String>,
    pub table: String,
    /// Empty for the primary key.
    pub referred: Vec<String>,
    pub on_update: Option<String>,
    pub on_delete: Option<String>,
    pub is_deferrable: bool,
    pub is_deferred: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    pub name: String,
    pub is_unique: bool,
    /// Each column or expression, and whether it descends.
    pub keys: Vec<(String, bool)>,
    pub predicate: Option<String>,
    pub note: IndexNote,
    pub sql: String,
}

/// What an index was made with that changes nothing here, but which the catalog must show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IndexNote {
    /// `None` for a B-tree.
    pub method: Option<String>,
    /// By the key's position, the operator classes that were named.
    pub classes: Vec<(usize, String)>,
    /// The keys whose nulls were put at the other end than usual.
    pub moved_nulls: Vec<usize>,
}

impl IndexNote {
    /// A B-tree cannot find what is inside a value, so such an index is made to hold no row.
    pub fn is_empty_index(&self) -> bool {
        self.method.as_deref() == Some("gin")
    }

    pub fn class(&self, key: usize) -> Option<&str> {
        self.classes.iter().find(|class| class.0 == key).map(|class| class.1.as_str())
    }
}

/// Whether SQLite's text uses this name.
pub(crate) fn mentions(sql: &str, name: &str) -> bool {
    let is_name = |token: &Token<'_>| token.kind != Kind::String;
    tokens(sql, Syntax::Sqlite).filter(is_name).any(|it| it.content().eq_ignore_ascii_case(name))
}

impl ForeignKey {
    /// `table` is its parent, as SQL.
    pub fn to_sql(&self, table: &str) -> String {
        let mut sql = format!("FOREIGN KEY ({}) REFERENCES {table}", quote_names(&self.columns));
        if !self.referred.is_empty() {
            sql += &format!("({})", quote_names(&self.referred));
        }
        for (event, action) in [("UPDATE", &self.on_update), ("DELETE", &self.on_delete)] {
            sql.extend(action.iter().map(|action| format!(" ON {event} {action}")));
        }
        sql.extend(self.is_deferrable.then_some(" DEFERRABLE"));
        sql + if self.is_deferred { " INITIALLY DEFERRED" } else { "" }
    }
}

impl Rule {
    /// It reads the same in both dialects.
    pub fn to_sql(&self) -> String {
        match self {
            Self::PrimaryKey(columns) => format!("PRIMARY KEY ({})", quote_names(columns)),
            Self::Unique(columns) => format!("UNIQUE ({})", quote_names(columns)),
            Self::Check(condition) => format!("CHECK ({condition})"),
            Self::ForeignKey(key) => key.to_sql(&quote_name(&key.table)),
        }
    }

    /// Those of a primary key or a unique constraint.
    pub fn key(&self) -> Option<&[String]> {
        if let Self::PrimaryKey(key) | Self::Unique(key) = self { Some(key) } else { None }
    }

    pub fn uses(&self, column: &str) -> bool {
        match self {
            Self::Check(condition) => mentions(condition, column),
            Self::PrimaryKey(columns)
            | Self::Unique(columns)
            | Self::ForeignKey(ForeignKey { columns, .. }) => {
                columns.iter().any(|name| name.eq_ignore_ascii_case(column))
            }
        }
    }
}

impl Index {
    pub fn to_sql(&self, table: &str) -> String {
        let (name, mut table) = (quote_name(&self.name), quote_name(table));
        if self.note != IndexNote::default() {
            table = format!("{table} {}", super::view::comment_with(&self.note));
        }
        let key = |(sql, descends): &(String, bool)| {
            format!("{sql}{}", if *descends { " DESC" } else { "" })
        };
        let keys = self.keys.iter().map(key).collect::<Vec<_>>().join(", ");
        let condition = match (&self.predicate, self.note.is_empty_index()) {
            (None, false) => String::new(),
            (None, true) => " WHERE 0".into(),
            (Some(predicate), false) => format!(" WHERE {predicate}"),
            (Some(predicate), true) => format!(" WHERE 0 AND {predicate}"),
        };
        format!("CREATE {}INDEX {name} ON {table} ({keys}){condition}", self.uniqueness())
    }

    pub fn uniqueness(&self) -> &'static str {
        if self.is_unique { "UNIQUE " } else { "" }
    }

    pub fn uses(&self, column: &str) -> bool {
        self.keys.iter().map(|key| &key.0).chain(&self.predicate).any(|sql| mentions(sql, column))
    }
}
