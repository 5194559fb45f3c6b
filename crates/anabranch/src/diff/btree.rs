//! Reading SQLite's b-tree pages, as far as finding the keys in them takes.
//! The layout is in SQLite's "Database File Format". Page numbers count from 1 here.

use std::ops::Range;
use std::sync::Arc;

use anabranch_store::{Error, PAGE_SIZE, Result, Volume};

use crate::sql::Value;

pub(super) const INDEX_INTERIOR: u8 = 2;
pub(super) const TABLE_INTERIOR: u8 = 5;
pub(super) const INDEX_LEAF: u8 = 10;
pub(super) const TABLE_LEAF: u8 = 13;

const MAX_TABLE_LOCAL: usize = PAGE_SIZE - 35;
const MAX_INDEX_LOCAL: usize = (PAGE_SIZE - 12) * 64 / 255 - 23;
const MIN_LOCAL: usize = (PAGE_SIZE - 12) * 32 / 255 - 23;
pub(super) const OVERFLOW_BYTES: usize = PAGE_SIZE - 4;

pub(super) struct Page {
    number: u32,
    pub bytes: Arc<[u8; PAGE_SIZE]>,
}

pub(super) struct Cell {
    /// 0 in a table without rowids.
    pub rowid: i64,
    /// The part of the record that is in the page.
    pub local: Range<usize>,
    pub length: usize,
    /// The first page of the rest.
    pub overflow: Option<u32>,
}

