//! Typed, checksummed records on top of the back end's raw ones.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::backend::{Backend, Outcome, Swap, Write};
use crate::encoding::{seal, unseal};
use crate::{Error, Result, decode, encode, interrupt};

/// A swap is lost only because another one won, so this many losses mean something is wrong.
pub(crate) const MAX_SWAP_ATTEMPTS: usize = 10_000;

pub(crate) fn to_bytes<T: Serialize>(name: &str, value: &T) -> Vec<u8> {
    seal(xxh3_64(name.as_bytes()), encode(value))
}

pub(crate) fn payload<'a>(name: &str, bytes: &'a [u8]) -> Result<&'a [u8]> {
    unseal(xxh3_64(name.as_bytes()), bytes)
        .ok_or_else(|| Error::corrupt(format_args!("record {name:?} fails its checksum")))
}

pub(crate) fn from_bytes<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    decode(payload(name, bytes)?)
}

pub(crate) fn read<T: DeserializeOwned>(backend: &dyn Backend, name: &str) -> Result<Option<T>> {
    backend.read_record(name)?.map(|bytes| from_bytes(name, &bytes)).transpose()
}

pub(crate) fn list<T: DeserializeOwned>(
    backend: &dyn Backend,
    prefix: &str,
) -> Result<Vec<(String, T)>> {
    let records = backend.list_records(prefix)?.into_iter();
    records
        .map(|(name, bytes)| Ok((name[prefix.len()..].to_owned(), from_bytes(&name, &bytes)?)))
        .collect()
}

/// Encoding is deterministic, so the value that was read stands in for its bytes.
pub(crate) fn swap<T: Serialize>(name: &str, expected: Option<&T>, new: Option<&T>) -> Swap {
    let bytes = |value: Option<&T>| value.map(|value| to_bytes(name, value));
    Swap { name: name.to_owned(), expected: bytes(expected), new: bytes(new) }
}

/// Swaps a record that need not survive a power cut by itself. False if the swap was lost.
pub(crate) fn replace<T: Serialize>(
    backend: &dyn Backend,
    name: &str,
    expected: Option<&T>,
    new: Option<&T>,
) -> Result<bool> {
    let write = Write { swap: Some(swap(name, expected, new)), ..Write::default() };
    Ok(backend.write(write)? == Outcome::Done)
}

/// Applies `change` to the record, or to its default, until the swap wins.
pub(crate) fn modify<T, R>(
    backend: &dyn Backend,
    name: &str,
    durable: bool,
    mut change: impl FnMut(&mut T) -> Result<R>,
) -> Result<R>
where
    T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
{
    for _ in 0..MAX_SWAP_ATTEMPTS {
        let old: Option<T> = read(backend, name)?;
        let mut new = old.clone().unwrap_or_default();
        let result = change(&mut new)?;
        if old.as_ref() == Some(&new) {
            return Ok(result);
        }
        let swap = Some(swap(name, old.as_ref(), Some(&new)));
        if backend.write(Write { swap, durable, ..Write::default() })? == Outcome::Done {
            return Ok(result);
        }
        interrupt::check()?;
    }
    Err(contended(name))
}

pub(crate) fn contended(name: &str) -> Error {
    Error::busy(format!("other writers keep changing {name:?}; retry"))
}
