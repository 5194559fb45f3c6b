//! Keeping a number to the scale that its column declares, as in `numeric(14, 2)`.
//!
//! SQLite computes with doubles, so 999.90 less 0.07 is 999.8299999999999 until it is rounded.

use anabranch_store::{Error, ErrorKind, Result, Unpoisoned, budget};
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;

use crate::sql::connection::VolumeConnection;
use crate::sql::value::Value;

/// It takes a value and a scale, which is NULL for a column that declares none. A precision to enforce
/// and the column's name can follow.
pub(super) const FUNCTION: &str = "anabranch_scaled";
/// The name of a `NULL` constraint, with which PostgreSQL's dialect has a column's precision enforced.
pub const KEEPS_PRECISION: &str = "anabranch_precision";
/// The same, for a text column that holds quantities which no number here can. SQLite would turn the
/// inexact result of `amount + 1` into text before any check saw it, so a function of this name looks first.
pub const ONLY_TEXT: &str = "anabranch_only_text";
/// So many digits survive any trip through a double. Those after them are its noise.
const SURE_DIGITS: i64 = 15;

/// Whether the type is `numeric` or `decimal`.
pub(super) fn is_decimal(declared_type: &str) -> bool {
    let name = declared_type.split('(').next().unwrap_or_default().trim();
    ["numeric", "decimal"].iter().any(|it| it.eq_ignore_ascii_case(name))
}

pub(crate) fn declared_scale(declared_type: &str) -> Option<i16> {
    let (_, scale) = declared_type.split_once(',').filter(|_| is_decimal(declared_type))?;
    scale.trim().strip_suffix(')')?.trim().parse().ok()
}

pub(crate) fn declared_precision(declared_type: &str) -> Option<i16> {
    declared_type.split_once('(')?.1.split_once(',')?.0.trim().parse().ok()
}

/// `0.digits` times ten to the `exponent`. The digits neither start nor end with a zero.
#[derive(PartialEq)]
struct Decimal {
    is_negative: bool,
    digits: Vec<u8>,
    exponent: i64,
}

