//! Converting a value to another type, and fitting it to a length or a precision.

use anabranch::Value;
use bigdecimal::{RoundingMode, ToPrimitive, Zero};
use jiff::SignedDuration;
use jiff::civil::Time;

use super::array::each;
use super::interval::Interval;
use super::json::Json;
use super::text::{plain, real};
use super::{Declared, Type, datetime, numeric};
use crate::{Error, Result};

/// How readily PostgreSQL converts one type to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// Each type converts by itself to those after it.
const WIDENING: &[&[Type]] = &[
    &[Type::Int2, Type::Int4, Type::Int8, Type::Numeric, Type::Float4, Type::Float8],
    &[Type::Date, Type::Timestamp, Type::Timestamptz],
    &[Type::Time, Type::Interval],
];

/// How many steps of widening lead from one type to the other. Negative if it narrows.
pub(crate) fn widening(from: Type, to: Type) -> Option<isize> {
    WIDENING.iter().find_map(|chain| {
        let place = |kind| chain.iter().position(|&other| other == kind).map(|at| at as isize);
        Some(place(to)? - place(from)?)
    })
}

pub(crate) fn coercion(from: Type, to: Type) -> Option<Coercion> {
    Some(match (from, to) {
        _ if from == to || (from.is_text() && to.is_text()) => Coercion::Implicit,
        (Type::Array(from), Type::Array(to)) => coercion(*from, *to)?,
        _ if from.is_integer() && to.is_oid() => Coercion::Implicit,
        _ if let Some(steps) = widening(from, to) => {
            if steps > 0 {
                Coercion::Implicit
            } else {
                Coercion::Assignment
            }
        }
        (Type::Timestamp | Type::Timestamptz, Type::Time) => Coercion::Assignment,
        _ if to.is_text() || (from.is_json() && to.is_json()) => Coercion::Assignment,
        _ if from.is_oid() && to.is_integer() => Coercion::Assignment,
        (Type::Bool, Type::Int4) | (Type::Int4, Type::Bool) => Coercion::Explicit,
        (Type::Jsonb, _) if to.is_number() || to == Type::Bool => Coercion::Explicit,
        _ if from.is_text() => Coercion::Explicit,
        _ => return None,
    })
}

/// For two types that have a [`coercion`].
pub(crate) fn convert(value: &Value, from: Type, to: Type) -> Result<Value> {
    let whole = |number: Option<i64>| Ok(to.fit(number.ok_or(Error::out_of_range(to))?)?.into());
    match (from, to) {
        _ if *value == Value::Null => Ok(Value::Null),
        (Type::Array(from), Type::Array(to)) => each(*from, value, |it| convert(it, *from, *to)),
        (Type::Bool, Type::Int4) => Ok((from.text(value)? == "t").into()),
        (Type::Bool, _) => Ok(if from.text(value)? == "t" { "true" } else { "false" }.into()),
        (Type::Int4, Type::Bool) => Ok((from.integer(value)? != 0).into()),
        (Type::Numeric, _) if to.is_integer() => {
            whole(numeric::round(&numeric::from_value(value)?, 0, RoundingMode::HalfUp).to_i64())
        }
        _ if from.is_float() && to.is_integer() => whole(real(value)?.round_ties_even().to_i64()),
        _ if from.is_integer() && to.is_integer() => whole(Some(from.integer(value)?)),
        _ if from.is_number() && to.is_float() => to.float(real(value)?),
        (Type::Float4 | Type::Float8, Type::Numeric) => {
            let decimals = if from == Type::Float4 { 5 } else { 14 };
            numeric::to_value(
                &numeric::parse(&format!("{:.decimals$e}", real(value)?))?.normalized(),
            )
        }
        _ if from.is_moment() && to.is_moment() => {
            datetime::store(to, datetime::load(from, value)?)
        }
        (Type::Interval, Type::Time) => {
            let span = SignedDuration::from_micros(Interval::from_value(value)?.micros);
            Ok(datetime::store_time(Time::MIN.wrapping_add(span)))
        }
        (Type::Jsonb, _) if to.is_number() || to == Type::Bool => match Json::parse(&plain(value))?
        {
            Json::Bool(truth) if to == Type::Bool => Ok(truth.into()),
            Json::Number(_) if to != Type::Bool => convert(value, Type::Numeric, to),
            _ => Err(Error::invalid(format!("cannot cast this jsonb value to type {to}"))),
        },
        (Type::Bpchar, _) => to.parse_text(plain(value).trim_end_matches(' ')),
        _ => to.parse_text(&from.text(value)?),
    }
}

/// Rounds as the modifier asks. Text that is too long is cut by a cast, and otherwise an error.
pub(crate) fn fit(value: &Value, declared: Declared, is_cast: bool) -> Result<Value> {
    let Declared(kind, modifier) = declared;
    let rounded = |micros: i64| {
        let unit = 10i64.pow(6 - modifier.clamp(0, 6) as u32);
        (micros + unit / 2).div_euclid(unit) * unit
    };
    Ok(match kind {
        _ if *value == Value::Null || modifier < 0 => value.clone(),
        Type::Array(element) => {
            each(*element, value, |it| fit(it, Declared(*element, modifier), is_cast))?
        }
        Type::Varchar | Type::Bpchar => {
            let text = plain(value);
            let end = declared.length().and_then(|length| text.char_indices().nth(length));
            let (kept, cut) = text.split_at(end.map_or(text.len(), |(at, _)| at));
            if !is_cast && cut.contains(|c| c != ' ') {
                return Err(Error::new("22001", format!("value too long for type {declared}")));
            }
            match kind == Type::Bpchar && is_cast {
                true => pad(kept, declared)?,
                false => kind.parse_text(kept)?,
            }
        }
        Type::Numeric => {
            let (precision, scale) = declared.precision_and_scale().unwrap_or_default();
            let number = numeric::round(&numeric::from_value(value)?, scale, RoundingMode::HalfUp);
            if !number.is_zero() && number.digits() as i64 > precision {
                return Err(Error::new("22003", "numeric field overflow")
                    .with_detail(format!("The value does not fit {declared}.")));
            }
            numeric::to_value(&number)?
        }
        Type::Timestamp | Type::Timestamptz => {
            let micros = rounded(datetime::unix_micros(datetime::load(kind, value)?));
            datetime::store(kind, datetime::from_unix_micros(micros)?)?
        }
        Type::Time => {
            let micros = datetime::parse_time(&plain(value))?.duration_since(Time::MIN).as_micros();
            let span = SignedDuration::from_micros(rounded(micros as i64));
            datetime::store_time(Time::MIN.checked_add(span).map_err(|_| datetime::out_of_range())?)
        }
        _ => value.clone(),
    })
}

/// The text of a `char`, with the spaces that fill its length.
pub(crate) fn pad(text: &str, declared: Declared) -> Result<Value> {
    let missing = declared.length().unwrap_or(0).saturating_sub(text.chars().count());
    super::array::require_items(0, missing)?;
    Ok((text.to_owned() + &" ".repeat(missing)).into())
}

/// What a column of this type holds for the value.
pub(crate) fn store(value: &Value, declared: Declared) -> Result<Value> {
    match fit(value, declared, false)? {
        text @ Value::Text(_) if declared.0 == Type::Numeric => {
            numeric::to_stored(&numeric::from_value(&text)?)
        }
        Value::Text(text) if declared.0 == Type::Bpchar => Type::Bpchar.parse_text(&text),
        fitted => Ok(fitted),
    }
}
