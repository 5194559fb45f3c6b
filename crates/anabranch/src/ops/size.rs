//! Sizes as people write them.

use crate::{Error, Result};

const UNITS: [(&str, usize); 7] = [
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("", 1),
];

/// Reads a number of bytes, such as `64kB`, `512MiB` or `2GB`.
pub fn parse_size(text: &str) -> Result<usize> {
    let lower = text.to_ascii_lowercase();
    let read = |(unit, scale): (&str, usize)| {
        lower.strip_suffix(unit)?.trim().parse::<usize>().ok()?.checked_mul(scale)
    };
    let wrong = || Error::invalid(format!("{text:?} is no size; write one such as 512MiB or 2GB"));
    UNITS.into_iter().find_map(read).ok_or_else(wrong)
}
