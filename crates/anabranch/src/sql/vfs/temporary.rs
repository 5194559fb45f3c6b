//! SQLite's temporary files. They are the operating system's, and their size counts against the budget.

use std::ffi::{c_int, c_void};

use anabranch_store::budget::Held;
use rusqlite::ffi;

use super::default_vfs;

/// It follows the operating system's part of the file.
struct Counted {
    inner: &'static ffi::sqlite3_io_methods,
    /// A copy of those, with ours for what changes the size.
    methods: ffi::sqlite3_io_methods,
    size: Held,
}

fn offset(default: &ffi::sqlite3_vfs) -> usize {
    (default.szOsFile as usize).next_multiple_of(align_of::<Counted>())
}

/// The room that such a file needs.
pub(super) fn file_bytes(default: &ffi::sqlite3_vfs) -> usize {
    offset(default) + size_of::<Counted>()
}

/// # Safety
/// `file` has [`file_bytes`] of room.
unsafe fn counted(file: *mut ffi::sqlite3_file) -> *mut Counted {
    // SAFETY: by the contract; and the default VFS is static.
    unsafe { file.byte_add(offset(&*default_vfs())).cast() }
}

/// # Safety
/// The arguments are those of `xOpen`, for a file without a name.
pub(super) unsafe fn open(
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    let default = default_vfs();
    // SAFETY: by the contract. The operating system's methods are static, and an open file never moves.
    unsafe {
        let Some(open) = (*default).xOpen else { return ffi::SQLITE_CANTOPEN };
        let code = open(default, std::ptr::null(), file, flags, out_flags);
        if let Some(inner) = (*file).pMethods.as_ref() {
            let methods = ffi::sqlite3_io_methods {
                xWrite: Some(write),
                xTruncate: Some(truncate),
                xClose: Some(close),
                ..*inner
            };
            counted(file).write(Counted { inner, methods, size: Held::empty_file() });
            (*file).pMethods = &raw const (*counted(file)).methods;
        }
        code
    }
}

unsafe extern "C" fn write(
    file: *mut ffi::sqlite3_file,
    bytes: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: `open` has filled the file, and the arguments are SQLite's for this method.
    unsafe {
        let counted = counted(file);
        if let Err(error) = (*counted).size.grow_to(offset as usize + length as usize) {
            return error.pass_through_sqlite();
        }
        (*counted)
            .inner
            .xWrite
            .map_or(ffi::SQLITE_IOERR, |write| write(file, bytes, length, offset))
    }
}

unsafe extern "C" fn truncate(file: *mut ffi::sqlite3_file, length: i64) -> c_int {
    // SAFETY: `open` has filled the file.
    unsafe {
        let counted = counted(file);
        (*counted).size.shrink_to(length as usize);
        (*counted).inner.xTruncate.map_or(ffi::SQLITE_IOERR, |truncate| truncate(file, length))
    }
}

unsafe extern "C" fn close(file: *mut ffi::sqlite3_file) -> c_int {
    // SAFETY: `open` has filled the file, and SQLite closes it once.
    unsafe {
        let Counted { inner, size: _given_back, .. } = counted(file).read();
        (*file).pMethods = inner;
        inner.xClose.map_or(ffi::SQLITE_OK, |close| close(file))
    }
}
