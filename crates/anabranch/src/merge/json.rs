//! Merging two edits of a JSON object key by key. What neither touched keeps its exact text, so
//! no number is rounded on the way.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::limits::MAX_NESTING;

type Members<'a> = Vec<(String, &'a RawValue)>;

struct InOrder;

impl<'a> Visitor<'a> for InOrder {
    type Value = Members<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Members<'a>, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

struct Object<'a> {
    members: Members<'a>,
    by_key: BTreeMap<String, &'a str>,
}

/// `None` unless it is an object with no repeated key.
fn object(text: &str) -> Option<Object<'_>> {
    let mut reader = serde_json::Deserializer::from_str(text);
    let members = reader.deserialize_map(InOrder).ok()?;
    let by_key: BTreeMap<_, _> =
        members.iter().map(|(key, value)| (key.clone(), value.get())).collect();
    (reader.end().is_ok() && by_key.len() == members.len()).then_some(Object { members, by_key })
}

/// Equal apart from spacing, escapes and the order of keys.
fn same(a: Option<&str>, b: Option<&str>, depth: usize) -> bool {
    let (Some(a), Some(b), true) = (a, b, a != b && depth < MAX_NESTING) else { return a == b };
    let inner = |a: &str, b: &str| same(Some(a), Some(b), depth + 1);
    if let (Some(a), Some(b)) = (object(a), object(b)) {
        return a.by_key.keys().eq(b.by_key.keys())
            && a.by_key.values().zip(b.by_key.values()).all(|(a, b)| inner(a, b));
    }
    if let [Ok(a), Ok(b)] = [a, b].map(serde_json::from_str::<Vec<&RawValue>>) {
        return a.len() == b.len() && a.iter().zip(b).all(|(a, b)| inner(a.get(), b.get()));
    }
    matches!([a, b].map(serde_json::from_str::<String>), [Ok(a), Ok(b)] if a == b)
}

pub(super) struct Merged {
    /// The object with the source's values where they clash, and with the target's.
    pub preferring: [String; 2],
    /// The paths where they clash.
    pub clashes: Vec<String>,
}

/// Whether two cells hold the same document, whatever its spacing and the order of its keys.
pub(super) fn is_same(one: &crate::sql::Value, other: &crate::sql::Value) -> bool {
    let parse = |cell: &crate::sql::Value| match cell {
        crate::sql::Value::Text(text) => text.parse::<serde_json::Value>().ok(),
        _ => None,
    };
    parse(one).is_some_and(|one| Some(one) == parse(other))
}

/// `None` unless all three are objects. Equal new numbers clash, unless `numbers_may_agree`.
pub(super) fn merge(texts: [&str; 3], numbers_may_agree: bool) -> Option<Merged> {
    let mut clashes = Vec::new();
    let preferring = merge_at(texts, "$", 0, numbers_may_agree, &mut clashes)?;
    Some(Merged { preferring, clashes })
}

fn merge_at(
    texts: [&str; 3],
    path: &str,
    depth: usize,
    numbers_may_agree: bool,
    clashes: &mut Vec<String>,
) -> Option<[String; 2]> {
    let [Some(base), Some(source), Some(target)] =
        texts.map(|text| object(text).filter(|_| depth < MAX_NESTING))
    else {
        return None;
    };
    let new_in_source = source.members.iter().filter(|(key, _)| !target.by_key.contains_key(key));
    let mut members = [Vec::new(), Vec::new()];
    for (key, _) in target.members.iter().chain(new_in_source) {
        let [b, s, t] = [&base, &source, &target].map(|object| object.by_key.get(key).copied());
        let (path, owned) = (format!("{path}.{key}"), |text: Option<&str>| text.map(str::to_owned));
        let is_number = |text: Option<&str>| {
            text.is_some_and(|text| text.starts_with(|c: char| c == '-' || c.is_ascii_digit()))
        };
        let values = if same(b, s, depth) {
            [t, t].map(owned)
        } else if same(b, t, depth) {
            [s, s].map(owned)
        } else if let (Some(s), Some(t)) = (s, t)
            && let Some(nested) =
                merge_at([b.unwrap_or("{}"), s, t], &path, depth + 1, numbers_may_agree, clashes)
        {
            nested.map(Some)
        } else {
            if !same(s, t, depth) || (is_number(s) && !numbers_may_agree) {
                clashes.push(path);
            }
            [s, t].map(owned)
        };
        for (members, value) in members.iter_mut().zip(values) {
            members.extend(
                value.map(|value| format!("{}:{value}", serde_json::Value::from(key.as_str()))),
            );
        }
    }
    Some(members.map(|members| format!("{{{}}}", members.join(","))))
}
