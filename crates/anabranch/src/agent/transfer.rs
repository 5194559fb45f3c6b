//! Values between a client and its server, without the content that the other side has already.
//!
//! Each side remembers the parts and lists that it has sent or received, and names those by their
//! hash. The other side may have forgotten one. It then reports a miss, and gets the message whole.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anabranch_store::Unpoisoned;
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use super::stored::{Part, Stored};

/// A part this small is cheaper to send than to remember.
const MIN_REMEMBERED_BYTES: usize = 128;
const MAX_DEPTH: usize = 32;
/// A short message can name long lists many times.
const MAX_RECALLED_PARTS: usize = 64 << 20;

type Parts = Arc<[Arc<Part>]>;
/// Whose it is, and its hash. Clients share nothing, so none can probe for another's content.
type Key = (u64, u128);

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Parts> for ByBytes {
    fn weight(&self, _: &Key, parts: &Parts) -> u64 {
        parts.iter().map(|part| part.bytes().len() as u64 + 128).sum()
    }
}

pub(crate) struct ContentCache {
    content: Cache<Key, Parts, ByBytes>,
    /// What unanswered requests carry. A request on another link may arrive before them.
    in_flight: Mutex<HashSet<u128>>,
}

/// The new content of a request. Other requests name it only once this is dropped.
pub(crate) struct InFlight(Arc<ContentCache>, HashSet<u128>);

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut in_flight = self.0.in_flight.lock().unpoisoned();
        self.1.iter().for_each(|hash| _ = in_flight.remove(hash));
    }
}

struct Exchange {
    remembered: Arc<ContentCache>,
    owner: u64,
    may_omit: bool,
    request: Option<InFlight>,
    missed: bool,
    depth: usize,
    recalled_parts: usize,
}

thread_local! {
    /// Serde has no other way to hand a context down.
    static EXCHANGE: RefCell<Option<Exchange>> = const { RefCell::new(None) };
}

impl ContentCache {
    pub fn new(bytes: usize) -> Arc<Self> {
        let options = OptionsBuilder::new()
            .estimated_items_capacity(1024)
            .weight_capacity(bytes as u64)
            .shards(1)
            .build()
            .expect("both capacities are set");
        let content = Cache::with_options(options, ByBytes, Default::default(), Default::default());
        Arc::new(Self { content, in_flight: Mutex::default() })
    }

    /// Runs `code`, which encodes or decodes. Also says whether it met an unknown hash.
    pub fn exchange<T>(
        self: &Arc<Self>,
        owner: u64,
        may_omit: bool,
        code: impl FnOnce() -> T,
    ) -> (T, bool) {
        let (result, exchange) = self.run(owner, may_omit, None, code);
        (result, exchange.is_some_and(|exchange| exchange.missed))
    }

    /// Runs `encode`, for a client. Keep what else it returns until the request is answered.
    pub fn request<T>(
        self: &Arc<Self>,
        may_omit: bool,
        encode: impl FnOnce() -> T,
    ) -> (T, Option<InFlight>) {
        let request = InFlight(self.clone(), HashSet::new());
        let (result, exchange) = self.run(0, may_omit, Some(request), encode);
        (result, exchange.and_then(|exchange| exchange.request))
    }

    fn run<T>(
        self: &Arc<Self>,
        owner: u64,
        may_omit: bool,
        request: Option<InFlight>,
        code: impl FnOnce() -> T,
    ) -> (T, Option<Exchange>) {
        let remembered = self.clone();
        EXCHANGE.set(Some(Exchange {
            remembered,
            owner,
            may_omit,
            request,
            missed: false,
            depth: 0,
            recalled_parts: 0,
        }));
        (code(), EXCHANGE.take())
    }

    pub fn forget(&self, owner: u64) {
        self.content.retain(|key, _| key.0 != owner);
    }
}

#[derive(Serialize, Deserialize)]
enum Piece {
    Whole(Arc<Part>),
    Known([u8; 16]),
}

