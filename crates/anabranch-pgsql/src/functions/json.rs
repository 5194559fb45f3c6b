//! `json` and `jsonb`. A part is cut out of the text, so `json` keeps its spelling and `jsonb` its form.

use std::collections::BTreeMap;

use anabranch::Value;
use anabranch::dialect::Pairs;
use serde_json::value::RawValue;

use super::aggregates::collected;
use super::sets::column;
use super::{Body, Call, Library};
use crate::types::json::{Json, quote, read};
use crate::types::text::plain;
use crate::types::{array, datetime};
use crate::{Error, Result, Type};

/// `jsonb` comes first, and so takes the text of a table in SQLite's dialect.
const BOTH: &[Type] = &[Type::Jsonb, Type::Json];
const JSON: &[Type] = &[Type::Json];
const JSONB: &[Type] = &[Type::Jsonb];
const STOCK_TEXT: &str = "(CASE json_type({0} -> {1}) WHEN 'text' THEN {0} ->> {1} \
    WHEN 'null' THEN NULL ELSE {0} -> {1} END)";
const STOCK_TYPE: &str = "(CASE json_type({0}) WHEN 'text' THEN 'string' \
    WHEN 'integer' THEN 'number' WHEN 'real' THEN 'number' \
    WHEN 'true' THEN 'boolean' WHEN 'false' THEN 'boolean' ELSE json_type({0}) END)";

pub(super) fn define(library: &mut Library) {
    library.each(BOTH, "->(T, text) T", |c| Ok(part(c)?.into())).stock("({0} -> {1})");
    library.each(BOTH, "->(T, int4) T", |c| Ok(part(c)?.into())).stock("({0} -> {1})");
    library.each(BOTH, "->>(T, text) text", |c| unquoted(part(c)?.as_deref())).stock(STOCK_TEXT);
    library.each(BOTH, "->>(T, int4) text", |c| unquoted(part(c)?.as_deref())).stock(STOCK_TEXT);
    library.each(BOTH, "#>(T, text[]) T", |c| Ok(descend(c, &c.items_of(Type::Text, 1)?)?.into()));
    library.each(BOTH, "#>>(T, text[]) text", |c| {
        unquoted(descend(c, &c.items_of(Type::Text, 1)?)?.as_deref())
    });
    library.each(BOTH, "json_extract_path jsonb_extract_path(T, text...) T", |c| {
        Ok(descend(c, &c.values[1..])?.into())
    });
    library.each(BOTH, "json_extract_path_text jsonb_extract_path_text(T, text...) text", |c| {
        unquoted(descend(c, &c.values[1..])?.as_deref())
    });
    library
        .each(BOTH, "json_typeof jsonb_typeof(T) text", |c| Ok(type_name(&c.text(0)).into()))
        .stock(STOCK_TYPE);
    library
        .each(BOTH, "json_array_length jsonb_array_length(T) int4", |c| {
            Ok((elements(&c.text(0))?.len() as i64).into())
        })
        .stock("json_array_length({0})");

    library.add(
        BOTH,
        "json_array_elements jsonb_array_elements(T) T",
        Body::Set(|c| Ok(column(elements(&c.text(0))?.into_iter().map(Value::from).collect()))),
    );
    library.add(
        BOTH,
        "json_array_elements_text jsonb_array_elements_text(T) text",
        Body::Set(|c| {
            Ok(column(
                elements(&c.text(0))?.into_iter().map(Some).map(unquoted).collect::<Result<_>>()?,
            ))
        }),
    );
    library.add(
        BOTH,
        "json_object_keys jsonb_object_keys(T) text",
        Body::Set(|c| {
            Ok(column(members(&c.text(0))?.into_iter().map(|(key, _)| key.into()).collect()))
        }),
    );
    library.add(
        BOTH,
        "json_each jsonb_each(T) T",
        Body::Set(|c| each(c, |value| Ok(value.into()))),
    );
    library.add(BOTH, "json_each_text jsonb_each_text(T) text", Body::Set(|c| each(c, unquoted)));

    library.scalar("#json(T) json", |c| Ok(to_json(c.kind, c.value(0))?.into()));
    library
        .scalar("#row(any?...) json", |c| object(Type::Json, c.values, ["{", ":", ",", "}"]))
        .takes_null();
    library.each(JSON, "to_json row_to_json array_to_json(tojson) T", |c| Ok(c.value(0).clone()));
    library.each(JSONB, "to_jsonb(tojson) T", |c| c.kind.parse_text(&c.text(0)));
    for (kind, [array, object_of, array_agg, object_agg]) in [
        (
            JSON,
            [
                "json_build_array(tojson?...) T",
                "json_build_object(tojson?...) T",
                "json_agg(tojson) T",
                "json_object_agg(tojson, tojson) T",
            ],
        ),
        (
            JSONB,
            [
                "jsonb_build_array(tojson?...) T",
                "jsonb_build_object(tojson?...) T",
                "jsonb_agg(tojson) T",
                "jsonb_object_agg(tojson, tojson) T",
            ],
        ),
    ] {
        library.each(kind, array, |c| list(c.kind, c.values)).takes_null();
        library
            .each(kind, object_of, |c| object(c.kind, c.values, ["{", " : ", ", ", "}"]))
            .takes_null();
        library.add(kind, array_agg, collected(|c| list(c.kind, &c.items(0)?)));
        library.add(
            kind,
            object_agg,
            collected(|c| {
                let pairs: Result<Vec<_>> =
                    c.items(0)?.iter().map(|pair| array::load(c.kind, pair)).collect();
                object(c.kind, &pairs?.concat(), ["{ ", " : ", ", ", " }"])
            }),
        );
    }
}

