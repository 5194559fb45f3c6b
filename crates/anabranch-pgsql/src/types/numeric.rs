//! `numeric`: exact decimal arithmetic, and the check that a table can hold a number unchanged.

use anabranch::Value;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};

use super::Type;
use crate::error::excerpt;
use crate::{Error, Result};

/// On either side of the point.
pub(crate) const MAX_DIGITS: i64 = 1000;

pub(crate) fn parse(text: &str) -> Result<BigDecimal> {
    let bare = text.trim();
    if bare.len() > 3 * MAX_DIGITS as usize {
        return Err(overflow());
    }
    let is_special = |number: f64| !number.is_finite() && !bare.contains(char::is_numeric);
    if bare.parse().is_ok_and(is_special) {
        return Err(Error::unsupported(format!("the numeric value {bare}")));
    }
    // The library alone would take more than PostgreSQL does, such as `1_0`.
    let number = bare.parse::<f64>().ok().and_then(|_| bare.parse().ok());
    bounded(number.ok_or_else(|| Error::bad_text(Type::Numeric, text))?)
}

pub(crate) fn overflow() -> Error {
    Error::new("22003", "value overflows numeric format")
}

fn bounded(number: BigDecimal) -> Result<BigDecimal> {
    let scale = number.fractional_digit_count();
    if scale > MAX_DIGITS || (number.digits() as i64).saturating_sub(scale) > MAX_DIGITS {
        return Err(overflow());
    }
    Ok(if scale < 0 { number.with_scale(0) } else { number })
}

pub(crate) fn from_value(value: &Value) -> Result<BigDecimal> {
    match value {
        Value::Integer(number) => Ok((*number).into()),
        other => parse(&super::text::plain(other)),
    }
}

/// The form that keeps every digit and the scale.
pub(crate) fn to_value(number: &BigDecimal) -> Result<Value> {
    let number = bounded(number.clone())?;
    let whole = number.to_i64().filter(|_| number.fractional_digit_count() == 0);
    Ok(whole.map_or_else(|| number.to_plain_string().into(), Value::Integer))
}

/// The form for a table, which SQLite sorts as a number.
pub(crate) fn to_stored(number: &BigDecimal) -> Result<Value> {
    if let Some(whole) = number.to_i64().filter(|_| number.is_integer()) {
        return Ok(whole.into());
    }
    let text = number.to_plain_string();
    let real = text.parse().map(Value::Real).ok();
    real.filter(|real| from_value(real).is_ok_and(|back| back == *number)).ok_or_else(|| {
        Error::new("22003", format!("the numeric {} cannot be stored exactly", excerpt(&text)))
            .with_hint("A column holds 15 significant digits, or a 64-bit integer. Round the value, or use a text column.")
    })
}

pub(crate) fn round(number: &BigDecimal, scale: i64, mode: RoundingMode) -> BigDecimal {
    let scale = scale.clamp(-MAX_DIGITS, MAX_DIGITS);
    number.with_scale_round(scale, mode).with_scale(scale.max(0))
}

/// With as many decimals as PostgreSQL gives: at least 16 significant digits, counted in fours.
pub(crate) fn divide(left: &BigDecimal, right: &BigDecimal) -> Result<BigDecimal> {
    if right.is_zero() {
        return Err(division_by_zero());
    }
    let leading = |number: &BigDecimal| {
        let weight = if number.is_zero() { 0 } else { number.order_of_magnitude().div_euclid(4) };
        (weight, number.abs().with_scale(-4 * weight).into_bigint_and_exponent().0)
    };
    let ((left_weight, left_group), (right_weight, right_group)) = (leading(left), leading(right));
    let weight = left_weight - right_weight - i64::from(left_group <= right_group);
    let given = left.fractional_digit_count().max(right.fractional_digit_count());
    let scale = (16 - 4 * weight).max(given).clamp(0, MAX_DIGITS);
    let digits = |number: &BigDecimal, scale| number.with_scale(scale).into_bigint_and_exponent().0;
    let quotient: BigInt = digits(left, given + scale + 1) / digits(right, given);
    let half = quotient.signum() * 5;
    Ok(BigDecimal::new((quotient + half) / 10, scale))
}

pub(crate) fn division_by_zero() -> Error {
    Error::new("22012", "division by zero")
}
