//! What only `jsonb` can do: searching and changing.

use std::collections::HashSet;

use anabranch::{Value, interrupt};

use super::call::require_room;
use super::json::index;
use super::{Call, Library};
use crate::types::json::{Json, quote};
use crate::{Error, Result, Type};

const STEPS_PER_COMPARISON: usize = 32;

pub(super) fn define(library: &mut Library) {
    library.scalar("@>(jsonb, jsonb) bool", |c| Ok(includes(&c.json(0)?, &c.json(1)?)?.into()));
    library.scalar("<@(jsonb, jsonb) bool", |c| Ok(includes(&c.json(1)?, &c.json(0)?)?.into()));
    library.scalar("?(jsonb, text) bool", |c| Ok(has(&c.json(0)?, &c.text(1)).into()));
    library.scalar("?|(jsonb, text[]) bool", |c| Ok(has_each(c)?.contains(&true).into()));
    library.scalar("?&(jsonb, text[]) bool", |c| Ok((!has_each(c)?.contains(&false)).into()));
    library.scalar("||(jsonb, jsonb) jsonb", |c| {
        Ok(concatenate(c.json(0)?, c.json(1)?).to_string().into())
    });
    library.scalar("-(jsonb, text) jsonb", |c| without(c, &[c.text(1).into_owned()]));
    library.scalar("-(jsonb, text[]) jsonb", |c| without(c, &c.texts(1)?));
    library.scalar("-(jsonb, int4) jsonb", |c| match c.json(0)? {
        Json::Array(_) => edit(c, &[c.text(1).into_owned()], None),
        _ => Err(Error::invalid("only an array has an element to delete by its index")),
    });
    library.scalar("#-(jsonb, text[]) jsonb", |c| edit(c, &path(c)?, None));
    library.scalar("jsonb_set(jsonb, text[], jsonb, bool?) jsonb", |c| {
        edit(c, &path(c)?, Some(c.json(2)?))
    });
    library.scalar("jsonb_pretty(jsonb) text", |c| {
        let json = c.json(0)?;
        require_room(margins(&json, 1))?;
        Ok(pretty(&json, 0).into())
    });
    library.scalar("jsonb_strip_nulls(jsonb) jsonb", |c| {
        let mut json = c.json(0)?;
        strip_nulls(&mut json);
        Ok(json.to_string().into())
    });
}

/// At the top, an array also includes a bare element of its own.
fn includes(whole: &Json, part: &Json) -> Result<bool> {
    let is_scalar = !matches!(part, Json::Array(_) | Json::Object(_));
    Ok(contains(whole, part)?
        || matches!(whole, Json::Array(items) if is_scalar && items.contains(part)))
}

fn contains(whole: &Json, part: &Json) -> Result<bool> {
    interrupt::spend(STEPS_PER_COMPARISON)?;
    let is_not = |usual: bool| move |found: &Result<bool>| found.as_ref().ok() != Some(&usual);
    let first_missing = match (whole, part) {
        (Json::Object(whole), Json::Object(part)) => (part.iter())
            .map(|(key, part)| whole.get(key).map_or(Ok(false), |whole| contains(whole, part)))
            .find(is_not(true)),
        (Json::Array(whole), Json::Array(part)) => {
            let anywhere = |part| whole.iter().map(|it| contains(it, part)).find(is_not(false));
            part.iter().map(|part| anywhere(part).unwrap_or(Ok(false))).find(is_not(true))
        }
        _ => return Ok(whole == part),
    };
    first_missing.unwrap_or(Ok(true))
}

fn is_string(json: &Json, text: &str) -> bool {
    matches!(json, Json::String(own) if own == text)
}

fn has(json: &Json, key: &str) -> bool {
    match json {
        Json::Object(members) => members.contains_key(key),
        Json::Array(items) => items.iter().any(|item| is_string(item, key)),
        scalar => is_string(scalar, key),
    }
}

fn has_each(call: &Call<'_>) -> Result<Vec<bool>> {
    let json = call.json(0)?;
    let length = if let Json::Array(items) = &json { items.len() } else { 1 };
    let has = |key: &String| Ok(interrupt::spend(length).map(|()| has(&json, key))?);
    call.texts(1)?.iter().map(has).collect()
}

