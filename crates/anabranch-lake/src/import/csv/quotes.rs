//! Whether quotes are used as the parser expects. It would drop any others without a word.

use std::io::Read;

use anabranch::{Result, interrupt};

use super::records::at_line;
use crate::import::text::count_lines;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Plain,
    Quoted,
    /// After a quote that ends the cell, unless another follows.
    Closed,
    Spaces,
}

/// Each is the first line that has it.
#[derive(Default)]
pub(super) struct Oddities {
    pub text_after_quote: Option<u64>,
    /// A quoted cell with a line break and a delimiter, which could be several rows.
    pub rows_in_quotes: Option<u64>,
}

pub(super) fn scan(mut text: impl Read, delimiter: u8, from_line: u64) -> Result<Oddities> {
    let (mut buffer, mut found) = (vec![0; 128 << 10], Oddities::default());
    let (mut state, mut line, mut opened_on) = (State::Start, 1, 0);
    loop {
        interrupt::check()?;
        let count = text.read(&mut buffer).map_err(|error| at_line(line, error))?;
        let mut chunk = &buffer[..count];
        if chunk.is_empty() {
            return Ok(found);
        }
        if matches!(state, State::Start | State::Plain) && !chunk.contains(&b'"') {
            let skipped;
            (skipped, chunk) = chunk.split_at(count - 1);
            line += count_lines(skipped);
        }
        for &byte in chunk {
            let ends_cell = byte == delimiter || byte == b'\n' || byte == b'\r';
            state = match (state, byte) {
                (State::Quoted, b'"') => State::Closed,
                (State::Quoted, _) => {
                    if byte == delimiter && line > opened_on {
                        found.rows_in_quotes.get_or_insert(opened_on);
                    }
                    State::Quoted
                }
                _ if ends_cell => State::Start,
                (State::Start, b'"') => {
                    opened_on = line;
                    State::Quoted
                }
                (State::Closed, b'"') => State::Quoted,
                (State::Closed | State::Spaces, b' ' | 0x1a) => State::Spaces,
                (State::Closed | State::Spaces, _) if line >= from_line => {
                    return Ok(Oddities { text_after_quote: Some(opened_on), ..found });
                }
                _ => State::Plain,
            };
            line += u64::from(byte == b'\n');
        }
    }
}
