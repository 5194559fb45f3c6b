//! The records of delimited text, each with its line.

use std::io::{self, BufRead};

use anabranch::{Error, ErrorKind, Result};
use csv::StringRecord;
use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::quotes::{self, Fault};
use crate::import::text::{Input, Text, unreadable};

const CELLS_PER_STEP: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// Whether a space follows each delimiter.
    pub is_spaced: bool,
    /// Many programs write TSV in which quotes are plain text.
    pub has_quoting: bool,
}

impl Dialect {
    pub fn of(delimiter: u8) -> Self {
        Self { delimiter, is_spaced: false, has_quoting: true }
    }
}

pub(super) struct Records<'a> {
    text: &'a Text<'a>,
    input: Input<'a>,
    parser: Reader,
    dialect: Dialect,
    /// What the parser took for this record, with the line ends before it.
    written: Vec<u8>,
    /// Room for the parser's output.
    cells: Vec<u8>,
    ends: Vec<usize>,
    /// The line ends so far, and the last byte, since a record can end in the middle of a CRLF.
    passed: (u64, u8),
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

/// The parser's own count knows only line feeds.
fn count_lines((lines, last): (u64, u8), bytes: &[u8]) -> (u64, u8) {
    let before = |at: usize| at.checked_sub(1).map_or(last, |at| bytes[at]);
    let ends = memchr::memchr2_iter(b'\r', b'\n', bytes);
    let count = ends.filter(|at| bytes[*at] == b'\r' || before(*at) != b'\r').count();
    (lines + count as u64, before(bytes.len()))
}

impl<'a> Records<'a> {
    pub fn new(text: &'a Text<'a>, dialect: Dialect, max_bytes: u64) -> Self {
        let parser =
            ReaderBuilder::new().delimiter(dialect.delimiter).quoting(dialect.has_quoting).build();
        let (written, cells, ends, passed, record) = Default::default();
        let (input, line, follows_blank) = (text.reader(max_bytes), 0, false);
        Self {
            text,
            input,
            parser,
            dialect,
            written,
            cells,
            ends,
            passed,
            record,
            line,
            follows_blank,
        }
    }

    /// Gives the number of cells, which is 0 at the end.
    fn parse(&mut self) -> io::Result<usize> {
        let Self { input, parser, dialect, written, cells, ends, .. } = self;
        let (mut length, mut count, mut is_at_space) = (0, 0, false);
        written.clear();
        loop {
            // The parser would take a quote after that space for text.
            if is_at_space && input.fill_buf()?.starts_with(b" ") {
                input.consume(1);
            }
            let bytes = input.fill_buf()?;
            let room = count + if dialect.is_spaced { 1 } else { CELLS_PER_STEP };
            cells.resize(cells.len().max(length + bytes.len() + 1), 0);
            ends.resize(ends.len().max(room), 0);
            let (result, taken, given, ended) =
                parser.read_record(bytes, &mut cells[length..], &mut ends[count..room]);
            written.extend_from_slice(&bytes[..taken]);
            input.consume(taken);
            (length, count) = (length + given, count + ended);
            is_at_space = dialect.is_spaced && ended > 0;
            if let ReadRecordResult::Record | ReadRecordResult::End = result {
                return Ok(count);
            }
        }
    }

    fn start(&self) -> usize {
        self.written.iter().take_while(|it| b"\r\n".contains(it)).count()
    }

    /// Moves to the next record that has something in it. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let next_line = self.passed.0 + 1;
        loop {
            let count = self.parse().map_err(unreadable)?;
            let (before, own) = self.written.split_at(self.start());
            let start = count_lines(self.passed, before);
            (self.line, self.passed) = (start.0 + 1, count_lines(start, own));
            self.follows_blank = self.line > next_line;
            let (line, mut from) = (self.line, 0);
            self.record.clear();
            for &to in &self.ends[..count] {
                let cell = self.text.checked(&self.cells[from..to]);
                self.record.push_field(cell.map_err(|it| at_line(line, it))?);
                from = to;
            }
            if count == 0 || !is_blank(self.record.as_slice()) {
                return Ok(count > 0);
            }
        }
    }

    /// The error has the [`Fault`] and its line as its detail.
    pub fn check_quotes(&self) -> Result<()> {
        let Dialect { delimiter, has_quoting, .. } = self.dialect;
        let fault = has_quoting.then(|| quotes::fault(&self.written[self.start()..], delimiter));
        let Some(fault) = fault.flatten() else { return Ok(()) };
        let why = match fault {
            Fault::NeverClosed => "a quote is opened and never closed",
            Fault::TextAfterQuote => {
                "a quoted cell goes on after its closing quote; a quote inside one is written twice, as in \"5\"\" disk\""
            }
        };
        Err(at_line(self.line, why).with_detail((fault, self.line)))
    }
}
