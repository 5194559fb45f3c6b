//! The fields of dates, times and intervals: `extract`, `date_trunc` and `to_char`.

use anabranch::Value;
use bigdecimal::BigDecimal;
use jiff::civil::{Date, DateTime};

use super::time::{STAMPS, since_midnight};
use super::{Call, Library};
use crate::types::datetime::{self, add_micros, out_of_range, store, unix_micros};
use crate::types::interval::{DAY_MICROS, Interval};
use crate::types::numeric;
use crate::{Error, Result, Type};

pub(super) fn define(library: &mut Library) {
    const KINDS: &[Type] =
        &[Type::Timestamptz, Type::Timestamp, Type::Date, Type::Interval, Type::Time];
    library.each(KINDS, "extract(text, T) numeric", |c| numeric::to_value(&extract(c)?));
    library.each(KINDS, "date_part(text, T) float8", |c| {
        let kind = if c.kind == Type::Date { Type::Timestamp } else { c.kind };
        Type::Float8.parse_text(&extract(&Call { kind, values: c.values })?.to_plain_string())
    });
    library.each(STAMPS, "date_trunc(text, T) T", truncate);
    library.each(STAMPS, "date_bin(interval, T, T) T", bin);
    library.each(STAMPS, "to_char(T, text) text", to_char);
    library.each(&[Type::Date], "to_date(text, text) T", from_char);
    library.each(&[Type::Timestamptz], "to_timestamp(text, text) T", from_char);
}

/// In lower case and in the singular.
fn unit(call: &Call<'_>) -> String {
    call.text(0).to_ascii_lowercase().trim_end_matches('s').to_owned()
}

fn unknown_unit(call: &Call<'_>) -> Error {
    Error::invalid(format!("unit \"{}\" not recognized for type {}", call.text(0), call.kind))
}

fn extract(call: &Call<'_>) -> Result<BigDecimal> {
    let unit = unit(call);
    let found = match call.kind {
        Type::Interval => interval_field(call.interval(1)?, &unit),
        Type::Time => clock_field(since_midnight(datetime::parse_time(&call.text(1))?), &unit),
        Type::Date if unit == "epoch" => Some((unix_micros(call.moment(1)?) / 1_000_000).into()),
        Type::Date if clock_field(0, &unit).is_some() => {
            return Err(Error::unsupported(format!("the unit \"{unit}\" of a date")));
        }
        _ if unit == "epoch" => clock_field(unix_micros(call.moment(1)?), &unit),
        _ => {
            let moment = call.moment(1)?;
            let of_date = date_field(moment.date(), &unit).map(BigDecimal::from);
            of_date.or_else(|| clock_field(since_midnight(moment.time()), &unit))
        }
    };
    found.ok_or_else(|| unknown_unit(call))
}

fn clock_field(micros: i64, unit: &str) -> Option<BigDecimal> {
    let (digits, scale) = match unit {
        "epoch" => (micros, 6),
        "hour" => (micros / 3_600_000_000, 0),
        "minute" => (micros / 60_000_000 % 60, 0),
        "second" => (micros % 60_000_000, 6),
        "millisecond" => (micros % 60_000_000, 3),
        "microsecond" => (micros % 60_000_000, 0),
        _ => return None,
    };
    Some(BigDecimal::new(digits.into(), scale))
}

fn date_field(date: Date, unit: &str) -> Option<i16> {
    Some(match unit {
        "day" => date.day().into(),
        "dow" => date.weekday().to_sunday_zero_offset().into(),
        "isodow" => date.weekday().to_monday_one_offset().into(),
        "doy" => date.day_of_year(),
        "week" => date.iso_week_date().week().into(),
        "month" => date.month().into(),
        "quarter" => ((date.month() + 2) / 3).into(),
        "year" => date.year(),
        "isoyear" => date.iso_week_date().year(),
        "decade" => date.year() / 10,
        "century" => (date.year() + 99) / 100,
        "millennium" => (date.year() + 999) / 1000,
        _ => return None,
    })
}

fn interval_field(interval: Interval, unit: &str) -> Option<BigDecimal> {
    let (years, months) = (interval.months / 12, interval.months % 12);
    match unit {
        "year" => Some(years.into()),
        "month" => Some(months.into()),
        "day" => Some(interval.days.into()),
        "epoch" => {
            let quarter_days = i128::from(years) * 1461
                + (i128::from(months) * 30 + i128::from(interval.days)) * 4;
            let micros = quarter_days * i128::from(DAY_MICROS / 4) + i128::from(interval.micros);
            Some(BigDecimal::new(micros.into(), 6))
        }
        _ => clock_field(interval.micros, unit),
    }
}

fn truncate(call: &Call<'_>) -> Result<Value> {
    let moment = call.moment(1)?;
    let (year, month, micros) = (moment.year(), moment.month(), since_midnight(moment.time()));
    let first =
        |year, month| Date::new(year, month, 1).map(DateTime::from).map_err(|_| out_of_range());
    let weekday = i64::from(moment.weekday().to_monday_zero_offset());
    let start = match unit(call).as_str() {
        "microsecond" => Ok(moment),
        "millisecond" => add_micros(moment, -(micros % 1000)),
        "second" => add_micros(moment, -(micros % 1_000_000)),
        "minute" => add_micros(moment, -(micros % 60_000_000)),
        "hour" => add_micros(moment, -(micros % 3_600_000_000)),
        "day" => add_micros(moment, -micros),
        "week" => add_micros(moment, -micros - weekday * DAY_MICROS),
        "month" => first(year, month),
        "quarter" => first(year, month - (month - 1) % 3),
        "year" => first(year, 1),
        "decade" => first(year - year % 10, 1),
        "century" => first(year - (year - 1) % 100, 1),
        _ => Err(unknown_unit(call)),
    };
    store(call.kind, start?)
}

