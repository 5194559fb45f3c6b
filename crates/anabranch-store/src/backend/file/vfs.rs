//! The file system through which SQLite uses the outer file. It is SQLite's own, but for two things:
//!
//! - Its locks are those of `range_lock`. With POSIX locks, any other code in the process that opened
//!   and closed the file would let the next process delete the log from under this one.
//! - SQLite does not see the `reserve` at the file's end.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, fence};

use rusqlite::ffi;

use super::log_index::{Attachment, LogIndex};
use super::range_lock::{self, Mode};
use super::{format, pairing, reserve};

const NAME: &CStr = c"anabranch-outer";

/// The bytes that every SQLite locks: <https://sqlite.org/lockingv3.html>.
const PENDING: Range<i64> = 1 << 30..(1 << 30) + 1;
const RESERVED: Range<i64> = PENDING.end..PENDING.end + 1;
const SHARED: Range<i64> = RESERVED.end..RESERVED.end + 510;

struct Database {
    path: PathBuf,
    /// A description of its own, which holds its locks.
    file: File,
    is_read_only: bool,
    level: c_int,
    index: Option<LogIndex>,
    is_attached: bool,
}

impl Database {
    fn lock(&mut self, level: c_int) -> io::Result<bool> {
        let set = |mode, bytes| range_lock::set(&self.file, mode, bytes);
        let is_taken = match level {
            _ if level <= self.level => return Ok(true),
            ffi::SQLITE_LOCK_SHARED => {
                let is_taken = set(Mode::Shared, PENDING)? && set(Mode::Shared, SHARED)?;
                set(Mode::Unlocked, PENDING)? && is_taken
            }
            ffi::SQLITE_LOCK_RESERVED => set(Mode::Exclusive, RESERVED)?,
            // A writer that waits for the readers keeps new ones out. One that is closing does not wait.
            _ => {
                (self.level == ffi::SQLITE_LOCK_SHARED || set(Mode::Exclusive, PENDING)?)
                    && set(Mode::Exclusive, SHARED)?
            }
        };
        self.level = if is_taken { level } else { self.level };
        Ok(is_taken)
    }

    fn unlock(&mut self, level: c_int) -> io::Result<bool> {
        if self.level == ffi::SQLITE_LOCK_NONE {
            return Ok(true);
        }
        let mode = if level == ffi::SQLITE_LOCK_SHARED { Mode::Shared } else { Mode::Unlocked };
        self.level = level;
        range_lock::set(&self.file, mode, SHARED)?;
        range_lock::set(&self.file, Mode::Unlocked, PENDING.start..RESERVED.end)
    }

    /// With the code that tells SQLite how far it may rely on the region.
    fn map(&mut self, region: usize, extend: bool) -> io::Result<(c_int, *mut c_void)> {
        let without = |code| Ok((code, std::ptr::null_mut()));
        let index = match &mut self.index {
            Some(index) => index,
            None => {
                let path = pairing::index_path(&self.path);
                match LogIndex::open(&path, &self.file, self.is_read_only) {
                    Err(error) if self.is_read_only && error.kind() == io::ErrorKind::NotFound => {
                        return without(ffi::SQLITE_READONLY_CANTINIT);
                    }
                    opened => self.index.insert(opened?),
                }
            }
        };
        if !self.is_attached {
            match index.attach(&self.file, &pairing::log_path(&self.path))? {
                Attachment::Busy => return without(ffi::SQLITE_BUSY),
                Attachment::Unreliable => return without(ffi::SQLITE_READONLY_CANTINIT),
                Attachment::Done if self.is_read_only => {}
                Attachment::Done => pairing::mark(index.file(), &self.file)?,
            }
            self.is_attached = true;
        }
        let code = if self.is_read_only { ffi::SQLITE_READONLY } else { ffi::SQLITE_OK };
        Ok((code, index.region(region, extend)?))
    }
}

struct Stock {
    vfs: usize,
    /// Where our part of an open file starts, behind SQLite's.
    offset: usize,
}

