//! From Arrow to values. Times take the form that the Postgres protocol stores, and nested values
//! become JSON.

use std::sync::Arc;

use anabranch::{Error, ErrorKind, Result, Value};
use delta_kernel::arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use delta_kernel::arrow::compute::{CastOptions, cast_with_options};
use delta_kernel::arrow::datatypes::{
    DataType, Date32Type, Field, FieldRef, Float64Type, Int64Type, TimeUnit,
};
use delta_kernel::arrow::error::ArrowError;
use delta_kernel::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use jiff::SignedDuration;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::plain;
use crate::numbers::exact_decimal;

/// The detail of an error that goes away if this column is read as text.
pub(crate) struct Inexact(pub String);

/// How one column is read.
#[derive(Clone)]
pub(crate) struct Reader {
    pub name: String,
    pub declared: String,
    as_text: bool,
}

fn unreadable(error: ArrowError) -> Error {
    Error::new(ErrorKind::Format, error.to_string())
}

fn cast(array: &ArrayRef, to: DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, &to, &strict).map_err(unreadable)
}

/// The digits and the scale of a type whose values a number of SQLite's may not hold.
fn decimal_digits(kind: &DataType) -> Option<(u8, i8)> {
    match *kind {
        DataType::Decimal32(digits, scale)
        | DataType::Decimal64(digits, scale)
        | DataType::Decimal128(digits, scale)
        | DataType::Decimal256(digits, scale) => Some((digits, scale.max(0))),
        DataType::UInt64 => Some((20, 0)),
        _ => None,
    }
}

fn unwrapped(kind: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = kind { values } else { kind }
}

