//! Stand-ins for a `numeric` that SQLite compares exactly.
//!
//! A column holds integers and doubles, and a computed value can lie between two of those. It is
//! compared with a column through its neighbour on the proper side, so that an index still serves.

use anabranch::Value;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::numeric::{from_value, to_stored};
use crate::{Error, Result};

/// From here on a double has no fraction.
const FIRST_WHOLE_DOUBLE: f64 = (1u64 << 52) as f64;

/// Bytes that sort as the numbers do: the sign, the exponent and the digits.
pub(crate) fn order(number: &BigDecimal) -> Value {
    if number.is_zero() {
        return vec![1].into();
    }
    let (digits, scale) = number.as_bigint_and_scale();
    let digits = digits.magnitude().to_string();
    let exponent = (digits.len() as i64 - scale + 0x8000) as u16;
    // The last byte puts a shorter number before a longer one, and after it once all are inverted.
    let magnitude =
        exponent.to_be_bytes().into_iter().chain(digits.trim_end_matches('0').bytes()).chain([0]);
    let (sign, mask) = if number.is_negative() { (0, 0xff) } else { (2, 0) };
    Value::Blob([sign].into_iter().chain(magnitude.map(|byte| byte ^ mask)).collect())
}

/// What a column would hold or, if none can, a blob that equals only that of the same number.
pub(crate) fn equal(number: &BigDecimal) -> Value {
    to_stored(number).unwrap_or_else(|_| order(number))
}

/// The largest value that a column can hold and that is not above the number.
pub(crate) fn below(number: &BigDecimal) -> Value {
    neighbour(number, RoundingMode::Floor)
}

/// The smallest value that a column can hold and that is not below the number.
pub(crate) fn above(number: &BigDecimal) -> Value {
    neighbour(number, RoundingMode::Ceiling)
}

fn neighbour(number: &BigDecimal, mode: RoundingMode) -> Value {
    if let Ok(stored) = to_stored(number) {
        return stored;
    }
    let nearest: f64 = number.to_plain_string().parse().unwrap_or_default();
    let whole = number.with_scale_round(0, mode).to_i64();
    if let Some(whole) = whole.filter(|_| nearest.abs() >= FIRST_WHOLE_DOUBLE) {
        return whole.into();
    }
    let is_above = from_value(&nearest.into()).map_or(nearest > 0.0, |held| held > *number);
    match (mode, is_above) {
        (RoundingMode::Floor, true) if nearest == i64::MAX as f64 => i64::MAX.into(),
        (RoundingMode::Floor, _) if is_above || nearest == i64::MIN as f64 => {
            nearest.next_down().into()
        }
        (RoundingMode::Ceiling, false) if nearest == i64::MIN as f64 => i64::MIN.into(),
        (RoundingMode::Ceiling, false) => nearest.next_up().into(),
        _ => nearest.into(),
    }
}

/// The number as a count of its last decimal's units, to which SQLite can add a frame's offset exactly.
pub(crate) fn units(number: &BigDecimal, scale: i64) -> Result<Value> {
    let units = number * BigDecimal::new(1.into(), -scale);
    units.to_i64().filter(|_| units.is_integer()).map(Value::Integer).ok_or_else(|| {
        Error::unsupported(format!(
            "RANGE with an offset over the numeric {}",
            number.to_plain_string()
        ))
        .with_hint("Cast what the window sorts by to a numeric(p, s) of at most 18 digits.")
    })
}
