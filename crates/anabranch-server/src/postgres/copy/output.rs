//! `COPY ... TO STDOUT`: one message a row.

use anabranch::Value;
use anabranch_pgsql::{Copy, CopyFormat, Error, RowSink};
use pgwire::messages::copy::{CopyDone, CopyOutResponse};

use super::{BINARY_SIGNATURE, END_MARKER, ESCAPES, response};
use crate::postgres::Result;
use crate::postgres::channel::Channel;
use crate::postgres::rows::{self, Detour};

struct Writer<'a> {
    channel: &'a mut Channel,
    copy: &'a Copy,
    has_begun: bool,
    field: Vec<u8>,
}

pub(in crate::postgres) fn send(
    channel: &mut Channel,
    copy: &Copy,
    run: impl FnOnce(&mut RowSink<'_>) -> Result<String, Error>,
) -> Result<String> {
    let mut writer = Writer { channel, copy, has_begun: false, field: Vec::new() };
    let mut detour = Detour::default();
    let tag = run(&mut |row| {
        writer.write(Some(&row))?;
        detour.enter(writer.channel.flush_if_full())
    });
    let tag = detour.leave(tag)?;
    writer.write(None)?;
    channel.send(CopyDone::new());
    Ok(tag)
}

impl Writer<'_> {
    /// Takes a row, or `None` at the end. A statement that fails at once starts no copy.
    fn write(&mut self, row: Option<&[Value]>) -> Result<(), Error> {
        let Self { channel, copy, field, .. } = self;
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if is_first {
            channel.send(response(copy, CopyOutResponse::new));
        }
        let out = &mut channel.output;
        if copy.format == CopyFormat::Binary {
            // Clients expect the header in the message of the first row.
            return rows::message(b'd', out, |out| {
                out.extend([BINARY_SIGNATURE, &[0; 8]].into_iter().filter(|_| is_first).flatten());
                match row {
                    Some(row) => rows::fields(&copy.columns, row, |_| true, out)?,
                    None => out.extend((-1i16).to_be_bytes()),
                }
                Ok(())
            });
        }
        if is_first && copy.header {
            line(copy, out, |index, out| {
                escape(copy, copy.columns[index].name.as_bytes(), out);
                Ok(())
            })?;
        }
        let Some(row) = row else { return Ok(()) };
        line(copy, out, |index, out| {
            field.clear();
            match &row[index] {
                Value::Null => out.extend(copy.null.as_bytes()),
                value => {
                    copy.columns[index].kind.write_text(value, field)?;
                    escape(copy, field, out);
                }
            }
            Ok(())
        })
    }
}

fn line(
    copy: &Copy,
    out: &mut Vec<u8>,
    mut field: impl FnMut(usize, &mut Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    rows::message(b'd', out, |out| {
        for index in 0..copy.columns.len() {
            out.extend((index > 0).then_some(copy.delimiter));
            field(index, out)?;
        }
        out.push(b'\n');
        Ok(())
    })
}

fn escape(copy: &Copy, text: &[u8], out: &mut Vec<u8>) {
    let Copy { delimiter, quote, escape, .. } = *copy;
    if copy.format == CopyFormat::Text {
        for &byte in text {
            match ESCAPES.iter().find(|(_, meant)| *meant == byte) {
                Some((letter, _)) => out.extend([b'\\', *letter]),
                None if byte == b'\\' || byte == delimiter => out.extend([b'\\', byte]),
                None => out.push(byte),
            }
        }
    } else if text == copy.null.as_bytes()
        || (text == END_MARKER && copy.columns.len() == 1)
        || text.iter().any(|byte| [delimiter, quote, b'\n', b'\r'].contains(byte))
    {
        out.push(quote);
        for &byte in text {
            out.extend((byte == quote || byte == escape).then_some(escape));
            out.push(byte);
        }
        out.push(quote);
    } else {
        out.extend(text);
    }
}
