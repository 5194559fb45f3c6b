//! The file of a record: a header that lists its last writes, and a body.

use anabranch::{Error, Result};

use super::bucket::{Condition, File};
use crate::migration::OLD_VALUE_PREFIX;

/// It names the format, so that no earlier release reads or swaps what this one has written.
const VALUE_PREFIX: &[u8] = b"2:";
pub(super) const REMEMBERED_WRITES: usize = 64;
/// The number of writes so far, and the ids of the last ones, 8 bytes each.
pub(super) const HEADER_BYTES: usize = 8 * (1 + REMEMBERED_WRITES);

/// Each has a length of its own, so a listing tells them apart.
#[derive(Clone, PartialEq)]
pub(super) enum Body {
    Gone,
    /// A writer with a fence is about to create it.
    Reserved,
    Value(Vec<u8>),
}

#[derive(Clone)]
pub(super) struct Version {
    pub condition: Condition,
    pub count: u64,
    /// The newest first.
    pub writes: [u64; REMEMBERED_WRITES],
    pub body: Body,
    /// The mark always has it, since every release must be able to read that.
    pub has_old_prefix: bool,
}

impl Version {
    pub const NONE: Self = Self {
        condition: Condition::Absent,
        count: 0,
        writes: [0; _],
        body: Body::Gone,
        has_old_prefix: false,
    };

    pub fn parse(file: &File) -> Result<Self> {
        let damaged = || Error::corrupt(format_args!("{} is no record", file.key));
        let (header, rest) = file.content.split_at_checked(HEADER_BYTES).ok_or_else(damaged)?;
        let word = |at: usize| u64::from_le_bytes(header.as_chunks().0[at]);
        let old = rest.strip_prefix(OLD_VALUE_PREFIX);
        let body = match rest {
            [] => Body::Gone,
            b"?" => Body::Reserved,
            _ => Body::Value(rest.strip_prefix(VALUE_PREFIX).or(old).ok_or_else(damaged)?.to_vec()),
        };
        let (condition, writes) =
            (Condition::Matches(file.tag.clone()), std::array::from_fn(|at| word(at + 1)));
        Ok(Self { condition, count: word(0), writes, body, has_old_prefix: old.is_some() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let header = [self.count].into_iter().chain(self.writes).flat_map(u64::to_le_bytes);
        let (mark, value): (&[u8], &[u8]) = match &self.body {
            Body::Gone => (b"", b""),
            Body::Reserved => (b"?", b""),
            Body::Value(bytes) if self.has_old_prefix => (OLD_VALUE_PREFIX, bytes),
            Body::Value(bytes) => (VALUE_PREFIX, bytes),
        };
        [&header.collect::<Vec<_>>(), mark, value].concat()
    }

    pub fn value(&self) -> Option<&Vec<u8>> {
        if let Body::Value(bytes) = &self.body { Some(bytes) } else { None }
    }

    /// False if it cannot be `earlier` or one of its successors.
    pub fn follows(&self, earlier: &Self) -> bool {
        let Some(steps) = self.count.checked_sub(earlier.count) else { return false };
        let then = self.writes.get(steps as usize);
        earlier.count == 0 || then.is_none_or(|write| *write == earlier.writes[0])
    }
}
