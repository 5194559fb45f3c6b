//! Arithmetic, with PostgreSQL's errors where SQLite would give NULL or change the type.

use anabranch::Value;
use bigdecimal::{BigDecimal, RoundingMode, Signed};

use super::{Call, Library};
use crate::Type::{self, Float4, Float8, Int2, Int4, Int8, Numeric};
use crate::types::numeric::{self, division_by_zero};
use crate::types::numeric_analysis as exactly;
use crate::{Error, Result};

pub(super) const INTEGERS: &[Type] = &[Int4, Int8, Int2];
pub(super) const FLOATS: &[Type] = &[Float8, Float4];

/// Stock SQLite has only doubles. Rounding to 15 digits makes `0.1 + 0.2` come out as `0.3`.
macro_rules! decimal {
    ($sql:literal) => {
        concat!("(iif(", $sql, " NOTNULL, printf('%.15g', ", $sql, "), NULL) + 0)")
    };
}

pub(super) fn define(library: &mut Library) {
    operators(library);
    rounding(library);
    analysis(library);
}

fn operators(library: &mut Library) {
    library.each(INTEGERS, "+(T, T) T", |c| whole(c, i64::checked_add)).stock("({0} + {1})");
    library.each(INTEGERS, "-(T, T) T", |c| whole(c, i64::checked_sub)).stock("({0} - {1})");
    library.each(INTEGERS, "*(T, T) T", |c| whole(c, i64::checked_mul)).stock("({0} * {1})");
    library
        .each(INTEGERS, "/(T, T) T", |c| whole(divisible(c)?, i64::checked_div))
        .stock("({0} / {1})");
    library
        .each(INTEGERS, "% mod(T, T) T", |c| whole(divisible(c)?, |a, b| Some(a.wrapping_rem(b))))
        .stock("({0} % {1})");
    library.each(INTEGERS, "-(T) T", |c| whole(c, |a, _| a.checked_neg())).stock("(- {0})");
    library.each(INTEGERS, "abs @(T) T", |c| whole(c, |a, _| a.checked_abs())).stock("abs({0})");
    library.sql(INTEGERS, "&(T, T) T", "({0} & {1})");
    library.sql(INTEGERS, "|(T, T) T", "({0} | {1})");
    library.sql(INTEGERS, "~(T) T", "(~ {0})");
    library.each(INTEGERS, "#(T, T) T", |c| whole(c, |a, b| Some(a ^ b)));
    library.each(INTEGERS, "<<(T, int4) T", |c| shift(c, i64::wrapping_shl));
    library.each(INTEGERS, ">>(T, int4) T", |c| shift(c, i64::wrapping_shr));

    library
        .scalar("+(numeric, numeric) numeric", |c| exact(c, |a, b| a + b))
        .stock(decimal!("{0} + {1}"));
    library
        .scalar("-(numeric, numeric) numeric", |c| exact(c, |a, b| a - b))
        .stock(decimal!("{0} - {1}"));
    library
        .scalar("*(numeric, numeric) numeric", |c| {
            numeric::to_value(&product(&c.decimal(0)?, &c.decimal(1)?))
        })
        .stock(decimal!("{0} * {1}"));
    library
        .scalar("/(numeric, numeric) numeric", |c| {
            numeric::to_value(&numeric::divide(&c.decimal(0)?, &c.decimal(1)?)?)
        })
        .stock(decimal!("1.0 * {0} / {1}"));
    library
        .scalar("% mod(numeric, numeric) numeric", |c| exact(divisible(c)?, |a, b| a % b))
        .stock("mod({*})");
    library.scalar("div(numeric, numeric) numeric", |c| {
        let (a, b) = (divisible(c)?.decimal(0)?, c.decimal(1)?);
        numeric::to_value(&numeric::divide(&(&a - &a % &b), &b)?.with_scale(0))
    });
    library.scalar("-(numeric) numeric", |c| numeric::to_value(&-c.decimal(0)?)).stock("(- {0})");
    library
        .scalar("abs @(numeric) numeric", |c| numeric::to_value(&c.decimal(0)?.abs()))
        .stock("abs({0})");

    library.each(FLOATS, "+(T, T) T", |c| float(c, |a, b| a + b)).stock("({0} + {1})");
    library.each(FLOATS, "-(T, T) T", |c| float(c, |a, b| a - b)).stock("({0} - {1})");
    library.each(FLOATS, "*(T, T) T", |c| float(c, |a, b| a * b)).stock("({0} * {1})");
    library.each(FLOATS, "/(T, T) T", |c| float(divisible(c)?, |a, b| a / b)).stock("({0} / {1})");
    library.each(FLOATS, "-(T) T", |c| c.kind.float(-c.real(0)?)).stock("(- {0})");
    library.each(FLOATS, "abs @(T) T", |c| c.kind.float(c.real(0)?.abs())).stock("abs({0})");
    library.sql(&[Float8, Float4, Numeric, Int4, Int8, Int2], "+(T) T", "{0}");
}

