//! The bytes of a page that `secure_delete` misses. When SQLite moves cells between pages, it leaves
//! their old copies in the gap between a page's pointers and its cells.

use anabranch_store::{Error, PAGE_SIZE, Result, Volume};

use crate::diff::is_pointer_map;

const FILE_HEADER_BYTES: usize = 100;
/// An overflow page starts with the number of the next, whose first byte could then pass for a
/// b-tree page's type.
const MAX_PAGES: u32 = 2 << 24;

pub(crate) fn is_recognisable(volume: &Volume) -> bool {
    volume.page_count() < MAX_PAGES
}

pub(super) fn require_recognisable(volume: &Volume) -> Result<()> {
    match is_recognisable(volume) {
        true => Ok(()),
        false => Err(Error::limit("erasure works on branches of up to 128 GiB")),
    }
}

pub(crate) fn zero_the_gap(index: u32, page: &mut [u8; PAGE_SIZE]) {
    let start = if index == 0 { FILE_HEADER_BYTES } else { 0 };
    let header_bytes = match page[start] {
        _ if is_pointer_map(index + 1) => return,
        2 | 5 => 12,
        10 | 13 => 8,
        _ => return,
    };
    let number =
        |at: usize| usize::from(u16::from_be_bytes([page[start + at], page[start + at + 1]]));
    let gap = start + header_bytes + 2 * number(3)..number(5);
    page.get_mut(gap).unwrap_or_default().fill(0);
}
