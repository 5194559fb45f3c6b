//! Arithmetic on dates, times and intervals.

use anabranch::Value;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span};

use super::{Call, Library};
use crate::Type::{self, Timestamp, Timestamptz};
use crate::types::datetime::{self, add_micros, out_of_range, store, unix_micros};
use crate::types::interval::{DAY_MICROS, Interval};
use crate::types::numeric::division_by_zero;
use crate::{Error, Result};

pub(super) const STAMPS: &[Type] = &[Timestamptz, Timestamp];
const DATE: &[Type] = &[Type::Date];

pub(super) fn define(library: &mut Library) {
    library.each(STAMPS, "+(T, interval) T", |c| shift(c.kind, c.moment(0)?, c.interval(1)?));
    library.each(STAMPS, "+(interval, T) T", |c| shift(c.kind, c.moment(1)?, c.interval(0)?));
    library.each(STAMPS, "-(T, interval) T", |c| shift(c.kind, c.moment(0)?, negated(c, 1)?));
    library.each(STAMPS, "-(T, T) interval", |c| {
        let micros = difference(c)?;
        Ok(Interval { months: 0, days: (micros / DAY_MICROS) as i32, micros: micros % DAY_MICROS }
            .to_value())
    });
    library
        .each(DATE, "+(T, interval) timestamp", |c| shift(Timestamp, c.moment(0)?, c.interval(1)?));
    library
        .each(DATE, "+(interval, T) timestamp", |c| shift(Timestamp, c.moment(1)?, c.interval(0)?));
    library
        .each(DATE, "-(T, interval) timestamp", |c| shift(Timestamp, c.moment(0)?, negated(c, 1)?));
    library.each(DATE, "+(T, time) timestamp", |c| {
        store(Timestamp, add_micros(c.moment(0)?, clock(c, 1)?)?)
    });
    library
        .each(DATE, "+(T, int4) T", |c| add_days(c.moment(0)?, c.int(1)?))
        .stock("date({0}, {1} || ' days')");
    library.each(DATE, "+(int4, T) T", |c| add_days(c.moment(1)?, c.int(0)?));
    library
        .each(DATE, "-(T, int4) T", |c| add_days(c.moment(0)?, c.int(1)?.saturating_neg()))
        .stock("date({0}, (- {1}) || ' days')");
    library
        .each(DATE, "-(T, T) int4", |c| Ok((difference(c)? / DAY_MICROS).into()))
        .stock("((unixepoch({0}) - unixepoch({1})) / 86400)");
    library.scalar("+(time, interval) time", |c| Ok(on_clock(clock(c, 0)?, c.interval(1)?)));
    library.scalar("+(interval, time) time", |c| Ok(on_clock(clock(c, 1)?, c.interval(0)?)));
    library.scalar("-(time, interval) time", |c| Ok(on_clock(clock(c, 0)?, negated(c, 1)?)));
    library.scalar("-(time, time) interval", |c| {
        Ok(Interval { micros: clock(c, 0)? - clock(c, 1)?, ..Interval::default() }.to_value())
    });

    library.scalar("+(interval, interval) interval", |c| {
        Ok(c.interval(0)?.plus(c.interval(1)?)?.to_value())
    });
    library.scalar("-(interval, interval) interval", |c| {
        Ok(c.interval(0)?.plus(negated(c, 1)?)?.to_value())
    });
    library.scalar("-(interval) interval", |c| Ok(negated(c, 0)?.to_value()));
    library.scalar("*(interval, float8) interval", |c| {
        Ok(c.interval(0)?.times(c.real(1)?)?.to_value())
    });
    library.scalar("*(float8, interval) interval", |c| {
        Ok(c.interval(1)?.times(c.real(0)?)?.to_value())
    });
    library.scalar("/(interval, float8) interval", |c| match c.real(1)? {
        0.0 => Err(division_by_zero()),
        divisor => Ok(c.interval(0)?.times(1.0 / divisor)?.to_value()),
    });
    library.each(STAMPS, "age(T, T) interval", age);

    library
        .scalar("clock_timestamp() timestamptz", |_| store(Timestamptz, datetime::now()))
        .volatile();
    library.each(&[Timestamptz], "timezone(text, T) timestamp", |c| {
        let moment = Offset::UTC.to_timestamp(c.moment(1)?).map_err(|_| out_of_range())?;
        store(Timestamp, zone(c)?.to_datetime(moment))
    });
    library.each(&[Timestamp], "timezone(text, T) timestamptz", |c| {
        store(Timestamptz, datetime::to_utc(c.moment(1)?, &zone(c)?)?)
    });
    library.scalar("to_timestamp(float8) timestamptz", |c| {
        store(Timestamptz, datetime::from_unix_micros(micros(c, 0)?)?)
    });
    library.scalar("make_date(int4, int4, int4) date", |c| store(Type::Date, make_date(c)?));
    library.scalar("make_time(int4, int4, float8) time", |c| {
        Ok(on_clock(make_time(c, 0)?, Interval::default()))
    });
    library.scalar("make_timestamp(int4, int4, int4, int4, int4, float8) timestamp", |c| {
        store(Timestamp, add_micros(make_date(c)?, make_time(c, 3)?)?)
    });
    library.scalar(
        "make_interval(int4?, int4?, int4?, int4?, int4?, int4?, float8?) interval",
        |c| {
            let units = ["year", "month", "week", "day", "hour", "minute", "second"];
            let mut parts = units.into_iter().filter_map(Interval::unit).zip(0..c.values.len());
            let add = |sum: Interval, (unit, at): (Interval, _)| sum.plus(unit.times(c.real(at)?)?);
            Ok(parts.try_fold(Interval::default(), add)?.to_value())
        },
    );
}

