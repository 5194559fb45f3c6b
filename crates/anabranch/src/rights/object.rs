//! What a right is asked for.

use std::fmt;

pub(crate) const THREADS: &str = "agent.threads";
pub(crate) const CHECKPOINTS: &str = "agent.checkpoints";
pub(crate) const STORE: &str = "agent.store";
pub(crate) const EFFECTS: &str = "system.effects";
pub(crate) const AUDIT: &str = "system.audit";
/// Those whose rows each belong to a thread.
pub(crate) const THREAD_TABLES: [&str; 6] =
    [THREADS, CHECKPOINTS, "agent.messages", "agent.writes", "agent.attempts", EFFECTS];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Object<'a> {
    /// Any grant of the privilege will do.
    Anything,
    /// Only a grant that is narrowed to no table will do.
    Everything,
    /// A grant on any of the user's tables will do, but not one on threads, items or `system.*`.
    AnyTable,
    Table(&'a str, Columns<'a>, Within<'a>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Columns<'a> {
    Any,
    /// Those that are added later too.
    Every,
    One(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Within<'a> {
    AnyRows,
    AllRows,
    Thread(&'a str),
    /// With all that is under it.
    Namespace(&'a [String]),
    /// It, or some namespace under it.
    PartOfNamespace(&'a [String]),
}

impl<'a> Object<'a> {
    pub fn table(name: &'a str) -> Self {
        Self::Table(name, Columns::Every, Within::AllRows)
    }

    pub fn part_of(name: &'a str) -> Self {
        Self::Table(name, Columns::Any, Within::AnyRows)
    }

    pub fn column(table: &'a str, name: &'a str) -> Self {
        Self::Table(table, Columns::One(name), Within::AllRows)
    }

    pub fn thread(id: &'a str) -> Self {
        Self::Table(CHECKPOINTS, Columns::Every, Within::Thread(id))
    }

    pub fn namespace(segments: &'a [String]) -> Self {
        Self::Table(STORE, Columns::Every, Within::Namespace(segments))
    }

    pub(super) fn thread_id(self) -> Option<&'a str> {
        if let Self::Table(_, _, Within::Thread(id)) = self { Some(id) } else { None }
    }

    /// For the audit trail, which must not keep a namespace: that can be erased.
    pub(super) fn name(self) -> String {
        match self {
            Self::Anything | Self::AnyTable => String::new(),
            Self::Everything => "*".to_owned(),
            Self::Table(table, Columns::One(column), _) => format!("{table}.{column}"),
            Self::Table(table, ..) => table.to_owned(),
        }
    }
}

/// As it follows a privilege in a sentence.
impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Anything => Ok(()),
            Self::Everything => f.write_str(" on all tables"),
            Self::AnyTable => f.write_str(" on any table"),
            Self::Table(table, _, Within::Thread(id)) => write!(f, " on {table} of thread {id:?}"),
            Self::Table(table, _, Within::Namespace(path) | Within::PartOfNamespace(path)) => {
                write!(f, " on {table} under {path:?}")
            }
            Self::Table(table, Columns::Every, _) => write!(f, " on all of {table}"),
            Self::Table(..) => write!(f, " on {}", self.name()),
        }
    }
}
