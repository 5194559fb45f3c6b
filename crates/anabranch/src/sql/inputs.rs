//! What a statement takes from outside the database: the time, chance, and the ids that it generates.
//!
//! While a statement runs under [`with`], it is given the inputs that are known already, and any
//! others that it asks for are added. So recording a statement and replaying it are the same call.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};

use anabranch_store::budget::{self, Purpose};
use anabranch_store::{Result, Timestamp, random_u64};
use rusqlite::{Connection, ffi};
use serde::{Deserialize, Serialize};

use super::value::Value;
use crate::limits::MAX_VALUE_BYTES;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inputs {
    pub ids: Vec<GeneratedIds>,
    /// As SQLite counts it.
    time: Option<i64>,
    /// Of a secure generator, since users make tokens with `randomblob`.
    seed: Option<[u64; 4]>,
    /// What a dialect's volatile functions gave, in order.
    results: Vec<Value>,
    /// Whether they were taken over from an earlier attempt of the same task.
    pub is_repeated: bool,
    /// By table, the keys that a source's sequence gave, in order.
    #[serde(default)]
    pub drawn_keys: BTreeMap<String, Vec<i64>>,
}

/// The time and the chance that a query is given, so that it can be run again for its next page.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QueryInputs {
    unix_millis: i64,
    seed: [u64; 4],
}

impl QueryInputs {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self { unix_millis: now.micros() / 1000, seed: [(); 4].map(|()| random_u64()) }
    }
}

impl From<QueryInputs> for Inputs {
    fn from(given: QueryInputs) -> Self {
        const JULIAN_MILLIS_IN_1970: i64 = 210_866_760_000_000;
        let time = Some(given.unix_millis.saturating_add(JULIAN_MILLIS_IN_1970));
        Self { time, seed: Some(given.seed), ..Self::default() }
    }
}

/// The ids above `floor`, up to and including `top`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GeneratedIds {
    pub table: String,
    pub floor: i64,
    pub top: i64,
}

#[derive(Default)]
struct InUse {
    inputs: Inputs,
    random: Option<Box<blake3::OutputReader>>,
    results_taken: usize,
    results_bytes: usize,
    /// For each of the `ids`, the last that has been given.
    last_ids: Vec<i64>,
    keys_taken: BTreeMap<String, usize>,
}

impl InUse {
    /// Without the keys of an earlier attempt that this one has not used.
    fn finish(mut self) -> Inputs {
        self.inputs.drawn_keys.retain(|table, keys| {
            keys.truncate(self.keys_taken.get(table).copied().unwrap_or(0));
            !keys.is_empty()
        });
        self.inputs
    }
}

thread_local! {
    static IN_USE: RefCell<Option<InUse>> = const { RefCell::new(None) };
}

impl Inputs {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
            && self.time.is_none()
            && self.seed.is_none()
            && self.results.is_empty()
            && self.drawn_keys.is_empty()
    }

    pub fn bytes(&self) -> usize {
        let keys = self.drawn_keys.values().map(|it| size_of_val(&it[..])).sum::<usize>();
        size_of::<Self>() + keys + self.results.iter().map(Value::bytes).sum::<usize>()
    }
}

pub(super) fn with<T>(inputs: &mut Inputs, work: impl FnOnce() -> T) -> T {
    /// A function of the user's can run a statement inside another, or panic.
    struct Scope<'a>(&'a mut Inputs, Option<InUse>);

    impl Drop for Scope<'_> {
        fn drop(&mut self) {
            *self.0 = IN_USE.replace(self.1.take()).map(InUse::finish).unwrap_or_default();
        }
    }

    let outer = IN_USE.replace(Some(InUse { inputs: std::mem::take(inputs), ..InUse::default() }));
    let _scope = Scope(inputs, outer);
    work()
}

/// Also gives the inputs that `work` took, so that it can be run again.
pub(super) fn noting<T>(work: impl FnOnce() -> T) -> (T, Inputs) {
    if in_use(|_| ()).is_some() {
        return (work(), in_use(|it| it.inputs.clone()).unwrap_or_default());
    }
    let mut inputs = Inputs::default();
    (with(&mut inputs, work), inputs)
}

fn in_use<T>(work: impl FnOnce(&mut InUse) -> T) -> Option<T> {
    IN_USE.with_borrow_mut(|it| it.as_mut().map(work))
}

/// For a statement that starts again.
pub(super) fn rewind() {
    in_use(|it| (it.random, it.results_taken, it.results_bytes, it.last_ids) = Default::default());
    in_use(|it| it.keys_taken.clear());
}

pub(super) fn time(now: i64) -> i64 {
    in_use(|it| *it.inputs.time.get_or_insert(now)).unwrap_or(now)
}

pub(super) fn volatile(call: impl FnOnce() -> Result<Value>) -> Result<Value> {
    let known = in_use(|it| it.inputs.results.get(it.results_taken).cloned()).flatten();
    let value = known.map_or_else(call, Ok)?;
    in_use(|it| {
        it.inputs
            .results
            .extend((it.results_taken == it.inputs.results.len()).then(|| value.clone()));
        it.results_taken += 1;
        it.results_bytes += 2 * value.bytes();
        budget::require(Purpose::Work, it.results_bytes)
    })
    .transpose()?;
    Ok(value)
}

