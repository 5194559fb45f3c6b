//! Reading SQL from standard input, and running it.

use std::io::{self, Read};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anabranch::{Connection, Error, Result, Rows, interrupt, statements};

use crate::args::FormatArg;
use crate::output::{Output, note, units};

const CTRL_C_CHECK: Duration = Duration::from_millis(50);

pub fn read_stdin() -> Result<String> {
    let failed = |error| Error::io("cannot read the script", &error);
    // Ctrl-C does not end a read, so another thread does the waiting.
    let (sender, receiver) = mpsc::channel();
    let read = move || {
        let mut bytes = Vec::new();
        sender.send(io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    };
    thread::Builder::new().spawn(read).map_err(failed)?;
    loop {
        let read = receiver.recv_timeout(CTRL_C_CHECK);
        // Also at the end: Ctrl-C kills the writer too, and half a script must not run.
        interrupt::check()?;
        if let Ok(bytes) = read {
            return decode(bytes.map_err(failed)?, "script");
        }
    }
}

/// Windows tools write UTF-16 with a byte order mark. That of UTF-8 stays; the library skips it in SQL.
pub fn decode(bytes: Vec<u8>, noun: &str) -> Result<String> {
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes, noun)?,
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes, noun)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|byte| *byte == b'\n').count();
            Error::invalid(format!("line {line}: the {noun} is not UTF-8 text; save it as UTF-8"))
        })?,
    };
    if text.contains('\0') {
        return Err(Error::invalid(format!(
            "the {noun} holds a NUL byte, so it may be binary, or UTF-16 with no byte order mark; \
             save it as UTF-8",
        )));
    }
    Ok(text)
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16, noun: &str) -> Result<String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().filter(|_| odd_byte.is_empty()).ok_or_else(|| {
        Error::invalid(format!("the {noun} starts as UTF-16, but is not valid; save it as UTF-8"))
    })
}

/// Runs the statements of `sql`, and prints the rows of each that has a result.
pub fn run(
    connection: &mut Connection,
    sql: &str,
    format: FormatArg,
    out: &mut Output,
) -> Result<()> {
    let mut printed = false;
    let mut print = |rows: Rows| {
        if rows.columns.is_empty() {
            return Ok(());
        }
        if std::mem::replace(&mut printed, true) && !format.json {
            out.line("")?;
        }
        out.rows(rows, format)?;
        out.flush()
    };
    // A lone statement needs no line number in its error, and its count of rows is worth telling.
    let [statement] = statements(sql).take(2).collect::<Vec<_>>()[..] else {
        return connection.execute_script(sql, print);
    };
    let rows = connection.execute(statement, ())?;
    if let Some(changed) = rows.changed.filter(|_| rows.columns.is_empty()) {
        note(format_args!("{} changed", units::count(changed, "row")));
    }
    print(rows)
}