fn stock() -> &'static Stock {
    static STOCK: OnceLock<Stock> = OnceLock::new();
    // SAFETY: every Unix build of SQLite has this VFS, and it is static. Ours is leaked, so it is too.
    STOCK.get_or_init(|| unsafe {
        let vfs = ffi::sqlite3_vfs_find(c"unix-none".as_ptr());
        let offset = ((*vfs).szOsFile as usize).next_multiple_of(align_of::<Database>());
        let ours = ffi::sqlite3_vfs {
            zName: NAME.as_ptr(),
            szOsFile: (offset + size_of::<Database>()) as c_int,
            pNext: std::ptr::null_mut(),
            xOpen: Some(open),
            ..*vfs
        };
        ffi::sqlite3_vfs_register(Box::leak(Box::new(ours)), 0);
        Stock { vfs: vfs.expose_provenance(), offset }
    })
}

/// SQLite's methods for a database file without locks, and ours.
static METHODS: OnceLock<[ffi::sqlite3_io_methods; 2]> = OnceLock::new();

/// Registers it at the first call.
pub(super) fn name() -> &'static CStr {
    stock();
    NAME
}

fn stock_methods() -> &'static ffi::sqlite3_io_methods {
    &METHODS.get().expect("a file has been opened")[0]
}

/// # Safety
/// `file` is a database file that [`open`] has opened, and only this thread uses it.
unsafe fn database<'a>(file: *mut ffi::sqlite3_file) -> &'a mut Database {
    // SAFETY: `open` has written it there.
    unsafe { &mut *file.byte_add(stock().offset).cast() }
}

unsafe extern "C" fn open(
    _: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    let vfs: *mut ffi::sqlite3_vfs = std::ptr::with_exposed_provenance_mut(stock().vfs);
    // SAFETY: these are the arguments that SQLite's own function takes, and `file` has room for our
    // part. A database's name is a C string. Temporary databases have no name, and another flag.
    unsafe {
        let code = (*vfs).xOpen.expect("every VFS opens")(vfs, name, file, flags, out_flags);
        if code != ffi::SQLITE_OK || flags & ffi::SQLITE_OPEN_MAIN_DB == 0 {
            return code;
        }
        let theirs = *(*file).pMethods;
        let [_, ours] = METHODS.get_or_init(|| [theirs, with_ours(theirs)]);
        let path = Path::new(OsStr::from_bytes(CStr::from_ptr(name).to_bytes())).to_owned();
        let is_read_only = flags & ffi::SQLITE_OPEN_READONLY != 0;
        match File::options().read(true).write(!is_read_only).open(&path) {
            Ok(opened) => {
                let (level, index) = (ffi::SQLITE_LOCK_NONE, None);
                let state =
                    Database { path, file: opened, is_read_only, level, index, is_attached: false };
                file.byte_add(stock().offset).cast::<Database>().write(state);
                (*file).pMethods = ours;
                ffi::SQLITE_OK
            }
            // SQLite closes a file that has methods.
            Err(error) => code_of(&error, ffi::SQLITE_CANTOPEN),
        }
    }
}

fn with_ours(stock: ffi::sqlite3_io_methods) -> ffi::sqlite3_io_methods {
    ffi::sqlite3_io_methods {
        xClose: Some(close),
        xTruncate: Some(truncate),
        xFileSize: Some(file_size),
        xLock: Some(lock),
        xUnlock: Some(unlock),
        xCheckReservedLock: Some(check_reserved_lock),
        xShmMap: Some(map_index),
        xShmLock: Some(lock_index),
        xShmBarrier: Some(barrier),
        xShmUnmap: Some(unmap_index),
        ..stock
    }
}

fn code_of(error: &io::Error, otherwise: c_int) -> c_int {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ffi::SQLITE_PERM,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ffi::SQLITE_FULL,
        _ => otherwise,
    }
}

fn code_of_lock(is_taken: io::Result<bool>) -> c_int {
    match is_taken {
        Ok(true) => ffi::SQLITE_OK,
        Ok(false) => ffi::SQLITE_BUSY,
        Err(_) => ffi::SQLITE_IOERR_LOCK,
    }
}

