//! `jsonb`: JSON with exact numbers, and each key once, the shorter keys first.

use std::collections::BTreeMap;
use std::fmt;

use bigdecimal::BigDecimal;
use serde_json::value::RawValue;

use super::{Type, array, numeric};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    Number(BigDecimal),
    String(String),
    Array(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_raw(read(text)?, 0, &mut 0)
    }

    /// `digits` counts those of the numbers so far, which an exponent can multiply.
    fn from_raw(raw: &RawValue, depth: usize, digits: &mut usize) -> Result<Self> {
        if depth > anabranch::MAX_NESTING {
            return Err(Error::new("54001", "the JSON is nested too deeply"));
        }
        let (text, mut inner) = (raw.get(), |raw| Self::from_raw(raw, depth + 1, digits));
        Ok(match text.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(text == "true"),
            Some(b'"') => Self::String(read(text)?),
            Some(b'[') => {
                Self::Array(read::<Vec<_>>(text)?.into_iter().map(inner).collect::<Result<_>>()?)
            }
            Some(b'{') => {
                let members = read::<BTreeMap<String, _>>(text)?.into_iter();
                Self::Object(
                    members.map(|(key, raw)| Ok((key, inner(raw)?))).collect::<Result<_>>()?,
                )
            }
            _ => {
                let number = numeric::parse(text)?;
                *digits += number.digits() as usize
                    + number.fractional_digit_count().unsigned_abs() as usize;
                array::require_items(0, *digits)?;
                Self::Number(number)
            }
        })
    }
}

pub(crate) fn read<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    // One string is one value, however long.
    if !text.starts_with('"') {
        array::require_items_in(text)?;
    }
    serde_json::from_str(text)
        .map_err(|error| Error::bad_text(Type::Json, text).with_detail(error.to_string()))
}

pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { ", " };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Number(number) => f.write_str(&number.to_plain_string()),
            Self::String(text) => f.write_str(&quote(text)),
            Self::Array(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|(key, _)| key.len());
                f.write_str("{")?;
                for (index, (key, value)) in members.into_iter().enumerate() {
                    write!(f, "{}{}: {value}", comma(index), quote(key))?;
                }
                f.write_str("}")
            }
        }
    }
}