pub(super) fn be32(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn varint(bytes: &[u8], at: &mut usize) -> Option<u64> {
    let mut value = 0;
    for index in 0..9 {
        let byte = u64::from(*bytes.get(*at)?);
        *at += 1;
        value = if index == 8 { value << 8 | byte } else { value << 7 | byte & 0x7f };
        if byte < 0x80 {
            break;
        }
    }
    Some(value)
}

impl Page {
    pub fn new(number: u32, bytes: Arc<[u8; PAGE_SIZE]>) -> Self {
        Self { number, bytes }
    }

    pub fn read(volume: &Volume, number: u32) -> Result<Self> {
        let index =
            number.checked_sub(1).ok_or_else(|| Error::corrupt("a table refers to page 0"))?;
        Ok(Self { number, bytes: volume.shared_page(index)? })
    }

    fn damaged(&self) -> Error {
        Error::corrupt(format_args!("page {} of a table is malformed", self.number))
    }

    pub fn is_interior(&self) -> bool {
        matches!(self.bytes[0], INDEX_INTERIOR | TABLE_INTERIOR)
    }

    fn pointers(&self) -> &[[u8; 2]] {
        let count = u16::from_be_bytes([self.bytes[3], self.bytes[4]]);
        let offsets = self.bytes[if self.is_interior() { 12 } else { 8 }..].as_chunks().0;
        &offsets[..offsets.len().min(count.into())]
    }

    pub fn cell_offsets(&self) -> impl Iterator<Item = usize> {
        self.pointers().iter().map(|offset| u16::from_be_bytes(*offset).into())
    }

    pub fn children(&self) -> Result<Vec<u32>> {
        let offsets = self.cell_offsets().chain([8]).filter(|_| self.is_interior());
        offsets.map(|offset| be32(&*self.bytes, offset).ok_or_else(|| self.damaged())).collect()
    }

    /// The cells that are rows, in key order. A table without rowids has some in interior pages.
    pub fn rows(&self) -> impl Iterator<Item = Result<Cell>> {
        self.rows_at(0..usize::MAX)
    }

    /// The rows whose cells start in `wanted`.
    pub fn rows_at(&self, wanted: Range<usize>) -> impl Iterator<Item = Result<Cell>> {
        let has_rows = self.bytes[0] != TABLE_INTERIOR;
        let offsets = self.cell_offsets().filter(move |offset| has_rows && wanted.contains(offset));
        offsets.map(|offset| self.cell(offset).ok_or_else(|| self.damaged()))
    }

    /// Where the cells that differ start, if `other` has all of its cells in the same places.
    pub fn cells_edited_in(&self, other: &Self) -> Option<Range<usize>> {
        const BLOCK: usize = 32;
        if self.bytes[0] != other.bytes[0] || self.pointers() != other.pointers() {
            return None;
        }
        let blocks = || self.bytes.as_chunks::<BLOCK>().0.iter().zip(other.bytes.as_chunks().0);
        let Some(first) = blocks().position(|(a, b)| a != b) else { return Some(0..0) };
        let last = blocks().rposition(|(a, b)| a != b)?;
        let start = self.cell_offsets().filter(|offset| *offset <= first * BLOCK).max();
        Some(start.unwrap_or(0)..(last + 1) * BLOCK)
    }

    pub fn cell(&self, offset: usize) -> Option<Cell> {
        let (bytes, mut at) = (&*self.bytes, offset + if self.is_interior() { 4 } else { 0 });
        let length = usize::try_from(varint(bytes, &mut at)?).ok()?;
        let (rowid, max_local) = match bytes[0] {
            TABLE_LEAF => (varint(bytes, &mut at)? as i64, MAX_TABLE_LOCAL),
            INDEX_LEAF | INDEX_INTERIOR => (0, MAX_INDEX_LOCAL),
            _ => return None,
        };
        if length <= max_local {
            return (at + length <= PAGE_SIZE).then_some(Cell {
                rowid,
                local: at..at + length,
                length,
                overflow: None,
            });
        }
        let filling = MIN_LOCAL + (length - MIN_LOCAL) % OVERFLOW_BYTES;
        let end = at + if filling <= max_local { filling } else { MIN_LOCAL };
        Some(Cell { rowid, local: at..end, length, overflow: Some(be32(bytes, end)?) })
    }

    /// What tells a cell from another, apart from its overflow pages.
    pub fn identity(&self, cell: &Cell) -> (&[u8], usize, Option<u32>) {
        (&self.bytes[cell.local.clone()], cell.length, cell.overflow)
    }

    /// A cell's values as they are stored, if all `count` of them are in the page and sound.
    pub fn stored_values(&self, cell: &Cell, count: usize) -> Option<Vec<Value>> {
        let record = cell.overflow.is_none().then(|| &self.bytes[cell.local.clone()])?;
        decode(record, count)?.into_iter().map(Result::ok).collect()
    }

    /// The first `count` values of a cell's record.
    pub fn leading_values(&self, volume: &Volume, cell: &Cell, count: usize) -> Result<Vec<Value>> {
        let (mut record, mut next) = (self.bytes[cell.local.clone()].to_vec(), cell.overflow);
        loop {
            if let Some(values) = decode(&record, count) {
                return values.into_iter().collect();
            }
            let page = Self::read(
                volume,
                next.filter(|_| record.len() < cell.length).ok_or_else(|| self.damaged())?,
            )?;
            next = be32(&*page.bytes, 0);
            record.extend_from_slice(&page.bytes[4..]);
        }
    }
}

/// `None` if the record ends too soon.
pub(super) fn decode(record: &[u8], count: usize) -> Option<Vec<Result<Value>>> {
    let mut at = 0;
    let (header, mut body) =
        record.split_at_checked(usize::try_from(varint(record, &mut at)?).ok()?)?;
    let next = |_| {
        let kind = usize::try_from(varint(header, &mut at)?).ok()?;
        let length =
            if kind >= 12 { (kind - 12) / 2 } else { [0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0][kind] };
        let bytes = body.split_off(..length)?;
        let integer = || {
            bytes[1..]
                .iter()
                .fold(i64::from(bytes[0] as i8), |sum, byte| sum << 8 | i64::from(*byte))
        };
        Some(Ok(match kind {
            1..=6 => Value::Integer(integer()),
            7 => Value::Real(f64::from_bits(integer() as u64)),
            8 | 9 => Value::Integer(kind as i64 - 8),
            0 | 10 | 11 => Value::Null,
            _ if kind % 2 == 0 => bytes.into(),
            _ => return Some(Value::from_sqlite(rusqlite::types::ValueRef::Text(bytes))),
        }))
    };
    let mut values = Vec::with_capacity(count);
    (0..count).map(next).try_for_each(|value| value.map(|value| values.push(value)))?;
    Some(values)
}