// SAFETY, for all that follow: SQLite calls a file's methods from one thread at a time, with valid
// pointers for their results, and never after it has closed the file.

unsafe extern "C" fn close(file: *mut ffi::sqlite3_file) -> c_int {
    // SAFETY: see above.
    unsafe {
        let state = std::ptr::read(database(file));
        range_lock::release_all(&state.file);
        stock_methods().xClose.expect("every file closes")(file)
    }
}

unsafe extern "C" fn truncate(file: *mut ffi::sqlite3_file, length: i64) -> c_int {
    // SAFETY: see above.
    let cut = reserve::truncate(&unsafe { database(file) }.file, length as u64);
    cut.map_or(ffi::SQLITE_IOERR_TRUNCATE, |()| ffi::SQLITE_OK)
}

unsafe extern "C" fn file_size(file: *mut ffi::sqlite3_file, out: *mut i64) -> c_int {
    // SAFETY: see above.
    unsafe {
        let Ok(length) = format::length_in_use(&database(file).file) else {
            return ffi::SQLITE_IOERR_FSTAT;
        };
        *out = length as i64;
    }
    ffi::SQLITE_OK
}

unsafe extern "C" fn lock(file: *mut ffi::sqlite3_file, level: c_int) -> c_int {
    // SAFETY: see above.
    code_of_lock(unsafe { database(file) }.lock(level))
}

unsafe extern "C" fn unlock(file: *mut ffi::sqlite3_file, level: c_int) -> c_int {
    // SAFETY: see above.
    code_of_lock(unsafe { database(file) }.unlock(level))
}

unsafe extern "C" fn check_reserved_lock(file: *mut ffi::sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: see above.
    unsafe {
        let state = database(file);
        let Ok(other) = range_lock::find(&state.file, RESERVED.start) else {
            return ffi::SQLITE_IOERR_CHECKRESERVEDLOCK;
        };
        *out = (other.is_some() || state.level > ffi::SQLITE_LOCK_SHARED).into();
    }
    ffi::SQLITE_OK
}

unsafe extern "C" fn map_index(
    file: *mut ffi::sqlite3_file,
    region: c_int,
    _region_bytes: c_int,
    extend: c_int,
    out: *mut *mut c_void,
) -> c_int {
    // SAFETY: see above.
    unsafe {
        let mapped = database(file).map(region as usize, extend != 0);
        let failed = |error| (code_of(&error, ffi::SQLITE_IOERR_SHMMAP), std::ptr::null_mut());
        let (code, start) = mapped.unwrap_or_else(failed);
        *out = start;
        code
    }
}

unsafe extern "C" fn lock_index(
    file: *mut ffi::sqlite3_file,
    first: c_int,
    count: c_int,
    flags: c_int,
) -> c_int {
    let mode = match (flags & ffi::SQLITE_SHM_UNLOCK, flags & ffi::SQLITE_SHM_SHARED) {
        (0, 0) => Mode::Exclusive,
        (0, _) => Mode::Shared,
        _ => Mode::Unlocked,
    };
    // SAFETY: see above.
    let index = unsafe { database(file) }.index.as_ref();
    // Only a reader can be without the file, and then there is no writer to keep out.
    code_of_lock(index.map_or(Ok(true), |it| it.lock(mode, first.into(), count.into())))
}

unsafe extern "C" fn barrier(_: *mut ffi::sqlite3_file) {
    fence(Ordering::SeqCst);
}

unsafe extern "C" fn unmap_index(file: *mut ffi::sqlite3_file, delete: c_int) -> c_int {
    // SAFETY: see above.
    let state = unsafe { database(file) };
    if delete != 0 {
        // An index that stays behind is rebuilt by its next user.
        let _ = std::fs::remove_file(pairing::index_path(&state.path));
    }
    state.index.take().into_iter().for_each(|index| index.detach(&state.file));
    state.is_attached = false;
    ffi::SQLITE_OK
}
