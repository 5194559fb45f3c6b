//! The order of the types whose stored forms SQLite would sort wrongly.

use std::cmp::Ordering;

use anabranch::{ErrorKind, Value, budget};

use super::{Call, Library};
use crate::types::array::Array;
use crate::types::interval::Interval;
use crate::types::json::Json;
use crate::types::text::{plain, real};
use crate::types::{numeric, numeric_key};
use crate::{Error, Result, Type};

type Collation = fn(&str, &str) -> Ordering;

pub(super) const COLLATIONS: &[(&str, Collation)] = &[
    ("pg_numeric", |a, b| {
        // A followed column that is kept as text can hold this. `Infinity` and `NaN` sort last by themselves.
        let is_lowest = |text| text == "-Infinity";
        is_lowest(b).cmp(&is_lowest(a)).then_with(|| collate(Type::Numeric, a, b))
    }),
    ("pg_interval", |a, b| collate(Type::Interval, a, b)),
    ("pg_bpchar", |a, b| collate(Type::Bpchar, a, b)),
    ("pg_bpchar_array", |a, b| collate(Type::Bpchar.array(), a, b)),
    ("pg_jsonb", |a, b| collate(Type::Jsonb, a, b)),
    ("pg_array", |a, b| collate(Type::Text.array(), a, b)),
    ("pg_numeric_array", |a, b| collate(Type::Numeric.array(), a, b)),
    ("pg_jsonb_array", |a, b| collate(Type::Jsonb.array(), a, b)),
    ("pg_interval_array", |a, b| collate(Type::Interval.array(), a, b)),
];

/// The collation that sorts a type's values, which must be text.
pub(crate) fn collation_of(kind: Type) -> Option<&'static str> {
    Some(match kind {
        Type::Numeric => "pg_numeric",
        Type::Interval => "pg_interval",
        Type::Jsonb => "pg_jsonb",
        Type::Bpchar => "pg_bpchar",
        Type::Array(Type::Bpchar) => "pg_bpchar_array",
        Type::Array(Type::Numeric) => "pg_numeric_array",
        Type::Array(Type::Interval) => "pg_interval_array",
        Type::Array(Type::Jsonb) => "pg_jsonb_array",
        Type::Array(_) => "pg_array",
        _ => return None,
    })
}

/// The collation that a unique key needs, where equal values can be stored as different texts.
pub(crate) fn key_collation(kind: Type) -> Option<&'static str> {
    let varies =
        matches!(kind.element().unwrap_or(kind), Type::Interval | Type::Jsonb | Type::Numeric);
    collation_of(kind).filter(|_| varies && kind != Type::Numeric)
}

fn collate(kind: Type, a: &str, b: &str) -> Ordering {
    collated(kind, &a.into(), &b.into()).unwrap_or_else(|| a.cmp(b))
}

/// [`compare`], for a caller that takes no error. An interrupt or a limit still fails the statement.
pub(super) fn collated(kind: Type, a: &Value, b: &Value) -> Option<Ordering> {
    match compare(kind, a, b) {
        Err(error) if is_stop(&error) => {
            let is_limit = error.code == "54000";
            let kind = if is_limit { ErrorKind::LimitExceeded } else { ErrorKind::Interrupted };
            budget::fail_later(anabranch::Error::new(kind, error.message.clone()));
            None
        }
        order => order.ok(),
    }
}

fn is_stop(error: &Error) -> bool {
    ["54000", "57014"].contains(&error.code)
}

pub(super) fn define(library: &mut Library) {
    library.scalar("#order(numeric) bytea", |c| Ok(numeric_key::order(&c.decimal(0)?)));
    library.scalar("#equal(numeric) numeric", |c| Ok(numeric_key::equal(&c.decimal(0)?)));
    library.scalar("#below(numeric) numeric", |c| Ok(numeric_key::below(&c.decimal(0)?)));
    library.scalar("#above(numeric) numeric", |c| Ok(numeric_key::above(&c.decimal(0)?)));
    library.scalar("#units(numeric, int4) int8", |c| numeric_key::units(&c.decimal(0)?, c.int(1)?));
    // A plain comparison is left to SQLite. These serve `ANY` and `ALL`.
    library.scalar("=(T, T) bool", |c| Ok(both(c)?.is_eq().into()));
    library.scalar("<>(T, T) bool", |c| Ok(both(c)?.is_ne().into()));
    library.scalar("<(T, T) bool", |c| Ok(both(c)?.is_lt().into()));
    library.scalar("<=(T, T) bool", |c| Ok(both(c)?.is_le().into()));
    library.scalar(">(T, T) bool", |c| Ok(both(c)?.is_gt().into()));
    library.scalar(">=(T, T) bool", |c| Ok(both(c)?.is_ge().into()));
    library.scalar("greatest(T...) T", |c| extreme(c, Ordering::Greater)).takes_null();
    library.scalar("least(T...) T", |c| extreme(c, Ordering::Less)).takes_null();
    library
        .scalar("#nullif(T, T) T", |c| {
            Ok(if both(c)?.is_eq() { Value::Null } else { c.value(0).clone() })
        })
        .takes_null()
        .stock("nullif({*})");
}

