//! The columns of a table that we write. Each remembers in its metadata which column it copies.

use std::sync::Arc;

use anabranch::Result;
use anabranch::lake::ColumnShape;
use delta_kernel::arrow::datatypes::{self, Schema, SchemaRef};
use serde_json::{Value as Json, json};

use super::storage::unusable;
use crate::columns::Kind;

const TIMESTAMP: Kind = Kind::Timestamp { is_zoned: true };
const NAMES: [(Kind, &str); 8] = [
    (Kind::Text, "string"),
    (Kind::Unset, "string"),
    (Kind::Bool, "boolean"),
    (Kind::Long, "long"),
    (Kind::Double, "double"),
    (Kind::Date, "date"),
    (TIMESTAMP, "timestamp"),
    (Kind::Binary, "binary"),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Field {
    pub name: String,
    pub kind: Kind,
    /// The id of the column that it copies, and its declared type. `None` once that is dropped.
    pub source: Option<(u64, String)>,
}

/// The oldest protocol has no time without a zone.
pub(super) fn kind_for(declared: &str) -> Kind {
    match Kind::of_declared(declared) {
        Kind::Timestamp { .. } => TIMESTAMP,
        other => other,
    }
}

pub(super) fn type_name(kind: Kind) -> String {
    match kind {
        Kind::Decimal(digits, scale) => format!("decimal({digits},{scale})"),
        _ => NAMES.iter().find(|it| it.0 == kind).map_or("string", |it| it.1).to_owned(),
    }
}

impl Field {
    pub fn of(column: &ColumnShape) -> Self {
        let source = Some((column.id, column.declared_type.clone()));
        Self { name: column.name.clone(), kind: kind_for(&column.declared_type), source }
    }

    /// Those that a history has before its table's.
    pub fn of_history() -> [Self; 4] {
        let own = [
            ("_op", Kind::Text),
            ("_commit", Kind::Text),
            ("_time", TIMESTAMP),
            ("_seq", Kind::Long),
        ];
        own.map(|(name, kind)| Self { name: name.to_owned(), kind, source: None })
    }

    pub fn to_json(&self) -> Json {
        let mut metadata = json!({});
        if let Some((id, declared)) = &self.source {
            metadata =
                json!({"anabranch.column": format!("{id:x}"), "anabranch.declared": declared});
        }
        if self.kind == Kind::Unset {
            metadata["anabranch.unset"] = "true".into();
        }
        json!({"name": self.name, "type": type_name(self.kind), "nullable": true, "metadata": metadata})
    }

    pub fn from_json(json: &Json) -> Result<Self> {
        let (name, metadata) = (json["name"].as_str().unwrap_or_default(), &json["metadata"]);
        let kind = match json["type"].as_str().unwrap_or_default() {
            _ if metadata.get("anabranch.unset").is_some() => Some(Kind::Unset),
            decimal if decimal.starts_with("decimal") => Some(kind_for(&decimal.to_uppercase())),
            other => NAMES.iter().find(|it| it.1 == other).map(|it| it.0),
        };
        let kind = kind.ok_or_else(|| {
            unusable(format_args!(
                "its column {name:?} has the type {}, which is none of ours",
                json["type"]
            ))
        })?;
        let id =
            metadata["anabranch.column"].as_str().and_then(|id| u64::from_str_radix(id, 16).ok());
        let declared = metadata["anabranch.declared"].as_str().map(str::to_owned);
        Ok(Self { name: name.to_owned(), kind, source: id.zip(declared) })
    }
}

pub(super) fn arrow_schema(fields: &[Field]) -> SchemaRef {
    let fields = fields.iter().map(|it| datatypes::Field::new(&it.name, it.kind.arrow(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
