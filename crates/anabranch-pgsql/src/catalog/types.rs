//! The relations of `pg_catalog` that describe types.

use super::tables::{number, oid};
use super::{Definition, Rows, Source, row};
use crate::Type;
use crate::schema::{Schema, enum_of, namespace_oid, oid_from};
use crate::types::SCALARS;

const DEFAULT_COLLATION: i64 = 100;
const FIRST_LABEL_OID: i64 = 0x4900_0000;

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "pg_type",
        columns: "oid oid; typname name; typnamespace oid; typowner oid = 10; typlen int2;
            typbyval bool = column4 BETWEEN 1 AND 8; typtype char; typcategory char;
            typisdefined bool = 1; typdelim char = ','; typrelid oid = 0; typelem oid; typarray oid;
            typinput text; typnotnull bool = 0; typbasetype oid = 0; typtypmod int4 = -1;
            typndims int4 = 0; typcollation oid; typdefault text = NULL; typacl text[] = NULL",
        rows: Source::Rows(types),
    },
    Definition {
        name: "pg_enum",
        columns: "oid oid; enumtypid oid; enumsortorder float4 = column3 + 0.0; enumlabel name = column4",
        rows: Source::Rows(|schema| schema.enums().flat_map(labels).collect()),
    },
    Definition {
        name: "pg_collation",
        columns: "oid oid; collname name; collnamespace oid = 11; collowner oid = 10",
        rows: Source::Rows(|_| vec![row![DEFAULT_COLLATION, "default"], row![950_i64, "C"]]),
    },
];

pub(super) fn collation(kind: Type) -> i64 {
    if kind.facts().kind.is_text() { DEFAULT_COLLATION } else { 0 }
}

/// As in `pg_type`.
pub(super) fn type_name(kind: Type) -> String {
    format!("{}{}", if kind.element().is_some() { "_" } else { "" }, kind.facts().name)
}

pub(super) fn type_namespace(kind: Type) -> &'static str {
    kind.definition().map_or("pg_catalog", |definition| &definition.schema)
}

fn labels(kind: Type) -> Rows {
    let (name, labels) = enum_of(kind).unwrap_or_default();
    let describe = |(at, label): (usize, &String)| {
        row![oid_from(FIRST_LABEL_OID, &format!("{name} {label}")), oid(kind), number(at), &**label]
    };
    labels.iter().enumerate().map(describe).collect()
}

fn types(schema: &Schema) -> Rows {
    let describe = |kind: Type| {
        // These two are arrays with a text of their own.
        let vector = match kind.facts().name {
            "int2vector" => Some(Type::Int2),
            "oidvector" => Some(Type::Oid),
            _ => None,
        };
        let element = kind.element().or(vector);
        let category = match kind {
            _ if element.is_some() => "A",
            Type::Enum(_) => "E",
            Type::Bool => "B",
            Type::Interval => "T",
            _ if kind.is_number() => "N",
            _ if kind.is_text() => "S",
            _ if kind.is_moment() || kind == Type::Time => "D",
            _ => "U",
        };
        let input = match kind {
            Type::Array(_) => "array_in".into(),
            Type::Enum(_) => "enum_in".into(),
            _ => format!("{}in", kind.facts().name),
        };
        row![
            oid(kind),
            type_name(kind),
            namespace_oid(type_namespace(kind)),
            i64::from(kind.size()),
            if category == "E" { "e" } else { "b" },
            category,
            element.map_or(0, oid),
            if kind.element().is_some() { 0 } else { oid(kind.array()) },
            input,
            collation(kind)
        ]
    };
    let scalars = SCALARS.iter().map(|facts| facts.kind).chain(schema.enums());
    scalars.flat_map(|kind| [kind, kind.array()]).map(describe).collect()
}
