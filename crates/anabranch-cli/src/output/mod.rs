//! Data goes to standard output, as a table or as JSON. Messages go to standard error.

pub mod changes;
pub mod color;
pub mod json;
mod table;
pub mod text;
pub mod units;

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};

use anabranch::{Error, Result, Rows, Value};
pub use table::{Cell, Table};

use crate::args::FormatArg;

/// Standard output.
///
/// Once its reader has left, as `head` does, the rest is dropped without an error. An error would
/// roll a script back, and what is stored must not depend on how much of the output was read.
pub struct Output {
    stdout: BufWriter<Stdout>,
    reader_left: bool,
}

impl Output {
    pub fn new() -> Self {
        Self { stdout: BufWriter::new(io::stdout()), reader_left: false }
    }

    /// The caller has escaped whatever came from the database.
    pub fn line(&mut self, line: impl Display) -> Result<()> {
        self.write(|stdout| writeln!(stdout, "{line}"))
    }

    /// For a program, which needs every byte as it is.
    pub fn verbatim(&mut self, text: &str) -> Result<()> {
        self.write(|stdout| stdout.write_all(text.as_bytes()))
    }

    pub fn has_no_reader(&self) -> bool {
        self.reader_left
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write(Write::flush)
    }

    fn write(&mut self, work: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> Result<()> {
        if self.reader_left {
            return Ok(());
        }
        match work(&mut self.stdout) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.reader_left = true;
                Ok(())
            }
            written => written.map_err(|error| Error::io("cannot write the output", &error)),
        }
    }

    /// Prints rows of a system table. The `nested` columns hold JSON.
    pub fn listing(&mut self, mut rows: Rows, format: FormatArg, nested: &[&str]) -> Result<()> {
        if format.json {
            return self.json_rows(&rows, nested);
        }
        let shown = |value| if value == Value::Null { "".into() } else { value };
        let cells = rows.rows.iter().map(|row| row.iter().cloned().map(shown).collect()).collect();
        rows.rows = cells;
        Table::of_query(rows).print(self)
    }

    /// Prints the result of a statement.
    pub fn rows(&mut self, rows: Rows, format: FormatArg) -> Result<()> {
        if format.json { self.json_rows(&rows, &[]) } else { Table::of_query(rows).print(self) }
    }
}

/// Prints a message. It may quote stored text, so it is escaped as a cell is.
pub fn note(message: impl Display) {
    // If standard error is gone too, there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", text::escape(&message.to_string()));
}

pub fn note_error(error: &Error) {
    note(format_args!("error: {error}"));
}
