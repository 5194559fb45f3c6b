//! Dates and times. A date is read as its midnight, and a `timestamptz` as its time in UTC.

use anabranch::Value;
use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::interval::DAY_MICROS;
use super::{Type, date_spellings};
use crate::error::excerpt;
use crate::{Error, Result};

/// Hours east of UTC. Unlike the zones that some of them also name, they have no summer time.
const ABBREVIATIONS: &[(&str, i8)] = &[
    ("ut", 0),
    ("est", -5),
    ("edt", -4),
    ("cst", -6),
    ("cdt", -5),
    ("mst", -7),
    ("mdt", -6),
    ("pst", -8),
    ("pdt", -7),
    ("wet", 0),
    ("bst", 1),
    ("cet", 1),
    ("cest", 2),
    ("met", 1),
    ("eet", 2),
    ("eest", 3),
    ("jst", 9),
];

fn bad(kind: Type, text: &str) -> Error {
    Error::bad_text(kind, text).edit(|report| report.code = "22007")
}

pub(crate) fn out_of_range() -> Error {
    Error::new("22008", "date/time value out of range").with_hint("Years go from 1 to 9999.")
}

/// Splits off the digits at the start.
fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// `HH:MM[:SS[.F]]` as microseconds, and what follows it.
pub(super) fn clock(text: &str) -> Option<(i64, &str)> {
    let (hours, rest) = digits(text);
    let (minutes, mut rest) = digits(rest.strip_prefix(':')?);
    let (hours, minutes, mut seconds) = (hours.parse::<i32>().ok()?, minutes.parse().ok()?, 0.0);
    if let Some(tail) = rest.strip_prefix(':') {
        let end = tail.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(tail.len());
        (seconds, rest) = (tail[..end].parse::<f64>().ok()?, &tail[end..]);
    }
    let whole = (i64::from(hours) * 60 + i64::from(minutes)) * 60_000_000;
    ((0..60i32).contains(&minutes) && seconds <= 60.0)
        .then(|| (whole + (seconds * 1e6).round_ties_even() as i64, rest))
}

/// A name, or an offset east of UTC.
pub(crate) fn zone(text: &str) -> Result<TimeZone> {
    let unknown = || Error::new("22023", format!("time zone \"{}\" not recognized", excerpt(text)));
    if ["z", "utc", "gmt", "etc/utc"].iter().any(|name| text.eq_ignore_ascii_case(name)) {
        return Ok(TimeZone::UTC);
    }
    if let Some((_, hours)) = ABBREVIATIONS.iter().find(|it| text.eq_ignore_ascii_case(it.0)) {
        return Ok(TimeZone::fixed(jiff::tz::offset(*hours)));
    }
    let Some(offset) = text.strip_prefix(['+', '-']) else {
        return TimeZone::get(text).map_err(|_| unknown());
    };
    let seconds = match (clock(offset), offset.parse::<u16>().map(i32::from)) {
        (Some((micros, "")), _) => i32::try_from(micros / 1_000_000).map_err(|_| unknown())?,
        (_, Ok(hours)) if offset.len() <= 2 => hours * 3600,
        (_, Ok(both)) => both / 100 * 3600 + both % 100 * 60,
        _ => return Err(unknown()),
    };
    let offset = Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds });
    Ok(TimeZone::fixed(offset.map_err(|_| unknown())?))
}

/// A time that a change of the clocks repeats or skips is the later one, as in PostgreSQL.
pub(crate) fn to_utc(local: DateTime, zone: &TimeZone) -> Result<DateTime> {
    if *zone == TimeZone::UTC {
        return Ok(local);
    }
    let moment = zone.to_ambiguous_timestamp(local).later().map_err(|_| out_of_range())?;
    Ok(Offset::UTC.to_datetime(moment))
}

pub(crate) fn now() -> DateTime {
    from_unix_micros(Timestamp::now().as_microsecond()).unwrap_or(UNIX_EPOCH)
}

pub(crate) const UNIX_EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

pub(crate) fn add_micros(moment: DateTime, micros: i64) -> Result<DateTime> {
    moment.checked_add(SignedDuration::from_micros(micros)).map_err(|_| out_of_range())
}

pub(crate) fn from_unix_micros(micros: i64) -> Result<DateTime> {
    add_micros(UNIX_EPOCH, micros)
}

pub(crate) fn unix_micros(moment: DateTime) -> i64 {
    moment.duration_since(UNIX_EPOCH).as_micros() as i64
}

/// The value of a literal such as `'today'`, in a transaction that began at `now`.
pub(crate) fn relative(kind: Type, text: &str, now: DateTime) -> Option<Result<Value>> {
    if !kind.is_moment() && kind != Type::Time {
        return None;
    }
    let days = ["yesterday", "today", "tomorrow"]
        .iter()
        .position(|it| text.trim().eq_ignore_ascii_case(it));
    let moment = match (text.trim().eq_ignore_ascii_case("now"), kind) {
        (true, Type::Time) => return Some(Ok(store_time(now.time()))),
        (false, Type::Time) => return None,
        (true, _) => Ok(now),
        (false, _) => add_micros(now.date().into(), (days? as i64 - 1) * DAY_MICROS),
    };
    Some(moment.and_then(|moment| store(kind, moment)))
}

