//! Objects of one batch, stored together: a directory, and their bytes one after the other.

use std::ops::Range;

use anabranch::{Error, Result};
use anabranch_store::backend::{Object, ObjectId};

/// A slot of 2 bytes and a length of 4, little-endian.
pub(crate) const ENTRY_BYTES: usize = 6;

/// `objects` ascend. Gives the directory and the data.
pub(crate) fn join(objects: &[Object]) -> (Vec<u8>, Vec<u8>) {
    let (mut directory, mut data) = (Vec::new(), Vec::new());
    for Object { id, bytes } in objects {
        directory.extend(id.slot().to_le_bytes());
        directory.extend((bytes.len() as u32).to_le_bytes());
        data.extend_from_slice(bytes);
    }
    (directory, data)
}

/// Each object, and where it is in the data.
pub(crate) fn entries(
    batch: u64,
    directory: &[u8],
) -> impl Iterator<Item = (ObjectId, Range<usize>)> {
    directory.as_chunks::<ENTRY_BYTES>().0.iter().scan(0, move |end, &[a, b, length @ ..]| {
        let start = *end;
        *end += u32::from_le_bytes(length) as usize;
        Some((ObjectId::new(batch, u16::from_le_bytes([a, b])), start..*end))
    })
}

/// The objects that lie wholly in `part`, which starts at `offset` in the data.
pub(crate) fn within(batch: u64, directory: &[u8], offset: usize, part: &[u8]) -> Vec<Object> {
    let object = |(id, place): (_, Range<usize>)| {
        let bytes = part.get(place.start.checked_sub(offset)?..place.end - offset)?;
        Some(Object { id, bytes: bytes.to_vec() })
    };
    entries(batch, directory).filter_map(object).collect()
}

/// Those that are not `dead`, which ascends.
pub(crate) fn survivors(
    batch: u64,
    directory: &[u8],
    data: &[u8],
    dead: &[ObjectId],
) -> Result<Vec<Object>> {
    let mut objects = within(batch, directory, 0, data);
    if objects.len() * ENTRY_BYTES != directory.len() {
        return Err(Error::corrupt(format_args!("batch {batch} is cut short")));
    }
    objects.retain(|it| dead.binary_search(&it.id).is_err());
    Ok(objects)
}
