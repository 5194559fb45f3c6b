//! Stored values as JSON, and JSON as stored values.
//!
//! Showing a value only reads its bytes. An object that LangGraph would rebuild by calling its
//! class appears as the data that the class would be given.

use std::fmt::Write as _;
use std::sync::Arc;

use anabranch_store::{Error, Result};
use rmpv::Value as Pack;
use serde_json::{Value as Json, json};

use super::stored::{Part, Stored};
use super::transcript::Transcript;
use crate::limits::MAX_NESTING;

/// Marks a value that comes with a table of stand-ins for what its serializer cannot hold.
const EXACT_PREFIX: &str = "exact:";
/// A list is split into its items if the first or the last is at least this long.
const SPLIT_ITEM_BYTES: usize = 128;
/// Of a key that is not text. Each map that is a key in another doubles the escapes of its own keys.
const MAX_SPELLED_KEY_BYTES: usize = 4096;

pub(crate) fn from_stored(value: &Stored) -> Json {
    match value {
        Stored::Part(part) => from_part(part),
        Stored::List(parts) => parts.iter().map(|part| from_part(part)).collect(),
        Stored::Map(entries) => {
            entries.iter().map(|(key, value)| (key.clone(), from_stored(value))).collect()
        }
        Stored::Snapshot(value) => from_stored(value),
        Stored::Transcript { id, head } => json!({"transcript_id": id, "head": head}),
    }
}

/// A checkpoint's channels. `transcript` reads one by its id and head.
pub(crate) fn state(
    channels: Vec<(String, Stored)>,
    transcript: impl Fn(&str, i64) -> Result<Transcript>,
) -> Result<serde_json::Map<String, Json>> {
    let show = |(name, value): (String, Stored)| match &value {
        Stored::Transcript { id, head } => {
            let entries = transcript(id, *head)?.entries;
            Ok((name, entries.iter().map(|entry| from_stored(&entry.value)).collect()))
        }
        other => Ok((name, from_stored(other))),
    };
    // LangGraph's edges are channels too, but they are no part of anyone's state.
    channels.into_iter().filter(|(name, _)| !name.starts_with("branch:to:")).map(show).collect()
}

pub(crate) fn from_part(part: &Part) -> Json {
    from_bytes(part.kind(), part.bytes())
}

/// Whether it is the key by which a value that JSON lacks is shown.
pub(crate) fn is_tag(key: &str) -> bool {
    ["$hex", "$opaque", "$ndarray"].contains(&key)
}

/// One entry of a stored map, without converting the others. Null if there is none.
pub(crate) fn field(kind: &str, bytes: &[u8], key: &str) -> Json {
    let find = |mut rest: &[u8]| {
        for _ in 0..rmp::decode::read_map_len(&mut rest).ok()? {
            let mut next =
                || rmpv::decode::read_value_ref_with_max_depth(&mut rest, 4 * MAX_NESTING).ok();
            let (name, value) = (next()?, next()?);
            if matches!(name, rmpv::ValueRef::String(name) if name.as_str() == Some(key)) {
                return from_pack(value.to_owned(), 1);
            }
        }
        None
    };
    let found = if kind == "msgpack" {
        find(bytes)
    } else {
        from_bytes(kind, bytes).get_mut(key).map(Json::take)
    };
    found.unwrap_or(Json::Null)
}

fn from_bytes(kind: &str, bytes: &[u8]) -> Json {
    let exact = kind.strip_prefix(EXACT_PREFIX);
    let shown = match exact.unwrap_or(kind) {
        "null" => Some(Json::Null),
        "bytes" | "bytearray" => Some(hex(bytes)),
        "json" => serde_json::from_slice(bytes).ok(),
        "msgpack" => read_msgpack(bytes, 0).and_then(|value| from_pack(value, 0)),
        _ => None,
    };
    let shown = if exact.is_some() { shown.and_then(without_stand_ins) } else { shown };
    shown.unwrap_or_else(|| json!({"$opaque": kind, "bytes": bytes.len()}))
}

fn hex(bytes: &[u8]) -> Json {
    let mut text = String::with_capacity(bytes.len() * 2);
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    json!({"$hex": text})
}

fn read_msgpack(mut bytes: &[u8], depth: usize) -> Option<Pack> {
    // The reader counts two for each level.
    let limit = 2 * (2 * MAX_NESTING).checked_sub(depth)?;
    rmpv::decode::read_value_with_max_depth(&mut bytes, limit).ok()
}

