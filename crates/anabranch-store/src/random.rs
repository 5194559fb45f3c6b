//! Chance, and the ways around it that let a simulation replay a failure.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

pub use foldhash::fast::FixedState as IdHasher;
use xxhash_rust::xxh3::xxh3_64;

/// For keys that no user chooses. Its order is the same in every run.
pub(crate) type IdMap<K, V> = HashMap<K, V, IdHasher>;
pub(crate) type IdSet<K> = HashSet<K, IdHasher>;

thread_local! {
    static SEEDED: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Comes from the OS each time: a seeded generator would repeat itself after `fork()`.
pub fn random_u64() -> u64 {
    let Some((seed, count)) = SEEDED.get() else {
        return getrandom::u64().expect("the OS supplies random numbers");
    };
    SEEDED.set(Some((seed, count + 1)));
    xxh3_64([seed, count].map(u64::to_le_bytes).as_flattened())
}

/// Only for simulations: it makes this thread's ids, and its secrets, predictable.
pub fn seed_this_thread(seed: u64) {
    SEEDED.set(Some((seed, 0)));
}
