//! Each type's text format, to and from its stored form.

use std::borrow::Cow;
use std::fmt::{Display, LowerExp};
use std::io::Write as _;
use std::num::IntErrorKind;
use std::str::FromStr;

use anabranch::Value;

use super::array::Array;
use super::interval::Interval;
use super::json::Json;
use super::{Declared, Type, datetime, numeric};
use crate::{Error, Result};

impl Type {
    pub fn parse_text(self, text: &str) -> Result<Value> {
        let bad = || Error::bad_text(self, text);
        if text.contains('\0') {
            return Err(holds_nul());
        }
        Ok(match self {
            Self::Bool => parse_bool(text).ok_or_else(bad)?.into(),
            Self::Regtype if text.trim().starts_with(char::is_alphabetic) => {
                i64::from(Declared::parse(text)?.0.oid()).into()
            }
            Self::Int2 | Self::Int4 | Self::Int8 | Self::Oid | Self::Regclass | Self::Regtype => {
                match text.trim().parse().map_err(|error: std::num::ParseIntError| *error.kind()) {
                    Ok(number) => self.fit(number)?.into(),
                    Err(IntErrorKind::PosOverflow | IntErrorKind::NegOverflow) => {
                        return Err(Error::out_of_range(self));
                    }
                    Err(_) => return Err(bad()),
                }
            }
            Self::Float4 | Self::Float8 => {
                let number: f64 = text.trim().parse().map_err(|_| bad())?;
                if number.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) {
                    return Err(Error::out_of_range(self));
                }
                self.float(number)?
            }
            Self::Numeric => numeric::to_value(&numeric::parse(text)?)?,
            Self::Text
            | Self::Varchar
            | Self::Name
            | Self::Char
            | Self::Int2Vector
            | Self::OidVector => text.into(),
            Self::Bpchar => text.trim_end_matches(' ').into(),
            Self::Bytea => parse_bytes(text).ok_or_else(bad)?.into(),
            Self::Uuid => {
                let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
                let bytes = parse_hex(&bare.unwrap_or(text).replace('-', ""));
                format_uuid(bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(bad)?).into()
            }
            Self::Json => Json::parse(text).map(|_| text)?.into(),
            Self::Jsonb => Json::parse(text)?.to_string().into(),
            Self::Date | Self::Timestamp | Self::Timestamptz => {
                datetime::store(self, datetime::parse(self, text)?)?
            }
            Self::Time => datetime::store_time(datetime::parse_time(text)?),
            Self::Interval => Interval::parse(text)?.to_value(),
            Self::Enum(definition) => definition.rank(text).map(|_| text)?.into(),
            Self::Array(element) => Array::parse(*element, text)?.store(),
        })
    }

    /// Appends a value that is not NULL.
    pub fn write_text(self, value: &Value, out: &mut Vec<u8>) -> Result<()> {
        match (self, value) {
            (Self::Int2 | Self::Int4 | Self::Int8, Value::Integer(number)) => {
                // Writing to a vector cannot fail.
                let _ = write!(out, "{number}");
            }
            _ => out.extend_from_slice(self.text(value)?.as_bytes()),
        }
        Ok(())
    }

    pub(crate) fn text(self, value: &Value) -> Result<Cow<'_, str>> {
        Ok(Cow::Owned(match (self, value) {
            (Self::Bool, _) => {
                let is_true = match value {
                    Value::Integer(number) => *number != 0,
                    other => self.parse_text(&plain(other))? == Value::Integer(1),
                };
                return Ok(if is_true { "t" } else { "f" }.into());
            }
            (Self::Int2 | Self::Int4 | Self::Int8, _) => self.integer(value)?.to_string(),
            (Self::Float4, Value::Real(number)) => format_float(*number as f32, 6),
            (Self::Float4 | Self::Float8, _) => format_float(real(value)?, 15),
            (Self::Numeric, _) => numeric::from_value(value)?.to_plain_string(),
            (Self::Bytea, Value::Text(text)) => format_bytes(text.as_bytes()),
            (Self::Date | Self::Timestamp | Self::Timestamptz, _) => {
                datetime::format(self, datetime::load(self, value)?)
            }
            (Self::Time, _) => datetime::format_time(datetime::parse_time(&plain(value))?),
            (Self::Interval, _) => Interval::from_value(value)?.to_string(),
            (Self::Array(element), _) => Array::load(*element, value)?.format(*element)?,
            _ => return Ok(plain(value)),
        }))
    }

    /// The number, if this integer type can hold it.
    pub(crate) fn fit(self, number: i64) -> Result<i64> {
        let fits = match self {
            Self::Int2 => i16::try_from(number).is_ok(),
            Self::Int4 => i32::try_from(number).is_ok(),
            _ => !self.is_oid() || u32::try_from(number).is_ok(),
        };
        if fits { Ok(number) } else { Err(Error::out_of_range(self)) }
    }

    /// Reads a value of this integer type.
    pub(crate) fn integer(self, value: &Value) -> Result<i64> {
        match value {
            Value::Integer(number) => Ok(*number),
            other => plain(other).trim().parse().map_err(|_| Error::bad_text(self, &plain(other))),
        }
    }

    /// The stored form of a number of this float type.
    pub(crate) fn float(self, number: f64) -> Result<Value> {
        let stored = if self == Self::Float4 { f64::from(number as f32) } else { number };
        if stored.is_infinite() && number.is_finite() {
            return Err(Error::out_of_range(self));
        }
        Ok(if number.is_nan() { "NaN".into() } else { stored.into() })
    }
}

