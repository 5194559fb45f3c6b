//! Arrays of one dimension: `{1,2}` for a client, `[1,2]` in SQLite.

use anabranch::Value;
use anabranch::budget::{self, Purpose};
use serde_json::Value as Json;

use super::Type;
use super::text::plain;
use crate::error::excerpt;
use crate::{Error, Result};

/// As a value and as JSON, in lists that grow by doubling.
const BYTES_PER_ITEM: usize = 192;

/// Call it before making a list of `count` items, whose text has `bytes` in all.
pub(crate) fn require_items(count: usize, bytes: usize) -> Result<()> {
    Ok(budget::require(Purpose::Work, count * BYTES_PER_ITEM + 4 * bytes)?)
}

/// [`require_items`], for all that an array or a JSON document in this text can hold.
pub(crate) fn require_items_in(text: &str) -> Result<()> {
    // A short text cannot hold enough to count.
    if text.len() < 1024 {
        return Ok(());
    }
    anabranch::interrupt::spend(text.len())?;
    require_items(anabranch::output::count_values(text.as_bytes()), text.len())
}

/// The stored form of an array with these stored elements.
pub(crate) fn store<'a>(elements: impl IntoIterator<Item = &'a Value>) -> Value {
    let element = |value: &Value| match value {
        Value::Null => Json::Null,
        Value::Integer(number) => (*number).into(),
        Value::Real(number) if number.is_finite() => (*number).into(),
        other => plain(other).into(),
    };
    Json::from_iter(elements.into_iter().map(element)).to_string().into()
}

/// The stored elements of a stored array.
pub(crate) fn load(element: Type, array: &Value) -> Result<Vec<Value>> {
    let text = plain(array);
    require_items_in(&text)?;
    let items: Vec<Json> = serde_json::from_str(&text).map_err(|_| malformed(&text))?;
    let load = |item| match item {
        Json::Null => Ok(Value::Null),
        Json::Bool(truth) => Ok(truth.into()),
        Json::Number(number) => Ok(number.as_i64().map_or(number.as_f64().into(), Value::Integer)),
        Json::String(text) if element == Type::Bytea || element.is_float() => {
            element.parse_text(&text)
        }
        Json::String(text) => Ok(text.into()),
        nested => Ok(nested.to_string().into()),
    };
    items.into_iter().map(load).collect()
}

fn malformed(text: &str) -> Error {
    Error::new("22P02", format!("malformed array literal: \"{}\"", excerpt(text)))
}

pub(crate) fn parse(element: Type, text: &str) -> Result<Vec<Value>> {
    let inside = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let inside = inside.ok_or_else(|| malformed(text))?;
    require_items_in(text)?;
    let (mut chars, mut elements) = (inside.chars().peekable(), Vec::new());
    let mut more = !inside.trim().is_empty();
    while more {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let (mut item, quoted) = (String::new(), chars.next_if_eq(&'"').is_some());
        while let Some(next) = chars.next_if(|&next| next != if quoted { '"' } else { ',' }) {
            item.push(match next {
                '\\' => chars.next().ok_or_else(|| malformed(text))?,
                '{' if !quoted => return Err(Error::unsupported("an array of several dimensions")),
                '}' | '"' if !quoted => return Err(malformed(text)),
                other => other,
            });
        }
        let is_whole = if quoted { chars.next().is_some() } else { !item.is_empty() };
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        more = chars.next_if_eq(&',').is_some();
        if !is_whole || (!more && chars.peek().is_some()) {
            return Err(malformed(text));
        }
        elements.push(match item.trim_end() {
            _ if quoted => element.parse_text(&item)?,
            bare if bare.eq_ignore_ascii_case("null") => Value::Null,
            bare => element.parse_text(bare)?,
        });
    }
    Ok(elements)
}

pub(crate) fn format(element: Type, elements: &[Value]) -> Result<String> {
    let item = |value: &Value| {
        if *value == Value::Null {
            return Ok("NULL".to_owned());
        }
        let text = element.text(value)?;
        let is_special = |c: char| c.is_ascii_whitespace() || "{},\"\\".contains(c);
        Ok(if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        } else {
            text.into_owned()
        })
    };
    Ok(format!("{{{}}}", elements.iter().map(item).collect::<Result<Vec<_>>>()?.join(",")))
}
