//! A page as copies from an earlier image, with new bytes in between.
//!
//! Most writes change a few bytes in place. A general compressor would index all of the earlier
//! image first; this follows it byte for byte, and builds an index only when it loses the trail.

use super::page::{PAGE_SIZE, Page};

const WORD: usize = 8;
/// After this many new bytes in a row, the rest has probably moved.
const BYTES_BEFORE_SEARCH: usize = 16;
const INDEX_BITS: u32 = 11;

/// New bytes, then a copy: how far its source is from the last copy's line, and its length.
type Step<'a> = (&'a [u8], i16, u16);

fn word(page: &Page, at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*page.get(at..)?.first_chunk()?))
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let blocks = a.as_chunks::<32>().0.iter().zip(b.as_chunks::<32>().0);
    let same = 32 * blocks.take_while(|(a, b)| a == b).count();
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

/// Where each aligned word of a page is, which finds any shared run of two words.
struct Index([u16; 1 << INDEX_BITS]);

impl Index {
    fn slot(word: u64) -> usize {
        (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - INDEX_BITS)) as usize
    }

    fn of(page: &Page) -> Self {
        let mut slots = [0; 1 << INDEX_BITS];
        for (number, bytes) in page.as_chunks().0.iter().enumerate().rev() {
            slots[Self::slot(u64::from_le_bytes(*bytes))] = (number * WORD) as u16;
        }
        Self(slots)
    }
}

/// As postcard would, but without going through the new bytes one by one.
fn push(steps: &mut Vec<u8>, (new, turn, length): Step<'_>) {
    let (mut buffer, fits) = ([0; 8], "two 16-bit numbers fit");
    steps.extend_from_slice(postcard::to_slice(&(new.len() as u16), &mut buffer).expect(fits));
    steps.extend_from_slice(new);
    steps.extend_from_slice(postcard::to_slice(&(turn, length), &mut buffer).expect(fits));
}

pub(super) fn between(base: &Page, page: &Page) -> Vec<u8> {
    let (mut steps, mut index) = (Vec::with_capacity(1000), None);
    let (mut done, mut at, mut shift) = (0, 0, 0);
    while let Some(wanted) = word(page, at) {
        let has = |from: &usize| word(base, *from) == Some(wanted);
        let mut found = [at.wrapping_add_signed(shift), at].into_iter().find(has);
        if found.is_none() && at - done >= BYTES_BEFORE_SEARCH {
            let index = index.get_or_insert_with(|| Index::of(base));
            found = Some(index.0[Index::slot(wanted)].into()).filter(has);
        }
        let Some(from) = found else {
            // Longer strides through new text. They are odd, so as to meet every alignment.
            at += ((at - done) >> 6) | 1;
            continue;
        };
        let before = page[done..at].iter().rev().zip(base[..from].iter().rev());
        let back = before.take_while(|(a, b)| a == b).count();
        let length = back + common_prefix(&page[at..], &base[from..]);
        let new_shift = from as isize - at as isize;
        push(&mut steps, (&page[done..at - back], (new_shift - shift) as i16, length as u16));
        (done, shift) = (at - back + length, new_shift);
        at = done;
    }
    if done < PAGE_SIZE {
        push(&mut steps, (&page[done..], 0, 0));
    }
    steps
}

/// `None` if `delta` does not describe a page.
pub(super) fn apply(base: &Page, mut delta: &[u8], out: &mut Page) -> Option<()> {
    let (mut at, mut shift) = (0, 0isize);
    while !delta.is_empty() {
        let ((new, turn, length), rest) = postcard::take_from_bytes::<Step<'_>>(delta).ok()?;
        out.get_mut(at..at + new.len())?.copy_from_slice(new);
        (at, shift, delta) = (at + new.len(), shift + isize::from(turn), rest);
        let length = usize::from(length);
        if length > 0 {
            let source = base.get(at.checked_add_signed(shift)?..)?.get(..length)?;
            out.get_mut(at..at + length)?.copy_from_slice(source);
            at += length;
        }
    }
    (at == PAGE_SIZE).then_some(())
}
