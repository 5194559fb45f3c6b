//! Reading the text and CSV formats: first a whole line, then its fields.

use anabranch::Value;
use anabranch_pgsql::{Copy, CopyFormat, Error, Type};

use super::input::Input;
use super::{END_MARKER, ESCAPES, bad_format};
use crate::postgres::Result;

pub(super) struct Lines<'a> {
    copy: &'a Copy,
    line: Vec<u8>,
    field: Vec<u8>,
    /// That of the first line. Another later on is data that should have been escaped.
    ending: Option<Vec<u8>>,
}

/// Whether a line break at this place would be data.
#[derive(Clone, Copy, PartialEq)]
enum Scan {
    Plain,
    Quoted,
    Escaped,
}

impl Scan {
    fn after(self, byte: u8, copy: &Copy) -> Self {
        match (copy.format, self) {
            (CopyFormat::Text, Self::Plain) if byte == b'\\' => Self::Escaped,
            (CopyFormat::Text, _) => Self::Plain,
            (_, Self::Plain) if byte == copy.quote => Self::Quoted,
            (_, Self::Quoted) if byte == copy.quote => Self::Plain,
            (_, Self::Quoted) if byte == copy.escape => Self::Escaped,
            (_, Self::Escaped) => Self::Quoted,
            _ => self,
        }
    }
}

impl<'a> Lines<'a> {
    pub fn new(copy: &'a Copy) -> Self {
        Self { copy, line: Vec::new(), field: Vec::new(), ending: None }
    }

    pub fn row(&mut self, input: &mut Input<'_>, is_first: bool) -> Result<Option<Vec<Value>>> {
        if is_first && self.copy.header {
            self.read_line(input)?;
            // A whole file in UTF-16 can pass for one line.
            Type::Text.parse_utf8(&self.line)?;
        }
        if !self.read_line(input)? || self.line == END_MARKER {
            return input.expect_end();
        }
        Ok(Some(self.split()?))
    }

    /// False at the end of the data.
    fn read_line(&mut self, input: &mut Input<'_>) -> Result<bool> {
        self.line.clear();
        let mut scan = Scan::Plain;
        loop {
            let arrived = input.peek()?;
            if arrived.is_empty() {
                if scan != Scan::Plain && self.copy.format == CopyFormat::Csv {
                    return Err(bad_format("unterminated CSV quoted field").into());
                }
                return Ok(!self.line.is_empty());
            }
            let end = arrived.iter().position(|&byte| {
                let ends = scan == Scan::Plain && matches!(byte, b'\n' | b'\r');
                scan = scan.after(byte, self.copy);
                ends
            });
            let count = end.unwrap_or(arrived.len());
            input.take(count, &mut self.line)?;
            if end.is_some() {
                return self.read_ending(input).map(|()| true);
            }
        }
    }

    fn read_ending(&mut self, input: &mut Input<'_>) -> Result<()> {
        let ending = &mut self.field;
        ending.clear();
        input.take(1, ending)?;
        if ending == b"\r" && input.peek()?.starts_with(b"\n") {
            input.take(1, ending)?;
        }
        // Some clients add the marker themselves, with their own line ending.
        if self.ending.get_or_insert_with(|| ending.clone()) != ending && self.line != END_MARKER {
            let error = bad_format("a bare newline or carriage return was found in the data");
            return Err(error.with_hint("Escape it, or in CSV quote its field.").into());
        }
        Ok(())
    }

    fn split(&mut self) -> Result<Vec<Value>, Error> {
        let Self { copy, line, field, .. } = self;
        let (mut rest, mut row) = (Some(&line[..]), Vec::with_capacity(copy.columns.len()));
        for column in &copy.columns {
            let missing = || bad_format(format!("missing data for column \"{}\"", column.name));
            let (text, mut scan) = (rest.ok_or_else(missing)?, Scan::Plain);
            let end = text.iter().position(|&byte| {
                let ends = scan == Scan::Plain && byte == copy.delimiter;
                scan = scan.after(byte, copy);
                ends
            });
            let raw = &text[..end.unwrap_or(text.len())];
            rest = end.map(|end| &text[end + 1..]);
            field.clear();
            row.push(if raw == copy.null.as_bytes() {
                Value::Null
            } else {
                match copy.format {
                    CopyFormat::Text => unescape(raw, field),
                    _ => unquote(raw, copy, field),
                }
                column.kind.parse_utf8(field)?
            });
        }
        rest.map_or(Ok(row), |_| Err(bad_format("extra data after last expected column")))
    }
}

fn unescape(raw: &[u8], out: &mut Vec<u8>) {
    let mut bytes = raw.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let Some(letter) = bytes.next_if(|_| byte == b'\\') else {
            out.push(byte);
            continue;
        };
        let mut digits = |radix: u8, mut value: Option<u8>| {
            for _ in 0..2 {
                let digit = bytes.peek().and_then(|next| char::from(*next).to_digit(radix.into()));
                let Some(digit) = digit else { break };
                value = Some(value.unwrap_or(0).wrapping_mul(radix) + digit as u8);
                bytes.next();
            }
            value
        };
        let meant = match letter {
            b'0'..=b'7' => digits(8, Some(letter - b'0')),
            b'x' => digits(16, None),
            _ => ESCAPES.iter().find(|(known, _)| *known == letter).map(|(_, meant)| *meant),
        };
        out.push(meant.unwrap_or(letter));
    }
}

fn unquote(raw: &[u8], copy: &Copy, out: &mut Vec<u8>) {
    let (mut bytes, mut is_quoted) = (raw.iter().copied().peekable(), false);
    while let Some(byte) = bytes.next() {
        let escapes = is_quoted && byte == copy.escape;
        match bytes.next_if(|next| escapes && [copy.quote, copy.escape].contains(next)) {
            Some(escaped) => out.push(escaped),
            None if byte == copy.quote => is_quoted = !is_quoted,
            None => out.push(byte),
        }
    }
}
