//! From values to Arrow, without losing anything.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::sync::Arc;

use anabranch::Value;
use delta_kernel::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    StringArray, TimestampMicrosecondArray,
};
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;

use super::Kind;
use crate::numbers::exact_float;

/// A blob is `\x` and its hexadecimal digits, as in PostgreSQL.
pub(crate) fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Integer(number) => number.to_string().into(),
        Value::Real(number) => format!("{number:?}").into(),
        Value::Text(text) => text.into(),
        Value::Blob(bytes) => {
            let mut text = String::from("\\x");
            // Writing to a string cannot fail.
            bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
            text.into()
        }
    }
}

/// The reverse of [`plain`], for a blob.
pub(crate) fn unhex(text: &str) -> Option<Value> {
    Value::from_json(&serde_json::json!({"$hex": text.strip_prefix("\\x")?})).ok()
}

fn flag(value: &Value) -> Option<bool> {
    if let Value::Integer(number @ (0 | 1)) = value { Some(*number == 1) } else { None }
}

fn long(value: &Value) -> Option<i64> {
    if let Value::Integer(number) = value { Some(*number) } else { None }
}

fn double(value: &Value) -> Option<f64> {
    if let Value::Real(number) = value { Some(*number) } else { exact_float(long(value)?) }
}

fn decimal(value: &Value, digits: u8, scale: u8) -> Option<i128> {
    let text =
        if let Value::Real(number) = value { number.to_string().into() } else { plain(value) };
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (fraction, scale) = (fraction.trim_end_matches('0'), usize::from(scale));
    let scaled: i128 = format!("{whole}{fraction:0<scale$}").parse().ok()?;
    let has_digits = whole.ends_with(|c: char| c.is_ascii_digit());
    (has_digits && fraction.len() <= scale && scaled.unsigned_abs() < 10u128.pow(digits.into()))
        .then_some(scaled)
}

/// Text that starts with a date, year first.
fn dated(value: &Value) -> Option<&str> {
    let Value::Text(text) = value else { return None };
    (text.as_bytes().get(4) == Some(&b'-')).then_some(text)
}

fn days(value: &Value) -> Option<i32> {
    let date: Date = dated(value).filter(|text| text.len() == 10)?.parse().ok()?;
    i32::try_from(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24).ok()
}

/// A time without a zone counts as UTC. `jiff::Timestamp` would not do, since it ends a day before
/// 9999-12-31, which many tables have for "never".
fn micros(value: &Value) -> Option<i64> {
    let pieces = Pieces::parse(dated(value)?).ok()?;
    let ahead = pieces.to_numeric_offset().map_or(0, |it| it.seconds());
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let utc = local.checked_sub(SignedDuration::from_secs(ahead.into())).ok()?;
    let nanos = utc.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos();
    i64::try_from(nanos / 1000).ok().filter(|_| nanos % 1000 == 0)
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::Blob(bytes) = value { Some(bytes) } else { None }
}

impl Kind {
    pub fn takes(self, value: &Value) -> bool {
        *value == Value::Null
            || match self {
                Self::Unset => false,
                Self::Bool => flag(value).is_some(),
                Self::Long => long(value).is_some(),
                Self::Double => double(value).is_some(),
                Self::Decimal(digits, scale) => decimal(value, digits, scale).is_some(),
                Self::Date => days(value).is_some(),
                Self::Timestamp { .. } => micros(value).is_some(),
                Self::Binary => bytes(value).is_some(),
                Self::Text => true,
            }
    }
}

/// It fails with the first value that the kind does not take.
pub(crate) fn build(kind: Kind, values: &[Value]) -> Result<ArrayRef, &Value> {
    fn all<'a, T, A: FromIterator<Option<T>>>(
        values: &'a [Value],
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<A, &'a Value> {
        let one = |value: &'a Value| match value {
            Value::Null => Ok(None),
            _ => convert(value).map(Some).ok_or(value),
        };
        values.iter().map(one).collect()
    }
    Ok(match kind {
        Kind::Unset => Arc::new(all::<&str, StringArray>(values, |_| None)?),
        Kind::Bool => Arc::new(all::<_, BooleanArray>(values, flag)?),
        Kind::Long => Arc::new(all::<_, Int64Array>(values, long)?),
        Kind::Double => Arc::new(all::<_, Float64Array>(values, double)?),
        Kind::Decimal(digits, scale) => {
            let array: Decimal128Array = all(values, |value| decimal(value, digits, scale))?;
            Arc::new(array.with_data_type(kind.arrow()))
        }
        Kind::Date => Arc::new(all::<_, Date32Array>(values, days)?),
        Kind::Timestamp { .. } => Arc::new(
            all::<_, TimestampMicrosecondArray>(values, micros)?.with_data_type(kind.arrow()),
        ),
        Kind::Binary => Arc::new(all::<_, BinaryArray>(values, bytes)?),
        Kind::Text => Arc::new(all::<_, StringArray>(values, |value| Some(plain(value)))?),
    })
}
