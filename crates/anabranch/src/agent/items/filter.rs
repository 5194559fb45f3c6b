//! Filters on an item's value, with the operators of LangGraph's stores.

use std::cmp::Ordering;

use anabranch_store::{Error, Result};
use serde_json::{Map, Value as Json};

use crate::agent::json;

const OPERATORS: [&str; 6] = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"];

pub(super) struct Filter(Map<String, Json>);

fn has_operators(wanted: &Map<String, Json>) -> bool {
    wanted.keys().any(|key| key.starts_with('$') && !json::is_tag(key))
}

fn validate(wanted: &Json) -> Result<()> {
    match wanted {
        Json::Object(entries) if has_operators(entries) => {
            entries.keys().find(|key| !OPERATORS.contains(&key.as_str())).map_or(Ok(()), |key| {
                Err(Error::invalid(format!(
                    "{key:?} is not a filter operator; there are {}",
                    OPERATORS.join(", ")
                )))
            })
        }
        Json::Object(entries) => entries.values().try_for_each(validate),
        Json::Array(items) => items.iter().try_for_each(validate),
        _ => Ok(()),
    }
}

/// The sign and the digits of a whole number, however it is written.
fn whole_digits(value: &Json) -> Option<(bool, String)> {
    let text = match value {
        Json::String(text) => text.trim().to_owned(),
        Json::Number(number) if !number.is_f64() => number.to_string(),
        _ => format!("{:.0}", value.as_f64().filter(|real| real.fract() == 0.0)?),
    };
    let digits = text.trim_start_matches(['+', '-', '0']);
    let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
    is_whole.then(|| (text.starts_with('-'), digits.to_owned()))
}

/// Integers exactly, and a boolean as 0 or 1.
fn compare_numbers(a: &Json, b: &Json) -> Option<Ordering> {
    const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;
    let real = |value: &Json| {
        value
            .as_f64()
            .or_else(|| value.as_bool().map(f64::from))
            .or_else(|| value.as_str()?.trim().parse().ok())
    };
    let (first, second) = (real(a)?, real(b)?);
    // Different integers can round to one float.
    if first == second
        && first.abs() >= LARGEST_EXACT
        && let Some(((is_negative, a), (_, b))) = whole_digits(a).zip(whole_digits(b))
    {
        let by_size = (a.len(), &a).cmp(&(b.len(), &b));
        return Some(if is_negative { by_size.reverse() } else { by_size });
    }
    first.partial_cmp(&second)
}

fn equal(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Array(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
        }
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| equal(a, b)))
        }
        (Json::Number(_) | Json::Bool(_), Json::Number(_) | Json::Bool(_)) => {
            compare_numbers(a, b) == Some(Ordering::Equal)
        }
        _ => a == b,
    }
}

/// Text that spells a number counts as one. Other text, such as a date, compares with text.
fn order(a: &Json, b: &Json) -> Option<Ordering> {
    compare_numbers(a, b).or_else(|| Some(a.as_str()?.cmp(b.as_str()?)))
}

fn matches(found: &Json, wanted: &Json) -> bool {
    match wanted {
        Json::Object(entries) if has_operators(entries) => {
            entries.iter().all(|(operator, operand)| match operator.as_str() {
                "$eq" => equal(found, operand),
                "$ne" => !equal(found, operand),
                "$gt" => order(found, operand).is_some_and(Ordering::is_gt),
                "$gte" => order(found, operand).is_some_and(Ordering::is_ge),
                "$lt" => order(found, operand).is_some_and(Ordering::is_lt),
                _ => order(found, operand).is_some_and(Ordering::is_le),
            })
        }
        Json::Object(entries) => {
            found.is_object() && entries.iter().all(|(key, wanted)| matches(&found[key], wanted))
        }
        Json::Array(wanted) => found.as_array().is_some_and(|found| {
            found.len() == wanted.len()
                && found.iter().zip(wanted).all(|(found, wanted)| matches(found, wanted))
        }),
        _ => equal(found, wanted),
    }
}

impl Filter {
    pub fn new(wanted: Json) -> Result<Self> {
        let Json::Object(wanted) = wanted else {
            return Err(Error::invalid("a filter is a dictionary"));
        };
        wanted.values().try_for_each(validate).map(|()| Self(wanted))
    }

    /// A missing field counts as null.
    pub fn accepts(&self, kind: &str, bytes: &[u8]) -> bool {
        self.0.iter().all(|(key, wanted)| matches(&json::field(kind, bytes, key), wanted))
    }
}
