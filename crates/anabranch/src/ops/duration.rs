//! Durations as people write them.

use std::time::Duration;

use crate::{Error, Result};

const UNITS: [(&str, f64); 6] =
    [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0), ("w", 604_800.0)];

/// Reads a number and one of the units `ms`, `s`, `m`, `h`, `d` and `w`, such as `90s` or `1.5h`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let read = |(unit, seconds): &(&str, f64)| {
        let count: f64 = text.trim().strip_suffix(unit)?.trim_end().parse().ok()?;
        Duration::try_from_secs_f64(count * seconds).ok()
    };
    UNITS.iter().find_map(read).ok_or_else(|| {
        Error::invalid(format!("{text:?} is not a duration; write one such as 90s, 15m, 12h or 7d"))
    })
}
