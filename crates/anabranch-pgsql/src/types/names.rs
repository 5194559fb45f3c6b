//! The names of types in SQL, and their modifiers: `varchar(20)`, `numeric(8,2)`, `timestamp(3)`.

use super::{SCALARS, Type};
use crate::{Error, Result};

/// PostgreSQL adds this to a length or a precision, to make a modifier.
const HEADER: i32 = 4;

/// A type and its modifier, which is -1 if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Declared(pub Type, pub i32);

impl Declared {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let lower = lower.strip_prefix("pg_catalog.").unwrap_or(&lower);
        // SQLite's grammar wants the modifier last.
        let lower = &match lower.split_once(" array(") {
            Some((name, modifier)) => format!("{name}({modifier}[]"),
            None => lower.to_owned(),
        };
        // As in PostgreSQL, the sizes and the number of dimensions are no part of the type.
        let brackets = lower.split_once('[').map(|(element, _)| element);
        if let Some(element) = brackets.or_else(|| Some(lower.split_once(" array")?.0)) {
            return Self::parse(element).map(|Self(kind, modifier)| Self(kind.array(), modifier));
        }
        let (before, rest) = lower.split_once('(').unwrap_or((lower, ""));
        let (numbers, after) = rest.split_once(')').unwrap_or_default();
        let name = before.split_whitespace().chain(after.split_whitespace());
        let name = name.collect::<Vec<_>>().join(" ");
        let numbers = numbers.split_terminator(',').map(|number| number.trim().parse());
        let invalid = || Error::unsupported(format!("the type {text}"));
        let numbers: Vec<i32> = numbers.collect::<Result<_, _>>().map_err(|_| invalid())?;
        let kind = match (name.as_str(), &numbers[..]) {
            ("char" | "character", []) => return Ok(Self(Type::Bpchar, 1 + HEADER)),
            ("float", [1..=24]) => return Ok(Self(Type::Float4, -1)),
            ("float", [] | [25..=53]) => return Ok(Self(Type::Float8, -1)),
            ("char", _) => Type::Bpchar,
            ("int", _) => Type::Int4,
            ("decimal" | "dec", _) => Type::Numeric,
            ("char varying", _) => Type::Varchar,
            _ => {
                let bare = name.trim_matches('"');
                let found = SCALARS.iter().find(|facts| facts.name == bare || facts.title == name);
                found.ok_or_else(invalid)?.kind
            }
        };
        let modifier = match (kind, &numbers[..]) {
            (_, []) => -1,
            (Type::Varchar | Type::Bpchar, &[length @ 1..=10_485_760]) => length + HEADER,
            (Type::Numeric, &[precision @ 1..=1000]) => (precision << 16) + HEADER,
            (Type::Numeric, &[precision @ 1..=1000, scale @ 0..=1000]) => {
                (precision << 16) + scale + HEADER
            }
            (Type::Time | Type::Timestamp | Type::Timestamptz, &[digits @ 0..=6]) => digits,
            _ => return Err(invalid()),
        };
        Ok(Self(kind, modifier))
    }

    /// The type of a column that SQLite's schema declares so. `None` if it can hold anything.
    pub fn of_column(declared: &str) -> Option<Self> {
        let lower = declared.to_ascii_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| lower.contains(part));
        let kind = match lower.as_str() {
            // In SQLite's dialect these have 64 bits, or no length.
            "int" | "integer" | "smallint" => Type::Int8,
            "real" => Type::Float8,
            "char" | "character" | "name" | "interval" => Type::Text,
            "datetime" => Type::Timestamp,
            _ => match Self::parse(lower.strip_suffix(" text").unwrap_or(&lower)) {
                Ok(found) => return Some(found),
                Err(_) if has(&["int"]) => Type::Int8,
                Err(_) if has(&["char", "clob", "text"]) => Type::Text,
                Err(_) if has(&["blob"]) => Type::Bytea,
                Err(_) if has(&["real", "floa", "doub"]) => Type::Float8,
                Err(_) => return None,
            },
        };
        Some(Self(kind, -1))
    }

    /// How SQLite's schema declares it: a name that gives the right affinity, and reads back.
    pub fn for_column(self) -> String {
        let Self(kind, _) = self;
        let name = kind.facts().name.to_ascii_uppercase();
        match kind {
            Type::Enum(_) => "TEXT".into(),
            Type::Array(Type::Enum(_)) => "TEXT ARRAY".into(),
            Type::Array(_) => format!("{name} ARRAY{}", self.arguments()),
            Type::Json | Type::Jsonb | Type::Interval => format!("{name} TEXT"),
            Type::Name | Type::Char => "TEXT".into(),
            Type::Bool => "BOOLEAN".into(),
            Type::Bytea => "BLOB".into(),
            _ => name + &self.arguments(),
        }
    }

    pub fn length(self) -> Option<usize> {
        usize::try_from(self.1 - HEADER).ok()
    }

    pub fn precision_and_scale(self) -> Option<(i64, i64)> {
        self.length().map(|both| ((both >> 16) as i64, (both & 0xffff) as i64))
    }

    fn arguments(self) -> String {
        match (self.0.facts().kind, self.precision_and_scale()) {
            (Type::Numeric, Some((precision, scale))) => format!("({precision},{scale})"),
            (Type::Varchar | Type::Bpchar, Some(_)) => format!("({})", self.1 - HEADER),
            (Type::Time | Type::Timestamp | Type::Timestamptz, _) if self.1 >= 0 => {
                format!("({})", self.1)
            }
            _ => String::new(),
        }
    }
}

impl std::fmt::Display for Declared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let title = self.0.to_string();
        let (name, rest) =
            title.split_at(title.find(" with").or(title.find('[')).unwrap_or(title.len()));
        write!(f, "{name}{}{rest}", self.arguments())
    }
}
