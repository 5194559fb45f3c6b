//! SQLite's pre-update hook.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

use anabranch_store::budget;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ffi};

use super::{Changes, NOTED, RowChange, hash_values};
use crate::sql::value::Value;

type Read = unsafe extern "C" fn(*mut ffi::sqlite3, c_int, *mut *mut ffi::sqlite3_value) -> c_int;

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
    let count = unsafe { ffi::sqlite3_preupdate_count(db) };
    let mut values = Vec::with_capacity(count as usize);
    for index in 0..count {
        values.push(cell(index)?);
    }
    Some(values)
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

unsafe extern "C" fn before_change(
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
            noted.add((noted.max_bytes > 0).then(read).flatten());
        }
    };
    budget::exempt(|| {
        NOTED.with_borrow_mut(|noted| {
            noted.as_mut().filter(|it| it.connection == db.addr()).map(note)
        })
    });
}

/// It stays on. Without the hook SQLite compiles a bare `DELETE` into a step that reports no rows,
/// so the statements from before it must go, and no such statement may come later.
pub(super) fn report_changes(db: &Connection) -> usize {
    // SAFETY: the handle is open, and the callback never follows its pointer.
    unsafe {
        let handle = db.handle();
        if ffi::sqlite3_preupdate_hook(handle, Some(before_change), handle.cast()).is_null() {
            db.flush_prepared_statement_cache();
        }
        handle.addr()
    }
}
