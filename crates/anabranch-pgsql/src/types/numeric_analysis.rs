//! Roots, logarithms and powers of a `numeric`, each rounded to the scale that PostgreSQL 15 gives it.
//!
//! The work is done on integers that count units of a far smaller decimal than the result shows.

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, One, RoundingMode, Signed, ToPrimitive, Zero};

use super::numeric::{MAX_DIGITS, division_by_zero, overflow, round};
use crate::{Error, Result};

const SIGNIFICANT_DIGITS: i64 = 16;
const GUARD_DIGITS: i64 = 40;
/// A whole power with no more digits than this is multiplied out.
const MAX_EXACT_DIGITS: u64 = 20_000;

/// With 16 significant digits for a result of this order of magnitude, and no fewer decimals than given.
fn scale_for(magnitude: i64, given: &[&BigDecimal]) -> i64 {
    let scales = given.iter().map(|number| number.fractional_digit_count());
    scales.fold(SIGNIFICANT_DIGITS - magnitude, i64::max).clamp(0, MAX_DIGITS)
}

fn units(number: &BigDecimal, scale: i64) -> BigInt {
    number.with_scale(scale).into_bigint_and_exponent().0
}

fn rounded(units: BigInt, precision: i64, scale: i64) -> BigDecimal {
    round(&BigDecimal::new(units, precision), scale, RoundingMode::HalfUp)
}

pub(crate) fn sqrt(number: &BigDecimal) -> Result<BigDecimal> {
    if number.is_negative() {
        return Err(negative_root());
    }
    let weight = if number.is_zero() { 0 } else { number.order_of_magnitude().div_euclid(4) };
    Ok(sqrt_to(number, scale_for(2 * weight + 1, &[number])))
}

pub(crate) fn negative_root() -> Error {
    Error::new("2201F", "cannot take square root of a negative number")
}

pub(crate) fn sqrt_to(number: &BigDecimal, scale: i64) -> BigDecimal {
    rounded(units(number, 2 * scale + 2).sqrt(), scale + 1, scale)
}

/// For a number from 1 to 10. Roots bring it close to 1, where the series of `atanh` is short.
fn ln_of_small(mut number: BigInt, one: &BigInt) -> BigInt {
    const ROOTS: usize = 8;
    for _ in 0..ROOTS {
        number = (number * one).sqrt();
    }
    let mut power = (&number - one) * one / (&number + one);
    let (square, mut sum, mut divisor) = (&power * &power / one, BigInt::zero(), 1u32);
    while !power.is_zero() {
        sum += &power / divisor;
        (power, divisor) = (power * &square / one, divisor + 2);
    }
    sum << (ROOTS + 1)
}

/// For a positive number.
fn ln_to(number: &BigDecimal, precision: i64) -> BigDecimal {
    let (one, magnitude) = (units(&BigDecimal::one(), precision), number.order_of_magnitude());
    let tens =
        if magnitude == 0 { BigInt::zero() } else { ln_of_small(&one * 10, &one) * magnitude };
    BigDecimal::new(ln_of_small(units(number, precision - magnitude), &one) + tens, precision)
}

/// The order of magnitude of the number's logarithm, roughly.
fn ln_magnitude(number: &BigDecimal) -> Result<i64> {
    if !number.is_positive() {
        let what = if number.is_zero() { "zero" } else { "a negative number" };
        return Err(Error::new("2201E", format!("cannot take logarithm of {what}")));
    }
    Ok(match number - BigDecimal::one() {
        excess if excess.is_zero() => 0,
        excess if excess.abs() * BigDecimal::from(10) <= BigDecimal::one() => {
            excess.order_of_magnitude()
        }
        _ => ln_to(number, GUARD_DIGITS).to_f64().unwrap_or(1.0).abs().log10() as i64,
    })
}

pub(crate) fn ln(number: &BigDecimal) -> Result<BigDecimal> {
    let scale = scale_for(ln_magnitude(number)?, &[number]);
    Ok(round(&ln_to(number, scale + GUARD_DIGITS), scale, RoundingMode::HalfUp))
}

