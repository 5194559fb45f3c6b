//! Pages as objects: LZ4, either whole or with an earlier image of the page as the dictionary.
//!
//! A delta's base is always a whole image, so any page is at most two reads away.

use std::sync::Arc;

use lz4_flex::block;

use super::batch::Batch;
use super::objects::{Cacheable, Objects};
use super::tree::Entry;
use crate::{Error, Result};

pub const PAGE_SIZE: usize = 4096;

/// A delta this small is taken without trying the whole image.
const SMALL_DELTA_BYTES: usize = 160;

pub(super) type Page = [u8; PAGE_SIZE];

pub(super) static ZEROS: Page = [0; PAGE_SIZE];

impl Cacheable for Page {}

pub(super) fn load(objects: &Objects, entry: Entry) -> Result<Arc<Page>> {
    objects.load(entry.object, |bytes| {
        let mut page = ZEROS;
        let length = match entry.base {
            None => block::decompress_into(bytes, &mut page),
            Some(base) => {
                let base = load(objects, Entry::whole(base))?;
                block::decompress_into_with_dict(bytes, &mut page, &*base)
            }
        };
        match length {
            Ok(PAGE_SIZE) => Ok(page),
            _ => Err(Error::corrupt(format_args!("object {} is not a page", entry.object))),
        }
    })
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
    let (mut bytes, mut base) = (None, None);
    if let Some(previous) = previous {
        if *load(objects, previous)? == *page {
            return Ok(Some(previous));
        }
        let whole = previous.base.unwrap_or(previous.object);
        let delta = block::compress_with_dict(page, &*load(objects, Entry::whole(whole))?);
        // Deltas against one base only grow; past half a page's cost, a new base is cheaper.
        bytes = (delta.len() > SMALL_DELTA_BYTES).then(|| block::compress(page));
        if bytes.as_ref().is_none_or(|bytes| delta.len() * 2 <= bytes.len()) {
            (bytes, base) = (Some(delta), Some(whole));
        }
    }
    let bytes = bytes.unwrap_or_else(|| block::compress(page));
    let size = bytes.len();
    Ok(Some(Entry::new(batch.add(bytes)?, base, size)))
}