/// [`clock`], which `AM` or `PM` can follow.
fn time_of_day(text: &str) -> Result<Option<(i64, &str)>> {
    const HALF_DAY: i64 = DAY_MICROS / 2;
    let Some((micros, rest)) = clock(text) else { return Ok(None) };
    let (word, after) = rest.trim_start().split_at_checked(2).unwrap_or_default();
    let half = ["am", "pm"].iter().position(|half| word.eq_ignore_ascii_case(half));
    match half.filter(|_| !after.starts_with(char::is_alphabetic)) {
        None => Ok(Some((micros, rest))),
        Some(_) if micros >= HALF_DAY + HALF_DAY / 12 => Err(out_of_range()),
        Some(half) => Ok(Some((micros % HALF_DAY + half as i64 * HALF_DAY, after))),
    }
}

/// Reads a `date`, `timestamp` or `timestamptz`.
pub(crate) fn parse(kind: Type, text: &str) -> Result<DateTime> {
    let bare = text.trim();
    parse_iso(kind, bare, text).or_else(|error| match date_spellings::respell(bare) {
        Some(respelled) if error.code == "22007" => parse_iso(kind, &respelled, text),
        _ => Err(error),
    })
}

/// `text` is what the client wrote.
fn parse_iso(kind: Type, bare: &str, text: &str) -> Result<DateTime> {
    let fields = || {
        let (year, rest) = digits(bare);
        if year.len() == 8 {
            return Some((&year[..4], &year[4..6], &year[6..], rest));
        }
        let (month, rest) = digits(rest.strip_prefix(['-', '/'])?);
        let (day, rest) = digits(rest.strip_prefix(['-', '/'])?);
        (year.len() >= 4 && !month.is_empty() && !day.is_empty())
            .then_some((year, month, day, rest))
    };
    let Some((year, month, day, rest)) = fields() else {
        return match bare.to_ascii_lowercase().as_str() {
            "epoch" => Ok(UNIX_EPOCH),
            "now" | "today" | "tomorrow" | "yesterday" => {
                Err(Error::unsupported(format!("the special value '{bare}' in this place"))
                    .with_hint("Use now() or current_date."))
            }
            "infinity" | "-infinity" => {
                Err(Error::unsupported(format!("the special value '{bare}'")))
            }
            _ => Err(bad(kind, text)),
        };
    };
    let day = (|| Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok())();
    let midnight = DateTime::from(day.ok_or_else(out_of_range)?);
    let rest = rest.trim_start_matches([' ', 'T', 't']);
    let (micros, rest) = time_of_day(rest)?.unwrap_or((0, rest));
    if micros > 86_400_000_000 {
        return Err(out_of_range());
    }
    let local = add_micros(midnight, micros)?;
    let zone = match rest.trim() {
        "" => TimeZone::UTC,
        name => zone(name).map_err(|_| bad(kind, text))?,
    };
    match kind {
        Type::Date => Ok(midnight),
        Type::Timestamptz => to_utc(local, &zone),
        _ => Ok(local),
    }
}

/// Reads a stored `date`, `timestamp` or `timestamptz`. A number counts seconds since 1970.
pub(crate) fn load(kind: Type, value: &Value) -> Result<DateTime> {
    match value {
        Value::Integer(seconds) => from_unix_micros(seconds.saturating_mul(1_000_000)),
        Value::Real(seconds) => from_unix_micros((seconds * 1e6).round() as i64),
        other => parse(kind, &super::text::plain(other)),
    }
}

/// The stored form of a `date`, `timestamp` or `timestamptz`.
pub(crate) fn store(kind: Type, moment: DateTime) -> Result<Value> {
    if moment.year() < 1 {
        return Err(out_of_range());
    }
    Ok(Value::Text(match kind {
        Type::Date => moment.date().to_string(),
        Type::Timestamptz => format!("{} {}+00:00", moment.date(), stored_time(moment.time())),
        _ => format!("{} {}", moment.date(), stored_time(moment.time())),
    }))
}

pub(crate) fn format(kind: Type, moment: DateTime) -> String {
    match kind {
        Type::Date => moment.date().to_string(),
        Type::Timestamptz => format!("{} {}+00", moment.date(), moment.time()),
        _ => format!("{} {}", moment.date(), moment.time()),
    }
}

/// Reads a `time`, as text or as stored.
pub(crate) fn parse_time(text: &str) -> Result<Time> {
    match time_of_day(text.trim())? {
        Some((micros, _)) if micros >= 86_400_000_000 => Err(out_of_range()),
        Some((micros, rest)) if rest.is_empty() || zone(rest.trim()).is_ok() => {
            Ok(Time::MIN.wrapping_add(SignedDuration::from_micros(micros)))
        }
        _ => Ok(parse(Type::Time, text)?.time()),
    }
}

fn stored_time(time: Time) -> String {
    if time.subsec_nanosecond() == 0 { time.to_string() } else { format!("{time:.6}") }
}

pub(crate) fn store_time(time: Time) -> Value {
    stored_time(time).into()
}

pub(crate) fn format_time(time: Time) -> String {
    time.to_string()
}
