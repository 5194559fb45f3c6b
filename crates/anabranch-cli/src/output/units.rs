//! Counts, sizes, times and durations as people read them.

use std::time::{Duration, SystemTime};

use anabranch::Timestamp;

const SECONDS_IN: [(&str, u64); 4] = [("d", 86_400), ("h", 3600), ("m", 60), ("s", 1)];

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    let units = [("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)];
    match units.into_iter().find(|(_, scale)| bytes as f64 >= *scale) {
        Some((unit, scale)) => format!("{:.1} {unit}", bytes as f64 / scale),
        None => count(bytes, "byte"),
    }
}

/// Drops the fraction from an RFC 3339 time.
pub fn to_the_second(time: &str) -> String {
    time.split_once('.').map_or_else(|| time.to_owned(), |(whole, _)| format!("{whole}Z"))
}

/// Roughly how far `time` is from now, such as `3h ago` or `in 59m`.
pub fn from_now(time: Timestamp) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
    let seconds = time.micros().abs_diff(now) / 1_000_000;
    let (unit, length) =
        SECONDS_IN.into_iter().find(|(_, length)| seconds >= *length).unwrap_or(("s", 1));
    let count = seconds / length;
    if time.micros() > now { format!("in {count}{unit}") } else { format!("{count}{unit} ago") }
}

/// In the largest unit that loses nothing, so that it can be typed back in.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let is_whole = seconds > 0 && duration.subsec_nanos() == 0;
    match SECONDS_IN.into_iter().find(|(_, length)| is_whole && seconds.is_multiple_of(*length)) {
        Some((unit, length)) => format!("{}{unit}", seconds / length),
        None => format!("{}s", duration.as_secs_f64()),
    }
}
