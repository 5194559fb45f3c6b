//! sqlite-vec: `vec0` tables and the `vec_*` functions.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::{Connection, ffi};

type Init = unsafe extern "C" fn(*mut ffi::sqlite3, *mut *mut c_char, *const c_void) -> c_int;

pub(super) fn register(db: &Connection) -> Result<()> {
    let mut message = std::ptr::null_mut();
    // SAFETY: the crate declares the entry point without its parameters, and this is its real type.
    // It is linked statically, so it needs no table of SQLite's functions. The handle is open.
    let code = unsafe {
        let init =
            std::mem::transmute::<*const (), Init>(sqlite_vec::sqlite3_vec_init as *const ());
        let code = init(db.handle(), &mut message, std::ptr::null());
        ffi::sqlite3_free(message.cast());
        code
    };
    match code {
        ffi::SQLITE_OK => Ok(()),
        _ => {
            Err(Error::new(ErrorKind::Internal, format!("sqlite-vec failed to load: code {code}")))
        }
    }
}

/// Whether a `vec0` table keeps its data in a table with this ending. SQLite is not told of all.
pub(crate) fn is_shadow_ending(ending: &str) -> bool {
    let numbered = ending.trim_end_matches(|c: char| c.is_ascii_digit());
    match ending.len() - numbered.len() {
        0 => ["info", "chunks", "rowids", "auxiliary"].contains(&ending),
        2 => ["vector_chunks", "metadatachunks", "metadatatext"].contains(&numbered),
        _ => false,
    }
}