fn concatenate(left: Json, right: Json) -> Json {
    let items = |json| if let Json::Array(items) = json { items } else { vec![json] };
    match (left, right) {
        (Json::Object(left), Json::Object(right)) => {
            Json::Object(left.into_iter().chain(right).collect())
        }
        (left, right) => Json::Array([items(left), items(right)].concat()),
    }
}

fn scalar() -> Error {
    Error::invalid("a scalar has no parts to change")
}

fn without(call: &Call<'_>, keys: &[String]) -> Result<Value> {
    let (mut json, keys) = (call.json(0)?, keys.iter().collect::<HashSet<_>>());
    match &mut json {
        Json::Object(members) => members.retain(|key, _| !keys.contains(key)),
        Json::Array(items) => {
            items.retain(|item| !matches!(item, Json::String(it) if keys.contains(it)))
        }
        _ => return Err(scalar()),
    }
    Ok(json.to_string().into())
}

fn path(call: &Call<'_>) -> Result<Vec<String>> {
    if call.items_of(Type::Text, 1)?.contains(&Value::Null) {
        return Err(Error::new("22004", "an element of the path is null"));
    }
    call.texts(1)
}

/// Sets what is at the path, or deletes it.
fn edit(call: &Call<'_>, path: &[String], new: Option<Json>) -> Result<Value> {
    let mut json = call.json(0)?;
    if !matches!(json, Json::Array(_) | Json::Object(_)) {
        return Err(scalar());
    }
    edit_at(&mut json, path, new, call.int_or(3, 1)? != 0)?;
    Ok(json.to_string().into())
}

fn edit_at(json: &mut Json, path: &[String], new: Option<Json>, may_add: bool) -> Result<()> {
    let Some((step, rest)) = path.split_first() else { return Ok(()) };
    match json {
        Json::Object(members) => match (members.get_mut(step), new) {
            (Some(inner), new) if !rest.is_empty() => edit_at(inner, rest, new, may_add)?,
            (Some(inner), Some(new)) => *inner = new,
            (Some(_), None) => drop(members.remove(step)),
            (None, Some(new)) if rest.is_empty() && may_add => {
                drop(members.insert(step.clone(), new))
            }
            (None, _) => {}
        },
        Json::Array(items) => {
            let position = step.parse().map_err(|_| Error::bad_text("integer", step))?;
            let (at, end) =
                (index(position, items.len()), if position < 0 { 0 } else { items.len() });
            match (items.get_mut(at), new) {
                (Some(inner), new) if !rest.is_empty() => edit_at(inner, rest, new, may_add)?,
                (Some(inner), Some(new)) => *inner = new,
                (Some(_), None) => drop(items.remove(at)),
                (None, Some(new)) if rest.is_empty() && may_add => items.insert(end, new),
                (None, _) => {}
            }
        }
        _ => {}
    }
    Ok(())
}

fn strip_nulls(json: &mut Json) {
    match json {
        Json::Object(members) => {
            members.retain(|_, value| *value != Json::Null);
            members.values_mut().for_each(strip_nulls);
        }
        Json::Array(items) => items.iter_mut().for_each(strip_nulls),
        _ => {}
    }
}

/// The bytes by which [`pretty`] indents.
fn margins(json: &Json, depth: usize) -> usize {
    let line = |item| 4 * depth + margins(item, depth + 1);
    match json {
        Json::Array(items) => items.iter().map(line).sum(),
        Json::Object(members) => members.values().map(line).sum(),
        _ => 0,
    }
}

fn pretty(json: &Json, depth: usize) -> String {
    let (open, lines, close): (_, Vec<_>, _) = match json {
        Json::Array(items) => {
            ('[', items.iter().map(|item| pretty(item, depth + 1)).collect(), ']')
        }
        Json::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| key.len());
            let line = |(key, value): (&String, _)| {
                format!("{}: {}", quote(key), pretty(value, depth + 1))
            };
            ('{', members.into_iter().map(line).collect(), '}')
        }
        scalar => return scalar.to_string(),
    };
    let margin = format!("\n{}", "    ".repeat(depth));
    let lines: Vec<_> = lines.iter().map(|line| format!("{margin}    {line}")).collect();
    format!("{open}{}{margin}{close}", lines.join(","))
}
