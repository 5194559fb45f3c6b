//! Durations and sizes as people write them.

use std::time::Duration;

use anabranch_store::{Error, Result};

const DURATION_UNITS: [(&str, f64); 6] =
    [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0), ("w", 604_800.0)];

/// Reads a number and one of the units `ms`, `s`, `m`, `h`, `d` and `w`, such as `90s` or `1.5h`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let read = |(unit, seconds): &(&str, f64)| {
        let count: f64 = text.trim().strip_suffix(unit)?.trim_end().parse().ok()?;
        Duration::try_from_secs_f64(count * seconds).ok()
    };
    DURATION_UNITS.iter().find_map(read).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a duration; write one such as 90s, 15m, 12h or 7d"))
    })
}

const SIZE_UNITS: [(&str, usize); 7] = [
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
    SIZE_UNITS.into_iter().find_map(read).ok_or_else(wrong)
}
