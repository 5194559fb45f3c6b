//! Whether each byte of one b-tree page has one use.

use anabranch_store::PAGE_SIZE;

use crate::diff::btree::{Cell, Page, TABLE_INTERIOR, be32, varint};

/// SQLite gives no cell and no free block less room.
const MIN_BYTES: usize = 4;

/// A cell, with the page to its left if there is one.
pub(super) type Slot = (Option<u32>, Cell);

/// The cells in key order, if they, the free blocks and the fragments fill the page's content area.
/// Between the children of a table's page, a cell is only a rowid.
pub(super) fn slots(page: &Page) -> Option<Vec<Slot>> {
    let bytes = &*page.bytes;
    let be16 = |at: usize| Some(usize::from(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?)));
    let (count, top) = (be16(3)?, be16(5)?);
    let (header, child_bytes) = if page.is_interior() { (12, 4) } else { (8, 0) };
    (header + 2 * count <= top && top <= PAGE_SIZE).then_some(())?;

    let (mut slots, mut extents) = (Vec::with_capacity(count), Vec::with_capacity(count));
    for start in page.cell_offsets() {
        let mut at = start + child_bytes;
        let cell = if bytes[0] == TABLE_INTERIOR {
            let rowid = varint(bytes, &mut at)? as i64;
            Cell { rowid, local: at..at, length: 0, overflow: None }
        } else {
            // SQLite reads a length that is padded to nine bytes in another way.
            page.cell(start).filter(|_| bytes[at] != 0x80)?
        };
        let end = cell.local.end + if cell.overflow.is_some() { 4 } else { 0 };
        extents.push((start, end.max(start + MIN_BYTES)));
        slots.push((be32(bytes, start).filter(|_| page.is_interior()), cell));
    }
    let mut block = be16(1)?;
    while block != 0 {
        let (next, size) = (be16(block)?, be16(block + 2)?);
        (size >= MIN_BYTES && (next == 0 || next >= block + size + MIN_BYTES)).then_some(())?;
        extents.push((block, block + size));
        block = next;
    }

    extents.sort_unstable();
    let (mut reached, mut fragments) = (top, 0);
    for (start, end) in extents.into_iter().chain([(PAGE_SIZE, PAGE_SIZE)]) {
        fragments += start.checked_sub(reached)?;
        reached = end;
    }
    (fragments == usize::from(bytes[7])).then_some(slots)
}