fn both(call: &Call<'_>) -> Result<Ordering> {
    compare(call.kind, call.value(0), call.value(1))
}

fn extreme(call: &Call<'_>, wanted: Ordering) -> Result<Value> {
    let mut best = &Value::Null;
    for value in call.values.iter().filter(|value| **value != Value::Null) {
        if *best == Value::Null || compare(call.kind, value, best)? == wanted {
            best = value;
        }
    }
    Ok(best.clone())
}

/// A value that is not of the type equals nothing. An interrupt or a limit is still an error.
pub(super) fn is_equal(kind: Type, a: &Value, b: &Value) -> Result<bool> {
    match compare(kind, a, b) {
        Err(error) if is_stop(&error) => Err(error),
        order => Ok(order.is_ok_and(Ordering::is_eq)),
    }
}

/// NULL comes last, and equals itself.
pub(super) fn compare(kind: Type, a: &Value, b: &Value) -> Result<Ordering> {
    Ok(match (kind, a, b) {
        (_, Value::Null, _) | (_, _, Value::Null) => (*a == Value::Null).cmp(&(*b == Value::Null)),
        (_, Value::Integer(a), Value::Integer(b)) => a.cmp(b),
        (Type::Numeric, ..) => numeric::from_value(a)?.cmp(&numeric::from_value(b)?),
        (Type::Interval, ..) => {
            Interval::from_value(a)?.length_micros().cmp(&Interval::from_value(b)?.length_micros())
        }
        (Type::Bpchar, ..) => plain(a).trim_end_matches(' ').cmp(plain(b).trim_end_matches(' ')),
        (Type::Enum(it), ..) => it.rank(&plain(a))?.cmp(&it.rank(&plain(b))?),
        (Type::Jsonb, ..) => compare_json(&Json::parse(&plain(a))?, &Json::parse(&plain(b))?),
        (Type::Array(element), ..) => {
            let (a, b) = (Array::load(*element, a)?, Array::load(*element, b)?);
            let shape = |it: &Array| (it.elements.len(), it.lengths.len(), it.lengths.clone());
            let mut orders =
                a.elements.iter().zip(&b.elements).map(|(a, b)| compare(*element, a, b));
            orders
                .find(|it| !matches!(it, Ok(Ordering::Equal)))
                .unwrap_or(Ok(shape(&a).cmp(&shape(&b))))?
        }
        (Type::Float4 | Type::Float8, ..) | (_, Value::Real(_), _) | (_, _, Value::Real(_)) => {
            let (a, b) = (real(a)?, real(b)?);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
        _ => plain(a).cmp(&plain(b)),
    })
}

fn compare_json(a: &Json, b: &Json) -> Ordering {
    let rank = |json: &Json| match json {
        Json::Null => (0, 0),
        Json::String(_) => (1, 0),
        Json::Number(_) => (2, 0),
        Json::Bool(truth) => (3, usize::from(*truth)),
        Json::Array(items) => (4, items.len()),
        Json::Object(members) => (5, members.len()),
    };
    let inside = || match (a, b) {
        (Json::String(a), Json::String(b)) => Some(a.cmp(b)),
        (Json::Number(a), Json::Number(b)) => Some(a.cmp(b)),
        (Json::Array(a), Json::Array(b)) => {
            a.iter().zip(b).map(|(a, b)| compare_json(a, b)).find(|order| order.is_ne())
        }
        (Json::Object(a), Json::Object(b)) => (a.iter().zip(b))
            .map(|(a, b)| a.0.cmp(b.0).then_with(|| compare_json(a.1, b.1)))
            .find(|order| order.is_ne()),
        _ => None,
    };
    rank(a).cmp(&rank(b)).then_with(|| inside().unwrap_or(Ordering::Equal))
}
