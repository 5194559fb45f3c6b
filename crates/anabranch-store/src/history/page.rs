//! Pages as objects: either whole, or as a delta against an earlier image of the page.
//!
//! A delta's base is always a whole image, so any page is at most two reads away.

use std::ops::Range;
use std::sync::Arc;

use lz4_flex::block;

use super::batch::Batch;
use super::delta;
use super::objects::{Cacheable, Objects};
use super::tree::Entry;
use crate::backend::ObjectId;
use crate::{Error, Result};

pub const PAGE_SIZE: usize = 4096;

/// A delta this small is taken as it is, without trying to compress it or the whole image.
const SMALL_DELTA_BYTES: usize = 96;
/// Flags in the last byte of a delta.
const COMPRESSED: u8 = 1;
const FOLDED: u8 = 2;

pub(super) type Page = [u8; PAGE_SIZE];

pub(super) static ZEROS: Page = [0; PAGE_SIZE];

impl Cacheable for Page {}

/// A copy on the heap that never passes through the stack.
/// How many pages of a volume are unused, as its first page says.
pub(super) fn free_pages(first: &Page) -> u32 {
    u32::from_be_bytes([first[36], first[37], first[38], first[39]])
}

pub(super) fn shared(page: &Page) -> Arc<Page> {
    Arc::<[u8]>::from(&page[..]).try_into().expect("it has the length of a page")
}

/// Where a b-tree page lists the positions of its cells. Any other page has no such list, or
/// passes for a b-tree page harmlessly.
fn pointer_list(page: &Page) -> Range<usize> {
    let start = match page[0] {
        2 | 5 => 12,
        10 | 13 => 8,
        _ => return 0..0,
    };
    let end = start + 2 * usize::from(u16::from_be_bytes([page[3], page[4]]));
    if end <= PAGE_SIZE { start..end } else { 0..0 }
}

/// Replaces each cell's position by its distance from the one before. Distances repeat, and they
/// stay the same when SQLite moves all of a page's cells, as it does to make room.
fn folded(page: &Page) -> Page {
    let (mut copy, list) = (*page, pointer_list(page));
    let positions = page[list.clone()].as_chunks().0;
    let distances = copy[list].as_chunks_mut().0.iter_mut().skip(1);
    for (distance, [last, next]) in distances.zip(positions.array_windows()) {
        *distance = u16::from_be_bytes(*last).wrapping_sub(u16::from_be_bytes(*next)).to_be_bytes();
    }
    copy
}

fn unfold(page: &mut Page) {
    let list = pointer_list(page);
    let Some((first, distances)) = page[list].as_chunks_mut().0.split_first_mut() else { return };
    let mut position = u16::from_be_bytes(*first);
    for distance in distances {
        position = position.wrapping_sub(u16::from_be_bytes(*distance));
        *distance = position.to_be_bytes();
    }
}

fn decode(bytes: &[u8], base: Option<&Page>, out: &mut Page) -> Option<()> {
    let Some(base) = base else {
        return (block::decompress_into(bytes, out).ok()? == PAGE_SIZE).then(|| unfold(out));
    };
    let (flags, steps) = bytes.split_last()?;
    let expanded = match flags & COMPRESSED {
        0 => None,
        _ => Some(block::decompress(steps, PAGE_SIZE).ok()?),
    };
    let steps = expanded.as_deref().unwrap_or(steps);
    match flags & FOLDED {
        0 => delta::apply(base, steps, out),
        _ => delta::apply(&folded(base), steps, out).map(|()| unfold(out)),
    }
}

pub(super) fn load(objects: &Objects, entry: Entry) -> Result<Arc<Page>> {
    objects.load_shared(entry.object, |bytes| {
        let base = entry.base.map(|base| load(objects, Entry::whole(base))).transpose()?;
        let mut page = shared(&ZEROS);
        decode(bytes, base.as_deref(), Arc::make_mut(&mut page))
            .ok_or_else(|| Error::corrupt(format_args!("object {} is not a page", entry.object)))?;
        Ok(page)
    })
}

