//! sqlite-vec: `vec0` tables and the `vec_*` functions.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use anabranch_store::{Error, ErrorKind, Result};
use rusqlite::{Connection, ffi};

use crate::sql::syntax::tokens;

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

/// The SQL for a parameter that goes into a column of a `vec0` table with these arguments. A bare
/// blob would pass for floats.
pub(crate) fn marker(arguments: &str, column: &str) -> &'static str {
    let pairs = || tokens(arguments).zip(tokens(arguments).skip(1));
    let is = |types| pairs().any(|(name, kind)| name.name() == column && kind.is_any(types));
    match () {
        () if is(&["int8", "i8"]) => "vec_int8(?)",
        () if is(&["bit"]) => "vec_bit(?)",
        () => "?",
    }
}

/// Whether a `vec0` table with these arguments has text for its key.
pub(crate) fn has_text_key(arguments: &str) -> bool {
    let all: Vec<_> = tokens(arguments).collect();
    all.array_windows().any(|[a, b, c]| a.is("text") && b.is("primary") && c.is("key"))
}
