//! SQLite's own allocator, behind the meter.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use rusqlite::ffi;

use super::Resource;
use super::meter::{self, METER};

struct Allocator {
    allocate: unsafe extern "C" fn(c_int) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    resize: unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void,
    size: unsafe extern "C" fn(*mut c_void) -> c_int,
}

static INNER: OnceLock<Allocator> = OnceLock::new();

/// Does nothing if the host program has started SQLite already.
///
/// # Safety
/// No other thread is calling SQLite.
pub(crate) unsafe fn install() {
    // SAFETY: every field may be null. Both options take a pointer to the struct, and copy it.
    unsafe {
        let mut methods: ffi::sqlite3_mem_methods = std::mem::zeroed();
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_GETMALLOC, &raw mut methods);
        if let (Some(allocate), Some(free), Some(resize), Some(size)) =
            (methods.xMalloc, methods.xFree, methods.xRealloc, methods.xSize)
            && INNER.set(Allocator { allocate, free, resize, size }).is_ok()
        {
            methods.xMalloc = Some(counted_allocate);
            methods.xFree = Some(counted_free);
            methods.xRealloc = Some(counted_resize);
            ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw const methods);
        }
    }
}

fn inner() -> &'static Allocator {
    INNER.get().expect("it is set before SQLite is given our functions")
}

/// Runs `change`, which makes a block of `old` bytes one of about `new`, if the meter allows that.
#[inline]
fn counted(old: c_int, new: c_int, change: impl FnOnce() -> *mut c_void) -> *mut c_void {
    let asked = (new - old).max(0) as isize;
    let counted = match METER.try_with(|meter| meter.allocate(asked)) {
        Ok(true) => asked,
        Ok(false) => return null_mut(),
        Err(_) => 0,
    };
    let block = change();
    // SAFETY: the block has just come from this allocator.
    let size = if block.is_null() { old } else { unsafe { (inner().size)(block) } };
    adjust((size - old) as isize - counted);
    block
}

#[inline]
fn adjust(bytes: isize) {
    // The meter is gone while its thread ends.
    if bytes != 0 && METER.try_with(|meter| meter.adjust(bytes)).is_err() {
        meter::add(Resource::Memory, bytes);
    }
}

unsafe extern "C" fn counted_allocate(bytes: c_int) -> *mut c_void {
    // SAFETY: the argument is SQLite's, for this function.
    counted(0, bytes, || unsafe { (inner().allocate)(bytes) })
}

unsafe extern "C" fn counted_resize(block: *mut c_void, bytes: c_int) -> *mut c_void {
    // SAFETY: SQLite passes a live block of this allocator.
    unsafe { counted((inner().size)(block), bytes, || (inner().resize)(block, bytes)) }
}

unsafe extern "C" fn counted_free(block: *mut c_void) {
    // SAFETY: SQLite passes a live block of this allocator.
    unsafe {
        adjust(-((inner().size)(block) as isize));
        (inner().free)(block);
    }
}
