//! A pragma, as the parser or SQLite's authorizer reports it.

/// Pragmas whose argument leaves no setting behind on the connection.
const STATELESS: &[&str] = &[
    "application_id",
    "foreign_key_check",
    "foreign_key_list",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "optimize",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
    "user_version",
    "wal_checkpoint",
];

/// Both parts are in lower case, and without quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pragma {
    pub name: String,
    pub value: Option<String>,
}

impl Pragma {
    pub fn is_any(&self, names: &[&str]) -> bool {
        names.contains(&self.name.as_str())
    }

    /// Its value, as a switch.
    pub fn turns_on(&self) -> Option<bool> {
        Some(["1", "on", "true", "yes"].contains(&self.value.as_deref()?))
    }

    /// Whether it turns foreign keys on or off, if it does either.
    pub fn sets_foreign_keys(&self) -> Option<bool> {
        self.turns_on().filter(|_| self.name == "foreign_keys")
    }

    /// Whether the connection may differ from a new one afterwards.
    pub fn leaves_setting(&self) -> bool {
        self.value.is_some() && !self.is_any(STATELESS) && self.sets_foreign_keys() != Some(true)
    }
}