fn rounding(library: &mut Library) {
    library.scalar("round(float8) float8", |c| unary(c, f64::round_ties_even));
    library.scalar("trunc(float8) float8", |c| unary(c, f64::trunc)).stock("trunc({0})");
    library.scalar("ceil ceiling(float8) float8", |c| unary(c, f64::ceil)).stock("ceil({0})");
    library.scalar("floor(float8) float8", |c| unary(c, f64::floor)).stock("floor({0})");
    library.scalar("sign(float8) float8", |c| {
        unary(c, |x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)))
    });
    library
        .scalar("round(numeric, int4?) numeric", |c| round(c, RoundingMode::HalfUp))
        .stock("round({*})");
    library.scalar("trunc(numeric, int4?) numeric", |c| round(c, RoundingMode::Down));
    library
        .scalar("ceil ceiling(numeric) numeric", |c| round(c, RoundingMode::Ceiling))
        .stock("ceil({0})");
    library.scalar("floor(numeric) numeric", |c| round(c, RoundingMode::Floor)).stock("floor({0})");
    library
        .scalar("sign(numeric) numeric", |c| numeric::to_value(&c.decimal(0)?.signum()))
        .stock("sign({0})");
    library.scalar("scale(numeric) int4", |c| Ok(c.decimal(0)?.fractional_digit_count().into()));
    library
        .scalar("trim_scale(numeric) numeric", |c| numeric::to_value(&c.decimal(0)?.normalized()));
}

fn analysis(library: &mut Library) {
    library
        .scalar("sqrt |/(float8) float8", |c| match c.real(0)? {
            x if x < 0.0 => Err(exactly::negative_root()),
            x => Float8.float(x.sqrt()),
        })
        .stock("sqrt({0})");
    library.scalar("exp(float8) float8", |c| finite(c, c.real(0)?.exp())).stock("exp({0})");
    library.scalar("ln(float8) float8", |c| Float8.float(positive(c)?.ln())).stock("ln({0})");
    library
        .scalar("log log10(float8) float8", |c| Float8.float(positive(c)?.log10()))
        .stock("log10({0})");
    library.scalar("^ power pow(float8, float8) float8", power).stock("pow({*})");
    library
        .scalar("sqrt(numeric) numeric", |c| numeric::to_value(&exactly::sqrt(&c.decimal(0)?)?))
        .stock("sqrt({0})");
    library
        .scalar("exp(numeric) numeric", |c| numeric::to_value(&exactly::exp(&c.decimal(0)?)?))
        .stock("exp({0})");
    library
        .scalar("ln(numeric) numeric", |c| numeric::to_value(&exactly::ln(&c.decimal(0)?)?))
        .stock("ln({0})");
    library
        .scalar("log log10(numeric) numeric", |c| {
            numeric::to_value(&exactly::log(&10.into(), &c.decimal(0)?)?)
        })
        .stock("log10({0})");
    library.scalar("log(numeric, numeric) numeric", |c| {
        numeric::to_value(&exactly::log(&c.decimal(0)?, &c.decimal(1)?)?)
    });
    library
        .scalar("^ power pow(numeric, numeric) numeric", |c| {
            numeric::to_value(&exactly::power(&c.decimal(0)?, &c.decimal(1)?)?)
        })
        .stock("pow({*})");
    library.scalar("cbrt ||/(float8) float8", |c| unary(c, f64::cbrt));
    library.scalar("degrees(float8) float8", |c| unary(c, f64::to_degrees)).stock("degrees({0})");
    library.scalar("radians(float8) float8", |c| unary(c, f64::to_radians)).stock("radians({0})");
    library.scalar("sin(float8) float8", |c| unary(c, f64::sin)).stock("sin({0})");
    library.scalar("cos(float8) float8", |c| unary(c, f64::cos)).stock("cos({0})");
    library.scalar("tan(float8) float8", |c| unary(c, f64::tan)).stock("tan({0})");
    library.scalar("asin(float8) float8", |c| unary(c, f64::asin)).stock("asin({0})");
    library.scalar("acos(float8) float8", |c| unary(c, f64::acos)).stock("acos({0})");
    library.scalar("atan(float8) float8", |c| unary(c, f64::atan)).stock("atan({0})");
    library.each(&[Float8], "atan2(T, T) T", |c| float(c, f64::atan2)).stock("atan2({*})");
    library.sql(&[], "pi() float8", "pi()");
    const RANDOM: &str = "((random() & 9007199254740991) / 9007199254740992.0)";
    library.add(&[], "random() float8", super::Body::Sql(RANDOM)).stock(RANDOM).volatile();
}

