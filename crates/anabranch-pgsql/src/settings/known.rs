//! The settings that there are, and the values that each takes.

use crate::types::text::parse_bool;
use crate::{Error, Result};

pub(crate) const ISOLATION_LEVELS: &[&str] =
    &["serializable", "repeatable read", "read committed", "read uncommitted"];
pub(super) const MESSAGE_LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];
const UTC: &[&str] = &[
    "utc",
    "etc/utc",
    "gmt",
    "etc/gmt",
    "z",
    "zulu",
    "0",
    "+00",
    "+00:00",
    "-00:00",
    "00:00",
    "+0",
    "uct",
    "etc/uct",
    "universal",
    "etc/universal",
    "etc/zulu",
    "utc0",
    "utc+0",
    "utc+00:00",
    "gmt0",
    "gmt+0",
    "gmt+00:00",
    "gmt-00:00",
    "etc/gmt+0",
    "etc/gmt-0",
];

pub(super) enum Accepts {
    Nothing,
    /// These spellings of its default.
    Only(&'static [&'static str]),
    OneOf(&'static [&'static str]),
    Bool,
    Duration,
    Anything,
}

pub(super) const KNOWN: &[(&str, &str, Accepts)] = &[
    ("anabranch.watch", "on", Accepts::Bool),
    ("application_name", "", Accepts::Anything),
    ("bytea_output", "hex", Accepts::Only(&["hex"])),
    ("check_function_bodies", "on", Accepts::Bool),
    ("client_encoding", "UTF8", Accepts::Only(&["utf8", "utf-8", "unicode", "sql_ascii"])),
    ("client_min_messages", "notice", Accepts::OneOf(MESSAGE_LEVELS)),
    ("DateStyle", "ISO, MDY", Accepts::Only(&["iso", "iso,mdy", "iso,us"])),
    ("default_table_access_method", "heap", Accepts::Only(&["heap"])),
    ("default_tablespace", "", Accepts::Only(&[""])),
    ("default_transaction_deferrable", "off", Accepts::Bool),
    ("default_transaction_isolation", "read committed", Accepts::OneOf(ISOLATION_LEVELS)),
    ("default_transaction_read_only", "off", Accepts::Bool),
    ("default_with_oids", "off", Accepts::Only(&["off", "false"])),
    ("escape_string_warning", "on", Accepts::Bool),
    // All three ask for the shortest text that reads back exactly.
    ("extra_float_digits", "1", Accepts::OneOf(&["1", "2", "3"])),
    ("idle_in_transaction_session_timeout", "0", Accepts::Only(&["0"])),
    ("idle_session_timeout", "0", Accepts::Only(&["0"])),
    ("in_hot_standby", "off", Accepts::Nothing),
    ("integer_datetimes", "on", Accepts::Nothing),
    ("IntervalStyle", "postgres", Accepts::Only(&["postgres"])),
    ("is_superuser", "off", Accepts::Nothing),
    ("jit", "off", Accepts::Bool),
    ("lc_collate", "C", Accepts::Nothing),
    ("lc_ctype", "C", Accepts::Nothing),
    ("lock_timeout", "0", Accepts::Duration),
    ("max_identifier_length", "63", Accepts::Nothing),
    ("max_index_keys", "32", Accepts::Nothing),
    ("row_security", "on", Accepts::Bool),
    ("search_path", "\"$user\", public", Accepts::Anything),
    ("server_encoding", "UTF8", Accepts::Nothing),
    ("server_version", "15.0", Accepts::Nothing),
    ("server_version_num", "150000", Accepts::Nothing),
    ("session_authorization", "", Accepts::Nothing),
    ("standard_conforming_strings", "on", Accepts::Only(&["on", "true"])),
    ("statement_timeout", "0", Accepts::Duration),
    ("synchronous_commit", "on", Accepts::Only(&["on", "true", "local"])),
    ("TimeZone", "UTC", Accepts::Only(UTC)),
    ("transaction_deferrable", "off", Accepts::Bool),
    ("transaction_isolation", "read committed", Accepts::OneOf(ISOLATION_LEVELS)),
    ("transaction_read_only", "off", Accepts::Bool),
    ("transaction_timeout", "0", Accepts::Only(&["0"])),
    ("xmloption", "content", Accepts::OneOf(&["content", "document"])),
];

/// Those that a client is told of whenever they change.
pub(super) const REPORTED: &[&str] = &[
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

pub(super) fn normalize(
    (name, default, accepts): &(&str, &str, Accepts),
    value: &str,
) -> Result<String> {
    let lower = value.trim_matches('\'').to_ascii_lowercase();
    let refused = |hint: String| Error::unsupported(format!("{name} = '{value}'")).with_hint(hint);
    let invalid = || Error::invalid(format!("invalid value for parameter \"{name}\": \"{value}\""));
    Ok(match accepts {
        Accepts::Nothing => {
            return Err(Error::new("55P02", format!("parameter \"{name}\" cannot be changed")));
        }
        Accepts::Only(all) if all.contains(&&*lower.replace(' ', "")) => (*default).to_owned(),
        Accepts::Only(_) => return Err(refused(format!("It is always '{default}'."))),
        Accepts::OneOf(all) if all.contains(&&*lower) => lower,
        Accepts::OneOf(all) => return Err(refused(format!("Use one of: {}.", all.join(", ")))),
        Accepts::Bool => if parse_bool(value).ok_or_else(invalid)? { "on" } else { "off" }.into(),
        Accepts::Duration => format_millis(parse_millis(&lower).ok_or_else(invalid)?),
        Accepts::Anything => value.to_owned(),
    })
}

const UNITS: &[(&str, u64)] =
    &[("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1), ("", 1)];

pub(super) fn parse_millis(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor = UNITS.iter().find(|known| known.0 == unit.trim())?.1;
    let millis = (number.trim().parse::<f64>().ok()? * factor as f64).round();
    (0.0..=f64::from(i32::MAX)).contains(&millis).then_some(millis as u64)
}

fn format_millis(millis: u64) -> String {
    match UNITS.iter().find(|unit| millis > 0 && millis.is_multiple_of(unit.1)) {
        Some((unit, factor)) => format!("{}{unit}", millis / factor),
        None => "0".into(),
    }
}