impl Reader {
    pub fn new(field: &Field, as_text: bool) -> Self {
        use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
        let kind = unwrapped(field.data_type());
        let declared = match (kind, decimal_digits(kind)) {
            (_, Some((digits, scale))) if as_text => &format!("NUMERIC TEXT({digits},{scale})"),
            _ if as_text => "TEXT",
            _ if kind.is_integer() => "INTEGER",
            (_, Some((digits, scale))) => &format!("NUMERIC({digits},{scale})"),
            _ if kind.is_floating() => "REAL",
            _ if kind.is_nested() => "JSON TEXT",
            (DataType::Null, _) => "",
            (DataType::Boolean, _) => "BOOLEAN",
            (DataType::Date32 | DataType::Date64, _) => "DATE",
            (DataType::Timestamp(_, None), _) => "TIMESTAMP",
            (DataType::Timestamp(..), _) => "TIMESTAMPTZ",
            (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => "BLOB",
            _ => "TEXT",
        };
        Self { name: field.name().clone(), declared: declared.to_owned(), as_text }
    }

    pub fn read(&self, array: &ArrayRef) -> Result<Vec<Value>> {
        let place = |error: Error| error.context(format_args!("column {:?}", self.name));
        let is_decimal = decimal_digits(unwrapped(array.data_type())).is_some();
        let mut values = values_as_they_are(array).map_err(place)?;
        for value in values.iter_mut().filter(|_| self.as_text || is_decimal) {
            match &*value {
                Value::Null => {}
                other if self.as_text => *value = plain(other).into_owned().into(),
                other => {
                    let digits = plain(other);
                    *value = exact_decimal(&digits).ok_or_else(|| {
                        let why = format!("{digits} has more digits than a number here holds");
                        place(Error::invalid(why)).with_detail(Inexact(self.name.clone()))
                    })?;
                }
            }
        }
        Ok(values)
    }
}

/// For a column that we have written: a decimal is a number again wherever one holds it.
pub(crate) fn values_of(array: &ArrayRef) -> Result<Vec<Value>> {
    let mut values = values_as_they_are(array)?;
    for value in values.iter_mut().filter(|_| decimal_digits(array.data_type()).is_some()) {
        if let Some(number) = exact_decimal(&plain(value)) {
            *value = number;
        }
    }
    Ok(values)
}

/// A decimal is its digits, as text.
fn values_as_they_are(array: &ArrayRef) -> Result<Vec<Value>> {
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
    let too_far = || Error::invalid("a date is beyond the years 1 to 9999");
    Ok(match array.data_type() {
        DataType::Dictionary(_, values) => values_as_they_are(&cast(array, (**values).clone())?)?,
        kind if *kind == DataType::Boolean || (kind.is_integer() && *kind != DataType::UInt64) => {
            cast(array, DataType::Int64)?
                .as_primitive::<Int64Type>()
                .iter()
                .map(Value::from)
                .collect()
        }
        kind if kind.is_floating() => {
            // SQLite would make NULL of it.
            let keep = |it: f64| if it.is_nan() { Value::from("NaN") } else { it.into() };
            let floats = cast(array, DataType::Float64)?;
            floats.as_primitive::<Float64Type>().iter().map(|it| it.map(keep).into()).collect()
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            cast(array, LargeBinary)?.as_binary::<i64>().iter().map(Value::from).collect()
        }
        DataType::Date32 | DataType::Date64 => {
            let date = |days: i32| {
                let since = SignedDuration::from_hours(24 * i64::from(days));
                let date = Date::constant(1970, 1, 1).checked_add(since).ok();
                date.filter(|it| it.year() > 0).map(|it| it.to_string()).ok_or_else(too_far)
            };
            let days = cast(array, DataType::Date32)?;
            let each = days.as_primitive::<Date32Type>().iter();
            each.map(|it| Ok(it.map(date).transpose()?.into())).collect::<Result<_>>()?
        }
        DataType::Timestamp(unit, zone) => {
            let time = |count| time_text(count, *unit, zone.is_some()).ok_or_else(too_far);
            let counts = cast(array, DataType::Int64)?;
            let each = counts.as_primitive::<Int64Type>().iter();
            each.map(|it| Ok(it.map(time).transpose()?.into())).collect::<Result<_>>()?
        }
        kind if kind.is_nested() => json_texts(array)?,
        _ => cast(array, DataType::Utf8)?.as_string::<i32>().iter().map(Value::from).collect(),
    })
}

fn time_text(count: i64, unit: TimeUnit, is_zoned: bool) -> Option<String> {
    let since = match unit {
        TimeUnit::Second => SignedDuration::from_secs(count),
        TimeUnit::Millisecond => SignedDuration::from_millis(count),
        TimeUnit::Microsecond => SignedDuration::from_micros(count),
        TimeUnit::Nanosecond => SignedDuration::from_nanos(count),
    };
    let moment = Offset::UTC.to_datetime(jiff::Timestamp::UNIX_EPOCH).checked_add(since).ok()?;
    let (date, time, zone) = (moment.date(), moment.time(), if is_zoned { "+00:00" } else { "" });
    let digits = match time.subsec_nanosecond() {
        0 => 0,
        nanos if nanos % 1000 == 0 => 6,
        _ => 9,
    };
    (date.year() > 0).then(|| format!("{date} {time:.digits$}{zone}"))
}

/// Arrow would write null for NaN and the infinities.
#[derive(Debug)]
struct WholeFloats;

struct Floats(Float64Array);

impl EncoderFactory for WholeFloats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let floats = cast_with_options(array, &DataType::Float64, &CastOptions::default())?;
        let floats = floats.as_primitive::<Float64Type>().clone();
        let is_needed = floats.iter().flatten().any(|it| !it.is_finite());
        Ok(is_needed
            .then(|| NullableEncoder::new(Box::new(Floats(floats)), array.nulls().cloned())))
    }
}

impl Encoder for Floats {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let text = match self.0.value(row) {
            finite if finite.is_finite() => format!("{finite:?}"),
            other => format!("\"{other}\"").replace("inf", "Infinity"),
        };
        out.extend(text.bytes());
    }
}

fn json_texts(array: &ArrayRef) -> Result<Vec<Value>> {
    let array = cast(array, with_text_keys(array.data_type()))?;
    let field = Arc::new(Field::new("", array.data_type().clone(), true));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(WholeFloats));
    let mut encoder = make_encoder(&field, &array, &options).map_err(unreadable)?;
    let mut text = |row| {
        let mut json = Vec::new();
        encoder.encode(row, &mut json);
        String::from_utf8_lossy(&json).into_owned()
    };
    Ok((0..array.len()).map(|row| array.is_valid(row).then(|| text(row)).into()).collect())
}

/// JSON has no other keys.
fn with_text_keys(kind: &DataType) -> DataType {
    let inner =
        |field: &Field| Arc::new(field.clone().with_data_type(with_text_keys(field.data_type())));
    match kind {
        DataType::List(item) => DataType::List(inner(item)),
        DataType::LargeList(item) => DataType::LargeList(inner(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|it| inner(it)).collect()),
        DataType::Map(entry, is_sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let key = Arc::new((*pair[0]).clone().with_data_type(DataType::Utf8));
            let pair = DataType::Struct([key, inner(&pair[1])].into());
            DataType::Map(Arc::new((**entry).clone().with_data_type(pair)), *is_sorted)
        }
        other => other.clone(),
    }
}
