//! SQL values, rows, commit ids and times as JSON.

use anabranch_store::{CommitId, Error, Result, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};

use crate::diff::{self, hex};
use crate::sql::Value;

/// How to write an infinity, which JSON lacks.
#[derive(Clone, Copy, Debug)]
pub enum Infinity {
    /// `{"$real": "inf"}`, which cannot be mistaken for text.
    Tagged,
    /// `"Infinity"`, as in the states of `agent.checkpoints`.
    Text,
}

impl Value {
    /// A blob is `{"$hex": "00ff"}`, and an infinity `{"$real": "inf"}`.
    pub fn to_json(&self) -> Json {
        self.to_json_with(Infinity::Tagged)
    }

    pub fn to_json_with(&self, infinity: Infinity) -> Json {
        match (self, infinity) {
            (Self::Null, _) => Json::Null,
            (Self::Integer(number), _) => (*number).into(),
            (Self::Real(f64::INFINITY), Infinity::Text) => "Infinity".into(),
            (Self::Real(f64::NEG_INFINITY), Infinity::Text) => "-Infinity".into(),
            (Self::Real(number), _) if number.is_finite() => (*number).into(),
            (Self::Real(number), _) => json!({"$real": number.to_string()}),
            (Self::Text(text), _) => text.as_str().into(),
            (Self::Blob(bytes), _) => json!({"$hex": hex(bytes)}),
        }
    }

    /// The reverse of [`Self::to_json`].
    pub fn from_json(json: &Json) -> Result<Self> {
        let tagged = |tag: &str| json.get(tag)?.as_str();
        let byte = |pair: &[u8]| {
            u8::from_str_radix(str::from_utf8(pair).ok().filter(|p| p.len() == 2)?, 16).ok()
        };
        let value = match json {
            Json::Null => Some(Self::Null),
            Json::Bool(flag) => Some((*flag).into()),
            Json::Number(number) if number.is_f64() => number.as_f64().map(Self::Real),
            Json::Number(number) => number.as_i64().map(Self::Integer),
            Json::String(text) => Some(text.as_str().into()),
            _ => (tagged("$hex")
                .and_then(|hex| hex.as_bytes().chunks(2).map(byte).collect())
                .map(Self::Blob))
            .or_else(|| tagged("$real")?.parse().ok().map(Self::Real)),
        };
        value.ok_or_else(|| Error::invalid(format!("{json} is not an SQL value")))
    }
}

impl diff::Row {
    pub fn to_json(&self) -> Json {
        self.iter().map(|(name, value)| (name, value.to_json())).collect()
    }
}

/// Each column's value. A blob is `{"$hex": "00ff"}`, and an infinity `{"$real": "inf"}`.
#[derive(Debug)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = Object))]
pub struct Row(pub diff::Row);

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value.to_json())))
    }
}

/// A commit's id.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "openapi", schema(as = CommitId, value_type = String))]
pub struct Id(pub CommitId);

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
pub struct Time(pub Timestamp);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// For how many values a JSON text needs room, found without reading them. A value can take far more
/// memory than its text.
#[doc(hidden)]
pub fn count_values(json: &[u8]) -> usize {
    let (mut count, mut in_text, mut is_escaped) = (1, false, false);
    for &byte in json {
        in_text ^= byte == b'"' && !is_escaped;
        is_escaped = in_text && byte == b'\\' && !is_escaped;
        count += match byte {
            b',' | b':' if !in_text => 1,
            // A list starts with room for several.
            b'[' | b'{' if !in_text => 3,
            _ => 0,
        };
    }
    count
}
