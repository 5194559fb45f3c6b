//! SQLite's math functions, which the bundled build leaves out.

use std::f64::consts::PI;

use anabranch_store::Result;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

use super::Value;

type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

const ROUNDING: &[(&str, Unary)] =
    &[("ceil", f64::ceil), ("ceiling", f64::ceil), ("floor", f64::floor), ("trunc", f64::trunc)];

const UNARY: &[(&str, Unary)] = &[
    ("acos", f64::acos),
    ("acosh", f64::acosh),
    ("asin", f64::asin),
    ("asinh", f64::asinh),
    ("atan", f64::atan),
    ("atanh", f64::atanh),
    ("cos", f64::cos),
    ("cosh", f64::cosh),
    ("degrees", f64::to_degrees),
    ("exp", f64::exp),
    ("radians", f64::to_radians),
    ("sin", f64::sin),
    ("sinh", f64::sinh),
    ("sqrt", f64::sqrt),
    ("tan", f64::tan),
    ("tanh", f64::tanh),
    ("ln", |x| positive(x).ln()),
    ("log", |x| positive(x).log10()),
    ("log10", |x| positive(x).log10()),
    ("log2", |x| positive(x).log2()),
];

const BINARY: &[(&str, Binary)] = &[
    ("atan2", f64::atan2),
    ("mod", |x, y| x % y),
    ("pow", f64::powf),
    ("power", f64::powf),
    ("log", |base, x| positive(x).ln() / positive(base.ln())),
];

/// SQLite turns NaN into NULL, which is the answer for every argument outside a domain.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

fn integer(value: ValueRef<'_>) -> Option<i64> {
    value.as_i64().ok().or_else(|| value.as_str().ok()?.trim().parse().ok())
}

fn real(value: ValueRef<'_>) -> f64 {
    match value {
        ValueRef::Integer(number) => number as f64,
        ValueRef::Real(number) => number,
        // Rust would also read "inf" and "nan" as numbers.
        _ => (value.as_str().ok().filter(|text| text.contains(|c: char| c.is_ascii_digit())))
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(f64::NAN),
    }
}

pub(super) fn register(db: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    for &(name, round) in ROUNDING {
        db.create_scalar_function(name, 1, flags, move |call| {
            let x = call.get_raw(0);
            Ok(integer(x).map_or_else(|| Value::Real(round(real(x))), Value::Integer))
        })?;
    }
    for &(name, apply) in UNARY {
        db.create_scalar_function(name, 1, flags, move |call| Ok(apply(real(call.get_raw(0)))))?;
    }
    for &(name, apply) in BINARY {
        db.create_scalar_function(name, 2, flags, move |call| {
            let (x, y) = (real(call.get_raw(0)), real(call.get_raw(1)));
            Ok((!x.is_nan() && !y.is_nan()).then(|| apply(x, y)))
        })?;
    }
    Ok(db.create_scalar_function("pi", 0, flags, |_| Ok(PI))?)
}
