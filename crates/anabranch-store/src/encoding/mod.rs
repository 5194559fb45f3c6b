//! How a structure becomes bytes, so that it can gain fields later.
//!
//! Numbers, text and lists are as in postcard. A structure also says how many fields follow, and
//! leaves out its last ones if they are zero, empty or `None`. So:
//!
//! - A field that is added at the end, with `#[serde(default)]`, is missing from older bytes, and
//!   gets its default. A missing number, text, list or option is always zero, empty or `None`.
//! - While such a new field is unset, the bytes are as before, and older releases can read them.
//! - A reader that meets a field or a variant that it does not know refuses the whole value. It
//!   could not write that field back, nor act on it.
//!
//! A variant can gain fields in the same way. A tuple, and a structure around a single unnamed
//! field, cannot.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::any::type_name;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub(crate) use self::reader::Missing;
use self::reader::{Failure, Layout};
use crate::{Error, ErrorKind, Result};

/// Covers every stored structure: packs, objects, records and the tables of the agent volume.
pub const FORMAT_VERSION: u32 = 2;

/// Starts every stored value. It is a zero with a needless second byte, which postcard never writes.
pub(crate) const MARKER: [u8; 2] = [0x80, 0];
/// Most structures fit in this, with their checksum.
const USUAL_BYTES: usize = 120;

/// A variant's tag is its index, above these bits. They say how many fields follow.
const SHAPE_BITS: u32 = 2;
const NO_FIELDS: u32 = 0;
const ONE_FIELD: u32 = 1;
const COUNTED_FIELDS: u32 = 2;

/// For bytes that are stored. Equal values may have been stored as different bytes, by different
/// releases, so hash and compare what was read rather than what this gives.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    writer::write(&MARKER, value)
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match take(bytes)? {
        (value, []) => Ok(value),
        _ => Err(undecodable::<T>("there are bytes after its end")),
    }
}

/// The first stored value, and the bytes after it.
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    let (layout, bytes) = match bytes.strip_prefix(&MARKER) {
        Some(rest) => (Layout::Counted, rest),
        None => (Layout::Format1, bytes),
    };
    reader::read(layout, bytes).map_err(|failure| match failure {
        Failure::Malformed(error) => undecodable::<T>(error),
        Failure::Unknown(name) => Error::new(
            ErrorKind::Format,
            format!(
                "a stored {name} has a field or variant that this release does not know; upgrade \
                 Anabranch"
            ),
        ),
    })
}

fn undecodable<T>(why: impl Display) -> Error {
    Error::corrupt(format_args!("cannot decode a {}: {why}", type_name::<T>()))
}

/// The refusal of a database that a later release has made or upgraded.
pub fn newer_format(place: impl Display, version: u32) -> Error {
    let message = format!(
        "{place} has format version {version}, and this release reads up to {FORMAT_VERSION}; \
         upgrade Anabranch"
    );
    Error::new(ErrorKind::Format, message)
}

/// For what passes between a client and its server. Encoded values can follow each other, and `()`
/// takes no bytes.
pub mod message {
    use super::*;

    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
        writer::write(&[], value)
    }

    /// The first value, and the bytes after it.
    pub fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
        reader::read(Layout::Counted, bytes).map_err(|failure| match failure {
            Failure::Malformed(error) => Error::invalid(format!("a message is malformed: {error}")),
            Failure::Unknown(name) => Error::invalid(format!(
                "a message's {name} has a field or variant that its receiver does not know; use \
                 the same release of Anabranch for the client and the server"
            )),
        })
    }
}

/// Plain postcard, whose bytes are the same in every release. It is for numbers and lists that are
/// hashed, compared or very many, and that will never gain a field.
pub mod fixed {
    use super::*;

    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
        postcard::to_extend(value, Vec::with_capacity(USUAL_BYTES))
            .expect("stored lists have a known length")
    }

    /// Any bytes after the value are left alone.
    pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
        postcard::from_bytes(bytes).map_err(undecodable::<T>)
    }

    pub fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
        *bytes = postcard::to_extend(value, std::mem::take(bytes))
            .expect("stored lists have a known length");
    }

    /// Reads the first of the values that were appended, and leaves the rest in `bytes`.
    pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
        let value;
        (value, *bytes) = postcard::take_from_bytes(bytes).map_err(undecodable::<T>)?;
        Ok(value)
    }
}
