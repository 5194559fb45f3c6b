//! A value as a serializer left it.

use std::sync::Arc;

use anabranch_store::{Error, Result};

use crate::limits::MAX_VALUE_BYTES;

pub(super) type Hash = [u8; 16];

/// Keeps the hashes of different sorts of thing apart.
#[derive(Clone, Copy)]
pub(super) enum Domain {
    Value,
    Bytes,
    Group,
}

pub(super) fn hash(domain: Domain, pieces: &[&[u8]]) -> Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[domain as u8]);
    for piece in pieces {
        hasher.update(piece);
    }
    *hasher.finalize().as_bytes().first_chunk().expect("BLAKE3 gives 32 bytes")
}

/// Serialized bytes, and the serializer's name for their format, such as `msgpack`.
#[derive(Debug, PartialEq, Eq)]
pub struct Part {
    pub(super) hash: Hash,
    kind: String,
    bytes: Vec<u8>,
}

impl Part {
    pub fn new(kind: &str, bytes: Vec<u8>) -> Result<Arc<Self>> {
        Self::unshared(kind.to_owned(), bytes).map(Arc::new)
    }

    pub(super) fn unshared(kind: String, bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() > MAX_VALUE_BYTES {
            let size = bytes.len() >> 20;
            return Err(Error::limit(format!(
                "a value can hold at most 256 MiB, and this one has {size}"
            )));
        }
        let hash =
            hash(Domain::Value, &[&(kind.len() as u64).to_le_bytes(), kind.as_bytes(), &bytes]);
        Ok(Self { hash, kind, bytes })
    }

    /// For one that was stored with its hash.
    pub(super) fn with_hash(hash: Hash, kind: &str, bytes: Vec<u8>) -> Self {
        Self { hash, kind: kind.to_owned(), bytes }
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Equal exactly when kind and bytes are.
    pub fn digest(&self) -> u128 {
        u128::from_le_bytes(self.hash)
    }
}

/// A value, opened up where its pieces are likely to recur. A thread stores each piece once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Part(Arc<Part>),
    List(Arc<Vec<Arc<Part>>>),
    Map(Vec<(String, Stored)>),
    /// The whole value of a channel that is otherwise rebuilt from its writes.
    Snapshot(Box<Stored>),
    /// The entries of a transcript, up to `head`.
    Transcript {
        id: String,
        head: i64,
    },
}
