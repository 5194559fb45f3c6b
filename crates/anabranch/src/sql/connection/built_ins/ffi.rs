//! The functions as SQLite calls them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use anabranch_store::{Result, interrupt};
use memchr::memmem;
use rusqlite::{Connection, ffi};

use super::json_patch;
use super::pattern::{GLOB, LIKE, Wildcards};
use super::text::{self, next_char, until_nul};
use crate::limits::MAX_VALUE_BYTES;
use crate::sql::vfs::SharedPager;

type Context = *mut ffi::sqlite3_context;
type Arguments = *mut *mut ffi::sqlite3_value;
type Function = unsafe extern "C" fn(Context, c_int, Arguments);

/// SQLite's default limit.
const MAX_PATTERN_BYTES: usize = 50_000;
/// SQLite makes a longer one only when it is read, where running out of memory cannot be reported.
const MAX_LAZY_ZEROS: i64 = 64 << 10;
/// `SQLITE_FUNC_LIKE` and `SQLITE_FUNC_CASE`.
const IS_LIKE: u32 = 4;
const MINDS_CASE: u32 = 8;

/// The start of SQLite's `FuncDef`.
///
/// SQLite searches an index for a pattern's prefix only if the function has a flag that its public
/// interface cannot set. A running function can reach its definition, and sets the flag there.
#[repr(C)]
struct Definition {
    arguments: i16,
    flags: u32,
    data: *mut c_void,
    next: *mut c_void,
    function: Option<Function>,
}

/// The definitions of `like` on one connection, which live as long as it does.
#[derive(Default)]
pub(in crate::sql::connection) struct LikeFunctions([usize; 2]);

impl LikeFunctions {
    /// `PRAGMA case_sensitive_like` puts SQLite's code back into the definitions, with wildcards
    /// that ours can read too. A function of the user's has no flag, and stays.
    #[inline]
    pub fn reinstate(&self) {
        for address in self.0 {
            // SAFETY: it is null, or was checked by `enable_index_search`. Its connection is idle.
            let definition =
                unsafe { std::ptr::with_exposed_provenance_mut::<Definition>(address).as_mut() };
            if let Some(definition) = definition.filter(|it| it.flags & IS_LIKE != 0) {
                definition.function = Some(like);
            }
        }
    }
}

pub(in crate::sql::connection) fn register(
    db: &Connection,
    pager: &SharedPager,
) -> Result<LikeFunctions> {
    let patterns = [(c"like", 2, &LIKE), (c"like", 3, &LIKE), (c"glob", 2, &GLOB)];
    for (name, count, wildcards) in patterns {
        create(db, name, count, Some(wildcards), enable_index_search)?;
    }
    let read = |row: &rusqlite::Row<'_>| Ok([row.get::<_, i64>(0)?, row.get(1)?]);
    let found = db.query_row("SELECT like(0, 0), like(0, 0, 0), glob(0, 0)", [], read)?;
    if found.contains(&0) {
        // Another release of SQLite: the results are right, but no index is searched.
        patterns.iter().try_for_each(|it| create(db, it.0, it.1, Some(it.2), like))?;
    }
    let others: [(_, _, Function); _] = [
        (c"instr", 2, instr),
        (c"replace", 3, replace),
        (c"ltrim", 2, trim::<true, false>),
        (c"rtrim", 2, trim::<false, true>),
        (c"trim", 2, trim::<true, true>),
        (c"unhex", 2, unhex),
        (c"zeroblob", 1, zero_blob),
    ];
    for (name, count, function) in others {
        create(db, name, count, None, function)?;
    }
    json_patch::register(db, pager)?;
    Ok(LikeFunctions(found.map(|address| address as usize)))
}

fn create(
    db: &Connection,
    name: &CStr,
    count: c_int,
    wildcards: Option<&'static Wildcards>,
    function: Function,
) -> Result<()> {
    let flags = ffi::SQLITE_UTF8 | ffi::SQLITE_DETERMINISTIC | ffi::SQLITE_INNOCUOUS;
    let data = wildcards.map_or(null_mut(), |it| std::ptr::from_ref(it).cast_mut().cast());
    let (name, function) = (name.as_ptr(), Some(function));
    // SAFETY: the handle is open, and the data is static and only read.
    let code = unsafe {
        let db = db.handle();
        ffi::sqlite3_create_function_v2(db, name, count, flags, data, function, None, None, None)
    };
    match code {
        ffi::SQLITE_OK => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None).into()),
    }
}

