//! The rows that a statement changes, as SQLite reports them before it changes each.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use rusqlite::Connection;

use super::value::Value;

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
        (work(), scope.finish(db))
    }

    pub fn start(self, db: &Connection) -> Scope {
        set_hook(db, true);
        Scope(NOTED.replace(Some(self)))
    }
}

/// With what was being noted before.
pub(crate) struct Scope(Option<Changes>);

impl Scope {
    pub fn finish(self, db: &Connection) -> Changes {
        set_hook(db, false);
        NOTED.take().unwrap_or_default()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        NOTED.set(self.0.take());
    }
}

/// For a statement that starts again.
pub(super) fn rewind() {
    NOTED.with_borrow_mut(|noted| {
        if let Some(noted) = noted {
            *noted = Changes::up_to(noted.max_bytes, noted.written.is_some());
        }
    });
}

#[cfg(not(preupdate_hook))]
fn set_hook(_: &Connection, _: bool) {}

#[cfg(preupdate_hook)]
#[allow(unsafe_code)]
fn set_hook(db: &Connection, is_on: bool) {
    let callback = is_on.then_some(hook::before_change as _);
    // SAFETY: the handle is open, and the callback takes no data.
    unsafe { rusqlite::ffi::sqlite3_preupdate_hook(db.handle(), callback, std::ptr::null_mut()) };
}

#[cfg(preupdate_hook)]
#[allow(unsafe_code)]
mod hook {
    use std::ffi::{CStr, c_char, c_int, c_void};

    use anabranch_store::budget;
    use rusqlite::ffi;
    use rusqlite::types::ValueRef;

    use super::{Changes, NOTED, RowChange, Value, hash_values};

    type Read =
        unsafe extern "C" fn(*mut ffi::sqlite3, c_int, *mut *mut ffi::sqlite3_value) -> c_int;

    /// `None` for text that is not UTF-8. A virtual column has no value.
    unsafe fn row(db: *mut ffi::sqlite3, read: Read) -> Option<Vec<Value>> {
        // SAFETY: this runs inside the hook, where SQLite keeps the values until it returns.
        let cell = |index| unsafe {
            let mut value = std::ptr::null_mut();
            match read(db, index, &mut value) {
                ffi::SQLITE_OK => {}
                ffi::SQLITE_RANGE | ffi::SQLITE_MISUSE => return Some(Value::Null),
                _ => return None,
            }
            let bytes = |start: *const u8| match ffi::sqlite3_value_bytes(value) {
                0 => Some(&[][..]),
                _ if start.is_null() => None,
                length => Some(std::slice::from_raw_parts(start, length as usize)),
            };
            let value = match ffi::sqlite3_value_type(value) {
                ffi::SQLITE_INTEGER => ValueRef::Integer(ffi::sqlite3_value_int64(value)),
                ffi::SQLITE_FLOAT => ValueRef::Real(ffi::sqlite3_value_double(value)),
                ffi::SQLITE_TEXT => ValueRef::Text(bytes(ffi::sqlite3_value_text(value))?),
                ffi::SQLITE_BLOB => ValueRef::Blob(bytes(ffi::sqlite3_value_blob(value).cast())?),
                _ => ValueRef::Null,
            };
            Value::from_sqlite(value).ok()
        };
        // SAFETY: as above.
        (0..unsafe { ffi::sqlite3_preupdate_count(db) }).map(cell).collect()
    }

    impl Changes {
        fn add(&mut self, change: Option<RowChange>) {
            self.bytes += change.as_ref().map_or(0, RowChange::bytes);
            match change.filter(|_| self.bytes <= self.max_bytes) {
                Some(change) => self.rows.push(change),
                None => (self.is_incomplete, self.rows) = (true, Vec::new()),
            }
        }
    }

    pub(super) unsafe extern "C" fn before_change(
        _: *mut c_void,
        db: *mut ffi::sqlite3,
        operation: c_int,
        schema: *const c_char,
        table: *const c_char,
        old_rowid: i64,
        new_rowid: i64,
    ) {
        let sides = [
            (operation != ffi::SQLITE_INSERT, ffi::sqlite3_preupdate_old as Read),
            (operation != ffi::SQLITE_DELETE, ffi::sqlite3_preupdate_new as Read),
        ];
        // SAFETY: SQLite passes the connection that is making the change, and two names.
        let note = |noted: &mut Changes| unsafe {
            let (table, is_own) = (CStr::from_ptr(table), ffi::sqlite3_preupdate_depth(db) == 0);
            if table.to_bytes().starts_with(b"sqlite_") {
                return;
            }
            let read = || {
                let [old, new] =
                    sides.map(|(has, read)| if has { row(db, read).map(Some) } else { Some(None) });
                Some(RowChange {
                    table: table.to_string_lossy().to_ascii_lowercase(),
                    is_temporary: CStr::from_ptr(schema) == c"temp",
                    old: old?,
                    new: new?,
                    rowid: old_rowid,
                })
            };
            if let Some(written) = noted.written.as_mut().filter(|_| is_own) {
                // A table without rowids reports 0, and there a row is known by its values.
                let [old, new] = match ((old_rowid, new_rowid) == (0, 0)).then(read).flatten() {
                    Some(it) => [it.old, it.new].map(|row| hash_values(&row.unwrap_or_default())),
                    None => [old_rowid as u64, new_rowid as u64],
                };
                noted.has_repeat |= operation == ffi::SQLITE_UPDATE && written.contains(&old);
                written.insert(new);
            }
            if !noted.is_incomplete {
                noted.add(read());
            }
        };
        budget::exempt(|| NOTED.with_borrow_mut(|noted| noted.as_mut().map(note)));
    }
}

pub(crate) fn hash_values(values: &[Value]) -> u64 {
    let mut hasher = DefaultHasher::new();
    values.iter().for_each(|value| hash_value(value, &mut hasher));
    hasher.finish()
}
