//! Rows on their way to the client.

use anabranch::Value;
use anabranch_pgsql::{Column, Error};
use pgwire::messages::data::{FieldDescription, NoData, RowDescription};

use super::channel::{Channel, without_nul};
use super::{Failure, Result};

/// Which values are binary: no code means none, and a single code is for all.
#[derive(Default)]
pub(super) struct Formats(Vec<i16>);

impl Formats {
    pub fn new(codes: Vec<i16>, count: usize, what: &str) -> Result<Self, Error> {
        if codes.len() > 1 && codes.len() != count {
            let message = format!("bind message has {} formats for {count} {what}", codes.len());
            return Err(Error::new("08P01", message));
        }
        match codes.iter().find(|code| !(0..=1).contains(*code)) {
            Some(code) => Err(Error::new("22023", format!("unsupported format code: {code}"))),
            None => Ok(Self(codes)),
        }
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&1)
    }
}

pub(super) fn describe(channel: &mut Channel, columns: Option<&[Column]>, formats: &Formats) {
    let field = |(index, Column { name, kind, modifier, origin, .. }): (usize, &Column)| {
        let format = formats.is_binary(index).into();
        FieldDescription::new(
            without_nul(name),
            origin.0 as i32,
            origin.1,
            kind.oid(),
            kind.size(),
            *modifier,
            format,
        )
    };
    match columns {
        Some(all) => channel.send(RowDescription::new(all.iter().enumerate().map(field).collect())),
        None => channel.send(NoData::new()),
    }
}

/// Appends a message that `body` writes in place, or nothing if that fails.
pub(super) fn message(
    tag: u8,
    out: &mut Vec<u8>,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let start = out.len();
    out.extend([tag, 0, 0, 0, 0]);
    let length = body(out).and_then(|()| {
        i32::try_from(out.len() - start - 1).map_err(|_| Error::new("54000", "a row is over 2 GiB"))
    });
    let length = length.inspect_err(|_| out.truncate(start))?;
    out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// The fields of a row after their count, as both `DataRow` and a binary `COPY` have them.
pub(super) fn fields(
    columns: &[Column],
    row: &[Value],
    is_binary: impl Fn(usize) -> bool,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    out.extend((columns.len() as u16).to_be_bytes());
    let mut cells = columns.iter().zip(row).enumerate();
    cells.try_for_each(|(at, (column, value))| column.kind.write_field(value, is_binary(at), out))
}

pub(super) fn data_row(
    columns: &[Column],
    row: &[Value],
    formats: &Formats,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    message(b'D', out, |out| fields(columns, row, |index| formats.is_binary(index), out))
}

/// Carries a failure of the connection through the session, which knows only statements' errors.
#[derive(Default)]
pub(super) struct Detour(Option<Failure>);

impl Detour {
    pub fn enter<T>(&mut self, result: Result<T>) -> Result<T, Error> {
        result.map_err(|failure| match failure {
            Failure::Statement(error) => error,
            other => {
                self.0 = Some(other);
                Error::new("08006", "the connection has failed")
            }
        })
    }

    pub fn leave<T>(self, result: Result<T, Error>) -> Result<T> {
        self.0.map_or_else(|| Ok(result?), Err)
    }
}