fn type_name(json: &str) -> &'static str {
    match json.trim_start().as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

fn require(wanted: &str, json: &str) -> Result<()> {
    match type_name(json) {
        found if found == wanted => Ok(()),
        found => {
            Err(Error::invalid(format!("a JSON {wanted} is needed, but this is of type {found}")))
        }
    }
}

fn elements(json: &str) -> Result<Vec<&str>> {
    require("array", json)?;
    Ok(read::<Vec<&RawValue>>(json)?.into_iter().map(RawValue::get).collect())
}

/// In the order of the text.
fn members(json: &str) -> Result<Vec<(String, &str)>> {
    require("object", json)?;
    let found = read::<BTreeMap<String, &RawValue>>(json)?;
    let mut members: Vec<_> = found.into_iter().map(|(key, value)| (key, value.get())).collect();
    members.sort_by_key(|(_, value)| value.as_ptr());
    Ok(members)
}

fn each(call: &Call<'_>, convert: fn(Option<&str>) -> Result<Value>) -> Result<Pairs> {
    let pair = |(key, value): (String, &str)| Ok([key.into(), convert(Some(value))?]);
    Ok(Box::new(members(&call.text(0))?.into_iter().map(pair).collect::<Vec<_>>().into_iter()))
}

/// A negative one counts from the end.
pub(super) fn index(position: i64, length: usize) -> usize {
    if position < 0 { length.wrapping_add_signed(position as isize) } else { position as usize }
}

fn part(call: &Call<'_>) -> Result<Option<String>> {
    let wanted = if let Value::Integer(_) = call.value(1) { "array" } else { "object" };
    if type_name(&call.text(0)) == wanted { descend(call, &call.values[1..]) } else { Ok(None) }
}

fn descend(call: &Call<'_>, path: &[Value]) -> Result<Option<String>> {
    let whole = call.text(0);
    let mut json = &*whole;
    for step in path {
        let inner = match (type_name(json), plain(step)) {
            _ if *step == Value::Null => None,
            ("object", key) => members(json)?.into_iter().find(|it| it.0 == key).map(|it| it.1),
            ("array", position) => {
                let items = elements(json)?;
                position.parse().ok().and_then(|at| items.get(index(at, items.len())).copied())
            }
            _ => None,
        };
        let Some(inner) = inner else { return Ok(None) };
        json = inner;
    }
    Ok(Some(json.to_owned()))
}

fn unquoted(json: Option<&str>) -> Result<Value> {
    match json.map(|json| (json, type_name(json))) {
        None | Some((_, "null")) => Ok(Value::Null),
        Some((json, "string")) => Type::Text.parse_text(&read::<String>(json)?),
        Some((json, _)) => Ok(json.into()),
    }
}

fn to_json(kind: Type, value: &Value) -> Result<String> {
    Ok(match kind {
        _ if *value == Value::Null => "null".into(),
        Type::Json | Type::Jsonb => plain(value).into_owned(),
        Type::Bool => (kind.text(value)? == "t").to_string(),
        Type::Array(element) => {
            let array = array::Array::load(*element, value)?;
            let items = array.elements.iter().map(|it| to_json(*element, it));
            array.nest(items.collect::<Result<_>>()?, "[", "]")
        }
        Type::Timestamp => format!("\"{}\"", datetime::load(kind, value)?),
        Type::Timestamptz => format!("\"{}+00:00\"", datetime::load(kind, value)?),
        _ => {
            let text = kind.text(value)?;
            let is_number = kind.is_number() && !kind.is_oid() && Json::parse(&text).is_ok();
            if is_number { text.into_owned() } else { quote(&text) }
        }
    })
}

fn list(kind: Type, items: &[Value]) -> Result<Value> {
    let items: Result<Vec<_>> = items.iter().map(|item| to_json(kind, item)).collect();
    kind.parse_text(&format!("[{}]", items?.join(", ")))
}

/// From keys and values in turn, all of them JSON. PostgreSQL's functions each space it their own way.
fn object(kind: Type, items: &[Value], [open, colon, comma, close]: [&str; 4]) -> Result<Value> {
    let (pairs, []) = items.as_chunks() else {
        return Err(Error::invalid("argument list must have even number of elements"));
    };
    let member = |[key, value]: &[Value; 2]| match (key, type_name(&plain(key))) {
        (Value::Null, _) | (_, "object" | "array") => {
            Err(Error::invalid("a key must be a scalar, and not null"))
        }
        _ => Ok(quote(&plain(&unquoted(Some(&plain(key)))?)) + colon + &to_json(kind, value)?),
    };
    let members: Vec<_> = pairs.iter().map(member).collect::<Result<_>>()?;
    kind.parse_text(&format!("{open}{}{close}", members.join(comma)))
}
