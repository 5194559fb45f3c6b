//! The definitions of sync jobs. They are rules too: a job's table is read-only for others.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anabranch_store::{Error, Result, UNCOPIED_NOTES};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SyncMode {
    /// Each run compares all rows. Not to Delta.
    Snapshot,
    /// Each run moves what has changed.
    #[default]
    Triggered,
    /// The same, several times a second.
    Continuous,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Direction {
    /// `tables` are names or patterns, as for the change feed.
    ToDelta {
        tables: Option<Vec<String>>,
    },
    FromDelta {
        table: String,
        key: Vec<String>,
    },
    /// `tables` are names, as `table` or `schema.table`. Default: all in the current schema.
    FromPostgres {
        tables: Option<Vec<String>>,
        /// Whether a merge into the branch writes its changes of those tables to PostgreSQL.
        write_back: bool,
    },
}

/// A table that a job fills from PostgreSQL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowedTable {
    pub name: String,
    /// Its name there, with its schema, as SQL.
    pub source: String,
}

/// A Unity Catalog. Its token is `UNITY_CATALOG_TOKEN`, in the environment of whoever runs the job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UnityCatalog {
    pub url: String,
    /// `catalog.schema`, where the tables that a job writes are registered.
    pub schema: Option<String>,
    /// By role, the principal that may read there what the role may read here.
    pub principals: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SyncJob {
    /// Default: the table that it fills, or the last part of the location.
    pub name: String,
    /// Tells it from an earlier job of its name.
    #[doc(hidden)]
    pub id: u64,
    /// Set by the branch that it is defined on.
    pub branch: String,
    pub direction: Direction,
    /// A path on the machine that has the database, an `s3://` URL or, as a source with a catalog,
    /// `catalog.schema.table`. A PostgreSQL URL is stored without its password.
    pub location: String,
    pub mode: SyncMode,
    /// How often a server runs it. Default: a triggered job each minute, a snapshot never.
    pub every: Option<Duration>,
    pub catalog: Option<UnityCatalog>,
    /// Whether it came here with a backup, and so its slot may still serve the original.
    #[doc(hidden)]
    #[serde(skip)]
    pub is_copy: bool,
}

impl SyncMode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Triggered => "triggered",
            Self::Continuous => "continuous",
        }
    }
}

impl FromStr for SyncMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = [Self::Snapshot, Self::Triggered, Self::Continuous].into_iter();
        all.find(|mode| mode.as_str() == text).ok_or_else(|| {
            Error::invalid(format!("the mode is snapshot, triggered or continuous, not {text:?}"))
        })
    }
}

impl SyncJob {
    pub fn new(direction: Direction, location: impl Into<String>) -> Self {
        let (name, branch, mode) = Default::default();
        let location = location.into();
        Self {
            name,
            id: 0,
            branch,
            direction,
            location,
            mode,
            every: None,
            catalog: None,
            is_copy: false,
        }
    }

    pub fn is_from_postgres(&self) -> bool {
        matches!(self.direction, Direction::FromPostgres { .. })
    }

    pub fn writes_back(&self) -> bool {
        matches!(self.direction, Direction::FromPostgres { write_back: true, .. })
    }

    /// Whether it reads PostgreSQL's log, through a replication slot.
    pub fn has_slot(&self) -> bool {
        self.is_from_postgres() && self.mode != SyncMode::Snapshot
    }

    /// "from" or "to".
    pub(crate) fn way(&self) -> &'static str {
        if matches!(self.direction, Direction::ToDelta { .. }) { "to" } else { "from" }
    }

    /// The table that it fills from Delta.
    pub(crate) fn table(&self) -> Option<&str> {
        if let Direction::FromDelta { table, .. } = &self.direction { Some(table) } else { None }
    }

    /// Only the database in which a job with a slot was defined has this note.
    pub(crate) fn owner_note(&self) -> String {
        format!("{UNCOPIED_NOTES}sync/{:016x}", self.id)
    }

    /// Whether both write to the same place.
    pub(crate) fn has_target_of(&self, other: &Self) -> bool {
        match (self.table(), other.table()) {
            (Some(a), Some(b)) => a.eq_ignore_ascii_case(b) && self.branch == other.branch,
            (None, None) => {
                self.location == other.location
                    && (!self.is_from_postgres() || self.branch == other.branch)
            }
            _ => false,
        }
    }

    pub(crate) fn describe(&self) -> String {
        let back = if self.writes_back() { ", writing back" } else { "" };
        format!("{} {} {}{back}", self.name, self.way(), self.location)
    }
}
