//! Checkpoint ids are version 6 UUIDs, as LangGraph's are: they start with their time.

use anabranch_store::{Timestamp, random_u64};

/// From 1582, where UUID time starts, to 1970, in its ticks of 100 ns.
const EPOCH_TICKS: i64 = 0x01b2_1dd2_1381_4000;

fn ticks(id: &str) -> Option<i64> {
    let digits = [id.get(..8)?, id.get(9..13)?, id.get(14..18)?.strip_prefix('6')?].concat();
    i64::from_str_radix(&digits, 16).ok().filter(|_| id.len() == 36)
}

pub(crate) fn time_of(id: &str) -> Option<Timestamp> {
    Some(Timestamp::from_micros((ticks(id)? - EPOCH_TICKS) / 10))
}

/// An id that sorts after `latest`, even if the clock has gone back.
pub(crate) fn new_checkpoint_id(now: Timestamp, latest: Option<&str>) -> String {
    let after_latest = latest.and_then(ticks).map_or(0, |ticks| ticks + 1);
    let ticks = (now.micros() * 10 + EPOCH_TICKS).max(after_latest);
    let random = random_u64();
    format!(
        "{:08x}-{:04x}-6{:03x}-{:04x}-{:012x}",
        ticks >> 28,
        ticks >> 12 & 0xffff,
        ticks & 0xfff,
        random >> 50 | 0x8000,
        random & 0xffff_ffff_ffff
    )
}
