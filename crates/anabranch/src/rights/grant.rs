//! One right of a role, and what it covers.

use std::fmt;
use std::str::FromStr;

use anabranch_store::{Error, Result};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::object::{AUDIT, Columns, Object, STORE, THREAD_TABLES, Within};

const MAX_PATTERN_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Privilege {
    Read,
    /// Insert, update and delete. With columns, only update those.
    Write,
    Schema,
    Fork,
    /// Into the branch.
    Merge,
    TimeTravel,
    /// Everything, in the whole database.
    Admin,
}

impl Privilege {
    pub(crate) const ALL: [Self; 7] = [
        Self::Read,
        Self::Write,
        Self::Schema,
        Self::Fork,
        Self::Merge,
        Self::TimeTravel,
        Self::Admin,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Schema => "schema",
            Self::Fork => "fork",
            Self::Merge => "merge",
            Self::TimeTravel => "time_travel",
            Self::Admin => "admin",
        }
    }
}

impl FromStr for Privilege {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|it| it.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let known = Self::ALL.map(Self::as_str).join(", ");
            Error::invalid(format!("{text:?} is not a privilege; there are {known}"))
        })
    }
}

/// What is `None` is not narrowed. In a pattern, `*` matches any text and `?` one character.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    pub privilege: Privilege,
    pub branch: Option<String>,
    pub table: Option<String>,
    pub columns: Option<Vec<String>>,
    /// With it, the grant covers only those threads' rows of the agent tables.
    pub threads: Option<String>,
    /// With it, the grant covers only the store's items under it.
    pub namespace: Option<Vec<String>>,
}

pub(super) fn matches(pattern: &str, text: &str) -> bool {
    if pattern.contains(['*', '?']) {
        WildMatch::new(pattern).matches(text)
    } else {
        pattern == text
    }
}

fn is_ours(table: &str) -> bool {
    table.starts_with("agent.") || table.starts_with("system.")
}

/// `pattern` is in lower case. Ours are matched only on purpose: `a*` is not about `agent.threads`.
pub(crate) fn matches_table(pattern: Option<&str>, table: &str) -> bool {
    match pattern {
        None => table != AUDIT,
        Some(pattern) => {
            is_ours(pattern) == is_ours(table) && matches(pattern, &table.to_ascii_lowercase())
        }
    }
}

impl Grant {
    pub fn new(privilege: Privilege) -> Self {
        Self { privilege, branch: None, table: None, columns: None, threads: None, namespace: None }
    }

    /// In the one form in which grants are stored: none has both threads and a namespace.
    pub(super) fn normalised(mut self) -> Result<Vec<Self>> {
        self.branch.take_if(|it| it == "*");
        self.table.take_if(|it| it == "*");
        for name in self.table.iter_mut().chain(self.columns.iter_mut().flatten()) {
            name.make_ascii_lowercase();
        }
        if let Some(validation_error) = self.validation_error() {
            return Err(Error::invalid(format!(
                "a grant of {self} makes no sense: {validation_error}"
            )));
        }
        Ok(match self.threads.is_some() && self.namespace.is_some() {
            true => vec![Self { namespace: None, ..self.clone() }, Self { threads: None, ..self }],
            false => vec![self],
        })
    }

