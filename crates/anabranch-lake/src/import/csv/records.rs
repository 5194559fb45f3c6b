//! The records of delimited text, each with its line.

use std::io::Read;

use anabranch::{Error, ErrorKind, Result};
use csv::{Reader, ReaderBuilder, StringRecord};

/// It is added as a last line. The parser lets an open quote run to the end, which swallows this.
const END: &str = "\u{1}\u{4}";

pub(super) struct Records<'a> {
    reader: Reader<Box<dyn Read + Send + 'a>>,
    pub record: StringRecord,
    /// Where the record starts.
    pub line: u64,
    /// Whether a blank line comes before it.
    pub follows_blank: bool,
}

pub(super) fn is_blank(cell: &str) -> bool {
    cell.chars().all(|c| c.is_whitespace() || c == '\u{1a}')
}

pub(super) fn at_line(line: u64, message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("line {line}: {message}"))
}

impl<'a> Records<'a> {
    pub fn new(text: impl Read + Send + 'a, delimiter: u8) -> Self {
        Self::with_quoting(text, delimiter, true)
    }

    pub fn with_quoting(text: impl Read + Send + 'a, delimiter: u8, has_quoting: bool) -> Self {
        let text = text.chain("\n".as_bytes()).chain(END.as_bytes()).chain("\n".as_bytes());
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(128 << 10);
        let reader = builder.quoting(has_quoting).from_reader(Box::new(text) as _);
        Self { reader, record: StringRecord::new(), line: 0, follows_blank: false }
    }

    /// How many bytes have been read.
    pub fn progress(&self) -> u64 {
        self.reader.position().byte()
    }

    /// Moves to the next record that has something in it. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let start = self.reader.position().line();
        loop {
            let before = self.reader.position().line();
            let is_read =
                self.reader.read_record(&mut self.record).map_err(|it| at_line(before, it))?;
            let after = self.reader.position().line();
            let breaks =
                if after > before + 1 { self.record.as_slice().matches('\n').count() } else { 0 };
            self.line = after.saturating_sub(1 + breaks as u64).max(before);
            self.follows_blank = self.line > start;
            if !is_read || self.record.as_slice() == END {
                return Ok(false);
            }
            if self.record.as_slice().strip_suffix('\n').is_some_and(|it| it.ends_with(END)) {
                return Err(at_line(self.line, "a quote is opened and never closed"));
            }
            if !is_blank(self.record.as_slice()) {
                return Ok(true);
            }
        }
    }
}
