//! The checksum at the end of every object and record.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) const CHECKSUM_BYTES: usize = 4;

/// Appends a checksum. `identity` seeds it, so that intact bytes under the wrong name fail too.
pub(crate) fn seal(identity: u64, mut bytes: Vec<u8>) -> Vec<u8> {
    let sum = checksum(identity, &bytes);
    bytes.extend_from_slice(&sum);
    bytes
}

/// The bytes given to [`seal`], unless they have changed since.
pub(crate) fn unseal(identity: u64, sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, sum) = sealed.split_last_chunk::<CHECKSUM_BYTES>()?;
    (checksum(identity, bytes) == *sum).then_some(bytes)
}

fn checksum(identity: u64, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (xxh3_64_with_seed(bytes, identity) as u32).to_le_bytes()
}