fn from_pack(value: Pack, depth: usize) -> Option<Json> {
    Some(match value {
        Pack::Nil => Json::Null,
        Pack::Boolean(value) => value.into(),
        Pack::Integer(number) => {
            number.as_i64().map(Json::from).or(number.as_u64().map(Json::from))?
        }
        Pack::F32(number) => float(number.into()),
        Pack::F64(number) => float(number),
        Pack::String(text) => String::from_utf8_lossy(text.as_bytes()).into(),
        Pack::Binary(bytes) => hex(&bytes),
        Pack::Array(items) => {
            items.into_iter().map(|item| from_pack(item, depth + 1)).collect::<Option<_>>()?
        }
        Pack::Map(entries) => {
            let entry = |(key, value)| {
                let key = from_pack(key, depth + 1)?;
                let is_text = key.is_string();
                let key =
                    Some(as_key(key)).filter(|it| is_text || it.len() <= MAX_SPELLED_KEY_BYTES)?;
                Some((key, from_pack(value, depth + 1)?))
            };
            Json::Object(entries.into_iter().map(entry).collect::<Option<_>>()?)
        }
        Pack::Ext(code, bytes) => extension(code, bytes, depth + 1)?,
    })
}

fn float(number: f64) -> Json {
    match number {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ if number.is_nan() => "NaN".into(),
        _ => number.into(),
    }
}

fn as_key(key: Json) -> String {
    if let Json::String(text) = key { text } else { key.to_string() }
}

/// LangGraph's extension types. Those up to 5 hold a module, a class and its arguments.
fn extension(code: i8, bytes: Vec<u8>, depth: usize) -> Option<Json> {
    if !(0..=8).contains(&code) {
        return Some(json!({"$opaque": format!("extension {code}"), "bytes": bytes.len()}));
    }
    let packed = read_msgpack(&bytes, depth)?;
    // Otherwise each level would keep a copy of all that is below it.
    drop(bytes);
    let mut fields = from_pack(packed, depth)?;
    Some(match code {
        6 => json!({"$ndarray": fields.get(0)?, "shape": fields.get(1)?}),
        7 => fields,
        8 => json!({"transcript_id": fields.get(0)?, "head": fields.get(1)?}),
        _ => match (fields.get(1)?.as_str(), fields.get(2)?.as_str()) {
            (Some("UUID"), Some(id)) if id.len() == 32 && id.is_ascii() => {
                [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-").into()
            }
            _ => fields.get_mut(2)?.take(),
        },
    })
}

/// Takes `[[[stand-in, text to show, exact form], ...], value]`.
fn without_stand_ins(mut pair: Json) -> Option<Json> {
    fn replace(value: Json, table: &[Json]) -> Json {
        match value {
            Json::Array(items) => items.into_iter().map(|item| replace(item, table)).collect(),
            Json::Object(entries) => {
                let key = |key: String| {
                    table
                        .iter()
                        .find(|row| as_key(row[0].clone()) == key)
                        .map_or(key, |row| as_key(row[1].clone()))
                };
                entries
                    .into_iter()
                    .map(|(name, value)| (key(name), replace(value, table)))
                    .collect()
            }
            scalar => {
                table.iter().find(|row| row[0] == scalar).map_or(scalar, |row| row[1].clone())
            }
        }
    }
    let value = pair.get_mut(1)?.take();
    Some(replace(value, pair.get(0)?.as_array()?))
}

pub(crate) fn to_stored(value: &Json) -> Result<Stored> {
    if let Json::Array(items) = value {
        let parts = items.iter().map(to_part).collect::<Result<Vec<_>>>()?;
        if [parts.first(), parts.last()]
            .into_iter()
            .flatten()
            .any(|part| part.bytes().len() >= SPLIT_ITEM_BYTES)
        {
            return Ok(Stored::List(Arc::new(parts)));
        }
    }
    to_part(value).map(Stored::Part)
}

pub(crate) fn to_part(value: &Json) -> Result<Arc<Part>> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, &to_pack(value, 0)?).expect("a vector takes any bytes");
    Part::new("msgpack", bytes)
}

fn to_pack(value: &Json, depth: usize) -> Result<Pack> {
    if depth > MAX_NESTING {
        return Err(Error::limit(format!("a value can nest at most {MAX_NESTING} deep")));
    }
    Ok(match value {
        Json::Null => Pack::Nil,
        Json::Bool(value) => (*value).into(),
        Json::Number(number) => (number.as_i64().map(Pack::from))
            .or(number.as_u64().map(Pack::from))
            .unwrap_or_else(|| number.as_f64().unwrap_or(f64::NAN).into()),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => {
            Pack::Array(items.iter().map(|item| to_pack(item, depth + 1)).collect::<Result<_>>()?)
        }
        Json::Object(entries) => {
            let entries = entries
                .iter()
                .map(|(key, value)| Ok((key.as_str().into(), to_pack(value, depth + 1)?)));
            Pack::Map(entries.collect::<Result<_>>()?)
        }
    })
}

/// For a front end that has no serializer of its own.
impl Part {
    /// In the format that threads and the store use.
    pub fn from_json(value: &Json) -> Result<Arc<Self>> {
        to_part(value)
    }

    /// As SQL shows it. No code that the value names is run.
    pub fn to_json(&self) -> Json {
        from_part(self)
    }
}