pub(crate) fn log(base: &BigDecimal, number: &BigDecimal) -> Result<BigDecimal> {
    let below = ln_magnitude(base)?;
    let scale = scale_for(ln_magnitude(number)? - below, &[base, number]);
    let precision = scale + GUARD_DIGITS + 2 * below.abs();
    let [dividend, divisor] = [number, base].map(|it| ln_to(it, precision));
    let quotient = units(&dividend, 2 * precision).checked_div(&units(&divisor, precision));
    Ok(rounded(quotient.ok_or_else(division_by_zero)?, precision, scale))
}

/// The order of magnitude of `e` to this power.
fn exp_magnitude(exponent: &BigDecimal) -> Result<i64> {
    let magnitude = exponent.to_f64().unwrap_or(f64::MAX) * std::f64::consts::LOG10_E;
    if magnitude > MAX_DIGITS as f64 { Err(overflow()) } else { Ok(magnitude.max(-2e3) as i64) }
}

/// The series is summed for a fraction of the exponent, and the sum is squared back.
fn exp_to(exponent: &BigDecimal, magnitude: i64, scale: i64) -> BigDecimal {
    const HALVINGS: usize = 24;
    if magnitude < -scale - 1 {
        return BigDecimal::zero().with_scale(scale);
    }
    let precision = scale + magnitude.max(0) + GUARD_DIGITS;
    let (one, fraction) =
        (units(&BigDecimal::one(), precision), units(exponent, precision) >> HALVINGS);
    let (mut term, mut sum, mut count) = (one.clone(), BigInt::zero(), 0u32);
    while !term.is_zero() {
        (sum, count) = (sum + &term, count + 1);
        term = term * &fraction / &one / count;
    }
    rounded((0..HALVINGS).fold(sum, |sum, _| &sum * &sum / &one), precision, scale)
}

pub(crate) fn exp(exponent: &BigDecimal) -> Result<BigDecimal> {
    let magnitude = exp_magnitude(exponent)?;
    Ok(exp_to(exponent, magnitude, scale_for(magnitude, &[exponent])))
}

pub(crate) fn undefined_power() -> Error {
    Error::new(
        "2201F",
        "zero to a negative power, or a negative number to a fractional one, is undefined",
    )
}

pub(crate) fn power(base: &BigDecimal, exponent: &BigDecimal) -> Result<BigDecimal> {
    if (base.is_zero() && exponent.is_negative()) || (base.is_negative() && !exponent.is_integer())
    {
        return Err(undefined_power());
    }
    let whole = exponent.to_i32().filter(|_| exponent.is_integer());
    if let Some(times) = whole.map(i32::unsigned_abs)
        && (base.digits() + base.fractional_digit_count().unsigned_abs()) * u64::from(times)
            <= MAX_EXACT_DIGITS
    {
        let ((digits, decimals), scale) = (base.as_bigint_and_scale(), scale_for(0, &[base]));
        let (digits, decimals) = (digits.pow(times), decimals * i64::from(times));
        return Ok(match exponent.is_negative() {
            true => {
                rounded(units(&BigDecimal::one(), decimals + scale + 1) / digits, scale + 1, scale)
            }
            false => rounded(digits, decimals, scale),
        });
    }
    if base.is_zero() {
        return Ok(BigDecimal::zero().with_scale(SIGNIFICANT_DIGITS));
    }
    let logarithm = |decimals: i64| {
        ln_to(&base.abs(), decimals + GUARD_DIGITS + exponent.order_of_magnitude().max(0))
            * exponent
    };
    let magnitude = exp_magnitude(&logarithm(0))?;
    let scale = if whole.is_some() {
        scale_for(0, &[base])
    } else {
        scale_for(magnitude, &[base, exponent])
    };
    let result = exp_to(&logarithm(scale + magnitude.max(0)), magnitude, scale);
    Ok(if base.is_negative() && units(exponent, 0).bit(0) { -result } else { result })
}
