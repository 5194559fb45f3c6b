//! Enums. A value is stored as its label, and sorts by that label's place in the list.
//!
//! A [`Type`] is `Copy`, so each definition is kept for the life of the process. One name can have other
//! labels on another branch, so an OID does not identify a definition, but its description does.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, OnceLock, PoisonError, RwLock};

use xxhash_rust::xxh3::xxh3_64;

use super::{Facts, Type};
use crate::error::excerpt;
use crate::lexer::quote_name;
use crate::{Error, Result};

const FIRST_OID: u32 = 0x6000_0000;
const OID_COUNT: u32 = 0x2000_0000;
/// For all the definitions that a process has seen.
const MAX_BYTES: usize = 256 << 20;

pub struct EnumType {
    pub schema: String,
    pub name: String,
    pub labels: Vec<String>,
    /// A JSON array of the schema, the name and the labels.
    pub(crate) description: String,
    title: String,
    ranks: HashMap<String, usize>,
    facts: OnceLock<Facts>,
}

#[derive(Default)]
struct Known {
    by_description: foldhash::HashMap<&'static str, &'static EnumType>,
    by_oid: HashMap<u32, &'static EnumType>,
    bytes: usize,
}

static KNOWN: LazyLock<RwLock<Known>> = LazyLock::new(RwLock::default);

fn known(description: &str) -> Option<Type> {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known.by_description.get(description).copied().map(Type::Enum)
}

impl Type {
    pub fn enumeration(schema: &str, name: &str, labels: &[String]) -> Result<Self> {
        let words = [schema, name].into_iter().chain(labels.iter().map(String::as_str));
        let description = serde_json::Value::from_iter(words).to_string();
        if let Some(found) = known(&description) {
            return Ok(found);
        }
        let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = known.by_description.get(description.as_str()) {
            return Ok(Self::Enum(found));
        }
        let bytes = known.bytes + 512 + 3 * description.len() + 96 * labels.len();
        if bytes > MAX_BYTES {
            let message = format!("there is no room left for the definition of the enum {name}");
            return Err(Error::new("54000", message)
                .with_hint("A process keeps every definition of an enum until it restarts."));
        }
        let prefix = if schema == "public" { String::new() } else { quote_name(schema) + "." };
        let new: &'static EnumType = Box::leak(Box::new(EnumType {
            schema: schema.to_owned(),
            name: name.to_owned(),
            labels: labels.to_vec(),
            description,
            title: prefix + &quote_name(name),
            ranks: labels.iter().cloned().zip(0..).collect(),
            facts: OnceLock::new(),
        }));
        known.bytes = bytes;
        known.by_description.insert(&new.description, new);
        known.by_oid.insert(new.facts().oid, new);
        Ok(Self::Enum(new))
    }

    /// From the [`EnumType::description`] in a translated statement or a stored expression.
    pub(crate) fn described(description: &str) -> Result<Self> {
        if let Some(found) = known(description) {
            return Ok(found);
        }
        match &serde_json::from_str::<Vec<String>>(description).unwrap_or_default()[..] {
            [schema, name, labels @ ..] => Self::enumeration(schema, name, labels),
            _ => Err(Error::invalid(format!("\"{}\" is not an enum", excerpt(description)))),
        }
    }

    /// The type that a client names for a parameter. Of an enum only the name counts: the statement
    /// takes the labels from its own schema.
    pub fn of_parameter(oid: u32) -> Option<Self> {
        Self::from_oid(oid).or_else(|| {
            let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
            let kind = Self::Enum(known.by_oid.get(&(oid & !1))?);
            Some(if kind.oid() == oid { kind } else { kind.array() })
        })
    }

    /// That of an enum, or of an array's elements.
    pub(crate) fn definition(self) -> Option<&'static EnumType> {
        match self {
            Self::Enum(definition) | Self::Array(&Self::Enum(definition)) => Some(definition),
            _ => None,
        }
    }
}

impl EnumType {
    pub(super) fn facts(&'static self) -> &'static Facts {
        self.facts.get_or_init(|| {
            let oid = FIRST_OID + ((xxh3_64(self.title.as_bytes()) as u32 % OID_COUNT) & !1);
            let (kind, name, title) = (Type::Enum(self), &self.name, &self.title);
            Facts { kind, oid, array_oid: oid + 1, size: 4, name, title }
        })
    }

    /// The label's place in the list, from 0.
    pub(crate) fn rank(&self, label: &str) -> Result<usize> {
        self.ranks.get(label).copied().ok_or_else(|| {
            let (title, label) = (&self.title, excerpt(label));
            Error::new("22P02", format!("invalid input value for enum {title}: \"{label}\""))
        })
    }
}

impl PartialEq for EnumType {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for EnumType {}

impl Hash for EnumType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl fmt::Debug for EnumType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}
