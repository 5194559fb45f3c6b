//! Pages and their cursors. A cursor holds all that its next page needs, so the server keeps
//! nothing between pages, and may even restart.

use std::io;

use anabranch::{Error, Result, interrupt};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};

const DEFAULT_ITEMS: u32 = 100;
const MAX_ITEMS: u32 = 100_000;
/// A page ends early once it is this large.
pub(super) const FULL_BYTES: usize = 8 << 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The most items on the page.
    #[param(minimum = 1, maximum = 100_000, default = 100)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Page<T> {
    items: Vec<T>,
    /// The cursor of the next page, or null on the last.
    next: Option<String>,
}

impl Paging {
    pub fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(DEFAULT_ITEMS) {
            limit @ 1..=MAX_ITEMS => Ok(limit as usize),
            _ => Err(Error::invalid(format!("a limit is from 1 to {MAX_ITEMS}"))),
        }
    }

    /// Where the page before ended.
    pub fn position<P: DeserializeOwned>(&self) -> Result<Option<P>> {
        let read = |cursor| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
        self.cursor.as_ref().map(|cursor| read(cursor).ok_or_else(foreign_cursor)).transpose()
    }

    /// If more `items` follow the page, its cursor holds the `position` after those that it has.
    pub fn fill<T: Serialize, P: Serialize>(
        &self,
        items: impl IntoIterator<Item = Result<T>>,
        position: impl FnOnce(&T, usize) -> P,
    ) -> Result<Page<T>> {
        let (limit, mut page, mut bytes) = (self.limit()?, Vec::new(), 0);
        for item in items {
            let item = interrupt::check().and(item)?;
            if let Some(last) = page.last().filter(|_| page.len() == limit || bytes >= FULL_BYTES) {
                return Ok(Page { next: Some(cursor(&position(last, page.len()))), items: page });
            }
            bytes += json_bytes(&item);
            page.push(item);
        }
        Ok(Page { items: page, next: None })
    }

    /// A page of `items`, which are in the order of their names.
    pub fn by_name<T: Serialize>(
        &self,
        items: impl IntoIterator<Item = T>,
        name: fn(&T) -> &str,
    ) -> Result<Page<T>> {
        let after = self.position::<String>()?.unwrap_or_default();
        let rest = items.into_iter().filter(|item| name(item) > after.as_str());
        self.fill(rest.map(Ok), |last, _| name(last).to_owned())
    }
}

pub(super) fn cursor(position: &impl Serialize) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::to_vec(position).expect("a position is plain data"))
}

pub(super) fn foreign_cursor() -> Error {
    Error::invalid("the cursor is not from this request; repeat the request, adding its `next`")
}

pub(super) fn fingerprint(pieces: &[&[u8]]) -> String {
    let add = |hash: Sha256, piece: &&[u8]| {
        hash.chain_update((piece.len() as u64).to_le_bytes()).chain_update(piece)
    };
    URL_SAFE_NO_PAD.encode(&pieces.iter().fold(Sha256::new(), add).finalize()[..18])
}

pub(super) fn fingerprint_of(value: &impl Serialize) -> String {
    fingerprint(&[&serde_json::to_vec(value).expect("every key is text")])
}

pub(super) fn json_bytes(value: &impl Serialize) -> usize {
    struct Count(usize);
    impl io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut count = Count(0);
    serde_json::to_writer(&mut count, value).expect("every key is text");
    count.0
}