    fn validation_error(&self) -> Option<&'static str> {
        let table = self.table.as_deref();
        let is_of_rows = self.threads.is_some() || self.namespace.is_some();
        let texts = [&self.branch, &self.table, &self.threads].into_iter().flatten();
        let is_unfit = |text: &String| text.is_empty() || text.len() > MAX_PATTERN_BYTES;
        Some(match self.privilege {
            _ if texts.chain(self.columns.iter().flatten()).any(is_unfit) => {
                "a name or a pattern has from 1 to 1,024 bytes"
            }
            _ if [&self.columns, &self.namespace].into_iter().flatten().any(Vec::is_empty) => {
                "the list is empty; leave it out to mean all"
            }
            Privilege::Admin if *self != Self::new(Privilege::Admin) => {
                "admin is for the whole database"
            }
            Privilege::Fork if table.is_some() || is_of_rows => "a fork is of a whole branch",
            Privilege::Schema if is_of_rows => "the agent tables have no schema to change",
            Privilege::Schema | Privilege::Fork | Privilege::Merge | Privilege::TimeTravel
                if self.columns.is_some() =>
            {
                "only read and write take columns"
            }
            _ if self.columns.is_some() && table.is_none() => "columns need a table",
            _ if self.threads.is_some()
                && !THREAD_TABLES.iter().any(|it| matches_table(table, it)) =>
            {
                "that table has no threads"
            }
            _ if self.namespace.is_some() && !matches_table(table, STORE) => {
                "only agent.store has namespaces"
            }
            _ => return None,
        })
    }

    pub(super) fn is_on_branch(&self, name: &str) -> bool {
        self.branch.as_ref().is_none_or(|pattern| matches(pattern, name))
    }

    fn has_table(&self, table: &str) -> bool {
        matches_table(self.table.as_deref(), table)
            && (self.threads.is_none() || THREAD_TABLES.contains(&table))
            && (self.namespace.is_none() || table == STORE)
    }

    pub(super) fn covers(&self, privilege: Privilege, object: Object<'_>) -> bool {
        let is_of_all_rows = self.threads.is_none() && self.namespace.is_none();
        let (table, columns, within) = match object {
            _ if privilege != self.privilege => return false,
            Object::Anything => return true,
            Object::Everything => return is_of_all_rows && self.table.is_none(),
            Object::AnyTable => {
                return is_of_all_rows && !self.table.as_deref().is_some_and(is_ours);
            }
            Object::Table(table, columns, within) => (table, columns, within),
        };
        let has_columns = match (columns, &self.columns) {
            (Columns::Any, _) | (_, None) => true,
            (Columns::Every, Some(_)) => false,
            (Columns::One(name), Some(own)) => own.iter().any(|it| it.eq_ignore_ascii_case(name)),
        };
        let has_rows = match (within, &self.threads, &self.namespace) {
            (Within::AnyRows, ..) => true,
            (Within::Thread(id), Some(pattern), _) => matches(pattern, id),
            (Within::Namespace(path), _, Some(own)) => path.starts_with(own),
            (Within::PartOfNamespace(path), _, Some(own)) => {
                path.starts_with(own) || own.starts_with(path)
            }
            _ => is_of_all_rows,
        };
        has_columns && has_rows && self.has_table(table)
    }

    /// Whether it covers all that `other` does, columns aside.
    pub(super) fn includes(&self, other: &Self) -> bool {
        let includes = |own: &Option<String>, other: &Option<String>| {
            own.as_ref().is_none_or(|own| other.as_ref().is_some_and(|other| matches(own, other)))
        };
        let is_above =
            |own: &Vec<String>| other.namespace.as_ref().is_some_and(|it| it.starts_with(own));
        self.privilege == other.privilege
            && includes(&self.branch, &other.branch)
            && includes(&self.table, &other.table)
            && includes(&self.threads, &other.threads)
            && self.namespace.as_ref().is_none_or(is_above)
    }

    /// Whether it covers all that `other` does, on whichever branches each of them is.
    pub(super) fn has_objects_of(&self, other: &Self) -> bool {
        let has_columns = |own: &Vec<String>| {
            other.columns.as_ref().is_some_and(|all| all.iter().all(|it| own.contains(it)))
        };
        Self { branch: None, ..self.clone() }.includes(other)
            && other.table.as_deref().is_none_or(|it| matches_table(self.table.as_deref(), it))
            && self.columns.as_ref().is_none_or(has_columns)
    }

    /// Whether both cover something, as far as comparing their patterns tells.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        fn meet<T>(a: &Option<T>, b: &Option<T>, is_within: impl Fn(&T, &T) -> bool) -> bool {
            a.as_ref().zip(b.as_ref()).is_none_or(|(a, b)| is_within(a, b) || is_within(b, a))
        }
        let own_names = self.table.iter().chain(&other.table).map(String::as_str);
        let mut tables = own_names.chain(THREAD_TABLES).chain([STORE]);
        self.privilege == other.privilege
            && tables.any(|table| self.has_table(table) && other.has_table(table))
            && meet(&self.branch, &other.branch, |a, b| matches(a, b))
            && meet(&self.threads, &other.threads, |a, b| matches(a, b))
            && meet(&self.namespace, &other.namespace, |a, b| a.starts_with(b))
            && meet(&self.columns, &other.columns, |a, b| a.iter().any(|it| b.contains(it)))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.privilege.as_str())?;
        let parts = [
            self.columns.as_ref().map(|columns| format!(" ({})", columns.join(", "))),
            self.table.as_ref().map(|table| format!(" on {table}")),
            self.threads.as_ref().map(|threads| format!(" for threads {threads:?}")),
            self.namespace.as_ref().map(|path| format!(" for namespace {path:?}")),
            self.branch.as_ref().map(|branch| format!(" in branch {branch:?}")),
        ];
        parts.iter().flatten().try_for_each(|part| f.write_str(part))
    }
}
