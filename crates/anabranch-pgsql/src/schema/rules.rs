//! Constraints and indexes, and their definitions in SQLite's dialect.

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
    pub is_deferred: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    pub name: String,
    pub is_unique: bool,
    /// Each column or expression, and whether it descends.
    pub keys: Vec<(String, bool)>,
    pub predicate: Option<String>,
    pub sql: String,
}

/// Whether SQLite's text uses this name.
pub(super) fn mentions(sql: &str, name: &str) -> bool {
    let is_name = |token: &Token<'_>| token.kind != Kind::String;
    tokens(sql, Syntax::Sqlite).filter(is_name).any(|it| it.content().eq_ignore_ascii_case(name))
}

impl ForeignKey {
    pub fn references(&self) -> String {
        let mut sql = format!("REFERENCES {}", quote_name(&self.table));
        if !self.referred.is_empty() {
            sql += &format!("({})", quote_names(&self.referred));
        }
        for (event, action) in [("UPDATE", &self.on_update), ("DELETE", &self.on_delete)] {
            sql.extend(action.iter().map(|action| format!(" ON {event} {action}")));
        }
        sql + if self.is_deferred { " DEFERRABLE INITIALLY DEFERRED" } else { "" }
    }
}

impl Rule {
    /// It reads the same in both dialects.
    pub fn to_sql(&self) -> String {
        match self {
            Self::PrimaryKey(columns) => format!("PRIMARY KEY ({})", quote_names(columns)),
            Self::Unique(columns) => format!("UNIQUE ({})", quote_names(columns)),
            Self::Check(condition) => format!("CHECK ({condition})"),
            Self::ForeignKey(key) => {
                format!("FOREIGN KEY ({}) {}", quote_names(&key.columns), key.references())
            }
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
        let (name, table) = (quote_name(&self.name), quote_name(table));
        format!("CREATE {}INDEX {name} ON {table} {}", self.uniqueness(), self.body())
    }

    pub fn uniqueness(&self) -> &'static str {
        if self.is_unique { "UNIQUE " } else { "" }
    }

    /// Its keys and its condition.
    pub fn body(&self) -> String {
        let key = |(sql, descends): &(String, bool)| {
            format!("{sql}{}", if *descends { " DESC" } else { "" })
        };
        let keys = self.keys.iter().map(key).collect::<Vec<_>>().join(", ");
        format!(
            "({keys}){}",
            self.predicate.as_ref().map_or(String::new(), |it| format!(" WHERE {it}"))
        )
    }

    pub fn uses(&self, column: &str) -> bool {
        self.keys.iter().map(|key| &key.0).chain(&self.predicate).any(|sql| mentions(sql, column))
    }
}
