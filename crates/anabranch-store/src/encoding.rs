//! The wire format of small structures (postcard), and the checksum around stored bytes.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

const CHECKSUM_BYTES: usize = 4;
/// Most structures fit in this, with their checksum.
const USUAL_BYTES: usize = 120;

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(USUAL_BYTES))
        .expect("stored structures have a known length")
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| {
        Error::corrupt(format_args!("cannot decode a {}: {error}", std::any::type_name::<T>()))
    })
}

/// For what passes between a client and its server. Encoded values can follow each other, and `()`
/// takes no bytes.
pub mod message {
    use super::*;

    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
        super::encode(value)
    }

    /// The first value, and the bytes after it.
    pub fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
        postcard::take_from_bytes(bytes)
            .map_err(|error| Error::invalid(format!("a message is malformed: {error}")))
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::ObjectId;
    use crate::{CommitId, VersionId};

    #[test]
    fn an_id_that_can_name_no_object_is_damage() {
        for bits in [0u64, 1 << 48] {
            assert!(decode::<VersionId>(&encode(&bits)).is_err());
            assert!(decode::<CommitId>(&encode(&bits)).is_err());
        }
        assert!(decode::<ObjectId>(&encode(&7u64)).is_err());
        assert_eq!(decode::<ObjectId>(&encode(&(1u64 << 16))).unwrap(), ObjectId::new(1, 0));
    }
}