/// `None` if it is as cheap to store the page whole, and so to have a new base.
fn encode_delta(base: &Page, page: &Page) -> Option<Vec<u8>> {
    let list = pointer_list(page);
    let (mut bytes, mut flags) = if base[list.clone()] == page[list] {
        (delta::between(base, page), 0)
    } else {
        (delta::between(&folded(base), &folded(page)), FOLDED)
    };
    if bytes.len() > SMALL_DELTA_BYTES {
        let used_bytes = 8 * page.as_chunks().0.iter().filter(|word| **word != [0; 8]).count();
        // Deltas against one base only grow, and each one repeats the last.
        if bytes.len() * 2 > used_bytes {
            return None;
        }
        let mut compressed = [0; block::get_maximum_output_size(PAGE_SIZE / 2)];
        let length = block::compress_into(&bytes, &mut compressed).unwrap_or(usize::MAX);
        if length < bytes.len() {
            bytes.truncate(length);
            bytes.copy_from_slice(&compressed[..length]);
            flags |= COMPRESSED;
        }
    }
    bytes.push(flags);
    Some(bytes)
}

/// Adds `page` to the batch, unless it is all zeros or the same as `previous`.
pub(super) fn store(
    objects: &Objects,
    batch: &mut Batch,
    page: &Page,
    previous: Option<Entry>,
) -> Result<Option<Entry>> {
    if *page == ZEROS {
        return Ok(None);
    }
    let mut base = None;
    if let Some(previous) = previous {
        let image = load(objects, previous)?;
        if *image == *page {
            return Ok(Some(previous));
        }
        base = Some(match previous.base {
            Some(id) => (id, load(objects, Entry::whole(id))?),
            None => (previous.object, image),
        });
    }
    store_against(batch, page, base).map(Some)
}

/// Adds `page` to the batch, as a delta against the whole image `base` if that pays.
pub(super) fn store_against(
    batch: &mut Batch,
    page: &Page,
    base: Option<(ObjectId, Arc<Page>)>,
) -> Result<Entry> {
    let delta = base.and_then(|(id, image)| Some((encode_delta(&image, page)?, Some(id))));
    let (bytes, base) = delta.unwrap_or_else(|| (block::compress(&folded(page)), None));
    let size = bytes.len();
    Ok(Entry::new(batch.add(bytes)?, base, size))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of noise, of zeros and of one short pattern, under the header of a b-tree page or not.
    fn scribble(page: &mut Page, random: &mut fastrand::Rng) {
        let (a, b) = (random.usize(..PAGE_SIZE), random.usize(..PAGE_SIZE));
        let longest = if random.bool() { 20 } else { 2000 };
        let length = random.usize(..longest).min(PAGE_SIZE - a.max(b));
        match random.u8(..5) {
            0 => page[a..a + length].fill(0),
            1 => page.copy_within(a..a + length, b),
            2 => {
                page[a..a + length].iter_mut().enumerate().for_each(|(i, byte)| *byte = i as u8 % 3)
            }
            3 => (page[0], page[3]) = (random.choice([0, 2, 5, 10, 13]).unwrap(), random.u8(..9)),
            _ => random.fill(&mut page[a..a + length]),
        }
    }

    #[test]
    fn any_page_comes_back_and_no_damage_panics() {
        let (mut random, mut page, mut deltas) = (fastrand::Rng::with_seed(1), ZEROS, 0);
        for _ in 0..3000 {
            let (base, mut out) = (page, ZEROS);
            (0..random.u8(1..6)).for_each(|_| scribble(&mut page, &mut random));
            decode(&block::compress(&folded(&page)), None, &mut out).unwrap();
            assert_eq!(out, page);
            let Some(mut bytes) = encode_delta(&base, &page) else { continue };
            deltas += 1;
            out.fill(7);
            decode(&bytes, Some(&base), &mut out).unwrap();
            assert_eq!(out, page);
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            decode(&bytes, Some(&base), &mut out);
        }
        assert!(deltas > 1000);
    }

    #[test]
    fn moving_every_cell_costs_a_few_bytes() {
        let index_page = |keys: &[u64]| {
            let mut page = ZEROS;
            page[0] = 10;
            page[3..5].copy_from_slice(&(keys.len() as u16).to_be_bytes());
            for (number, key) in keys.iter().enumerate() {
                let at = PAGE_SIZE - 8 * (number + 1);
                page[at..][..8]
                    .copy_from_slice(&fastrand::Rng::with_seed(*key).u64(..).to_be_bytes());
                page[8 + 2 * number..][..2].copy_from_slice(&(at as u16).to_be_bytes());
            }
            page
        };
        let keys: Vec<_> = (0..400).collect();
        assert!(encode_delta(&index_page(&keys), &index_page(&keys[1..])).unwrap().len() < 60);
    }
}
