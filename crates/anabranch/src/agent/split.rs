//! Where values are cut, so that what recurs between checkpoints is stored once.
//! Every cut depends on the content alone, so an edit moves only the cuts beside it.

use std::ops::Range;
use std::sync::Arc;

use fastcdc::v2020::FastCDC;
use rmp::Marker;

use super::stored::{Domain, Hash, Part, hash};

/// A shorter string is not worth a row of its own.
const LONG_STRING_BYTES: usize = 192;
/// Rows beyond this size are cut into chunks of about half of it.
pub(super) const MAX_ROW_BYTES: usize = 4096;
const AVERAGE_GROUP: u8 = 16;
const MAX_GROUP: usize = 64;
/// LangGraph's extension types up to this one hold more msgpack.
const LAST_NESTED_EXTENSION: u8 = 7;

/// The long strings and byte strings in msgpack, at any depth.
///
/// The same text reaches a saver in several wrappings: as input, as a task's write, and as a
/// message with an id. Malformed input only gives useless cuts, never wrong bytes.
pub(super) fn long_strings(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut position) = (Vec::new(), 0);
    while let Some((next, string)) = skip_token(bytes, position) {
        if string >= LONG_STRING_BYTES && next <= bytes.len() {
            found.push(next - string..next);
        }
        position = next;
    }
    found
}

/// Where the next token starts, and this one's length if it is a string.
fn skip_token(bytes: &[u8], position: usize) -> Option<(usize, usize)> {
    let start = position + 1;
    let length = |width: usize| {
        Some(
            bytes
                .get(start..start + width)?
                .iter()
                .fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        )
    };
    let string = |width| length(width).map(|length| (start + width + length, length));
    let extension = |width: usize, length: usize| {
        let nested = *bytes.get(start + width)? <= LAST_NESTED_EXTENSION;
        Some((start + width + 1 + if nested { 0 } else { length }, 0))
    };
    let fixed = |width| Some((start + width, 0));
    match Marker::from_u8(*bytes.get(position)?) {
        Marker::FixStr(length) => fixed(length.into()),
        Marker::Str8 | Marker::Bin8 => string(1),
        Marker::Str16 | Marker::Bin16 => string(2),
        Marker::Str32 | Marker::Bin32 => string(4),
        Marker::Ext8 => extension(1, length(1)?),
        Marker::Ext16 => extension(2, length(2)?),
        Marker::Ext32 => extension(4, length(4)?),
        Marker::U8 | Marker::I8 => fixed(1),
        Marker::U16 | Marker::I16 | Marker::Array16 | Marker::Map16 | Marker::FixExt1 => fixed(2),
        Marker::FixExt2 => fixed(3),
        Marker::U32 | Marker::I32 | Marker::F32 | Marker::Array32 | Marker::Map32 => fixed(4),
        Marker::FixExt4 => fixed(5),
        Marker::U64 | Marker::I64 | Marker::F64 => fixed(8),
        Marker::FixExt8 => fixed(9),
        Marker::FixExt16 => fixed(17),
        _ => fixed(0),
    }
}

pub(super) fn chunks(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    FastCDC::new(bytes, MAX_ROW_BYTES / 8, MAX_ROW_BYTES / 2, MAX_ROW_BYTES * 2)
        .map(|chunk| &bytes[chunk.offset..][..chunk.length])
}

pub(super) enum Item<'a> {
    Part(&'a Arc<Part>),
    Group(Hash, Vec<Item<'a>>),
    /// Either of those, which the thread has already.
    Stored(&'a Hash),
}

impl Item<'_> {
    pub fn hash(&self) -> &Hash {
        match self {
            Self::Part(part) => &part.hash,
            Self::Group(hash, _) => hash,
            Self::Stored(hash) => hash,
        }
    }
}

/// A list as a few items: its finished groups, largest first, and then its newest parts.
/// Appending leaves the groups as they are, so it costs the new parts and a few references.
pub(super) fn grouped(parts: &[Arc<Part>]) -> Vec<Item<'_>> {
    let mut level: Vec<_> = parts.iter().map(Item::Part).collect();
    let (mut unfinished, mut hashes) = (Vec::new(), Vec::<Hash>::with_capacity(MAX_GROUP));
    while !level.is_empty() {
        let (mut groups, mut open) = (Vec::new(), Vec::with_capacity(MAX_GROUP));
        for item in level {
            let is_boundary = item.hash()[0] % AVERAGE_GROUP == 0;
            open.push(item);
            if (is_boundary && open.len() > 1) || open.len() == MAX_GROUP {
                hashes.clear();
                hashes.extend(open.iter().map(Item::hash));
                let hash = hash(Domain::Group, &[hashes.as_flattened()]);
                groups.push(Item::Group(hash, open.split_off(0)));
            }
        }
        unfinished.push(open);
        level = groups;
    }
    unfinished.into_iter().rev().flatten().collect()
}
