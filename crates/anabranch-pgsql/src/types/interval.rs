//! `interval`: months, days and microseconds, each with its own sign.

use std::fmt;

use anabranch::Value;

use super::{Type, datetime};
use crate::{Error, Result};

pub(crate) const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

const fn interval(months: i32, days: i32, micros: i64) -> Interval {
    Interval { months, days, micros }
}

const UNITS: &[(&[&str], Interval)] = &[
    (&["microsecond", "usec", "us"], interval(0, 0, 1)),
    (&["millisecond", "msec", "ms"], interval(0, 0, 1000)),
    (&["second", "sec", "s", ""], interval(0, 0, 1_000_000)),
    (&["minute", "min", "m"], interval(0, 0, 60_000_000)),
    (&["hour", "hr", "h"], interval(0, 0, 3_600_000_000)),
    (&["day", "d"], interval(0, 1, 0)),
    (&["week", "w"], interval(0, 7, 0)),
    (&["month", "mon"], interval(1, 0, 0)),
    (&["year", "yr", "y"], interval(12, 0, 0)),
    (&["decade"], interval(120, 0, 0)),
    (&["century", "centuries"], interval(1200, 0, 0)),
];

fn overflow() -> Error {
    Error::new("22008", "interval out of range")
}

impl Interval {
    /// One of the unit with this name, which is in lower case.
    pub fn unit(name: &str) -> Option<Self> {
        let find = |name| UNITS.iter().find(|unit| unit.0.contains(&name));
        Some(find(name).or_else(|| find(name.strip_suffix('s')?))?.1)
    }

    /// Reads PostgreSQL's own style, or ISO 8601.
    pub fn parse(text: &str) -> Result<Self> {
        let bad = || Error::bad_text(Type::Interval, text).edit(|report| report.code = "22007");
        let lower = text.trim().to_ascii_lowercase();
        let (is_iso, is_past) = (lower.starts_with('p'), lower.ends_with(" ago"));
        let mut rest = lower.trim_start_matches(['p', '@', ' ']).trim_end_matches(" ago");
        let (mut total, mut in_date) = (Self::default(), is_iso);
        loop {
            if let Some(time) = rest.strip_prefix('t').filter(|_| in_date) {
                (rest, in_date) = (time, false);
            }
            let sign = if rest.starts_with('-') { -1 } else { 1 };
            let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest);
            let part;
            if let Some((micros, tail)) = datetime::clock(unsigned) {
                (part, rest) = (interval(0, 0, sign * micros), tail);
            } else {
                let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
                let (number, tail) = unsigned.split_at(end.unwrap_or(unsigned.len()));
                let tail = tail.trim_start();
                let end = tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len());
                let (name, tail) = tail.split_at(if is_iso { end.min(1) } else { end });
                let name = match name {
                    "m" if in_date => "month",
                    "" if datetime::clock(tail).is_some() => "day",
                    "" if !tail.is_empty() => return Err(bad()),
                    name => name,
                };
                let unit = Self::unit(name).ok_or_else(bad)?;
                (part, rest) = (unit.repeated(sign, number).ok_or_else(bad)??, tail);
            }
            total = total.plus(part)?;
            rest = rest.trim_start_matches([' ', ',']);
            if rest.is_empty() {
                return if is_past { total.times(-1.0) } else { Ok(total) };
            }
        }
    }

    /// The whole part and the fraction are taken apart, so that no microsecond is lost.
    fn repeated(self, sign: i64, number: &str) -> Option<Result<Self>> {
        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let part = |text: String| Some(self.times(sign as f64 * text.parse::<f64>().ok()?));
        let (whole, fraction) = (part(format!("0{whole}"))?, part(format!("0.{fraction}0"))?);
        Some(whole.and_then(|whole| whole.plus(fraction?)))
    }

    pub fn from_value(value: &Value) -> Result<Self> {
        Self::parse(&super::text::plain(value))
    }

    pub fn to_value(self) -> Value {
        let Self { months, days, micros } = self;
        let sign = if micros < 0 { "-" } else { "" };
        let (seconds, fraction) = ((micros / 1_000_000).abs(), fraction(micros));
        format!("P{months}M{days}DT{sign}{seconds}{fraction}S").into()
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        Ok(Self {
            months: self.months.checked_add(other.months).ok_or_else(overflow)?,
            days: self.days.checked_add(other.days).ok_or_else(overflow)?,
            micros: self.micros.checked_add(other.micros).ok_or_else(overflow)?,
        })
    }

    /// A fraction of a month becomes days, and a fraction of a day becomes time.
    pub fn times(self, factor: f64) -> Result<Self> {
        let tidy = |number: f64| (number * 1e6).round() / 1e6;
        let (months, days) = (f64::from(self.months) * factor, f64::from(self.days) * factor);
        let spilled_days = tidy(months.fract() * 30.0);
        let seconds = tidy((days.fract() + spilled_days.fract()) * 86_400.0);
        let days = days.trunc() + spilled_days.trunc() + (seconds / 86_400.0).trunc();
        let micros = (self.micros as f64 * factor + seconds % 86_400.0 * 1e6).round_ties_even();
        if !(months.abs() < 2e9 && days.abs() < 2e9 && micros.abs() < 9e18) {
            return Err(overflow());
        }
        let exact = self.micros.checked_mul(factor as i64).filter(|_| factor.fract() == 0.0);
        Ok(interval(months as i32, days as i32, exact.unwrap_or(micros as i64)))
    }

    /// What intervals are compared by: a month counts as 30 days.
    pub fn length_micros(self) -> i64 {
        let days = i64::from(self.months) * 30 + i64::from(self.days);
        days.saturating_mul(DAY_MICROS).saturating_add(self.micros)
    }
}

/// The decimals of the seconds, with their point, if there are any.
fn fraction(micros: i64) -> String {
    format!(".{:06}", (micros % 1_000_000).abs()).trim_end_matches('0').trim_end_matches('.').into()
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut parts, mut after_negative) = (Vec::new(), false);
        let plus = |after_negative| if after_negative { "+" } else { "" };
        for (count, unit) in
            [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")]
        {
            if count != 0 {
                let plural = if count == 1 { "" } else { "s" };
                parts.push(format!("{}{count} {unit}{plural}", plus(after_negative && count > 0)));
                after_negative = count < 0;
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let sign = if self.micros < 0 { "-" } else { plus(after_negative) };
            let (seconds, fraction) = ((self.micros / 1_000_000).abs(), fraction(self.micros));
            let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
            parts.push(format!("{sign}{hours:02}:{minutes:02}:{:02}{fraction}", seconds % 60));
        }
        f.write_str(&parts.join(" "))
    }
}
