//! A connection's rollback journal. It only serves `ROLLBACK`, never recovery, so it is private.
//!
//! SQLite copies each page into it as it was when the transaction began. The volume has that page
//! already, so only its number is kept, and a journal is a few bytes for each page written.

use std::mem::MaybeUninit;

use anabranch_store::{Error, ErrorKind, PAGE_SIZE, Result, Volume};

use super::Contents;

/// The header, the first page, and the numbers of some others.
const USUAL_BYTES: usize = PAGE_SIZE + 1024;

pub(super) struct Journal {
    /// Everything but the pages in `left_out`.
    bytes: Vec<u8>,
    /// The offset in the journal and the index in the volume of each, in order.
    left_out: Vec<(u64, u32)>,
}

/// A journal, with the volume that its transaction began on.
pub(super) struct OpenJournal<'a>(pub &'a mut Journal, pub Option<&'a Volume>);

fn unexpected() -> Error {
    Error::new(ErrorKind::Internal, "SQLite used its journal in an unexpected way")
}

impl Journal {
    pub const EMPTY: Self = Self { bytes: Vec::new(), left_out: Vec::new() };

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.left_out.clear();
    }

    /// Where `offset` is in `bytes`, and the first page left out that ends after it.
    fn place(&self, offset: u64) -> (usize, Option<(u64, u32)>) {
        let before = self.left_out.partition_point(|(at, _)| at + PAGE_SIZE as u64 <= offset);
        (offset as usize - before * PAGE_SIZE, self.left_out.get(before).copied())
    }

    /// SQLite never changes a page that is in its journal.
    fn place_to_change(&self, offset: u64, length: usize) -> Result<usize> {
        match self.place(offset) {
            (_, Some((at, _))) if at < offset + length as u64 => Err(unexpected()),
            (place, _) => Ok(place),
        }
    }
}

impl OpenJournal<'_> {
    /// The index of the volume's page that `bytes` are, if they are appended after its number.
    fn page_index(&self, offset: u64, bytes: &[u8]) -> Option<u32> {
        let is_appended_page = bytes.len() == PAGE_SIZE && offset == self.length();
        let index = u32::from_be_bytes(*self.0.bytes.last_chunk()?).checked_sub(1)?;
        // A connection is shown a first page of its own.
        let volume =
            self.1.filter(|it| is_appended_page && (1..it.page_count()).contains(&index))?;
        debug_assert!(volume.shared_page(index).ok().is_none_or(|page| *page == bytes));
        Some(index)
    }
}

impl Contents for OpenJournal<'_> {
    fn read(&mut self, mut offset: u64, mut out: &mut [MaybeUninit<u8>]) -> Result<bool> {
        let Self(journal, volume) = self;
        while !out.is_empty() {
            let (place, next) = journal.place(offset);
            let page;
            let piece = match next {
                Some((at, index)) if at <= offset => {
                    page = volume.ok_or_else(unexpected)?.shared_page(index)?;
                    &page[(offset - at) as usize..]
                }
                Some((at, _)) => &journal.bytes[place..][..(at - offset) as usize],
                None if place < journal.bytes.len() => &journal.bytes[place..],
                None => {
                    out.fill(MaybeUninit::new(0));
                    return Ok(false);
                }
            };
            let length = piece.len().min(out.len());
            out[..length].write_copy_of_slice(&piece[..length]);
            (offset, out) = (offset + length as u64, &mut out[length..]);
        }
        Ok(true)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(index) = self.page_index(offset, bytes) {
            self.0.left_out.push((offset, index));
            return Ok(());
        }
        let start = self.0.place_to_change(offset, bytes.len())?;
        let kept = &mut self.0.bytes;
        kept.reserve(if kept.is_empty() { USUAL_BYTES } else { 0 });
        kept.resize(kept.len().max(start + bytes.len()), 0);
        kept[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<()> {
        let end = self.0.place_to_change(length, 0)?;
        self.0.bytes.truncate(end);
        self.0.left_out.retain(|(at, _)| *at < length);
        Ok(())
    }

    fn length(&self) -> u64 {
        (self.0.bytes.len() + self.0.left_out.len() * PAGE_SIZE) as u64
    }
}
