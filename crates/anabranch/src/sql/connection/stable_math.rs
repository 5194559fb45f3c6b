//! The three math functions whose results in release 0.1 differ from those of SQLite's own.
//!
//! A stored index on an expression holds its results. If one changed, even in its last digit, a search
//! through the index would miss rows, in every past version too. So these keep their results for good.

use anabranch_store::{Result, budget};
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;

/// SQLite turns NaN into NULL, which is the answer for every argument outside a domain.
fn positive(x: f64) -> f64 {
    if x > 0.0 { x } else { f64::NAN }
}

fn argument(call: &Context<'_>, index: usize) -> f64 {
    match budget::exempt(|| call.get_raw(index)) {
        ValueRef::Integer(number) => number as f64,
        ValueRef::Real(number) => number,
        // Rust would also read "inf" and "nan" as numbers.
        other => (other.as_str().ok().filter(|text| text.contains(|c: char| c.is_ascii_digit())))
            .and_then(|text| text.trim().parse().ok())
            .unwrap_or(f64::NAN),
    }
}

pub(super) fn register(db: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8
        | FunctionFlags::SQLITE_DETERMINISTIC
        | FunctionFlags::SQLITE_INNOCUOUS;
    db.create_scalar_function("acosh", 1, flags, |call| Ok(argument(call, 0).acosh()))?;
    db.create_scalar_function("asinh", 1, flags, |call| Ok(argument(call, 0).asinh()))?;
    Ok(db.create_scalar_function("log", 2, flags, |call| {
        Ok(positive(argument(call, 1)).ln() / positive(argument(call, 0).ln()))
    })?)
}
