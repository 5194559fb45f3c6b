//! Cuts JSON Lines, or one JSON array, into its items without holding more than one.

use std::io::BufRead;

use anabranch::{Error, ErrorKind, Result};

use super::text::{Text, unreadable};

/// Python writes these words, which JSON lacks. Each becomes a string that no program would spell so.
pub(super) const NOT_FINITE: [(&str, &str, f64); 3] = [
    ("NaN", r#""\u004eaN""#, f64::NAN),
    ("-Infinity", r#""\u002dInfinity""#, f64::NEG_INFINITY),
    ("Infinity", r#""\u0049nfinity""#, f64::INFINITY),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    /// "line", or "item" in an array.
    pub unit: &'static str,
    pub number: u64,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.unit, self.number)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Unknown,
    Lines,
    Array,
    ClosedArray,
}

pub(super) fn each_item(
    text: &Text<'_>,
    visit: &mut dyn FnMut(&str, Place) -> Result<()>,
) -> Result<()> {
    let (mut input, mut item, mut shape) = (text.reader(u64::MAX), Vec::new(), Shape::Unknown);
    let (mut depth, mut is_in_string, mut is_escaped) = (0u64, false, false);
    let (mut place, mut last) = (Place { unit: "line", number: 1 }, 0);
    let mut finish = |item: &mut Vec<u8>, place: Place| {
        let whole = text.checked(item).map_err(|error| error.context(place))?;
        let bare = whole.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{1a}".contains(c));
        let visited = if bare.is_empty() { Ok(()) } else { visit(bare, place) };
        item.clear();
        visited
    };
    let malformed = |why| Err(Error::new(ErrorKind::Format, why));
    loop {
        let chunk = input.fill_buf().map_err(unreadable)?;
        for &byte in chunk {
            let follows_cr = std::mem::replace(&mut last, byte) == b'\r';
            let is_outside = depth == 0 && !is_in_string;
            match (shape, byte) {
                (Shape::ClosedArray, b' ' | b'\t' | b'\r' | b'\n' | 0x1a) => {}
                (Shape::ClosedArray, _) => {
                    return malformed(
                        "more follows its array; it must be one array of objects, or an object on each line",
                    );
                }
                (Shape::Unknown, b'[') => {
                    (shape, place) = (Shape::Array, Place { unit: "item", number: 1 })
                }
                (Shape::Array, b',' | b']') if is_outside => {
                    finish(&mut item, place)?;
                    place.number += 1;
                    shape = if byte == b']' { Shape::ClosedArray } else { shape };
                }
                (Shape::Unknown | Shape::Lines, b'\n') if follows_cr && item.is_empty() => {}
                (Shape::Unknown | Shape::Lines, b'\r' | b'\n') if is_outside || byte == b'\n' => {
                    finish(&mut item, place)?;
                    place.number += 1;
                }
                _ if is_in_string => {
                    item.push(byte);
                    is_in_string = is_escaped || byte != b'"';
                    is_escaped = !is_escaped && byte == b'\\';
                }
                _ => {
                    item.push(byte);
                    match byte {
                        b'"' => is_in_string = true,
                        b'{' | b'[' => depth += 1,
                        b'}' | b']' => depth = depth.saturating_sub(1),
                        b'N' | b'y' => quote_last_word(&mut item),
                        _ => {}
                    }
                    if shape == Shape::Unknown && !byte.is_ascii_whitespace() {
                        shape = Shape::Lines;
                    }
                }
            }
        }
        match chunk.len() {
            0 if shape == Shape::Array => {
                return malformed("its array is never closed; the file may be cut short");
            }
            0 => return finish(&mut item, place),
            length => input.consume(length),
        }
    }
}

fn quote_last_word(item: &mut Vec<u8>) {
    if let Some((word, string, _)) = NOT_FINITE.iter().find(|it| item.ends_with(it.0.as_bytes())) {
        item.truncate(item.len() - word.len());
        item.extend_from_slice(string.as_bytes());
    }
}
