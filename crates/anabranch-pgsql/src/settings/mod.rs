//! A session's settings. One that would change behaviour takes only the values that we honour.

mod known;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) use self::known::ISOLATION_LEVELS;
use self::known::{Accepts, KNOWN, MESSAGE_LEVELS, REPORTED, normalize, parse_millis};
use crate::catalog::SequenceUse;
use crate::lexer::{Kind, Syntax, tokens};
use crate::{Error, Result};

const MAX_SETTINGS: usize = 1000;
const MAX_SETTING_BYTES: usize = 64 << 10;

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
    /// Whether `SET CONSTRAINTS` has made a key immediate, by its name. The empty one is `ALL`.
    immediate_keys: BTreeMap<String, bool>,
    /// All copies share it.
    sequences: Arc<Mutex<SequenceUse>>,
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
        if !self.0.local.is_empty() || !self.0.immediate_keys.is_empty() {
            let layers = Arc::make_mut(&mut self.0);
            (layers.local, layers.immediate_keys) = Default::default();
        }
    }

    /// No names stand for all keys.
    pub fn set_constraints(&mut self, mut names: Vec<String>, is_immediate: bool) {
        let keys = &mut Arc::make_mut(&mut self.0).immediate_keys;
        if names.is_empty() {
            keys.clear();
            names.push(String::new());
        }
        keys.extend(names.into_iter().map(|name| (name, is_immediate)));
    }

    pub fn has_immediate_keys(&self) -> bool {
        self.0.immediate_keys.values().any(|is_immediate| *is_immediate)
    }

    pub fn is_immediate(&self, key: &str) -> bool {
        let keys = &self.0.immediate_keys;
        keys.get(key).or(keys.get("")) == Some(&true)
    }

    pub fn sequences(&self) -> MutexGuard<'_, SequenceUse> {
        self.0.sequences.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` unless it has been set.
    pub fn written_path(&self) -> Option<&str> {
        self.given("search_path")
    }

    /// The names of its schemas, which need not exist.
    pub fn search_path(&self) -> Vec<String> {
        let (written, mut names) =
            (self.get("search_path").unwrap_or_default(), vec![String::new()]);
        for token in tokens(written, Syntax::Sqlite) {
            let last = names.len() - 1;
            match token.kind {
                _ if token.is(",") => names.push(String::new()),
                Kind::QuotedName | Kind::String => names[last] += &token.content(),
                _ => names[last] += &token.text.to_ascii_lowercase(),
            }
        }
        let user = self.given("session_authorization").unwrap_or_default();
        names.into_iter().map(|name| if name == "$user" { user.to_owned() } else { name }).collect()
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