/// Turns itself into `like`, with the flags. Gives its definition's address, or 0 if that does not
/// look as expected.
unsafe extern "C" fn enable_index_search(context: Context, count: c_int, _: Arguments) {
    // SAFETY: in the SQLite that we bundle, a context's second field points to the definition, which
    // belongs to this connection alone.
    unsafe {
        let (definition, data) =
            (*context.cast::<*mut Definition>().add(1), ffi::sqlite3_user_data(context));
        if c_int::from((*definition).arguments) != count || (*definition).data != data {
            return ffi::sqlite3_result_int64(context, 0);
        }
        let is_glob = std::ptr::eq(data.cast(), &GLOB);
        (*definition).flags |= if is_glob { IS_LIKE | MINDS_CASE } else { IS_LIKE };
        (*definition).function = Some(like);
        ffi::sqlite3_result_int64(context, definition.expose_provenance() as i64);
    }
}

/// A running call. Unless it is given a result, that is NULL.
struct Call<'a> {
    context: Context,
    arguments: &'a [*mut ffi::sqlite3_value],
}

/// Memory of SQLite's, which counts for the statement and becomes the result without a copy.
struct Buffer(*mut u8, usize);

impl Buffer {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it owns that many bytes, which have been zeroed.
        unsafe { std::slice::from_raw_parts_mut(self.0, self.1) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: it came from SQLite, and has not been given back.
        unsafe { ffi::sqlite3_free(self.0.cast()) }
    }
}

impl<'a> Call<'a> {
    /// # Safety
    /// The arguments are those with which SQLite is calling a function.
    #[inline]
    unsafe fn run(
        context: Context,
        count: c_int,
        arguments: Arguments,
        work: impl FnOnce(&Call<'_>) -> Option<()>,
    ) {
        // SAFETY: by the contract.
        let arguments = unsafe { std::slice::from_raw_parts(arguments, count as usize) };
        work(&Call { context, arguments });
    }

    fn is_blob(&self, index: usize) -> bool {
        // SAFETY: the argument lives as long as the call.
        unsafe { ffi::sqlite3_value_type(self.arguments[index]) == ffi::SQLITE_BLOB }
    }

    /// `None` for NULL, and for lack of memory, which SQLite notes by itself.
    #[inline]
    fn bytes(&self, index: usize) -> Option<&'a [u8]> {
        let value = self.arguments[index];
        // SAFETY: the bytes last until the value is converted again, which asking twice does not do.
        unsafe {
            // Reading a blob as text would change its type for the next row.
            let is_blob = self.is_blob(index);
            let start = if is_blob {
                ffi::sqlite3_value_blob(value).cast()
            } else {
                ffi::sqlite3_value_text(value)
            };
            match ffi::sqlite3_value_bytes(value) as usize {
                0 if is_blob => Some(&[]),
                length => (!start.is_null()).then(|| std::slice::from_raw_parts(start, length)),
            }
        }
    }

    /// The only error of these functions' own work is an interrupt.
    fn unless_interrupted<T>(&self, result: Result<T>) -> Option<T> {
        // SAFETY: the call is running.
        let fail =
            |_| unsafe { ffi::sqlite3_result_error_code(self.context, ffi::SQLITE_INTERRUPT) };
        result.map_err(fail).ok()
    }

    fn fail(&self, message: &CStr) -> Option<()> {
        // SAFETY: the call is running, and SQLite copies the message.
        unsafe { ffi::sqlite3_result_error(self.context, message.as_ptr(), -1) };
        None
    }

    fn give_number(&self, number: usize) -> Option<()> {
        // SAFETY: the call is running.
        unsafe { ffi::sqlite3_result_int64(self.context, number as i64) };
        Some(())
    }

    fn give_text(&self, text: &[u8]) -> Option<()> {
        let (start, length) = (text.as_ptr().cast(), text.len() as c_int);
        // SAFETY: the call is running, and SQLite copies the text.
        unsafe { ffi::sqlite3_result_text(self.context, start, length, ffi::SQLITE_TRANSIENT()) };
        Some(())
    }

    fn buffer(&self, length: usize) -> Option<Buffer> {
        // SAFETY: the call is running, and only what has been allocated is written.
        unsafe {
            if length > MAX_VALUE_BYTES {
                ffi::sqlite3_result_error_toobig(self.context);
                return None;
            }
            // With room for the terminator that SQLite adds to text.
            let start = ffi::sqlite3_malloc64(length as u64 + 3).cast::<u8>();
            if start.is_null() {
                ffi::sqlite3_result_error_nomem(self.context);
                return None;
            }
            start.write_bytes(0, length + 3);
            Some(Buffer(start, length))
        }
    }

