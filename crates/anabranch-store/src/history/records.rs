//! Typed, checksummed records on top of the back end's raw ones.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use crate::backend::{Backend, Outcome, Swap, Write};
use crate::checksum::{seal, unseal};
use crate::{Error, Result, decode, encode, interrupt};

/// A swap is lost only because another one won, so this many losses mean something is wrong.
pub(crate) const MAX_SWAP_ATTEMPTS: usize = 10_000;

pub(crate) fn to_bytes<T: Serialize>(name: &str, value: &T) -> Vec<u8> {
    sealed(name, encode(value))
}

pub(crate) fn sealed(name: &str, payload: Vec<u8>) -> Vec<u8> {
    seal(xxh3_64(name.as_bytes()), payload)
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

/// Swaps a record that has the value `expected`, through `write`. False if the swap was lost.
///
/// The back end compares bytes, and an earlier release may have stored that value as other bytes
/// than this one would. So a swap that is lost is looked into.
pub(crate) fn swap<T: Serialize + DeserializeOwned>(
    backend: &dyn Backend,
    name: &str,
    values: [Option<&T>; 2],
    mut write: impl FnMut(Swap) -> Result<bool>,
) -> Result<bool> {
    let bytes = |value: Option<&T>| value.map(|value| to_bytes(name, value));
    let from = |expected| Swap { name: name.to_owned(), expected, new: bytes(values[1]) };
    if write(from(bytes(values[0])))? {
        return Ok(true);
    }
    let Some(expected) = bytes(values[0]) else { return Ok(false) };
    let Some(stored) = backend.read_record(name)? else { return Ok(false) };
    let is_same =
        stored != expected && to_bytes(name, &from_bytes::<T>(name, &stored)?) == expected;
    Ok(is_same && write(from(Some(stored)))?)
}

/// False if the swap was lost.
pub(crate) fn swap_bytes(
    backend: &dyn Backend,
    name: &str,
    expected: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
    durable: bool,
) -> Result<bool> {
    let swap = Some(Swap { name: name.to_owned(), expected, new });
    Ok(backend.write(Write { swap, durable, may_use_reserve: true, ..Write::default() })?
        == Outcome::Done)
}

/// Swaps a record that need not survive a power cut by itself. False if the swap was lost.
pub(crate) fn replace<T: Serialize + DeserializeOwned>(
    backend: &dyn Backend,
    name: &str,
    expected: Option<&T>,
    new: Option<&T>,
) -> Result<bool> {
    swap(backend, name, [expected, new], |it| swap_bytes(backend, name, it.expected, it.new, false))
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
        let stored = backend.read_record(name)?;
        let old: Option<T> = stored.as_ref().map(|bytes| from_bytes(name, bytes)).transpose()?;
        let mut new = old.clone().unwrap_or_default();
        let result = change(&mut new)?;
        if old.as_ref() == Some(&new) {
            return Ok(result);
        }
        if swap_bytes(backend, name, stored, Some(to_bytes(name, &new)), durable)? {
            return Ok(result);
        }
        interrupt::check()?;
    }
    Err(contended(name))
}

pub(crate) fn contended(name: &str) -> Error {
    Error::busy(format!("other writers keep changing {name:?}; retry"))
}
