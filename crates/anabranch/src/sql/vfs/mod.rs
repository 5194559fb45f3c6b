//! The SQLite VFS: the C callbacks, and nothing else. The database file is a [`Pager`], its
//! journal a [`Journal`], and temporary files are in [`temporary`].
#![allow(unsafe_code)]

mod journal;
mod pager;
mod recent;
mod temporary;

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use anabranch_store::{Error, ErrorKind, PAGE_SIZE, Result, Unpoisoned, budget};
use journal::{Journal, OpenJournal};
pub(super) use pager::Pager;
use rusqlite::{Connection, OpenFlags, ffi};

use crate::sql::inputs;

const NAME: &CStr = c"anabranch";

pub(super) type SharedPager = Arc<Mutex<Pager>>;

/// What SQLite needs of a file.
trait Contents {
    /// Fills `out`, with zeros past the end, and says whether all of it was inside the file.
    fn read(&mut self, offset: u64, out: &mut [MaybeUninit<u8>]) -> Result<bool>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()>;
    fn truncate(&mut self, length: u64) -> Result<()>;
    fn length(&self) -> u64;
}

#[repr(C)]
struct File {
    base: ffi::sqlite3_file,
    pager: SharedPager,
    /// `None` in the database file itself.
    journal: Option<Journal>,
}

thread_local! {
    /// Hands the pager to `open`, which SQLite calls while the connection is being made.
    static OPENING: RefCell<Option<SharedPager>> = const { RefCell::new(None) };
}

pub(super) fn connect(pager: &SharedPager) -> Result<Connection> {
    default_vfs();
    OPENING.set(Some(pager.clone()));
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags_and_vfs("anabranch", flags, NAME);
    OPENING.take();
    Ok(connection?)
}

/// The operating system's VFS. The first call registers ours, as a copy with its own files.
fn default_vfs() -> *mut ffi::sqlite3_vfs {
    static DEFAULT: OnceLock<usize> = OnceLock::new();
    // SAFETY: SQLite always has a default VFS, and it is static. Ours is leaked, so it is too.
    *DEFAULT.get_or_init(|| unsafe {
        anabranch_store::process::initialize();
        let default = ffi::sqlite3_vfs_find(std::ptr::null());
        let ours = ffi::sqlite3_vfs {
            zName: NAME.as_ptr(),
            szOsFile: temporary::file_bytes(&*default).max(size_of::<File>()) as c_int,
            pNext: std::ptr::null_mut(),
            xOpen: Some(open),
            xDelete: Some(delete),
            xAccess: Some(access),
            xFullPathname: Some(full_pathname),
            xCurrentTimeInt64: Some(current_time),
            ..*default
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(ours)), 0);
        default.expose_provenance()
    }) as *mut _
}

static METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 3,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(do_nothing),
    xFileSize: Some(file_size),
    xLock: Some(lock),
    xUnlock: Some(do_nothing),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(file_control),
    xSectorSize: Some(sector_size),
    xDeviceCharacteristics: Some(device_characteristics),
    xShmMap: None,
    xShmLock: None,
    xShmBarrier: None,
    xShmUnmap: None,
    xFetch: Some(fetch),
    xUnfetch: Some(unfetch),
};

unsafe extern "C" fn open(
    _: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: `file` has room for either kind of file. A journal's name leads back to its
    // database, which we opened, so that is a `File`.
    unsafe {
        (*file).pMethods = std::ptr::null();
        let (pager, journal) = if flags & ffi::SQLITE_OPEN_MAIN_DB != 0 {
            (OPENING.take(), None)
        } else if flags & ffi::SQLITE_OPEN_MAIN_JOURNAL != 0 {
            let database = ffi::sqlite3_database_file_object(name).cast::<File>();
            (Some((*database).pager.clone()), Some(Journal::EMPTY))
        } else if name.is_null() {
            return temporary::open(file, flags, out_flags);
        } else {
            (None, None)
        };
        let Some(pager) = pager else { return ffi::SQLITE_CANTOPEN };
        file.cast::<File>().write(File {
            base: ffi::sqlite3_file { pMethods: &METHODS },
            pager,
            journal,
        });
        if !out_flags.is_null() {
            *out_flags = flags;
        }
    }
    ffi::SQLITE_OK
}