/// The id that SQLite gave the table's next row. `None` once those are used up.
pub(super) fn next_id(table: &str, given: Option<i64>) -> Option<i64> {
    let next = |it: &mut InUse| {
        if it.last_ids.is_empty() {
            it.last_ids.extend(it.inputs.ids.iter().map(|ids| ids.floor));
        }
        let index = it.inputs.ids.iter().position(|ids| ids.table == table)?;
        let last = &mut it.last_ids[index];
        *last = given.map_or(last.saturating_add(1), |given| given.max(*last));
        Some(*last).filter(|last| *last <= it.inputs.ids[index].top)
    };
    in_use(next).flatten()
}

/// The drawn key that the table's next row had when the statement last ran.
pub(super) fn earlier_key(table: &str) -> Option<i64> {
    let next = |it: &mut InUse| {
        let taken = it.keys_taken.get(table).copied().unwrap_or(0);
        it.inputs.drawn_keys.get(table)?.get(taken).copied()
    };
    in_use(next).flatten()
}

/// Goes on to the table's next row, and gives `key` back.
pub(super) fn note_key(table: &str, key: Option<i64>) -> Result<Option<i64>> {
    let note = |it: &mut InUse| {
        let taken = it.keys_taken.entry(table.to_owned()).or_default();
        let keys = it.inputs.drawn_keys.entry(table.to_owned()).or_default();
        match keys.get_mut(*taken) {
            Some(earlier) => *earlier = key.unwrap_or(*earlier),
            None => keys.extend(key),
        }
        *taken += 1;
        budget::require(Purpose::Work, 2 * size_of_val(&keys[..]))
    };
    in_use(note).transpose().map(|_| key)
}

fn fill_randomly(bytes: &mut [u8]) {
    let seeded = |it: &mut InUse| {
        let seed = *it.inputs.seed.get_or_insert_with(|| [(); 4].map(|()| random_u64()));
        let start = || {
            blake3::Hasher::new().update(seed.map(u64::to_le_bytes).as_flattened()).finalize_xof()
        };
        it.random.get_or_insert_with(|| Box::new(start())).fill(bytes);
    };
    if in_use(seeded).is_none() {
        // SAFETY: it writes that many bytes, which are no more than a value can hold.
        unsafe { ffi::sqlite3_randomness(bytes.len() as c_int, bytes.as_mut_ptr().cast()) }
    }
}

unsafe extern "C" fn random(
    call: *mut ffi::sqlite3_context,
    _: c_int,
    _: *mut *mut ffi::sqlite3_value,
) {
    let mut bytes = [0; 8];
    fill_randomly(&mut bytes);
    // SAFETY: SQLite passes the running call. The smallest integer would overflow `abs`.
    unsafe { ffi::sqlite3_result_int64(call, i64::from_le_bytes(bytes).max(-i64::MAX)) }
}

unsafe extern "C" fn random_blob(
    call: *mut ffi::sqlite3_context,
    _: c_int,
    arguments: *mut *mut ffi::sqlite3_value,
) {
    // SAFETY: SQLite passes the running call with its one argument, and takes over the memory that
    // it has allocated.
    unsafe {
        let length = ffi::sqlite3_value_int64(*arguments).max(1);
        if length > MAX_VALUE_BYTES as i64 {
            return ffi::sqlite3_result_error_toobig(call);
        }
        let bytes = ffi::sqlite3_malloc64(length as u64);
        if bytes.is_null() {
            return ffi::sqlite3_result_error_nomem(call);
        }
        bytes.write_bytes(0, length as usize);
        fill_randomly(std::slice::from_raw_parts_mut(bytes.cast(), length as usize));
        ffi::sqlite3_result_blob(call, bytes, length as c_int, Some(ffi::sqlite3_free));
    }
}

/// Puts ours in the place of SQLite's `random` and `randomblob`.
pub(super) fn register(db: &Connection) -> Result<()> {
    type Function =
        unsafe extern "C" fn(*mut ffi::sqlite3_context, c_int, *mut *mut ffi::sqlite3_value);
    let functions: [(&CStr, c_int, Function); 2] =
        [(c"random", 0, random), (c"randomblob", 1, random_blob)];
    for (name, count, function) in functions {
        let (flags, data) = (ffi::SQLITE_UTF8 | ffi::SQLITE_INNOCUOUS, std::ptr::null_mut());
        // SAFETY: the handle is open, and the function keeps no data.
        let code = unsafe {
            ffi::sqlite3_create_function_v2(
                db.handle(),
                name.as_ptr(),
                count,
                flags,
                data,
                Some(function),
                None,
                None,
                None,
            )
        };
        if code != ffi::SQLITE_OK {
            return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None).into());
        }
    }
    Ok(())
}
