//! A session's settings. One that would change behaviour takes only the values that we honour.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use crate::types::text::parse_bool;
use crate::{Error, Result};

pub(crate) const ISOLATION_LEVELS: &[&str] =
    &["serializable", "repeatable read", "read committed", "read uncommitted"];
const MESSAGE_LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error"];
const UTC: &[&str] = &["utc", "etc/utc", "gmt", "etc/gmt", "z", "zulu", "0", "+00", "+00:00"];
const MAX_SETTINGS: usize = 1000;
const MAX_SETTING_BYTES: usize = 64 << 10;

enum Accepts {
    Nothing,
    /// These spellings of its default.
    Only(&'static [&'static str]),
    OneOf(&'static [&'static str]),
    Bool,
    Duration,
    /// A list of schemas with `public` in it. The others do not exist, so they are passed over.
    Path,
    Anything,
}

const KNOWN: &[(&str, &str, Accepts)] = &[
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
    // All three ask for the shortest text that reads back exactly.
    ("extra_float_digits", "1", Accepts::OneOf(&["1", "2", "3"])),
    ("idle_in_transaction_session_timeout", "0", Accepts::Only(&["0"])),
    ("in_hot_standby", "off", Accepts::Nothing),
    ("integer_datetimes", "on", Accepts::Nothing),
    ("IntervalStyle", "postgres", Accepts::Only(&["postgres"])),
    ("is_superuser", "off", Accepts::Nothing),
    ("jit", "off", Accepts::Bool),
    ("lc_collate", "C", Accepts::Nothing),
    ("lc_ctype", "C", Accepts::Nothing),
    ("lock_timeout", "0", Accepts::Duration),
    ("max_identifier_length", "63", Accepts::Nothing),
    ("row_security", "on", Accepts::Bool),
    ("search_path", "\"$user\", public", Accepts::Path),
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
];

/// Those that a client is told of whenever they change.
const REPORTED: &[&str] = &[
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

/// Each mode of a transaction, and the setting that it starts from.
const MODES: &[(&str, &str)] = &[
    ("transaction_deferrable", "default_transaction_deferrable"),
    ("transaction_isolation", "default_transaction_isolation"),
    ("transaction_read_only", "default_transaction_read_only"),
];

/// A copy is a snapshot, and costs a pointer.
#[derive(Clone, Default)]
pub(crate) struct Settings(Arc<Layers>);

#[derive(Clone, Default)]
struct Layers {
    database: String,
    number: u16,
    /// What `RESET` goes back to.
    startup: BTreeMap<String, String>,
    session: BTreeMap<String, String>,
    /// Until the transaction ends.
    local: BTreeMap<String, String>,
}

fn known(name: &str) -> Option<&'static (&'static str, &'static str, Accepts)> {
    KNOWN.iter().find(|setting| setting.0.eq_ignore_ascii_case(name))
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    KNOWN.iter().map(|setting| setting.0)
}

/// As PostgreSQL writes it.
pub(crate) fn spelling(name: &str) -> String {
    known(name).map_or_else(|| name.to_ascii_lowercase(), |setting| setting.0.to_owned())
}

fn unrecognized(name: &str) -> Error {
    Error::new("42704", format!("unrecognized configuration parameter \"{name}\""))
}

impl Settings {
    pub fn new(database: &str, user: &str) -> Self {
        static SESSIONS: AtomicU16 = AtomicU16::new(1);
        Self(Arc::new(Layers {
            database: database.to_owned(),
            number: SESSIONS.fetch_add(1, Ordering::Relaxed),
            startup: [("session_authorization".to_owned(), user.to_owned())].into(),
            ..Layers::default()
        }))
    }

    pub fn database(&self) -> &str {
        &self.0.database
    }

    /// Stands in for the id of a server process.
    pub fn session_number(&self) -> i64 {
        self.0.number.into()
    }

    /// Its value if it has been set. `name` has its [`spelling`].
    fn given(&self, name: &str) -> Option<&str> {
        let Layers { local, session, startup, .. } = &*self.0;
        let own = [local, session, startup].into_iter().find_map(|layer| layer.get(name));
        let inherited = || self.given(MODES.iter().find(|mode| mode.0 == name)?.1);
        own.map(String::as_str).or_else(inherited)
    }

    pub fn get(&self, name: &str) -> Result<&str> {
        let value = self.given(&spelling(name)).or(known(name).map(|setting| setting.1));
        value.ok_or_else(|| unrecognized(name))
    }