impl Decimal {
    /// `None` for text that a numeric column would keep as text.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim_ascii();
        let bare = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = bare.split_once(['e', 'E']).unwrap_or((bare, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = whole.bytes().chain(fraction.bytes());
        if all.clone().next().is_none() || !all.clone().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let zeros = all.clone().take_while(|digit| *digit == b'0').count();
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + whole.len() as i64 - zeros as i64;
        let digits = all.skip(zeros).collect();
        Some(Self { is_negative: text.starts_with('-'), digits, exponent }.trimmed())
    }

    /// The shortest that reads back as the same double. `None` for an infinity.
    fn of(number: f64) -> Option<Self> {
        Self::parse(&format!("{number:e}"))
    }

    fn trimmed(mut self) -> Self {
        while self.digits.pop_if(|digit| *digit == b'0').is_some() {}
        if self.digits.is_empty() {
            (self.is_negative, self.exponent) = (false, 0);
        }
        self
    }

    /// Half away from zero.
    fn rounded(mut self, scale: i64) -> Self {
        let kept = usize::try_from(self.exponent + scale).ok();
        let goes_up = kept.and_then(|kept| self.digits.get(kept)).is_some_and(|it| *it >= b'5');
        self.digits.truncate(kept.unwrap_or(0));
        if goes_up {
            while self.digits.pop_if(|digit| *digit == b'9').is_some() {}
            match self.digits.last_mut() {
                Some(last) => *last += 1,
                None => (self.digits, self.exponent) = (vec![b'1'], self.exponent + 1),
            }
        }
        self.trimmed()
    }

    fn sign(&self) -> &str {
        if self.is_negative { "-" } else { "" }
    }

    fn to_real(&self) -> f64 {
        let digits = String::from_utf8_lossy(&self.digits);
        format!("{}0.{digits}0e{}", self.sign(), self.exponent).parse().unwrap_or(f64::NAN)
    }

    /// The integer or the double that is exactly this number.
    fn to_exact(&self) -> Option<Value> {
        let width = usize::try_from(self.exponent).ok();
        let whole = width.filter(|it| (self.digits.len()..20).contains(it)).and_then(|width| {
            let digits = String::from_utf8_lossy(&self.digits);
            format!("{}0{digits:0<width$}", self.sign()).parse().ok()
        });
        whole.map(Value::Integer).or_else(|| {
            let real = self.to_real();
            (Self::of(real)? == *self).then_some(Value::Real(real))
        })
    }
}

/// Drops the noise first, or 1.005 computed as 1.0049999999999999 would round down.
pub(crate) fn round_to_scale(number: f64, scale: i16) -> f64 {
    Decimal::of(number).map_or(number, |decimal| {
        let (scale, sure) = (i64::from(scale), SURE_DIGITS - decimal.exponent);
        decimal.rounded(sure.max(scale)).rounded(scale).to_real()
    })
}

/// `None` unless it is a number with more decimals than these.
pub(super) fn rounded_literal(text: &str, scale: i16) -> Option<String> {
    let rounded = Decimal::parse(text)?.rounded(scale.into());
    (rounded != Decimal::parse(text)?).then(|| rounded.to_real().to_string())
}

/// A number that comes as text, as a Python `Decimal` does, has no noise, and must lose no digit.
fn read_exactly(text: &str, scale: Option<i16>) -> Result<Option<Value>> {
    let Some(mut decimal) = Decimal::parse(text) else { return Ok(None) };
    if let Some(scale) = scale {
        decimal = decimal.rounded(scale.into());
    }
    decimal.to_exact().map(Some).ok_or_else(|| {
        Error::limit(format!(
            "the number {text:.60} cannot be stored exactly: a numeric or decimal column holds 15 \
             significant digits, or a 64-bit integer; round it, or use a text column"
        ))
    })
}

fn scaled(value: ValueRef<'_>, scale: Option<i16>) -> Result<Value> {
    let changed = match (value, scale) {
        (ValueRef::Real(number), Some(scale)) => Some(round_to_scale(number, scale).into()),
        (ValueRef::Integer(number), Some(..0)) => read_exactly(&number.to_string(), scale)?,
        (ValueRef::Text(_), _) => value.as_str().map_or(Ok(None), |it| read_exactly(it, scale))?,
        _ => None,
    };
    changed.map_or_else(|| Value::from_sqlite(value), Ok)
}

pub(crate) fn require_precision(
    value: &Value,
    (precision, scale): (i16, i16),
    column: &str,
) -> Result<()> {
    let digits = i64::from(precision) - i64::from(scale);
    let fits = |it: Decimal| it.digits.is_empty() || it.exponent <= digits;
    let is_within = match value {
        Value::Integer(number) => Decimal::parse(&number.to_string()).is_some_and(fits),
        Value::Real(number) => Decimal::of(*number).is_some_and(fits),
        _ => true,
    };
    if is_within {
        return Ok(());
    }
    Err(Error::limit(format!(
        "numeric field overflow: {column} is numeric({precision}, {scale}), so it holds only numbers \
         whose absolute value is below 10^{digits}"
    )))
}

fn compute(call: &Context<'_>) -> Result<Value> {
    let scale = call.get(1)?;
    let value = scaled(call.get_raw(0), scale)?;
    if let (Some(scale), 4) = (scale, call.len()) {
        let column = call.get_raw(3).as_str().unwrap_or_default();
        require_precision(&value, (call.get(2)?, scale), column)?;
    }
    Ok(value)
}

fn require_text(call: &Context<'_>) -> Result<Value> {
    if let ValueRef::Integer(_) | ValueRef::Real(_) = call.get_raw(0) {
        let column = call.get_raw(1).as_str().unwrap_or_default();
        let message = format!(
            "{column} is kept as text, since arithmetic here would change it; give it a string"
        );
        return Err(Error::new(ErrorKind::Constraint, message));
    }
    Value::from_sqlite(call.get_raw(0))
}

pub(super) fn register(connection: &VolumeConnection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    for (name, count) in [(FUNCTION, 2), (FUNCTION, 4), (ONLY_TEXT, 2)] {
        let pager = connection.shared_pager.clone();
        let compute = if name == ONLY_TEXT { require_text } else { compute };
        connection.create_scalar_function(name, count, flags, move |call| {
            budget::exempt(|| compute(call)).map_err(|error| {
                // SQLite only takes a message, so the error waits in the pager.
                pager.lock().unpoisoned().failure = Some(error.clone());
                rusqlite::Error::UserFunctionError(error.into())
            })
        })?;
    }
    Ok(())
}