fn negated(call: &Call<'_>, index: usize) -> Result<Interval> {
    call.interval(index)?.times(-1.0)
}

fn difference(call: &Call<'_>) -> Result<i64> {
    Ok(unix_micros(call.moment(0)?) - unix_micros(call.moment(1)?))
}

/// Months first, and a day that the month lacks becomes its last.
pub(super) fn add(moment: DateTime, interval: Interval) -> Result<DateTime> {
    let moved = Span::new().try_months(interval.months).and_then(|span| moment.checked_add(span));
    let micros =
        i64::from(interval.days).saturating_mul(DAY_MICROS).saturating_add(interval.micros);
    add_micros(moved.map_err(|_| out_of_range())?, micros)
}

fn shift(kind: Type, moment: DateTime, interval: Interval) -> Result<Value> {
    store(kind, add(moment, interval)?)
}

fn add_days(moment: DateTime, days: i64) -> Result<Value> {
    store(Type::Date, add_micros(moment, days.saturating_mul(DAY_MICROS))?)
}

pub(super) fn since_midnight(time: Time) -> i64 {
    time.duration_since(Time::MIN).as_micros() as i64
}

fn clock(call: &Call<'_>, index: usize) -> Result<i64> {
    datetime::parse_time(&call.text(index)).map(since_midnight)
}

fn on_clock(micros: i64, interval: Interval) -> Value {
    let span = SignedDuration::from_micros(micros + interval.micros % DAY_MICROS);
    datetime::store_time(Time::MIN.wrapping_add(span))
}

/// A bare offset is written as in POSIX here, so that `+02` is west of UTC.
fn zone(call: &Call<'_>) -> Result<TimeZone> {
    let name = call.text(0);
    match name.split_at_checked(1) {
        Some(("+", rest)) => datetime::zone(&format!("-{rest}")),
        Some(("-", rest)) => datetime::zone(&format!("+{rest}")),
        _ => datetime::zone(&name),
    }
}

fn age(call: &Call<'_>) -> Result<Value> {
    let (a, b) = (call.moment(0)?, call.moment(1)?);
    let (late, early) = (a.max(b), a.min(b));
    let month = |moment: DateTime| i32::from(moment.year()) * 12 + i32::from(moment.month());
    let mut age = Interval {
        months: month(late) - month(early),
        days: (late.day() - early.day()).into(),
        micros: since_midnight(late.time()) - since_midnight(early.time()),
    };
    if age.micros < 0 {
        (age.micros, age.days) = (age.micros + DAY_MICROS, age.days - 1);
    }
    if age.days < 0 {
        (age.days, age.months) = (age.days + i32::from(early.days_in_month()), age.months - 1);
    }
    Ok(age.times(if a < b { -1.0 } else { 1.0 })?.to_value())
}

fn micros(call: &Call<'_>, index: usize) -> Result<i64> {
    let seconds = Some(call.real(index)?).filter(|seconds| seconds.is_finite());
    Ok((seconds.ok_or_else(out_of_range)? * 1e6).round_ties_even() as i64)
}

fn make_date(call: &Call<'_>) -> Result<DateTime> {
    let (year, month, day) = (call.int(0)?, call.int(1)?, call.int(2)?);
    let date =
        || Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok();
    Ok(date().ok_or_else(out_of_range)?.into())
}

fn make_time(call: &Call<'_>, first: usize) -> Result<i64> {
    match (call.int(first)?, call.int(first + 1)?, micros(call, first + 2)?) {
        (hours @ 0..24, minutes @ 0..60, micros @ 0..=60_000_000) => {
            Ok((hours * 60 + minutes) * 60_000_000 + micros)
        }
        _ => Err(Error::new("22008", "time field value out of range")),
    }
}