fn bin(call: &Call<'_>) -> Result<Value> {
    let (stride, moment) = (call.interval(0)?, call.moment(1)?);
    if stride.months != 0 {
        return Err(Error::unsupported("a stride of months or years in date_bin()"));
    }
    if stride.length_micros() <= 0 {
        return Err(Error::new("22008", "stride must be greater than zero"));
    }
    let past =
        (unix_micros(moment) - unix_micros(call.moment(2)?)).rem_euclid(stride.length_micros());
    store(call.kind, add_micros(moment, -past)?)
}

/// PostgreSQL's patterns, each before those that it starts with, and `strftime`'s for them.
/// Those that have none are refused.
const PATTERNS: &str = "YYYY=%Y YYY= Y,YYY= YY=%y Y= IYYY=%G IW=%V IDDD= ID=%u I= \
    MONTH=%B MON=%b MM=%m MI=%M MS=%3f DAY=%A DY=%a DDD=%j DD=%d D=dow HH24=%H HH12=%I HH=%I \
    SSSS= SS=%S US=%6f AM=%p PM=%p Q=%q TZH=+00 TZM=00 TZ=UTC OF=+00 \
    WW= W= CC= J= RM= BC= AD= A.M.= P.M.= FF= FX= TM=";

fn to_char(call: &Call<'_>) -> Result<Value> {
    let (moment, template, mut result) = (call.moment(0)?, call.text(1), String::new());
    let mut rest = &*template;
    while let Some(first) = rest.chars().next() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (inside, after) = quoted.split_once('"').unwrap_or((quoted, ""));
            (result, rest) = (result + inside, after);
            continue;
        }
        let starts = |text: &str, with: &str| {
            text.get(..with.len()).is_some_and(|it| it.eq_ignore_ascii_case(with))
        };
        let is_padded = !starts(rest, "FM");
        let here = if is_padded { rest } else { &rest[2..] };
        let mut patterns = PATTERNS.split(' ').filter_map(|pair| pair.split_once('='));
        let Some((pattern, format)) = patterns.find(|(pattern, _)| starts(here, pattern)) else {
            result.push(first);
            rest = &rest[first.len_utf8()..];
            continue;
        };
        let written;
        (written, rest) = here.split_at(pattern.len());
        if format.is_empty() || starts(rest, "TH") {
            let suffix = if format.is_empty() { "" } else { "TH" };
            return Err(Error::unsupported(format!("the pattern {pattern}{suffix} in to_char()")));
        }
        let text = match format {
            "dow" => moment.weekday().to_sunday_one_offset().to_string(),
            "UTC" if call.kind == Type::Timestamp => String::new(),
            "%B" | "%A" if is_padded => format!("{:9}", moment.strftime(format).to_string()),
            _ => moment.strftime(format).to_string(),
        };
        result += &match text.parse::<u32>() {
            Ok(number) if !is_padded => number.to_string(),
            _ if written == pattern => text.to_uppercase(),
            _ if written.starts_with(char::is_lowercase) => text.to_lowercase(),
            _ => text,
        };
    }
    Ok((!template.is_empty()).then_some(result).into())
}

/// Reads the fields that are numbers, and names of months. What the text leaves out is the first.
fn from_char(call: &Call<'_>) -> Result<Value> {
    let (text, template) = (call.text(0), call.text(1).to_ascii_uppercase().replace("FM", ""));
    let (mut rest, mut format) = (template.as_str(), String::new());
    while let Some(first) = rest.chars().next() {
        let mut patterns = PATTERNS.split(' ').filter_map(|pair| pair.split_once('='));
        let literal = if first == '%' { "%%" } else { &rest[..first.len_utf8()] };
        let (pattern, piece) = match patterns.find(|(pattern, _)| rest.starts_with(pattern)) {
            None => (&rest[..first.len_utf8()], if first == '"' { "" } else { literal }),
            Some(
                found @ (_, "%Y" | "%m" | "%d" | "%H" | "%I" | "%p" | "%M" | "%S" | "%B" | "%b"),
            ) => found,
            Some((pattern, _)) if !format.ends_with("%S.") || !matches!(pattern, "MS" | "US") => {
                return Err(Error::unsupported(format!("reading the pattern {pattern}")));
            }
            Some((pattern, _)) => (pattern, "%f"),
        };
        (format, rest) = (format + piece, &rest[pattern.len()..]);
    }
    let bad = |error: jiff::Error| {
        Error::new("22007", format!("the text does not match the template: {error}"))
    };
    let found = jiff::fmt::strtime::parse(&format, text.trim()).map_err(bad)?;
    let date =
        Date::new(found.year().unwrap_or(1), found.month().unwrap_or(1), found.day().unwrap_or(1));
    let [hour, minute, second] =
        [found.hour(), found.minute(), found.second()].map(Option::unwrap_or_default);
    let nanos = found.subsec_nanosecond().unwrap_or(0);
    store(
        call.kind,
        date.map_err(|_| out_of_range())?.at(hour, minute, second, nanos - nanos % 1000),
    )
}
