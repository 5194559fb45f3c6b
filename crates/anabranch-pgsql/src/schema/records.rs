//! Schemas, enum types, sequences and comments, for which SQLite has no place. Each is a view with a
//! reserved name and one JSON value, so it is transactional, and forks and merges like any view.

use std::collections::BTreeMap;

pub(super) use anabranch::dialect::ENUM_PREFIX;
use anabranch::dialect::sequences::SEQUENCE_PREFIX;
use anabranch::dialect::{COMMENT_PREFIX, SCHEMA_PREFIX};
use serde::{Deserialize, Serialize};

use super::sequence::{Sequence, SequenceDefinition};
use super::{PUBLIC, stored_name};
use crate::Type;
use crate::lexer::{Kind, Syntax, quote_name, quote_text, tokens};

pub(crate) const RESERVED_PREFIX: &str = "anabranch:";

/// What a comment is on. The names of relations and types are those that SQLite has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Subject {
    Schema(String),
    Type(String),
    Relation(String),
    Column(String, String),
    Constraint(String, String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Comment {
    pub on: Subject,
    pub text: String,
}

/// The name of one of these views.
pub(crate) struct Record(String);

impl Record {
    /// Its value says whether the schema exists. Only `public` can have one that says no.
    pub fn schema(name: &str) -> Self {
        Self(format!("{SCHEMA_PREFIX}{name}"))
    }

    /// Its value lists the labels.
    pub fn enumeration(name: &str) -> Self {
        Self(format!("{ENUM_PREFIX}{name}"))
    }

    pub fn sequence(name: &str) -> Self {
        Self(format!("{SEQUENCE_PREFIX}{name}"))
    }

    pub fn comment(on: &Subject) -> Self {
        let place = match on {
            Subject::Schema(name) => format!("schema:{name}"),
            Subject::Type(name) => format!("type:{name}"),
            Subject::Relation(name) => format!("relation:{name}"),
            Subject::Column(table, name) => format!("column:{table}:{name}"),
            Subject::Constraint(table, name) => format!("constraint:{table}:{name}"),
        };
        Self(format!("{COMMENT_PREFIX}{place}"))
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    pub fn creation(&self, value: &impl Serialize) -> String {
        let value = quote_text(&serde_json::json!(value).to_string());
        format!("CREATE VIEW {} AS SELECT {value} AS definition", quote_name(&self.0))
    }

    pub fn removal(&self) -> String {
        format!("DROP VIEW IF EXISTS main.{}", quote_name(&self.0))
    }
}

/// The maps are by name in lower case, as SQLite finds a view.
#[derive(Debug, Default)]
pub(super) struct Records {
    /// Apart from `public`.
    pub namespaces: BTreeMap<String, String>,
    pub is_public_dropped: bool,
    pub enums: BTreeMap<String, Type>,
    pub sequences: BTreeMap<String, Sequence>,
    /// By the name of its record.
    pub comments: BTreeMap<String, Comment>,
    pub bytes: usize,
}

impl Records {
    /// From the names and definitions of views. One that makes no sense is passed over.
    pub fn read(views: &[(String, String)]) -> Self {
        let mut records = Self::default();
        for (name, exists) in values::<bool>(views, SCHEMA_PREFIX) {
            if name == PUBLIC {
                records.is_public_dropped = !exists;
            } else {
                records.namespaces.insert(name.to_ascii_lowercase(), name.to_owned());
            }
        }
        for (name, labels) in values::<Vec<String>>(views, ENUM_PREFIX) {
            let (namespace, own) = records.split(name);
            let kind = Type::enumeration(namespace, own, &labels).ok();
            records.enums.extend(kind.map(|kind| (name.to_ascii_lowercase(), kind)));
        }
        for (name, definition) in values::<SequenceDefinition>(views, SEQUENCE_PREFIX) {
            let (namespace, own) = records.split(name);
            let sequence = Sequence::new(namespace, own, definition);
            records.sequences.insert(name.to_ascii_lowercase(), sequence);
        }
        for (_, comment) in values::<Comment>(views, COMMENT_PREFIX) {
            records.comments.insert(Record::comment(&comment.on).0.to_ascii_lowercase(), comment);
        }
        records.bytes = views.iter().map(|(_, sql)| 256 + 2 * sql.len()).sum();
        records
    }

    /// The schema and the own name of what SQLite knows by this name.
    pub fn split<'a>(&self, stored: &'a str) -> (&'a str, &'a str) {
        let exists = |name: &str| self.namespaces.contains_key(&name.to_ascii_lowercase());
        stored.split_once('.').filter(|parts| exists(parts.0)).unwrap_or((PUBLIC, stored))
    }
}

fn values<'a, T: for<'de> Deserialize<'de>>(
    views: &'a [(String, String)],
    prefix: &'a str,
) -> impl Iterator<Item = (&'a str, T)> {
    views.iter().filter_map(move |(name, sql)| {
        let name = name.strip_prefix(prefix)?;
        let value = tokens(sql, Syntax::Sqlite).find(|token| token.kind == Kind::String)?;
        Some((name, serde_json::from_str(&value.content()).ok()?))
    })
}

/// The name and the labels of an enum type, or of the one that an array holds.
pub(crate) fn enum_of(kind: Type) -> Option<(String, &'static [String])> {
    let own = kind.definition()?;
    Some((stored_name(&own.schema, &own.name), &own.labels[..]))
}