    fn give_buffer(&self, buffer: Buffer, length: usize, is_text: bool) -> Option<()> {
        let (start, length) = (buffer.0, length.min(buffer.1) as c_int);
        std::mem::forget(buffer);
        // SAFETY: the call is running, and SQLite takes the memory over.
        unsafe {
            match is_text {
                true => ffi::sqlite3_result_text(
                    self.context,
                    start.cast(),
                    length,
                    Some(ffi::sqlite3_free),
                ),
                false => ffi::sqlite3_result_blob(
                    self.context,
                    start.cast(),
                    length,
                    Some(ffi::sqlite3_free),
                ),
            }
        }
        Some(())
    }
}

/// Defines a function for SQLite, whose body gives `None` if it has no result to set.
macro_rules! function {
    ($name:ident $(<$(const $flag:ident),*>)?, |$call:ident| $body:block) => {
        unsafe extern "C" fn $name $(<$(const $flag: bool),*>)? (
            context: Context,
            count: c_int,
            arguments: Arguments,
        ) {
            let work = |$call: &Call<'_>| $body;
            // SAFETY: only SQLite calls it.
            unsafe { Call::run(context, count, arguments, work) }
        }
    };
}

function!(like, |call| {
    // SAFETY: the data of these functions is static, whether it is ours or SQLite's.
    let wildcards = unsafe { *ffi::sqlite3_user_data(call.context).cast::<Wildcards>() };
    let (pattern, mut escape) = (call.bytes(0), 0);
    if pattern.is_some_and(|it| it.len() > MAX_PATTERN_BYTES) {
        return call.fail(c"LIKE or GLOB pattern too complex");
    }
    if call.arguments.len() == 3 {
        let mut rest = until_nul(call.bytes(2)?);
        escape = next_char(&mut rest);
        if escape == 0 || !rest.is_empty() {
            return call.fail(c"ESCAPE expression must be a single character");
        }
    }
    let (pattern, text) = (until_nul(pattern?), until_nul(call.bytes(1)?));
    call.give_number(call.unless_interrupted(wildcards.matches(pattern, text, escape))?.into())
});

function!(instr, |call| {
    let is_text = !(call.is_blob(0) && call.is_blob(1));
    let (haystack, needle) = (call.bytes(0)?, call.bytes(1)?);
    call.unless_interrupted(interrupt::spend(haystack.len() / 8))?;
    call.give_number(text::position(haystack, needle, is_text))
});

function!(replace, |call| {
    let (text, old) = (call.bytes(0)?, call.bytes(1)?);
    if old.first().is_none_or(|it| *it == 0) {
        return call.give_text(text);
    }
    let (new, finder) = (call.bytes(2)?, memmem::Finder::new(old));
    let count = finder.find_iter(text).count();
    let length = (text.len() - count * old.len()).saturating_add(count.saturating_mul(new.len()));
    call.unless_interrupted(interrupt::spend(text.len()))?;
    let mut buffer = call.buffer(length)?;
    let (mut out, mut copied) = (buffer.bytes(), 0);
    let mut write =
        |piece: &[u8]| out.split_off_mut(..piece.len()).map(|it| it.copy_from_slice(piece));
    for at in finder.find_iter(text).take(count) {
        write(&text[copied..at]).and(write(new))?;
        copied = at + old.len();
    }
    write(&text[copied..])?;
    call.give_buffer(buffer, length, true)
});

function!(trim<const LEFT, const RIGHT>, |call| {
    let (mut text, set) = (call.bytes(0)?, until_nul(call.bytes(1)?));
    if LEFT {
        text = call.unless_interrupted(text::trim(text, set, |text, it| text.strip_prefix(it)))?;
    }
    if RIGHT {
        text = call.unless_interrupted(text::trim(text, set, |text, it| text.strip_suffix(it)))?;
    }
    call.give_text(text)
});

function!(unhex, |call| {
    let (digits, ignored) = (until_nul(call.bytes(0)?), call.bytes(1)?);
    let mut buffer = call.buffer(digits.len() / 2)?;
    let length = call.unless_interrupted(text::unhex(digits, ignored, buffer.bytes()))??;
    call.give_buffer(buffer, length, false)
});

function!(zero_blob, |call| {
    // SAFETY: the argument lives as long as the call.
    let length = unsafe { ffi::sqlite3_value_int64(call.arguments[0]) }.max(0);
    if length > MAX_LAZY_ZEROS {
        return call.give_buffer(call.buffer(length as usize)?, length as usize, false);
    }
    // SAFETY: the call is running.
    unsafe { ffi::sqlite3_result_zeroblob(call.context, length as c_int) };
    Some(())
});