fn divisible<'c, 'a>(call: &'c Call<'a>) -> Result<&'c Call<'a>> {
    if call.real(1)? == 0.0 { Err(division_by_zero()) } else { Ok(call) }
}

fn whole(call: &Call<'_>, apply: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    let result = apply(call.int(0)?, call.int_or(1, 0)?);
    Ok(call.kind.fit(result.ok_or_else(|| Error::out_of_range(call.kind))?)?.into())
}

/// Bits that leave the type are lost, with no error.
fn shift(call: &Call<'_>, apply: fn(i64, u32) -> i64) -> Result<Value> {
    let bits = 8 * call.kind.size() as u32;
    let shifted = apply(call.int(0)?, call.int(1)? as u32 % bits.max(32));
    Ok((shifted << (64 - bits) >> (64 - bits)).into())
}

fn exact(call: &Call<'_>, apply: fn(BigDecimal, BigDecimal) -> BigDecimal) -> Result<Value> {
    let (a, b) = (call.decimal(0)?, call.decimal(1)?);
    let scale = a.fractional_digit_count().max(b.fractional_digit_count());
    numeric::to_value(&apply(a, b).with_scale(scale))
}

pub(super) fn product(a: &BigDecimal, b: &BigDecimal) -> BigDecimal {
    (a * b).with_scale(a.fractional_digit_count() + b.fractional_digit_count())
}

fn overflow() -> Error {
    Error::new("22003", "value out of range: overflow")
}

fn float(call: &Call<'_>, apply: fn(f64, f64) -> f64) -> Result<Value> {
    let (a, b) = (call.real(0)?, call.real(1)?);
    match apply(a, b) {
        result if result.is_infinite() && a.is_finite() && b.is_finite() => Err(overflow()),
        result => call.kind.float(result),
    }
}

fn unary(call: &Call<'_>, apply: fn(f64) -> f64) -> Result<Value> {
    let x = call.real(0)?;
    match apply(x) {
        result if result.is_nan() && !x.is_nan() => {
            Err(Error::new("22003", "input is out of range"))
        }
        result => Float8.float(result),
    }
}

fn round(call: &Call<'_>, mode: RoundingMode) -> Result<Value> {
    numeric::to_value(&numeric::round(&call.decimal(0)?, call.int_or(1, 0)?, mode))
}

fn positive(call: &Call<'_>) -> Result<f64> {
    match call.real(0)? {
        0.0 => Err(Error::new("2201E", "cannot take logarithm of zero")),
        x if x < 0.0 => Err(Error::new("2201E", "cannot take logarithm of a negative number")),
        x => Ok(x),
    }
}

fn finite(call: &Call<'_>, result: f64) -> Result<Value> {
    let is_finite = |index| call.real(index).is_ok_and(f64::is_finite);
    if result.is_infinite() && (0..call.values.len()).all(is_finite) {
        return Err(overflow());
    }
    Float8.float(result)
}

fn power(call: &Call<'_>) -> Result<Value> {
    let (base, exponent) = (call.real(0)?, call.real(1)?);
    if (base == 0.0 && exponent < 0.0) || (base < 0.0 && exponent.fract().abs() > 0.0) {
        return Err(exactly::undefined_power());
    }
    finite(call, base.powf(exponent))
}