extern "C" fn delete(_: *mut ffi::sqlite3_vfs, _: *const c_char, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

/// No file exists by name, so SQLite never looks for a journal to recover.
unsafe extern "C" fn access(
    _: *mut ffi::sqlite3_vfs,
    _: *const c_char,
    _: c_int,
    out: *mut c_int,
) -> c_int {
    // SAFETY: SQLite passes a valid place for the answer.
    unsafe { *out = 0 };
    ffi::SQLITE_OK
}

unsafe extern "C" fn full_pathname(
    _: *mut ffi::sqlite3_vfs,
    _: *const c_char,
    _: c_int,
    out: *mut c_char,
) -> c_int {
    // SAFETY: `out` holds `mxPathname` bytes, which is hundreds.
    unsafe { NAME.as_ptr().copy_to_nonoverlapping(out, NAME.count_bytes() + 1) };
    ffi::SQLITE_OK
}

/// A statement that is replayed keeps the time at which it first ran.
unsafe extern "C" fn current_time(_: *mut ffi::sqlite3_vfs, out: *mut i64) -> c_int {
    let default = default_vfs();
    // SAFETY: the default VFS is static, and SQLite passes a valid place for the answer.
    unsafe {
        let code = (*default).xCurrentTimeInt64.map_or(ffi::SQLITE_ERROR, |now| now(default, out));
        *out = inputs::time(*out);
        code
    }
}

/// Runs `work` on a file's contents. SQLite only takes a code, so the error waits in the pager.
///
/// # Safety
/// `file` was filled by `open` and is not closed.
unsafe fn with_contents(
    file: *mut ffi::sqlite3_file,
    work: impl FnOnce(&mut dyn Contents) -> Result<c_int>,
) -> c_int {
    // SAFETY: by the contract; and a connection is used by one thread at a time.
    let File { pager, journal, .. } = unsafe { &mut *file.cast::<File>() };
    with_pager(pager, |pager| match journal {
        Some(journal) => {
            if pager.is_abandoned {
                journal.clear();
            }
            work(&mut OpenJournal(journal, pager.start()))
        }
        None => work(pager),
    })
}

fn with_pager(pager: &SharedPager, work: impl FnOnce(&mut Pager) -> Result<c_int>) -> c_int {
    let mut pager = pager.lock().unpoisoned();
    let outcome = catch_unwind(AssertUnwindSafe(|| budget::exempt(|| work(&mut pager))));
    let panicked = |_| Err(Error::new(ErrorKind::Internal, "the storage layer panicked"));
    outcome
        .unwrap_or_else(panicked)
        .unwrap_or_else(|error| pager.failure.get_or_insert(error).pass_through_sqlite())
}

unsafe extern "C" fn close(file: *mut ffi::sqlite3_file) -> c_int {
    // SAFETY: SQLite closes an open file once. The pager outlives it in the connection's owner,
    // so no code of ours that could panic runs here.
    unsafe { file.cast::<File>().drop_in_place() };
    ffi::SQLITE_OK
}

unsafe extern "C" fn read(
    file: *mut ffi::sqlite3_file,
    out: *mut c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: the file is open, and `out` has `length` bytes.
    unsafe {
        let out = std::slice::from_raw_parts_mut(out.cast(), length as usize);
        with_contents(file, |contents| {
            let whole = contents.read(offset as u64, out)?;
            Ok(if whole { ffi::SQLITE_OK } else { ffi::SQLITE_IOERR_SHORT_READ })
        })
    }
}

/// Lends a page of the shared cache, as the operating system would map one. If `out` stays null,
/// SQLite reads a copy.
unsafe extern "C" fn fetch(
    file: *mut ffi::sqlite3_file,
    offset: i64,
    length: c_int,
    out: *mut *mut c_void,
) -> c_int {
    // SAFETY: the file is open, and SQLite passes a valid place for the answer.
    let (file, out) = unsafe { (&*file.cast::<File>(), &mut *out) };
    *out = std::ptr::null_mut();
    with_pager(&file.pager, |pager| {
        if file.journal.is_none()
            && length as usize == PAGE_SIZE
            && let Some(page) = pager.lend(offset as u64)?
        {
            *out = Arc::into_raw(page).cast_mut().cast();
        }
        Ok(ffi::SQLITE_OK)
    })
}

unsafe extern "C" fn unfetch(_: *mut ffi::sqlite3_file, _: i64, page: *mut c_void) -> c_int {
    if !page.is_null() {
        // SAFETY: SQLite gives back each page from `fetch` once, and has not written to it.
        drop(unsafe { Arc::<[u8; PAGE_SIZE]>::from_raw(page.cast()) });
    }
    ffi::SQLITE_OK
}

unsafe extern "C" fn write(
    file: *mut ffi::sqlite3_file,
    bytes: *const c_void,
    length: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: the file is open, and `bytes` has `length` bytes.
    unsafe {
        let bytes = std::slice::from_raw_parts(bytes.cast(), length as usize);
        with_contents(file, |contents| {
            contents.write(offset as u64, bytes).map(|()| ffi::SQLITE_OK)
        })
    }
}

unsafe extern "C" fn truncate(file: *mut ffi::sqlite3_file, length: i64) -> c_int {
    // SAFETY: the file is open.
    unsafe {
        with_contents(file, |contents| contents.truncate(length as u64).map(|()| ffi::SQLITE_OK))
    }
}

unsafe extern "C" fn file_size(file: *mut ffi::sqlite3_file, out: *mut i64) -> c_int {
    // SAFETY: the file is open, and SQLite passes a valid place for the answer.
    unsafe {
        with_contents(file, |contents| {
            *out = contents.length() as i64;
            Ok(ffi::SQLITE_OK)
        })
    }
}

/// The session takes the real lock beforehand; this only stops a write that it did not foresee.
unsafe extern "C" fn lock(file: *mut ffi::sqlite3_file, level: c_int) -> c_int {
    // SAFETY: the file is open.
    let file = unsafe { &*file.cast::<File>() };
    let refused = level > ffi::SQLITE_LOCK_SHARED && !file.pager.lock().unpoisoned().writable;
    if refused { ffi::SQLITE_READONLY } else { ffi::SQLITE_OK }
}

unsafe extern "C" fn file_control(
    file: *mut ffi::sqlite3_file,
    operation: c_int,
    _: *mut c_void,
) -> c_int {
    if operation != ffi::SQLITE_FCNTL_COMMIT_PHASETWO {
        return ffi::SQLITE_NOTFOUND;
    }
    // Only a note: SQLite would keep the rows even if this failed, so publishing comes later.
    // SAFETY: the file is open.
    unsafe { &*file.cast::<File>() }.pager.lock().unpoisoned().committed = true;
    ffi::SQLITE_OK
}

unsafe extern "C" fn check_reserved_lock(_: *mut ffi::sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: SQLite passes a valid place for the answer.
    unsafe { *out = 0 };
    ffi::SQLITE_OK
}

extern "C" fn do_nothing(_: *mut ffi::sqlite3_file, _: c_int) -> c_int {
    ffi::SQLITE_OK
}

extern "C" fn sector_size(_: *mut ffi::sqlite3_file) -> c_int {
    512
}

extern "C" fn device_characteristics(_: *mut ffi::sqlite3_file) -> c_int {
    ffi::SQLITE_IOCAP_POWERSAFE_OVERWRITE | ffi::SQLITE_IOCAP_SAFE_APPEND
}
