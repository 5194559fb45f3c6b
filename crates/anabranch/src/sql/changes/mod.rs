//! The rows that a statement changes, as SQLite reports them before it changes each.

#[cfg(preupdate_hook)]
mod hook;

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use rusqlite::Connection;

#[cfg(preupdate_hook)]
use self::hook::report_changes;
use crate::sql::value::Value;

/// Whether this build of SQLite reports them.
pub(crate) const ARE_REPORTED: bool = cfg!(preupdate_hook);

/// A row's values are in the order of its table's columns.
#[derive(Clone, Debug)]
pub struct RowChange {
    /// In lower case.
    pub table: String,
    pub is_temporary: bool,
    pub old: Option<Vec<Value>>,
    pub new: Option<Vec<Value>>,
    /// Where the old row was, which is only a hint on another version.
    pub(crate) rowid: i64,
}

impl RowChange {
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.old.iter().chain(&self.new).flatten().map(Value::bytes).sum::<usize>()
    }

    /// Equal for changes that do the same.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.table.hash(&mut hasher);
        for row in [&self.old, &self.new] {
            row.is_some().hash(&mut hasher);
            row.iter().flatten().for_each(|value| hash_value(value, &mut hasher));
        }
        hasher.finish()
    }
}

/// Numbers that SQLite holds equal have one hash.
pub(crate) fn hash_value(value: &Value, hasher: &mut impl Hasher) {
    match value {
        Value::Null => 0u8.hash(hasher),
        Value::Integer(number) => (1u8, number).hash(hasher),
        Value::Real(number) if (*number as i64) as f64 == *number => {
            (1u8, *number as i64).hash(hasher)
        }
        Value::Real(number) => (2u8, number.to_bits()).hash(hasher),
        Value::Text(text) => (3u8, text).hash(hasher),
        Value::Blob(bytes) => (4u8, bytes).hash(hasher),
    }
}

#[derive(Default)]
#[cfg_attr(not(preupdate_hook), allow(dead_code))]
pub(crate) struct Changes {
    pub rows: Vec<RowChange>,
    pub bytes: usize,
    /// Whether `rows` lacks some, because they took too much room or could not be read.
    pub is_incomplete: bool,
    /// Whether the statement itself, and no trigger, changed a row that it had already written.
    pub has_repeat: bool,
    /// The address of the one whose changes these are.
    connection: usize,
    max_bytes: usize,
    /// The rows that it has written, if repeats are looked for.
    written: Option<HashSet<u64>>,
}

thread_local! {
    static NOTED: RefCell<Option<Changes>> = const { RefCell::new(None) };
}

impl Changes {
    pub fn up_to(max_bytes: usize, finds_repeats: bool) -> Self {
        Self { max_bytes, written: finds_repeats.then(HashSet::new), ..Self::default() }
    }

    /// Notes what `work` changes on `db`.
    pub fn note<T>(self, db: &Connection, work: impl FnOnce() -> T) -> (T, Self) {
        let scope = self.start(db);
        (work(), scope.finish())
    }

    pub fn start(self, db: &Connection) -> Scope {
        Scope(NOTED.replace(Some(Self { connection: report_changes(db), ..self })))
    }
}

/// With what was being noted before.
pub(crate) struct Scope(Option<Changes>);

impl Scope {
    pub fn finish(self) -> Changes {
        NOTED.take().unwrap_or_default()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        NOTED.set(self.0.take());
    }
}

/// For a statement that starts again.
pub(in crate::sql) fn rewind() {
    NOTED.with_borrow_mut(|noted| {
        if let Some(noted) = noted {
            let empty = Changes::up_to(noted.max_bytes, noted.written.is_some());
            *noted = Changes { connection: noted.connection, ..empty };
        }
    });
}

#[cfg(not(preupdate_hook))]
fn report_changes(_: &Connection) -> usize {
    0
}

pub(crate) fn hash_values(values: &[Value]) -> u64 {
    let mut hasher = DefaultHasher::new();
    values.iter().for_each(|value| hash_value(value, &mut hasher));
    hasher.finish()
}
