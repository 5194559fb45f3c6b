//! Each type's binary format, to and from its stored form. All numbers are big-endian.

use std::fmt::Write as _;

use anabranch::Value;
use jiff::SignedDuration;
use jiff::civil::Time;

use crate::types::array::Array;
use crate::types::interval::{DAY_MICROS, Interval};
use crate::types::text::{format_uuid, parse_hex, plain, real};
use crate::types::{array, datetime};
use crate::{Error, Result, Type};

/// PostgreSQL counts time from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
const JSONB_VERSION: u8 = 1;
const NUMERIC_NEGATIVE: u16 = 0x4000;

/// What is left to read of a value.
struct Reader<'a> {
    kind: Type,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn malformed(&self) -> Error {
        Error::new("22P03", format!("incorrect binary data format for type {}", self.kind))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("it has that length"))
    }

    fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| self.malformed())
    }

    fn i16(&mut self) -> Result<i16> {
        self.take().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> Result<i32> {
        self.take().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> Result<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn value(&mut self) -> Result<Value> {
        let kind = self.kind;
        let moment = |micros: i64| {
            datetime::store(kind, datetime::from_unix_micros(micros.saturating_add(EPOCH_MICROS))?)
        };
        Ok(match kind {
            Type::Bool => (self.take()? != [0]).into(),
            Type::Int2 => i64::from(self.i16()?).into(),
            Type::Int4 => self.i32()?.into(),
            Type::Int8 => self.i64()?.into(),
            Type::Oid | Type::Regclass | Type::Regtype => i64::from(self.i32()? as u32).into(),
            Type::Float4 => kind.float(f32::from_be_bytes(self.take()?).into())?,
            Type::Float8 => kind.float(f64::from_be_bytes(self.take()?))?,
            Type::Numeric => kind.parse_text(&self.numeric()?)?,
            Type::Bytea => std::mem::take(&mut self.rest).into(),
            Type::Uuid => format_uuid(self.take()?).into(),
            Type::Date => moment(i64::from(self.i32()?).saturating_mul(DAY_MICROS))?,
            Type::Timestamp | Type::Timestamptz => moment(self.i64()?)?,
            Type::Time => match self.i64()? {
                micros @ 0..DAY_MICROS => datetime::store_time(
                    Time::MIN.wrapping_add(SignedDuration::from_micros(micros)),
                ),
                _ => return Err(datetime::out_of_range()),
            },
            Type::Interval => {
                Interval { micros: self.i64()?, days: self.i32()?, months: self.i32()? }.to_value()
            }
            Type::Array(element) => self.array(*element)?.store(),
            Type::Int2Vector | Type::OidVector => {
                return Err(Error::unsupported(format!("a binary parameter of type {kind}")));
            }
            Type::Jsonb if self.take()? != [JSONB_VERSION] => return Err(self.malformed()),
            Type::Char if self.rest == [0] => self.take::<1>().map(|_| "".into())?,
            _ => kind.parse_utf8(std::mem::take(&mut self.rest))?,
        })
    }

    /// Its digits come in groups of four, and the weight is the first group's power of 10,000.
    fn numeric(&mut self) -> Result<String> {
        let (count, weight, sign, scale) = (self.i16()?, self.i16()?, self.i16()?, self.i16()?);
        let mut text = match sign as u16 {
            0 => "0".to_owned(),
            NUMERIC_NEGATIVE => "-0".to_owned(),
            0xc000 | 0xd000 | 0xf000 => {
                return Err(Error::unsupported("a numeric that is not finite"));
            }
            _ => return Err(self.malformed()),
        };
        let groups = (0..count).map(|_| self.i16()).collect::<Result<Vec<_>>>()?;
        if count < 0 || scale < 0 || !groups.iter().all(|group| (0..10_000).contains(group)) {
            return Err(self.malformed());
        }
        let (weight, scale) = (i32::from(weight), i32::from(scale));
        for power in (-(scale + 3) / 4..=weight.max(0)).rev() {
            let group = usize::try_from(weight - power).ok().and_then(|at| groups.get(at));
            let _ =
                write!(text, "{}{:04}", if power == -1 { "." } else { "" }, group.unwrap_or(&0));
        }
        text.truncate(text.len() - (-scale).rem_euclid(4) as usize);
        Ok(text)
    }

    fn array(&mut self, element: Type) -> Result<Array> {
        // An element takes four bytes at least, and most take eight or more.
        array::require_items(self.rest.len() / 8, self.rest.len())?;
        let (dimensions, _has_nulls, oid) = (self.i32()?, self.i32()?, self.i32()? as u32);
        if oid != element.oid() {
            let message = format!("an array of the type with OID {oid} was sent for {}", self.kind);
            return Err(Error::new("42804", message));
        }
        array::require_dimensions(usize::try_from(dimensions).map_err(|_| self.malformed())?)?;
        let length = |_| match (self.i32()?, self.i32()?) {
            (length @ 0, _) | (length @ 1.., 1) => Ok(length as usize),
            (..0, _) => Err(self.malformed()),
            _ => Err(Error::unsupported("an array that does not start at index 1")),
        };
        let lengths: Vec<_> = (0..dimensions).map(length).collect::<Result<_>>()?;
        let count = lengths.iter().copied().reduce(usize::saturating_mul).unwrap_or(0);
        let read = |_| match self.i32()? {
            -1 => Ok(Value::Null),
            length => element.parse_binary(self.bytes(length as usize)?),
        };
        Ok(Array::new(lengths, (0..count).map(read).collect::<Result<_>>()?))
    }
}

impl Type {
    /// [`Self::parse_text`], for bytes that may not be UTF-8.
    pub fn parse_utf8(self, bytes: &[u8]) -> Result<Value> {
        let invalid = |_| Error::new("22021", "invalid byte sequence for encoding \"UTF8\"");
        self.parse_text(str::from_utf8(bytes).map_err(invalid)?)
    }

    pub fn parse_binary(self, bytes: &[u8]) -> Result<Value> {
        let mut reader = Reader { kind: self, rest: bytes };
        let value = reader.value()?;
        if reader.rest.is_empty() { Ok(value) } else { Err(reader.malformed()) }
    }

    /// Appends a value that is not NULL.
    pub fn write_binary(self, value: &Value, out: &mut Vec<u8>) -> Result<()> {
        let integer = || self.fit(self.integer(value)?);
        let micros = || Ok::<_, Error>(datetime::unix_micros(datetime::load(self, value)?));
        match (self, value) {
            (Self::Bool, _) => out.push((self.text(value)? == "t").into()),
            (Self::Int2, _) => out.extend((integer()? as i16).to_be_bytes()),
            (Self::Int4 | Self::Oid | Self::Regclass | Self::Regtype, _) => {
                out.extend((integer()? as u32).to_be_bytes());
            }
            (Self::Int8, _) => out.extend(integer()?.to_be_bytes()),
            (Self::Float4, _) => out.extend((real(value)? as f32).to_be_bytes()),
            (Self::Float8, _) => out.extend(real(value)?.to_be_bytes()),
            (Self::Numeric, _) => write_numeric(&self.text(value)?, out),
            (Self::Bytea, Value::Blob(bytes)) => out.extend(bytes),
            (Self::Bytea, _) => out.extend(plain(value).as_bytes()),
            (Self::Uuid, Value::Blob(bytes)) if bytes.len() == 16 => out.extend(bytes),
            (Self::Uuid, _) => {
                let text = plain(value);
                let bytes = parse_hex(&text.replace('-', "")).filter(|bytes| bytes.len() == 16);
                out.extend(bytes.ok_or_else(|| Error::bad_text(self, &text))?);
            }
            (Self::Char, _) => out.push(plain(value).bytes().next().unwrap_or(0)),
            (Self::Date, _) => {
                out.extend(
                    ((micros()? - EPOCH_MICROS).div_euclid(DAY_MICROS) as i32).to_be_bytes(),
                );
            }
            (Self::Timestamp | Self::Timestamptz, _) => {
                out.extend((micros()? - EPOCH_MICROS).to_be_bytes());
            }
            (Self::Time, _) => {
                let time = datetime::parse_time(&plain(value))?.duration_since(Time::MIN);
                out.extend((time.as_micros() as i64).to_be_bytes());
            }
            (Self::Interval, _) => {
                let Interval { months, days, micros } = Interval::from_value(value)?;
                out.extend(micros.to_be_bytes());
                out.extend([days, months].map(i32::to_be_bytes).as_flattened());
            }
            (Self::Int2Vector | Self::OidVector, _) => {
                let (element, text) =
                    (if self == Self::OidVector { Self::Oid } else { Self::Int2 }, plain(value));
                let numbers = text.split_whitespace().map(|it| element.parse_text(it));
                let elements: Vec<_> = numbers.collect::<Result<_>>()?;
                write_array(element, &Array { lengths: vec![elements.len()], elements }, 0, out)?;
            }
            (Self::Array(element), _) => {
                write_array(*element, &Array::load(*element, value)?, 1, out)?
            }
            _ => {
                out.extend((self == Self::Jsonb).then_some(JSONB_VERSION));
                self.write_text(value, out)?;
            }
        }
        Ok(())
    }

    /// Appends a value after its length, which is -1 for NULL, as rows and arrays hold it.
    pub fn write_field(self, value: &Value, is_binary: bool, out: &mut Vec<u8>) -> Result<()> {
        out.extend((-1i32).to_be_bytes());
        let start = out.len();
        match value {
            Value::Null => return Ok(()),
            _ if is_binary => self.write_binary(value, out)?,
            _ => self.write_text(value, out)?,
        }
        let length = i32::try_from(out.len() - start);
        let length = length.map_err(|_| Error::new("54000", "a value is too long to send"))?;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }
}

/// Takes plain decimal text of a bounded length.
fn write_numeric(text: &str, out: &mut Vec<u8>) {
    let digits = text.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let [before, after] = [whole, fraction].map(|part| part.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{fraction:0<after$}");
    let number = |four: &[u8]| four.iter().fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0'));
    let groups: Vec<_> = padded.as_bytes().chunks(4).map(number).collect();
    let first = groups.iter().position(|group| *group != 0);
    let last = groups.iter().rposition(|group| *group != 0);
    let (groups, weight) = first.zip(last).map_or((&[][..], 0), |(first, last)| {
        (&groups[first..=last], (before / 4) as i16 - 1 - first as i16)
    });
    let sign = if text.starts_with('-') { NUMERIC_NEGATIVE as i16 } else { 0 };
    let head = [groups.len() as i16, weight, sign, fraction.len() as i16];
    out.extend(head.iter().chain(groups).flat_map(|number| number.to_be_bytes()));
}

/// `first` is the subscript at which each dimension starts.
fn write_array(element: Type, array: &Array, first: u32, out: &mut Vec<u8>) -> Result<()> {
    let Array { lengths, elements } = array;
    let head = [lengths.len() as u32, elements.contains(&Value::Null).into(), element.oid()];
    let bounds = lengths.iter().flat_map(|&length| [length as u32, first]);
    out.extend(head.into_iter().chain(bounds).flat_map(u32::to_be_bytes));
    elements.iter().try_for_each(|value| element.write_field(value, true, out))
}