#[derive(Serialize, Deserialize)]
enum Form<'a> {
    Part(Piece),
    /// A known list that it starts with, and the rest.
    List(Option<u128>, Vec<Piece>),
    Map(Cow<'a, [(String, Stored)]>),
    Snapshot(Cow<'a, Box<Stored>>),
    Transcript(Cow<'a, str>, i64),
}

/// The hash of a list that has `part` after one with the hash `list`.
fn extended(list: u128, part: &Part) -> u128 {
    xxh3_128([list.to_le_bytes(), part.hash].as_flattened())
}

impl Exchange {
    fn knows(&self, hash: u128) -> bool {
        let may_be_overtaken = |InFlight(remembered, own): &InFlight| {
            !own.contains(&hash) && remembered.in_flight.lock().unpoisoned().contains(&hash)
        };
        self.may_omit
            && self.remembered.content.get(&(self.owner, hash)).is_some()
            && !self.request.as_ref().is_some_and(may_be_overtaken)
    }

    fn remember(&mut self, hash: u128, parts: Parts) {
        if let Some(InFlight(remembered, own)) = &mut self.request {
            own.insert(hash);
            remembered.in_flight.lock().unpoisoned().insert(hash);
        }
        self.remembered.content.insert((self.owner, hash), parts);
    }

    fn recall(&mut self, hash: u128) -> Option<Parts> {
        let found = self.remembered.content.get(&(self.owner, hash));
        self.missed |= found.is_none();
        self.recalled_parts += found.as_ref().map_or(0, |parts| parts.len());
        found.filter(|_| self.recalled_parts <= MAX_RECALLED_PARTS)
    }

    fn remember_part(&mut self, part: &Arc<Part>) {
        if part.bytes().len() >= MIN_REMEMBERED_BYTES {
            self.remember(part.digest(), [part.clone()].into());
        }
    }

    /// A conversation only grows, so the longer list takes the place of its start.
    fn remember_list(&mut self, start: Option<u128>, hash: u128, parts: &[Arc<Part>]) {
        if start != Some(hash) && !parts.is_empty() {
            start.map(|start| self.remembered.content.remove(&(self.owner, start)));
            self.remember(hash, parts.into());
        }
    }

    fn pack(&mut self, part: &Arc<Part>) -> Piece {
        if self.knows(part.digest()) {
            return Piece::Known(part.hash);
        }
        self.remember_part(part);
        Piece::Whole(part.clone())
    }

    fn unpack(&mut self, piece: Piece) -> Option<Arc<Part>> {
        match piece {
            Piece::Known(hash) => self.recall(u128::from_le_bytes(hash))?.first().cloned(),
            Piece::Whole(part) => Some(part).inspect(|part| self.remember_part(part)),
        }
    }

    fn pack_list(&mut self, parts: &[Arc<Part>]) -> Form<'static> {
        let mut hash = 0;
        let mut extend = |part| {
            hash = extended(hash, part);
            hash
        };
        let hashes: Vec<_> = parts.iter().map(|part| extend(part)).collect();
        let last_known = hashes.iter().rposition(|hash| self.knows(*hash));
        let start = last_known.map(|index| hashes[index]);
        let rest = parts[last_known.map_or(0, |index| index + 1)..].iter();
        let rest = rest.map(|part| self.pack(part)).collect();
        self.remember_list(start, hash, parts);
        Form::List(start, rest)
    }

    fn unpack_list(&mut self, start: Option<u128>, rest: Vec<Piece>) -> Option<Vec<Arc<Part>>> {
        let mut parts =
            start.map_or(Some(Vec::new()), |start| Some(self.recall(start)?.to_vec()))?;
        let mut hash = start.unwrap_or(0);
        for piece in rest {
            let part = self.unpack(piece)?;
            hash = extended(hash, &part);
            parts.push(part);
        }
        self.remember_list(start, hash, &parts);
        Some(parts)
    }
}

fn with_exchange<T>(work: impl FnOnce(&mut Exchange) -> Option<T>) -> Option<T> {
    EXCHANGE.with_borrow_mut(|exchange| work(exchange.as_mut()?))
}

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = with_exchange(|exchange| {
            Some(match self {
                Self::Part(part) => Form::Part(exchange.pack(part)),
                Self::List(parts) => exchange.pack_list(parts),
                Self::Map(entries) => Form::Map(Cow::Borrowed(entries)),
                Self::Snapshot(value) => Form::Snapshot(Cow::Borrowed(value)),
                Self::Transcript { id, head } => Form::Transcript(id.into(), *head),
            })
        });
        let outside =
            || serde::ser::Error::custom("a stored value is serialized only for a server");
        form.ok_or_else(outside)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unreadable = || D::Error::custom("a stored value is unknown or too deep");
        let descend = |exchange: &mut Exchange| {
            exchange.depth += 1;
            (exchange.depth <= MAX_DEPTH).then_some(())
        };
        with_exchange(descend).ok_or_else(unreadable)?;
        let form = Form::deserialize(deserializer)?;
        let unpack = |exchange: &mut Exchange| {
            exchange.depth -= 1;
            Some(match form {
                Form::Part(piece) => Self::Part(exchange.unpack(piece)?),
                Form::List(start, rest) => Self::List(exchange.unpack_list(start, rest)?.into()),
                Form::Map(entries) => Self::Map(entries.into_owned()),
                Form::Snapshot(value) => Self::Snapshot(value.into_owned()),
                Form::Transcript(id, head) => Self::Transcript { id: id.into_owned(), head },
            })
        };
        with_exchange(unpack).ok_or_else(unreadable)
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.kind(), serde_bytes::Bytes::new(self.bytes())).serialize(serializer)
    }
}

/// The hash is never taken on trust.
impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (kind, bytes) = <(String, serde_bytes::ByteBuf)>::deserialize(deserializer)?;
        Self::unshared(kind, bytes.into_vec()).map_err(D::Error::custom)
    }
}