    /// `None` is the value that the session began with.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let name = spelling(name);
        let value = match (known(&name), value) {
            (None, _) if !name.contains('.') => return Err(unrecognized(&name)),
            (None, Some(value)) => value.to_owned(),
            (Some(setting), Some(value)) => normalize(setting, value)?,
            (setting, None) => {
                let startup = self.0.startup.get(&name).map(String::as_str);
                startup.or(setting.map(|setting| setting.1)).unwrap_or("").to_owned()
            }
        };
        let is_full = self.0.session.len() + self.0.local.len() >= MAX_SETTINGS;
        if name.len() + value.len() > MAX_SETTING_BYTES || (is_full && self.get(&name).is_err()) {
            let message = format!("a session can hold {MAX_SETTINGS} settings of 64 KiB each");
            return Err(Error::new("54000", message));
        }
        // A new default is for later transactions.
        if let Some((mode, _)) = MODES.iter().find(|mode| mode.1 == name) {
            let current = self.get(mode)?.to_owned();
            Arc::make_mut(&mut self.0).local.insert((*mode).to_owned(), current);
        }
        let layers = Arc::make_mut(&mut self.0);
        if is_local || MODES.iter().any(|mode| mode.0 == name) {
            layers.local.insert(name, value);
        } else {
            layers.local.remove(&name);
            layers.session.insert(name, value);
        }
        Ok(())
    }

    /// Makes the present values the ones that `RESET` goes back to.
    pub fn finish_startup(&mut self) {
        let layers = Arc::make_mut(&mut self.0);
        layers.startup.append(&mut layers.session);
        layers.local.clear();
    }

    pub fn reset_all(&mut self) {
        let layers = Arc::make_mut(&mut self.0);
        layers.session.clear();
        layers.local.retain(|name, _| MODES.iter().any(|mode| mode.0 == name));
    }

    pub fn end_transaction(&mut self) {
        if !self.0.local.is_empty() {
            Arc::make_mut(&mut self.0).local.clear();
        }
    }

    /// The modes of the transaction, for the one that is chained to it.
    pub fn modes(&self) -> Vec<(String, Option<String>)> {
        let mode =
            |&(name, _): &(&str, _)| (name.to_owned(), self.get(name).ok().map(str::to_owned));
        MODES.iter().map(mode).collect()
    }

    pub fn is_read_only(&self) -> bool {
        self.given("transaction_read_only") == Some("on")
    }

    /// Whether a merge of the fork checks the session's queries.
    pub fn is_watching(&self) -> bool {
        self.given("anabranch.watch") != Some("off")
    }

    /// Whether all of a transaction reads one snapshot.
    pub fn keeps_snapshot(&self) -> bool {
        matches!(self.given("transaction_isolation"), Some("serializable" | "repeatable read"))
    }

    /// `None` if there is no limit.
    pub fn timeout(&self, name: &str) -> Option<Duration> {
        let millis = self.given(name).and_then(parse_millis).filter(|millis| *millis > 0)?;
        Some(Duration::from_millis(millis))
    }

    /// Whether the client wants messages of this level.
    pub fn shows(&self, level: &str) -> bool {
        let rank = |level| MESSAGE_LEVELS.iter().position(|it| *it == level);
        rank(level) >= self.given("client_min_messages").and_then(rank)
    }

    /// What a client must be told, if it knows `before`.
    pub fn reports(&self, before: Option<&Self>) -> Vec<(&'static str, String)> {
        if before.is_some_and(|before| Arc::ptr_eq(&self.0, &before.0)) {
            return Vec::new();
        }
        let change = |&name| {
            let value = self.get(name).ok()?;
            (before.and_then(|it| it.get(name).ok()) != Some(value)).then(|| (name, value.into()))
        };
        REPORTED.iter().filter_map(change).collect()
    }
}

fn normalize((name, default, accepts): &(&str, &str, Accepts), value: &str) -> Result<String> {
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
        Accepts::Path if lower.split(',').any(|it| it.trim_matches([' ', '"']) == "public") => {
            value.to_owned()
        }
        Accepts::Path => return Err(refused("A branch has one schema, public.".into())),
        Accepts::Anything => value.to_owned(),
    })
}

const UNITS: &[(&str, u64)] =
    &[("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1), ("", 1)];

fn parse_millis(text: &str) -> Option<u64> {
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
