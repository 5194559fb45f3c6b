//! PostgreSQL's types, and the form in which SQLite holds each.
//!
//! | type | stored as |
//! |---|---|
//! | `bool` | the integer 0 or 1 |
//! | `int2`, `int4`, `int8`, `oid`, `regclass`, `regtype` | an integer |
//! | `float4`, `float8` | a real; NaN is the text `NaN`, which sorts last as it should |
//! | `numeric` | in a table, an integer or a real that is exactly the number; on its way, also decimal text |
//! | `text`, `varchar`, `name`, `"char"` | text |
//! | `bpchar` | in a table, text without its padding; on its way, with it |
//! | `int2vector`, `oidvector` | text, with a space between the numbers |
//! | `bytea` | a blob |
//! | `uuid` | text in lower case, with hyphens |
//! | `json` | the text as it was given |
//! | `jsonb` | the text that PostgreSQL prints |
//! | `date`, `time`, `timestamp` | `2026-03-01`, `09:30:00`, `2026-03-01 09:30:00.250000`: six decimals or none |
//! | `timestamptz` | the same in UTC, followed by `+00:00` |
//! | `interval` | ISO 8601 text, such as `P14M3DT4.5S`; compared through a function |
//! | an enum | its label |
//! | an array | a JSON array of the stored forms, nested for each further dimension; a blob is the text `\x...` |
//!
//! A table made in SQLite's dialect can hold any value in any column, so reading is lenient: a value
//! that is not in its type's form is converted as its text would be.

pub(crate) mod array;
pub(crate) mod cast;
mod date_spellings;
pub(crate) mod datetime;
mod enumeration;
pub(crate) mod interval;
pub(crate) mod json;
mod names;
pub(crate) mod numeric;
pub(crate) mod numeric_analysis;
pub(crate) mod numeric_key;
pub(crate) mod text;

use std::fmt;

use anabranch::Value;

pub use enumeration::EnumType;
pub(crate) use names::Declared;

use crate::lexer::quote_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Varchar,
    Bpchar,
    Name,
    /// The catalog's one-byte `"char"`.
    Char,
    Oid,
    Regclass,
    Regtype,
    /// The catalog's lists of numbers, as a client gets them. Inside a query they are arrays.
    Int2Vector,
    OidVector,
    Bytea,
    Uuid,
    Json,
    Jsonb,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Enum(&'static EnumType),
    /// Of any number of dimensions. See [`Type::array`].
    Array(&'static Type),
}

pub(crate) struct Facts {
    pub kind: Type,
    pub oid: u32,
    pub array_oid: u32,
    pub size: i16,
    /// As in `pg_type`.
    pub name: &'static str,
    /// As in SQL's standard.
    pub title: &'static str,
}

macro_rules! facts {
    ($($kind:ident $oid:literal $array_oid:literal $size:literal $name:literal $title:literal,)*) => {
        &[$(Facts {
            kind: Type::$kind, oid: $oid, array_oid: $array_oid, size: $size, name: $name, title: $title,
        },)*]
    };
}

pub(crate) static SCALARS: &[Facts] = facts![
    Int4 23 1007 4 "int4" "integer",
    Text 25 1009 -1 "text" "text",
    Int8 20 1016 8 "int8" "bigint",
    Bool 16 1000 1 "bool" "boolean",
    Int2 21 1005 2 "int2" "smallint",
    Float4 700 1021 4 "float4" "real",
    Float8 701 1022 8 "float8" "double precision",
    Numeric 1700 1231 -1 "numeric" "numeric",
    Varchar 1043 1015 -1 "varchar" "character varying",
    Bpchar 1042 1014 -1 "bpchar" "character",
    Name 19 1003 64 "name" "name",
    Char 18 1002 1 "char" "\"char\"",
    Oid 26 1028 4 "oid" "oid",
    Regclass 2205 2210 4 "regclass" "regclass",
    Regtype 2206 2211 4 "regtype" "regtype",
    Int2Vector 22 1006 -1 "int2vector" "int2vector",
    OidVector 30 1013 -1 "oidvector" "oidvector",
    Bytea 17 1001 -1 "bytea" "bytea",
    Uuid 2950 2951 16 "uuid" "uuid",
    Json 114 199 -1 "json" "json",
    Jsonb 3802 3807 -1 "jsonb" "jsonb",
    Date 1082 1182 4 "date" "date",
    Time 1083 1183 8 "time" "time without time zone",
    Timestamp 1114 1115 8 "timestamp" "timestamp without time zone",
    Timestamptz 1184 1185 8 "timestamptz" "timestamp with time zone",
    Interval 1186 1187 16 "interval" "interval",
];

impl Type {
    /// Those of its elements, for an array.
    pub(crate) fn facts(self) -> &'static Facts {
        match self {
            Self::Array(element) => element.facts(),
            Self::Enum(definition) => definition.facts(),
            _ => SCALARS.iter().find(|facts| facts.kind == self).expect("every scalar is listed"),
        }
    }

    pub fn oid(self) -> u32 {
        if self.element().is_some() { self.facts().array_oid } else { self.facts().oid }
    }

    /// Only PostgreSQL's own types have the same OID everywhere.
    pub fn from_oid(oid: u32) -> Option<Self> {
        let facts = SCALARS.iter().find(|facts| facts.oid == oid || facts.array_oid == oid)?;
        Some(if facts.oid == oid { facts.kind } else { facts.kind.array() })
    }

    /// How a translated statement names it to a function: by its OID, or an enum by its description.
    pub(crate) fn to_argument(self) -> String {
        let brackets = if self.element().is_some() { "[]" } else { "" };
        match self.definition() {
            Some(definition) => quote_text(&format!("{}{brackets}", definition.description)),
            None => self.oid().to_string(),
        }
    }

    pub(crate) fn from_argument(argument: &Value) -> Option<Self> {
        match argument {
            Value::Integer(oid) => Self::from_oid(*oid as u32),
            Value::Text(text) => match text.strip_suffix("[]") {
                Some(element) => Self::described(element).ok().map(Self::array),
                None => Self::described(text).ok(),
            },
            _ => None,
        }
    }

    /// In bytes, or -1 if it varies.
    pub fn size(self) -> i16 {
        if self.element().is_some() { -1 } else { self.facts().size }
    }

    pub fn element(self) -> Option<Self> {
        if let Self::Array(element) = self { Some(*element) } else { None }
    }

    /// The array of this type.
    pub fn array(self) -> Self {
        Self::Array(&self.facts().kind)
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8) || self.is_oid()
    }

    pub(crate) fn is_oid(self) -> bool {
        matches!(self, Self::Oid | Self::Regclass | Self::Regtype)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub(crate) fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || self == Self::Numeric
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Varchar | Self::Bpchar | Self::Name | Self::Char)
    }

    pub(crate) fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonb)
    }

    /// A date, or a date with a time.
    pub(crate) fn is_moment(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Timestamptz)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.facts().title, if self.element().is_some() { "[]" } else { "" })
    }
}