pub(crate) fn holds_nul() -> Error {
    Error::new("22021", "invalid byte sequence for encoding \"UTF8\": 0x00")
}

/// Reads a value of a float type.
pub(crate) fn real(value: &Value) -> Result<f64> {
    match value {
        Value::Real(number) => Ok(*number),
        Value::Integer(number) => Ok(*number as f64),
        _ => plain(value).trim().parse().map_err(|_| Error::bad_text(Type::Float8, &plain(value))),
    }
}

/// The text of a value, whatever its type.
pub(crate) fn plain(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Integer(number) => number.to_string().into(),
        Value::Real(number) => format_float(*number, 15).into(),
        Value::Text(text) => text.into(),
        Value::Blob(bytes) => format_bytes(bytes).into(),
    }
}

pub(crate) fn parse_bool(text: &str) -> Option<bool> {
    let word = text.trim().to_ascii_lowercase();
    let starts = |whole: &str| !word.is_empty() && whole.starts_with(&word);
    match word.as_str() {
        "1" | "on" => Some(true),
        "0" | "of" | "off" => Some(false),
        _ if starts("true") || starts("yes") => Some(true),
        _ => (starts("false") || starts("no")).then_some(false),
    }
}

/// The shortest text that reads back the same, with an exponent from `digits` digits on.
fn format_float<F: Display + LowerExp + FromStr + PartialEq>(number: F, digits: i32) -> String {
    let shortest = format!("{number:e}");
    let Some((head, tail)) = shortest.split_once('e') else {
        return shortest.replace("inf", "Infinity");
    };
    let (exponent, decimals) =
        (tail.parse().unwrap_or(0), head.split('.').nth(1).map_or(0, str::len));
    // Of two texts that are as near, the shortest form takes the higher. PostgreSQL takes the even one.
    let even = head.ends_with(['1', '3', '5', '7', '9']).then(|| format!("{number:.decimals$e}"));
    let even = even.filter(|it| *it != shortest && it.parse().is_ok_and(|it: F| it == number));
    match (even, (-4..digits).contains(&exponent)) {
        (None, true) => number.to_string(),
        (Some(_), true) => format!("{number:.*}", (decimals as i32 - exponent).max(0) as usize),
        (even, false) => {
            let head = even.as_ref().and_then(|it| it.split('e').next()).unwrap_or(head);
            format!("{head}e{exponent:+03}")
        }
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
    let mut text = String::with_capacity(2 * bytes.len());
    bytes.iter().for_each(|byte| text.extend([digit(byte >> 4), digit(byte & 15)]));
    text
}

fn format_bytes(bytes: &[u8]) -> String {
    format!("\\x{}", hex(bytes))
}

pub(crate) fn format_uuid(bytes: [u8; 16]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part])).join("-")
}

pub(crate) fn parse_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let pair = |pair: &[u8]| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8);
    text.as_bytes().chunks(2).map(pair).collect()
}

fn parse_bytes(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return parse_hex(&digits.replace([' ', '\n', '\t', '\r'], ""));
    }
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend(before.bytes());
        let (byte, length) = match after.starts_with('\\') {
            true => (b'\\', 1),
            false => (u8::from_str_radix(after.get(..3)?, 8).ok()?, 3),
        };
        bytes.push(byte);
        rest = &after[length..];
    }
    bytes.extend(rest.bytes());
    Some(bytes)
}
